"""Which ended jobs `retry` takes, and whether the new attempt inherits their pieces."""

from collections.abc import Collection, Mapping
from typing import Any

from batchrunner.core.errors import UsageError
from batchrunner.core.job import Job, Status

MAY_PASS_UNCHANGED = frozenset({"dropped", "server_error", "busy", "worker_lost"})
CUT = frozenset({"output_limit", "continuation_limit"})
RETRYABLE = MAY_PASS_UNCHANGED.union(
    CUT,
    {"context_full", "rejected", "unknown_finish", "empty", "no_progress", "turn_limit"},
    {"check_failed", "discarded", "cancelled", "internal_error"},
)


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
    if "max_tokens" in settings or settings.get("on_length") == "expand":
        return CUT | {"no_progress"}
    return CUT if "on_length" in settings else MAY_PASS_UNCHANGED


def why_left(status: Status, reason: str) -> str:
    if status == "refused":
        return "a refusal is never sent again"
    if status == "review":
        return "waiting for `batchrunner review`"
    if status == "succeeded":
        return "already whole"
    if reason in CUT:
        return "cut answers need --on-length or --max-tokens"
    if reason in MAY_PASS_UNCHANGED:
        return "a plain `batchrunner retry` takes these"
    return f"these need --reason {reason}"


def inherits(reason: str, old: Job, new: Job) -> bool:
    """Whether `new` may carry on from the calls of `old`, which ended for `reason`."""
    if any(old.request.get(key) != new.request.get(key) for key in ("model", "messages", "native")):
        return False
    on_length = new.policy.on_length
    if reason == "dropped":
        return on_length in ("continue", old.policy.on_length)
    # An expansion keeps no text, but knowing of the cut spares buying the same one again.
    same_limit = old.request.get("max_tokens") == new.request.get("max_tokens")
    return reason in CUT and (on_length == "continue" or (on_length == "expand" and same_limit))
