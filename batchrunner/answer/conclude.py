"""From a reply, whatever its source, to the call that is stored: the one place that rereads it."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from batchrunner.answer import cuts, fallbacks
from batchrunner.answer.history import replay
from batchrunner.core.call import Blame, Call, CallVia, Reply
from batchrunner.core.endpoint import Traits
from batchrunner.core.events import History
from batchrunner.core.job import Job
from batchrunner.core.steps import Send, Turn


class Evidence(Struct, gc=False):
    """What the source of a reply knows beside it."""

    traits: Traits
    started_at: float
    duration_ms: int | None = None
    server: str | None = None
    via: CallVia = "live"
    attempt: int | None = None  # that sent it, if the job may be in another by now
    stopped: bool = False  # it was this worker that broke the call off
    server_down: bool = False
    blame: Blame | None = None  # what other jobs' calls say of a fault


def conclude(job: Job, calls: Sequence[Call], send: Send, reply: Reply, evidence: Evidence) -> Call:
    if send.cache_at:
        reply.extra = (reply.extra or {}) | {"cache_at": send.cache_at}
    call = Call(
        reply if reply.outcome == "finished" else _blamed(reply, evidence),
        send.kind,
        evidence.attempt or job.attempt,
        send.max_tokens,
        send.method,
        send.anchor,
        send.method == "prefill" and evidence.traits.echoes_prefill,
        started_at=evidence.started_at,
        duration_ms=evidence.duration_ms,
        wording=send.wording,
        said=send.said,
        server=evidence.server,
        via=evidence.via,
        request_key=send.request_key,
    )
    call.reply = cuts.reread(call, calls, evidence.traits, job.request)
    if call.reply.outcome != "finished" or send.partial:
        call.reply = fallbacks.reread(job, calls, send, call)
    return call


def with_partial(job: Job, history: History, send: Send) -> Send:
    """A send that was kept without its conversation, with the text that it went on from."""
    if not send.method:
        return send
    chain = replay(job, history)
    if chain.last is None:  # its seam cannot be judged, so no other job may take the reply
        return replace(send, request_key=None)
    return replace(send, partial=Turn(str(chain.text), chain.last.reply))


def _blamed(reply: Reply, evidence: Evidence) -> Reply:
    """A fault that other jobs do not meet is the job's own, whatever its words."""
    blame = evidence.blame
    if reply.outcome == "dropped":
        if evidence.stopped:
            return replace(reply, outcome="interrupted")
        if evidence.server_down and blame != "own":
            return replace(reply, cause="down")
    elif reply.outcome == "busy" and blame:
        return replace(reply, cause="passed_over" if blame == "passed_over" else "own")
    elif reply.outcome == "blocked" and blame in ("own", "alone"):
        return replace(reply, outcome="rejected", cause=None)
    return reply
