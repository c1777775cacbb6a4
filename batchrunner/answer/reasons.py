"""Every reason for which a job can end, and all that follows from it: one table."""

from typing import Literal, NamedTuple

from batchrunner.core.call import Call
from batchrunner.core.hold import Advice, in_prose
from batchrunner.core.job import Reason, Status
from batchrunner.core.steps import Ending
from batchrunner.core.text import one_line


class Rule(NamedTuple):
    status: Status
    cause: str  # what happened: `{said}` is the evidence, and `{limit}` the call's output limit
    way_out: tuple[Advice, ...] = ()
    # Which `retry` takes it: a plain one, one with a way to go past a cut, or one that names it
    # or its job. A doubt is taken only by its name.
    retry: Literal["plain", "cut", "named", "doubt"] | None = None
    inherits: bool = False  # the text is not at fault, so the next attempt goes on from it
    # Given if a wrong setting could end every job so: such endings count toward a pause.
    mends: tuple[Advice, ...] = ()


def _say(sentence: str, command: str = "") -> tuple[Advice, ...]:
    return (Advice(sentence, tuple(command.split())),)


def _doubt(cause: str) -> Rule:
    way_out = _say("If it is right:", "review approve") + _say("If not:", "review discard")
    return Rule("review", cause + "{said}", way_out, retry="doubt")


_AGAIN = _say("To try again:", "retry")
_HIGHER = _say("Or ask afresh with a higher limit:", "retry --max-tokens N")
_HIGHER_LIMIT = _say("Reasoning may be using up the limit. Raise it:", "retry --max-tokens N")
FROM_THE_START = _say(
    "It cannot be continued, so this asks again from the start with a higher limit:",
    "retry --on-length continue",
)

