"""Which ended jobs `retry` takes, and whether the new attempt inherits their pieces."""

from collections.abc import Collection, Mapping
from typing import Any

from batchrunner.answer.reasons import (
    CUT,
    DOUBTED,
    INHERITED,
    MAY_PASS_UNCHANGED,
    REASONS,
    RETRYABLE,
)
from batchrunner.core.errors import UsageError
from batchrunner.core.events import Keeps
from batchrunner.core.job import Job, Reason, wants_json

_QUESTION = ("model", "messages", "native", "turns")
_WHY_LEFT = {
    "refused": "a refusal is never sent again",
    "review": "waiting for `batchrunner review`",
    "doubt": "waiting for `batchrunner review`",
    "cancelled": "no longer in the input",
    "succeeded": "already whole",
    "cut": "cut answers need --on-length or --max-tokens",
    "plain": "a plain `batchrunner retry` takes these",
}


def reasons_taken(
    reasons: Collection[str], settings: Mapping[str, Any], *, by_id: bool
) -> frozenset[str]:
    for reason in reasons:
        if reason in ("refused", "looks_refused", "marked_refused"):
            raise UsageError("A refusal is never sent again: reword the prompt and submit that.")
        if reason not in (known := RETRYABLE | DOUBTED):
            raise UsageError(f"Cannot retry {reason!r}: use one of {', '.join(sorted(known))}.")
    if reasons:
        return frozenset(reasons)
    if by_id:
        return RETRYABLE
    taken: frozenset[str] = frozenset()
    if "max_tokens" in settings or "on_length" in settings:
        taken |= CUT
    if "max_tokens" in settings or settings.get("on_length") == "expand":
        taken |= {"no_progress"}
    if asks_again(settings):
        taken |= {"check_failed"}
    return taken or MAY_PASS_UNCHANGED


def asks_again(settings: Mapping[str, Any]) -> bool:
    return settings.get("on_check_failed") == "reask" or "max_reasks" in settings


def why_left(reason: Reason) -> str:
    rule = REASONS[reason]
    return _WHY_LEFT.get(rule.retry or rule.status, f"these need --reason {reason}")


def asks_afresh(old: Job, new: Job) -> bool:
    """Whether a stored reply could only end `new` as it ended `old`, which hands nothing down."""
    judged = "checks", "schema", "validator", "on_length"
    same = all(getattr(old.policy, name) == getattr(new.policy, name) for name in judged)
    return same and old.request == new.request


def keeps(reason: str | None, old: Job, new: Job, *, asked_again: bool = False) -> Keeps:
    """What `new` may go on from, of the calls of `old`, which is queued or ended for `reason`."""
    if any(old.request.get(key) != new.request.get(key) for key in _QUESTION):
        return "nothing"
    if reason == "check_failed":  # the model is to be shown its answer
        goes_on = new.policy.reasks > (0 if asked_again else old.policy.reasks)
    elif reason in CUT:
        # An expansion keeps no text, but knowing of the cut spares buying the same one again.
        same_limit = old.request.get("max_tokens") == new.request.get("max_tokens")
        on_length = new.policy.on_length
        goes_on = on_length == "continue" or (on_length == "expand" and same_limit)
    else:
        goes_on = reason is None or reason in INHERITED
    if goes_on:
        return "pieces"
    # A doubt or a verdict may be about any turn. A failure is the last one's.
    return (
        "turns" if "turns" in new.request and reason not in (*DOUBTED, "discarded") else "nothing"
    )


def repeats_a_refusal(reason: str | None, doubts: Collection[str], kept: Keeps) -> bool:
    """What reads like a refusal is asked afresh only once a person has discarded it."""
    return "looks_refused" in doubts and kept == "nothing" and reason != "discarded"


def starts_again(reason: Reason | None, new: Job) -> bool:
    """Whether a cut answer is to be written anew, as JSON must be on most servers."""
    return reason in CUT and (new.policy.on_length == "expand" or wants_json(new.request))
