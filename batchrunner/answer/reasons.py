"""Every reason for which a job can end, and all that follows from it: one table."""

from typing import Literal, NamedTuple

from batchrunner.core.call import Call
from batchrunner.core.job import Reason, Status
from batchrunner.core.text import one_line


class Rule(NamedTuple):
    status: Status
    cause: str  # what happened: `{said}` is the evidence, and `{limit}` the call's output limit
    way_out: str = ""
    # Which `retry` takes it: a plain one, one with a way to go past a cut, or one that names it
    # or its job. A doubt is taken only by its name.
    retry: Literal["plain", "cut", "named", "doubt"] | None = None
    inherits: bool = False  # the text is not at fault, so the next attempt goes on from it
    # Set if a wrong setting could end every job so: such endings count toward a pause.
    setting: str | None = None


def _doubt(cause: str) -> Rule:
    way_out = "read it, then use `batchrunner review approve` or `batchrunner review discard`"
    return Rule("review", cause + "{said}", way_out, retry="doubt")


_FROM_THE_START = (
    "it cannot be continued, so `batchrunner retry --on-length continue` asks again from the "
    "start with a higher limit; or raise `--max-tokens`"
)
_HIGHER_LIMIT = "Reasoning may be using up the limit: raise it with `{retry} --max-tokens N`"

REASONS: dict[Reason, Rule] = {
    "finished": Rule("succeeded", "The model stopped by itself"),
    "stop_sequence": Rule(
        "succeeded",
        "A stop sequence ended the answer",
        "if that was too early, change `stop` and submit the job again",
    ),
    "tool_use": Rule(
        "succeeded",
        "The model asked for tools, and the output is its calls as JSON",
        "to have them run, name them in `use_tools`",
    ),
    "approved": Rule(
        "succeeded", "A person approved the answer", "`calls` keeps the model's own text"
    ),
    "refused": Rule(
        "refused",
        "The model or its filter refused{said}",
        "a refusal is never sent again, so reword the prompt and submit that",
    ),
    "marked_refused": Rule(
        "refused",
        "A person marked the answer as a refusal",
        "it is never sent again, unless `batchrunner review undo` takes that back",
    ),
    "withdrawn": Rule(
        "cancelled",
        "The input no longer has this job's row",
        "if the row comes back, so does its ending, at no cost",
    ),
    "cancelled": Rule(
        "cancelled",
        "The job was cancelled",
        "`batchrunner retry --reason cancelled` queues it again",
        retry="named",
        inherits=True,
    ),
    "looks_refused": Rule(
        "review",
        "The answer reads like a refusal{said}",
        "read it, then use `batchrunner review refuse`, or `batchrunner review approve` if it is "
        "an answer",
    ),
    "repeats_itself": _doubt("The answer goes round in a loop, though it ended in a natural stop"),
    "shows_reasoning": _doubt("The answer opens with what looks like the model's reasoning"),
    "stop_at_limit": _doubt(
        "The server reported a natural stop, but the answer used its whole output limit and may "
        "be cut"
    ),
    "looks_unfinished": _doubt(
        "A stop sequence may have ended the answer early, since the text breaks off"
    ),
    "unverified_seam": _doubt(
        "A continuation did not repeat its anchor, so the join could not be checked"
    ),
    "broken_seam": _doubt(
        "A continuation added nothing, misquoted or repeated the text before it, or read like a "
        "new reply, so the join may be wrong"
    ),
    "low_confidence": _doubt("The confidence score is missing or under its minimum"),
    "prompt_cut": _doubt(
        "The server counted far fewer tokens than the prompt has, so it may have dropped part of "
        "the prompt to fit its context window"
    ),
    "output_limit": Rule(
        "failed",
        "The answer was cut at {limit}",
        "finish it with `batchrunner retry --on-length continue`, or raise `--max-tokens`",
        retry="cut",
        inherits=True,
        setting=_HIGHER_LIMIT,
    ),
    "continuation_limit": Rule(
        "failed",
        "The answer was still cut when `max_continuations`, `max_expansions` or "
        "`max_output_tokens` was reached",
        "go on with `batchrunner retry --on-length continue`, or raise `--max-tokens`",
        retry="cut",
        inherits=True,
        setting=_HIGHER_LIMIT,
    ),
    "context_full": Rule(
        "failed",
        "The model's context window is full{said}",
        "shorten the prompt, or use `batchrunner retry --reason context_full` with a larger "
        "`--model` or a lower `--max-tokens`",
        retry="named",
        inherits=True,
        setting="Prompt and limit must fit the window together: use `{retry}` with a lower "
        "`--max-tokens` or a larger `--model`",
    ),
    "dropped": Rule(
        "failed",
        "The connection dropped too often{said}",
        "`batchrunner retry` tries again, and a slow server may need a higher `read_timeout`",
        retry="plain",
        inherits=True,
        setting="Mend the server or raise the endpoint's `read_timeout`, then use `{retry} "
        "--reason dropped`",
    ),
    "busy": Rule(
        "failed",
        "The server turned this job away as busy{said}",
        "`batchrunner retry` tries again, unless the job alone is over a rate limit and must be "
        "made smaller",
        retry="plain",
        inherits=True,
    ),
    "server_error": Rule(
        "failed",
        "The server failed{said}",
        "`batchrunner retry` tries again",
        retry="plain",
        inherits=True,
        setting="If the server's calls share one context or too little memory, send fewer at "
        "once, with `{retry} --reason server_error --run --concurrency N`. Otherwise mend the "
        "server first",
    ),
    "worker_lost": Rule(
        "failed",
        "Five workers in a row died while running this job",
        "look at its size and its tools, then run `batchrunner retry`",
        retry="plain",
        inherits=True,
    ),
    "unanswered": Rule(
        "failed",
        "The provider's batches left this job unanswered too often{said}",
        "`batchrunner retry` tries again, and with `--via live` sends it at once",
        retry="plain",
        inherits=True,
    ),
    "rejected": Rule(
        "failed",
        "The API rejected the request{said}",
        "mend it, and use `batchrunner retry --reason rejected` or `submit --on-conflict update`",
        retry="named",
        inherits=True,
        setting="Give the mended setting to `{retry} --reason rejected`",
    ),
    "turn_limit": Rule(
        "failed",
        "The model wanted another turn after `max_turns`",
        "allow more with `batchrunner retry --reason turn_limit --set max_turns=N`",
        retry="named",
        inherits=True,
        setting="Check that the tools work, or allow more turns with `{retry} --set max_turns=N`",
    ),
    "internal_error": Rule(
        "failed",
        "batchrunner itself failed on this job",
        "report the logged error, then use `batchrunner retry --reason internal_error`",
        retry="named",
        inherits=True,
    ),
    "no_progress": Rule(
        "failed",
        "The continuations started over, repeated themselves, added nothing or could not be joined",
        "ask afresh with `batchrunner retry --on-length expand`, or with a higher `--max-tokens`",
        retry="named",
    ),
    "unknown_finish": Rule(
        "failed",
        "The reply gave no finish reason that is known to mean a whole answer{said}",
        "read `partial_output`, or use `batchrunner retry --reason unknown_finish`",
        retry="named",
        setting="If that word means a whole answer, say so in the endpoint's `finish_reasons`, "
        "then use `{retry} --reason unknown_finish`",
    ),
    "empty": Rule(
        "failed",
        "The model stopped without writing an answer",
        "reword the prompt, or use `batchrunner retry --reason empty`",
        retry="named",
        setting="Try `{retry} --reason empty` with another `--system` or `--model`. If the jobs "
        "have a `stop`, it may match inside the reasoning: use `{retry} --set 'stop=[]'`",
    ),
    "unexpected_tool_use": Rule(
        "failed",
        "The model called a tool, though the job offers none",
        "reword the prompt, or use `batchrunner retry --reason unexpected_tool_use`",
        retry="named",
        setting="Check the server's tool parser, then use `{retry} --reason unexpected_tool_use`",
    ),
    "check_failed": Rule(
        "failed",
        "The answer failed a check{said}",
        "mend the prompt or the check, or use `batchrunner retry --reason check_failed`",
        retry="named",
        setting="If the check is at fault, mend it and use `batchrunner recheck`, which costs "
        "nothing. If the server ignores `response_format`, ask for JSON in words, with `{retry} "
        "--system TEXT`",
    ),
    "discarded": Rule(
        "failed",
        "A person discarded the answer in review",
        "`batchrunner retry --reason discarded` asks again",
        retry="named",
    ),
}

