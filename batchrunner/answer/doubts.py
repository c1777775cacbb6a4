"""Signs that a natural stop was not one."""

from batchrunner.answer.seams import has_open_fence
from batchrunner.core.call import NATURAL, Call
from batchrunner.core.job import Doubt, Request, stop_sequences, wants_json
from batchrunner.core.text import is_json

# Below this, short answers such as labels reach their limit by design.
MIN_TELLING_LIMIT = 16

EXPLANATIONS: dict[Doubt, str] = {
    "stop_at_limit": "The server reported a natural stop, but the answer used its whole output "
    "limit and may be cut",
    "looks_unfinished": "A stop sequence may have ended the answer early, since the text breaks "
    "off",
    "unverified_seam": "A continuation did not repeat its anchor, so the join could not be checked",
    "broken_seam": "A continuation added nothing, misquoted the text before it, read like a new "
    "reply or copied the anchor's tags, so the join may be wrong",
    "low_confidence": "The confidence score is missing or under its minimum",
}


def stopped_at_limit(call: Call) -> bool:
    limit = call.max_tokens or 0
    spent = call.reply.output_tokens or 0
    return call.reply.outcome in NATURAL and spent >= limit >= MIN_TELLING_LIMIT


def doubts_about(request: Request, last: Call, text: str) -> tuple[Doubt, ...]:
    doubts: tuple[Doubt, ...] = ("stop_at_limit",) if stopped_at_limit(last) else ()
    if stop_sequences(request) and not last.reply.tool_calls and _breaks_off(request, text):
        doubts += ("looks_unfinished",)
    return doubts


def _breaks_off(request: Request, text: str) -> bool:
    return (
        has_open_fence(text)
        or text.rstrip().endswith((":", "\uff1a"))
        or (wants_json(request) and not is_json(text))
    )
