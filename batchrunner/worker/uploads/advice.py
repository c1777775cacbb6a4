"""What a worker says of uploads that cannot go on: the cause, and the way out."""

import tempfile

from batchrunner.core.call import Reply
from batchrunner.core.hold import Advice, Hold
from batchrunner.core.job import Lane
from batchrunner.servers import advice
from batchrunner.worker.uploads.provider import NO_ROUTE, Provider

_LIVE = Advice("To pay the full price:", ("retry", "--via", "live"))
_BUY_AGAIN = (
    Advice("To buy its lines again, cancel its jobs:", ("cancel",)),
    Advice("Then run once, and:", ("retry", "--reason", "cancelled")),
)


def trouble(provider: Provider, lane: Lane, reply: Reply) -> Hold:
    name = f"Endpoint {lane.endpoint!r}"
    if reply.http_status in NO_ROUTE and reply.cause != "model":
        return Hold("blocked", f"{name} has no Batch API{reply.evidence}.", advice=(_LIVE,))
    if reply.outcome == "blocked":
        return advice.blocked(name, provider.address, reply, lane.model, proxied=False)
    return Hold(
        "blocked",
        f"{name} has a Batch API that keeps failing{reply.evidence}. What was uploaded goes on "
        "meanwhile: run again later.",
    )


def other_shape(lane: Lane) -> Hold:
    cause = (
        f"Endpoint {lane.endpoint!r} has a Batch API of its own shape, as Together's is, which "
        "batchrunner cannot use. Nothing was uploaded."
    )
    return Hold("blocked", cause, advice=(_LIVE,))


def unknown(lane: Lane, batch_id: str) -> Hold:
    cause = (
        f"Endpoint {lane.endpoint!r} does not know its batch {batch_id}. Check that the key is of "
        "the account that made it."
    )
    return Hold("blocked", cause, advice=_BUY_AGAIN)


def unreadable(lane: Lane, batch_id: str) -> Hold:
    cause = (
        f"Endpoint {lane.endpoint!r} gave results for its batch {batch_id} in which no line could "
        "be read. They are kept there: check its `protocol` and `dialect`."
    )
    return Hold("blocked", cause, advice=_BUY_AGAIN)


def no_room(lane: Lane, reply: Reply) -> Hold:
    return Hold(
        "blocked",
        f"Endpoint {lane.endpoint!r} has no room for even one line{reply.evidence}, so batch "
        f"{lane.batch!r} is held. Check its quota for batches, then run again.",
    )


def no_disk(error: OSError) -> Hold:
    return Hold(
        "blocked",
        f"An upload's file cannot be written in {tempfile.tempdir or 'a temporary folder'} "
        f"({error.strerror}). Free some space, or set TMPDIR to another folder, then run again.",
    )


def files_fail(lane: Lane, reply: Reply) -> Hold:
    cause = (
        f"Endpoint {lane.endpoint!r} fails every file, whichever lines it holds{reply.evidence}. "
        "No job is blamed: mend what it names, or run again later."
    )
    return Hold("blocked", cause, advice=(_LIVE,))


def lines_rejected(lane: Lane, count: int, reply: Reply) -> Hold:
    cause = (
        f"Batch {lane.batch!r} is paused on model {lane.model!r}: {count} uploads in a row were "
        f"rejected for their lines{reply.evidence}."
    )
    return Hold(
        "paused", cause, advice=(Advice("Mend the setting:", ("retry",)), advice.KEEP_GOING)
    )
