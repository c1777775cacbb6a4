"""The holds that a worker finds, in words: the cause, and the way out."""

from datetime import UTC, datetime

from batchrunner.answer.reasons import REASONS
from batchrunner.config import Address
from batchrunner.core.call import Cause, Reply
from batchrunner.core.errors import UsageError
from batchrunner.core.hold import Advice, Hold, Scope
from batchrunner.core.job import Lane
from batchrunner.pacing.evidence import Trial
from batchrunner.servers.network import certificate_fix

KEEP_GOING = Advice("To go on as it is:", ("run", "--keep-going"))

_RESTART = " A running worker sees a changed variable only after a restart."
_BLOCKS: dict[Cause | None, str] = {
    "key": "did not accept the key{said}. Check {key}." + _RESTART,
    "credit": "says that the account is out of credit or quota{said}. Top it up.",
    "path": "has no such path{said}. Check that {url} ends with the API's version, such as /v1.",
    "certificate": "cannot be reached securely{said}. ",
    "down": "is not answering{said}. Start the server, or check {url}.",
    "model": "does not know the model {model!r}{said}.",
    "forbidden": "forbids the model {model!r}{said}. Check the permissions of {key}.",
}
_OTHER_MODEL = Advice("Name the right one:", ("retry", "--model", "NAME"))


def blocked(label: str, address: Address, reply: Reply, model: str, *, proxied: bool) -> Hold:
    sources = {"key": address.key_source, "url": address.url_source}
    cause = _BLOCKS[reply.cause].format(said=reply.evidence, model=model, **sources)
    if reply.cause == "certificate":
        cause += certificate_fix(reply.error or "")
    if proxied:
        cause += (
            f" A proxy variable sends these calls off this host: list it in NO_PROXY.{_RESTART}"
        )
    return Hold("blocked", f"{label} {cause}", advice=(_OTHER_MODEL,) * (reply.cause == "model"))


def unusable(lane: Lane, error: UsageError) -> Hold:
    cause = f"Endpoint {lane.endpoint!r} is blocked: {error}."
    return Hold("blocked", cause, lifted_by="config", scope=Scope(lane.batch, lane.endpoint))


def misconfigured(lane: Lane, error: UsageError) -> Hold:
    cause = f"Batch {lane.batch!r} cannot run: {error}."
    return Hold("config", cause, lifted_by="config", scope=Scope(lane.batch))


def stays_busy(label: str, patience: float) -> Hold:
    return Hold(
        "rate_limit",
        f"{label} stays busy past --patience ({patience:g} s). "
        "Check its rate limit and quota, then run again.",
    )


def told_to_wait(lane: Lane, until: float) -> Hold:
    when = f"{datetime.fromtimestamp(until, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return Hold(
        "rate_limit",
        f"What is left of batch {lane.batch!r} waits until {when} for the rate limit of "
        f"{lane.endpoint!r}. A run after that goes on.",
        until,
        (Advice("To end the wait:", ("retry",)),),
        scope=Scope(lane.batch, lane=lane),
    )


def paced(lane: Lane, until: float) -> Hold:
    return Hold(
        "rate_limit",
        f"Batch {lane.batch!r} keeps to the rate limit of {lane.endpoint!r}, which lets its next "
        f"call go at {datetime.fromtimestamp(until, UTC):%H:%M:%S} UTC.",
        until,
        lifted_by="time",
        scope=Scope(lane.batch, lane.endpoint, lane.model),
    )


def paused(lane: Lane, trial: Trial, settings: str) -> Hold:
    example, count = trial.commonest
    length = trial.streak.length
    share = "all" if count == length else f"{count} of them"
    return Hold(
        "paused",
        f"Batch {lane.batch!r} is paused on model {lane.model!r}: {length} jobs in a row, from "
        f"all over its queue, gave nothing usable, {share} as {example.reason}. One says: "
        f"{example.cause}",
        advice=(*REASONS[example.reason].mends, KEEP_GOING),
        scope=Scope(lane.batch, lane.endpoint, lane.model),
        reason=example.reason,
        settings=settings if trial.paid else None,
    )
