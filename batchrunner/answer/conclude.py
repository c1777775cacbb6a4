"""From a reply, whatever its source, to the call that is stored: the one place that rereads it."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from batchrunner.answer import cuts, fallbacks
from batchrunner.core import money
from batchrunner.core.call import Blame, Call, CallVia, Reply
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Job
from batchrunner.core.steps import Send


class Evidence(Struct, gc=False):
    """What the source of a reply knows beside it."""

    traits: Traits
    started_at: float
    duration_ms: int | None = None
    server: str | None = None
    via: CallVia = "live"
    price: money.Price | None = None
    stopped: bool = False  # it was this worker that broke the call off
    server_down: bool = False
    blame: Blame | None = None  # what other jobs' calls say of a fault


def conclude(job: Job, calls: Sequence[Call], send: Send, reply: Reply, evidence: Evidence) -> Call:
    call = Call(
        reply if reply.outcome == "finished" else _blamed(reply, evidence),
        send.kind,
        job.attempt,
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
    if call.reply.cost_usd is None and evidence.price:
        call.reply = replace(call.reply, cost_usd=money.cost_of(call.reply, evidence.price))
    return call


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
