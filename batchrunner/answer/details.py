"""The sentence that explains each ending and names the way out."""

from batchrunner.answer.doubts import EXPLANATIONS
from batchrunner.core.call import Call
from batchrunner.core.job import Doubt
from batchrunner.core.text import one_line

_DETAILS = {
    "stop_sequence": "A stop sequence ended the answer; if that was too early, change `stop` and "
    "submit the job again.",
    "tool_use": "The model asked for tools, and the output is its calls as JSON; to have them "
    "run, name them in `use_tools`.",
    "output_limit": "The answer was cut at {limit}; finish it with `batchrunner retry "
    "--on-length continue`, or raise `--max-tokens`.",
    "context_full": "The model's context window is full{said}; shorten the prompt, or use "
    "`batchrunner retry --reason context_full` with a larger `--model` or a lower `--max-tokens`.",
    "continuation_limit": "The answer was still cut when `max_continuations`, `max_expansions` or "
    "`max_output_tokens` was reached; go on with `batchrunner retry --on-length continue`, or "
    "raise `--max-tokens`.",
    "no_progress": "A continuation started over, repeated itself or added nothing; ask afresh "
    "with `batchrunner retry --on-length expand`, or with a higher `--max-tokens`.",
    "turn_limit": "The model wanted another turn after `max_turns`; allow more with `batchrunner "
    "retry --reason turn_limit --set max_turns=N`.",
    "refused": "The model or its filter refused{said}; a refusal is never sent again, so reword "
    "the prompt and submit that.",
    "dropped": "The connection dropped too often{said}; `batchrunner retry` tries again, and a "
    "slow server may need a higher `read_timeout`.",
    "busy": "The server turned this job away as busy{said}; `batchrunner retry` tries again, "
    "unless the job alone is over a rate limit and must be made smaller.",
    "worker_lost": "Five workers in a row died while running this job; look at its size and its "
    "tools, then run `batchrunner retry`.",
    "rejected": "The API rejected the request{said}; mend it, and use `batchrunner retry --reason "
    "rejected` or `submit --on-conflict update`.",
    "server_error": "The server failed{said}; `batchrunner retry` tries again.",
    "unknown_finish": "The reply gave no finish reason that is known to mean a whole "
    "answer{said}; read `partial_output`, or use `batchrunner retry --reason unknown_finish`.",
    "empty": "The model stopped without writing an answer; reword the prompt, or use "
    "`batchrunner retry --reason empty`.",
    "internal_error": "batchrunner itself failed on this job; report the logged error, then use "
    "`batchrunner retry --reason internal_error`.",
    "cancelled": "The job was cancelled; `batchrunner retry --reason cancelled` queues it again.",
    "approved": "A person approved the answer in review; `calls` keeps the model's own text.",
    "discarded": "A person discarded the answer in review; `batchrunner retry --reason discarded` "
    "asks again.",
}


def detail(reason: str, call: Call | None = None) -> str:
    limit = call and call.max_tokens
    return _DETAILS[reason].format(
        limit=f"the output limit of {limit:,} tokens" if limit else "the server's output limit",
        said=call.reply.evidence if call else "",
    )


def review_detail(doubt: Doubt, note: str = "") -> str:
    return (
        f"{EXPLANATIONS[doubt]}{f' ({one_line(note)})' if note else ''}; read it, then use "
        "`batchrunner review approve` or `batchrunner review discard`."
    )


def without_the_way_out(review: str) -> str:
    """A `review_detail`, for a place that offers the verdicts itself."""
    return f"{review.rsplit('; read it', 1)[0]}."


def check_detail(miss: str) -> str:
    return (
        f"The answer failed a check ({one_line(miss)}); mend the prompt or the check, or use "
        "`batchrunner retry --reason check_failed`."
    )