CORRECTED = "A person wrote this answer; `calls` keeps the model's own text."

CUT = frozenset(reason for reason, rule in REASONS.items() if rule.retry == "cut")
MAY_PASS_UNCHANGED = frozenset(reason for reason, rule in REASONS.items() if rule.retry == "plain")
INHERITED = frozenset(reason for reason, rule in REASONS.items() if rule.inherits)
DOUBTED = frozenset(reason for reason, rule in REASONS.items() if rule.retry == "doubt")
RETRYABLE = frozenset(reason for reason, rule in REASONS.items() if rule.retry) - DOUBTED


def detail(
    reason: Reason, call: Call | None = None, note: str = "", *, restarts: bool = False
) -> str:
    """The sentence that explains an ending, by `note` or else by the call, and the way out.

    `restarts` says of a cut answer that no method can go on from it.
    """
    rule, limit = REASONS[reason], call and call.max_tokens
    said = call.reply.evidence if call and rule.status != "review" else ""
    cause = rule.cause.format(
        limit=f"the output limit of {limit:,} tokens" if limit else "the server's output limit",
        said=f" ({one_line(note)})" if note else said,
    )
    return f"{cause}; {_FROM_THE_START if restarts else rule.way_out}."


def without_the_way_out(sentence: str) -> str:
    """A `detail`, for a place that offers a way out of its own."""
    ends = (f"; {way}." for way in (_FROM_THE_START, *(rule.way_out for rule in REASONS.values())))
    return next(
        (f"{sentence.removesuffix(end)}." for end in ends if sentence.endswith(end)), sentence
    )
