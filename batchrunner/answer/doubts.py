"""Signs that a natural stop was not one."""

from batchrunner.answer.seams import has_open_fence
from batchrunner.core.call import NATURAL, Call, Reply
from batchrunner.core.conversation import conversation
from batchrunner.core.job import Doubt, Request, stop_sequences, wants_json
from batchrunner.core.text import is_json, least_tokens

# Below this, short answers such as labels reach their limit by design.
MIN_TELLING_LIMIT = 16
_MISCOUNT = 4  # tokens by which a count may pass the limit that it met
# A server that cuts a prompt fills much of its window. A lower count is only a wrong count.
_LEAST_KEPT = 200
_MOST_BYTES = 6  # to a token, in ordinary text


def stopped_at_limit(call: Call) -> bool:
    reply, limit = call.reply, call.max_tokens or 0
    spent = reply.output_tokens or 0
    if spent > limit + _MISCOUNT:  # so this provider's limit leaves reasoning out
        spent -= reply.reasoning_tokens or 0
    return reply.outcome in NATURAL and spent >= limit >= MIN_TELLING_LIMIT


def unread_prompt(request: Request, reply: Reply) -> int:
    """The fewest tokens that the prompt can have, if the server counted far fewer; or else 0."""
    if (counted := reply.input_tokens or 0) < _LEAST_KEPT:
        return 0
    # Chat templates drop the reasoning in an assistant's earlier turns.
    text = "\n".join(said.text for said in conversation(request) if said.role != "assistant")
    if len(text.encode(errors="replace")) < _MOST_BYTES * counted:
        return 0
    least = least_tokens(text)
    return least if least > 1.25 * counted else 0


def doubts_about(request: Request, last: Call, text: str) -> tuple[Doubt, ...]:
    doubts: tuple[Doubt, ...] = ("stop_at_limit",) if stopped_at_limit(last) else ()
    if stop_sequences(request) and not last.reply.tool_calls and _breaks_off(request, text):
        doubts += ("looks_unfinished",)
    if unread_prompt(request, last.reply):
        doubts += ("prompt_cut",)
    return doubts


def _breaks_off(request: Request, text: str) -> bool:
    return (
        has_open_fence(text)
        or text.rstrip().endswith((":", "\uff1a"))
        or (wants_json(request) and not is_json(text))
    )
