"""Which ended jobs `retry` takes, and whether the new attempt inherits their pieces."""

from collections.abc import Collection, Mapping
from typing import Any

from batchrunner.answer.reasons import CUT, INHERITED, MAY_PASS_UNCHANGED, REASONS, RETRYABLE
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Job, Reason, wants_json

_QUESTION = ("model", "messages", "native", "turns")
_WHY_LEFT = {
    "refused": "a refusal is never sent again",
    "review": "waiting for `batchrunner review`",
    "succeeded": "already whole",
    "cut": "cut answers need --on-length or --max-tokens",
    "plain": "a plain `batchrunner retry` takes these",
}


def reasons_taken(
    reasons: Collection[str], settings: Mapping[str, Any], *, by_id: bool
) -> frozenset[str]:
    for reason in reasons:
        if reason == "refused":
            raise UsageError("A refusal is never sent again: reword the prompt and submit that.")
        if reason not in RETRYABLE:
            raise UsageError(f"Cannot retry {reason!r}: use one of {', '.join(sorted(RETRYABLE))}.")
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
    judged = "checks", "schema", "on_length"
    same = all(getattr(old.policy, name) == getattr(new.policy, name) for name in judged)
    return same and old.request == new.request


def inherits(reason: str | None, old: Job, new: Job, *, asked_again: bool = False) -> bool:
    """Whether `new` may carry on from the calls of `old`, which is queued or ended for `reason`."""
    if any(old.request.get(key) != new.request.get(key) for key in _QUESTION):
        return False
    if reason == "check_failed":
        # The model is to be shown its answer.
        return new.policy.reasks > (0 if asked_again else old.policy.reasks)
    on_length = new.policy.on_length
    # An expansion keeps no text, but knowing of the cut spares buying the same one again.
    same_limit = old.request.get("max_tokens") == new.request.get("max_tokens")
    goes_past_a_cut = on_length == "continue" or (on_length == "expand" and same_limit)
    goes_on_as_before = reason not in CUT and on_length == old.policy.on_length
    return (reason is None or reason in INHERITED) and (goes_past_a_cut or goes_on_as_before)


def starts_again(reason: Reason | None, new: Job) -> bool:
    """Whether a cut answer is to be written anew, as JSON must be on most servers."""
    return reason in CUT and (new.policy.on_length == "expand" or wants_json(new.request))
