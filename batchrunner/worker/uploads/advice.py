"""What a worker says of uploads that cannot go on: the cause, and the way out."""

import shlex

from batchrunner.core.call import Reply
from batchrunner.core.hold import Hold
from batchrunner.core.job import Lane
from batchrunner.servers import advice
from batchrunner.worker.uploads.provider import NO_ROUTE, Provider


class Held(Exception):
    """This run can do no more for an upload, or for its lane."""

    def __init__(self, hold: Hold) -> None:
        super().__init__(hold.message)
        self.hold = hold


def trouble(provider: Provider, lane: Lane, reply: Reply) -> Hold:
    name = f"Endpoint {lane.endpoint!r}"
    if reply.http_status in NO_ROUTE and reply.cause != "model":
        return Hold(
            "blocked",
            f"{name} has no Batch API{reply.evidence}, so batch {lane.batch!r} is held. To pay the "
            f"full price, use `batchrunner retry {shlex.quote(lane.batch)} --via live`.",
        )
    if reply.outcome == "blocked":
        return advice.blocked(name, provider.address, reply, lane.model, proxied=False)
    return Hold(
        "blocked",
        f"{name} has a Batch API that keeps failing{reply.evidence}. What was uploaded goes on "
        "meanwhile: run again later.",
    )


def unknown(lane: Lane, batch_id: str) -> Hold:
    return Hold(
        "blocked",
        f"Endpoint {lane.endpoint!r} does not know its batch {batch_id}. Check that the key is of "
        f"the account that made it. {_buy_again(lane)}",
    )


def unreadable(lane: Lane, batch_id: str) -> Hold:
    return Hold(
        "blocked",
        f"Endpoint {lane.endpoint!r} gave results for its batch {batch_id} in which no line could "
        f"be read. They are kept there: check its `protocol` and `dialect`. {_buy_again(lane)}",
    )


def no_room(lane: Lane, reply: Reply) -> Hold:
    return Hold(
        "blocked",
        f"Endpoint {lane.endpoint!r} has no room for even one line{reply.evidence}, so batch "
        f"{lane.batch!r} is held. Check its quota for batches, then run again.",
    )


def files_rejected(lane: Lane, count: int, reply: Reply) -> Hold:
    return Hold(
        "paused",
        f"Batch {lane.batch!r} is paused on model {lane.model!r}: {count} uploads in a row were "
        f"rejected for their lines{reply.evidence}. Mend the setting with `batchrunner retry "
        f"{shlex.quote(lane.batch)}`. To go on as it is, use `batchrunner run --keep-going`.",
    )


def _buy_again(lane: Lane) -> str:
    return (
        f"To buy its lines again, cancel batch {lane.batch!r}, run once, and retry it with "
        "--reason cancelled."
    )
