"""Telling when a rung of the ladder has failed, so that the next is tried and the job goes on.

The cause is stored with the call: a later change of rule or policy cannot alter what was joined.
"""

import math
import re
from collections.abc import Sequence

from msgspec.structs import replace

from batchrunner.answer import limits, pieces, seams
from batchrunner.answer.pieces import LongText
from batchrunner.core.call import PASSED, Call, Reply
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Job, stop_sequences
from batchrunner.core.steps import Send, Turn

_NO_RESUMPTION = re.compile(r"resumption|anthropic-beta", re.IGNORECASE)
_OF_THE_MODEL = re.compile(r"max_?(?:completion_?|output_?)?tokens", re.IGNORECASE)


def reread(job: Job, earlier: Sequence[Call], send: Send, call: Call) -> Reply:
    reply = call.reply
    if reply.outcome in ("rejected", "context_full") and not reply.has_output and not reply.cause:
        if send.method != "token" and _asks_for_more(send, earlier):
            return replace(reply, cause="limit")
        if reply.outcome == "rejected" and (send.token or send.resumable):
            return replace(reply, cause="token")
    elif send.partial and reply.outcome in PASSED:
        if send.method == "token":
            return _resumed(send, send.partial, reply)
        if send.method == "prompt":
            return judge_seam(job, send.partial, call)
    return reply


def judge_seam(job: Job, partial: Turn, call: Call) -> Reply:
    """A prompted piece, marked as missed if this job will not have it joined."""
    reply = call.reply
    if reply.tool_calls or reply.outcome not in PASSED:
        return reply  # the turn is no answer
    joined = pieces.join(LongText(partial.text), call, stops=stop_sequences(job.request))
    # For a piece that only reasoned no wording will help, but a higher limit may.
    if not joined.only_reasoned and (joined.stalled or joined.doubt in job.policy.review_on):
        return replace(reply, cause="missed")
    return replace(reply, cause=None) if reply.cause == "missed" else reply


def learn(traits: Traits, call: Call) -> Traits:
    """What an error's words teach for other jobs. Without them, each job finds out for itself."""
    reply = call.reply
    if reply.cause == "token" and not call.method and _NO_RESUMPTION.search(reply.error or ""):
        return replace(traits, unwanted=traits.unwanted | {"resumption"})
    if reply.cause == "limit" and reply.outcome == "rejected":
        cap = _OF_THE_MODEL.search(reply.error or "") and limits.named_cap(call)
        return replace(traits, max_output_tokens=cap or traits.max_output_tokens)
    return traits


def _asks_for_more(send: Send, earlier: Sequence[Call]) -> bool:
    """Whether it went past the limits that the server has taken. Each such try must be lower."""
    if send.kind not in ("continuation", "expansion"):
        return False
    accepted = (limits.accepted_by(one) for one in earlier if one.reply.outcome == "output_limit")
    rejected = (one.max_tokens or 0 for one in earlier if one.reply.cause == "limit")
    return 0 < max(accepted, default=0) < (send.max_tokens or 0) < min(rejected, default=math.inf)


def _resumed(send: Send, partial: Turn, reply: Reply) -> Reply:
    """The reply with the whole turn's blocks and tool calls, since they go back as one."""
    before = partial.reply
    again = before.text[len(before.text) - before.unfinished :]
    # A server that ignores the token begins again, or sends the same token back.
    if (
        reply.token == send.token
        or not reply.text.startswith(again)
        or seams.answers_afresh(partial.text, reply.text[len(again) :])
    ):
        return replace(reply, cause="token")
    earlier = before.native or {}
    native = {name: earlier.get(name, []) + its for name, its in (reply.native or {}).items()}
    return replace(reply, native=native or None, tool_calls=before.tool_calls + reply.tool_calls)