REASONS: dict[Reason, Rule] = {
    "finished": Rule("succeeded", "The model stopped by itself"),
    "stop_sequence": Rule(
        "succeeded",
        "A stop sequence ended the answer",
        _say("If that was too early, change `stop` and submit the job again."),
    ),
    "tool_use": Rule(
        "succeeded",
        "The model asked for tools, and the output is its calls as JSON",
        _say("To have them run, name them in `use_tools`."),
    ),
    "approved": Rule("succeeded", "A person approved the answer{said}"),
    "refused": Rule(
        "refused",
        "The model or its filter refused{said}",
        _say("A refusal is never sent again, so reword the prompt and submit that."),
    ),
    "marked_refused": Rule(
        "refused",
        "A person marked the answer as a refusal, so it is never sent again",
        _say("To take that back:", "review undo"),
    ),
    "withdrawn": Rule(
        "cancelled",
        "The input no longer has this job's row",
        _say("If the row comes back, so does its ending, at no cost."),
    ),
    "cancelled": Rule(
        "cancelled",
        "The job was cancelled",
        _say("To queue it again:", "retry --reason cancelled"),
        retry="named",
        inherits=True,
    ),
    "looks_refused": Rule(
        "review",
        "The answer reads like a refusal{said}",
        _say("If it is one:", "review refuse") + _say("If it is an answer:", "review approve"),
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
        _say("To finish it:", "retry --on-length continue") + _HIGHER,
        retry="cut",
        inherits=True,
        mends=_HIGHER_LIMIT,
    ),
    "continuation_limit": Rule(
        "failed",
        "The answer was still cut when `max_continuations`, `max_expansions` or "
        "`max_output_tokens` was reached",
        _say("To go on:", "retry --on-length continue") + _HIGHER,
        retry="cut",
        inherits=True,
        mends=_HIGHER_LIMIT,
    ),
    "context_full": Rule(
        "failed",
        "The model's context window is full{said}",
        _say(
            "Shorten the prompt or lower `--max-tokens`, or use a larger model:",
            "retry --reason context_full --model NAME",
        ),
        retry="named",
        inherits=True,
        mends=_say(
            "Prompt and limit must fit the window together. Lower the limit:",
            "retry --max-tokens N",
        )
        + _say("Or use a larger model:", "retry --model NAME"),
    ),
    "dropped": Rule(
        "failed",
        "The connection dropped too often{said}",
        _say("A slow server may need a higher `read_timeout`.") + _AGAIN,
        retry="plain",
        inherits=True,
        mends=_say(
            "Mend the server or raise the endpoint's `read_timeout`, then:",
            "retry --reason dropped",
        ),
    ),
    "busy": Rule(
        "failed",
        "The server turned this job away as busy{said}",
        _say("If the job alone is over a rate limit, it must be made smaller.") + _AGAIN,
        retry="plain",
        inherits=True,
    ),
    "server_error": Rule(
        "failed",
        "The server failed{said}",
        _AGAIN,
        retry="plain",
        inherits=True,
        mends=_say(
            "If the server's calls share one context or too little memory, send fewer at once:",
            "retry --reason server_error --run --concurrency N",
        )
        + _say("Otherwise mend the server first."),
    ),
    "worker_lost": Rule(
        "failed",
        "Five workers in a row died while running this job",
        _say("Look at its size and its tools, then:", "retry"),
        retry="plain",
        inherits=True,
    ),
    "unanswered": Rule(
        "failed",
        "The provider's batches left this job unanswered too often{said}",
        _AGAIN + _say("To send it at once, at the full price:", "retry --via live"),
        retry="plain",
        inherits=True,
    ),
    "rejected": Rule(
        "failed",
        "The API rejected the request{said}",
        _say("Mend it, and submit it with `--on-conflict update`; or:", "retry --reason rejected"),
        retry="named",
        inherits=True,
        mends=_say("Give the mended setting:", "retry --reason rejected --set KEY=VALUE"),
    ),
    "turn_limit": Rule(
        "failed",
        "The model wanted another turn after `max_turns`",
        _say("To allow more:", "retry --reason turn_limit --set max_turns=N"),
        retry="named",
        inherits=True,
        mends=_say("Check that the tools work, or allow more turns:", "retry --set max_turns=N"),
    ),
    "internal_error": Rule(
        "failed",
        "batchrunner itself failed on this job",
        _say("Report the logged error, then:", "retry --reason internal_error"),
        retry="named",
        inherits=True,
    ),
    "no_progress": Rule(
        "failed",
        "The continuations started over, repeated themselves, added nothing or could not be joined",
        _say("To ask afresh with a higher limit:", "retry --on-length expand"),
        retry="named",
    ),
    "unknown_finish": Rule(
        "failed",
        "The reply gave no finish reason that is known to mean a whole answer{said}",
        _say("Read `partial_output`, or ask again:", "retry --reason unknown_finish"),
        retry="named",
        mends=_say(
            "If that word means a whole answer, say so in the endpoint's `finish_reasons`, then:",
            "retry --reason unknown_finish",
        ),
    ),
    "empty": Rule(
        "failed",
        "The model stopped without writing an answer",
        _say("Reword the prompt, or ask again:", "retry --reason empty"),
        retry="named",
        mends=_say("Try another `--system`, or another model:", "retry --reason empty --model NAME")
        + _say(
            "If the jobs have a `stop`, it may match inside the reasoning. Take it away:",
            "retry --set stop=[]",
        ),
    ),
    "unexpected_tool_use": Rule(
        "failed",
        "The model called a tool, though the job offers none",
        _say("Reword the prompt, or ask again:", "retry --reason unexpected_tool_use"),
        retry="named",
        mends=_say("Check the server's tool parser, then:", "retry --reason unexpected_tool_use"),
    ),
    "check_failed": Rule(
        "failed",
        "The answer failed a check{said}",
        _say("Mend the prompt or the check, or ask again:", "retry --reason check_failed"),
        retry="named",
        mends=_say("If the check is at fault, mend it and judge again for nothing:", "recheck")
        + _say(
            "If the server ignores `response_format`, ask for JSON in words:", "retry --system TEXT"
        ),
    ),
    "discarded": Rule(
        "failed",
        "A person discarded the answer in review",
        _say("To ask again:", "retry --reason discarded"),
        retry="named",
    ),
}

CUT = frozenset(reason for reason, rule in REASONS.items() if rule.retry == "cut")
MAY_PASS_UNCHANGED = frozenset(reason for reason, rule in REASONS.items() if rule.retry == "plain")
INHERITED = frozenset(reason for reason, rule in REASONS.items() if rule.inherits)
DOUBTED = frozenset(reason for reason, rule in REASONS.items() if rule.retry == "doubt")
RETRYABLE = frozenset(reason for reason, rule in REASONS.items() if rule.retry) - DOUBTED


def give_reason(
    ending: Ending,
    reason: Reason,
    call: Call | None = None,
    note: str = "",
) -> Ending:
    """With the sentence that explains it, by `note` or else by the call, and the way out."""
    rule = REASONS[reason]
    ending.status, ending.reason = rule.status, reason
    if reason != "finished":
        limit = call and call.max_tokens
        said = call.reply.evidence if call and rule.status != "review" else ""
        ending.cause = f"{rule.cause}.".format(
            limit=f"the output limit of {limit:,} tokens" if limit else "the server's output limit",
            said=f" ({one_line(note)})" if note else said,
        )
        advise(ending, rule.way_out)
    return ending


def advise(ending: Ending, advice: tuple[Advice, ...]) -> None:
    ending.advice, ending.detail = advice, f"{ending.cause} {in_prose(advice)}".rstrip()
