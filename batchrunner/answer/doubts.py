"""Signs that a natural stop was not one."""

from batchrunner.answer.reasons import REASONS
from batchrunner.answer.seams import has_open_fence
from batchrunner.core.call import NATURAL, Call
from batchrunner.core.job import Doubt, Request, stop_sequences, wants_json
from batchrunner.core.text import is_json

# Below this, short answers such as labels reach their limit by design.
MIN_TELLING_LIMIT = 16

EXPLANATIONS = {
    r: rule.cause.format(said="") for r, rule in REASONS.items() if rule.status == "review"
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
