"""What a worker says when it holds jobs back: the cause, and the way out."""

import shlex
from datetime import UTC, datetime

from batchrunner.answer.reasons import REASONS, without_the_way_out
from batchrunner.config import Address
from batchrunner.core.call import Cause, Reply
from batchrunner.core.hold import Hold
from batchrunner.core.job import Lane
from batchrunner.pacing.pauses import Trial

_RESTART = " A running worker sees a changed variable only after a restart."
_FIXES: dict[Cause | None, str] = {
    "key": "did not accept the key{said}. Check {key}." + _RESTART,
    "credit": "says that the account is out of credit or quota{said}. Top it up.",
    "path": "has no such path{said}. Check that {url} ends with the API's version, such as /v1.",
    "certificate": "has a certificate that cannot be verified{said}. Point SSL_CERT_FILE at the "
    "certificate of its authority." + _RESTART,
    "down": "is not answering{said}. Start the server, or check {url}.",
    "model": "does not know the model {model!r}{said}. Name the right one with `batchrunner retry "
    "BATCH --model NAME`.",
    "forbidden": "forbids the model {model!r}{said}. Check the permissions of {key}.",
}


def blocked(label: str, address: Address, reply: Reply, model: str, *, proxied: bool) -> Hold:
    sources = {"key": address.key_source, "url": address.url_source}
    fix = _FIXES[reply.cause].format(said=reply.evidence, model=model, **sources)
    if proxied:
        fix += f" A proxy variable sends these calls off this host: list it in NO_PROXY.{_RESTART}"
    return Hold("blocked", f"{label} {fix}")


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
        f"{lane.endpoint!r}. A run after that goes on, and `{_retry(lane)}` ends the wait.",
        until,
    )


def paced(lane: Lane, until: float) -> Hold:
    return Hold(
        "rate_limit",
        f"Batch {lane.batch!r} keeps to the rate limit of {lane.endpoint!r}, which lets its next "
        f"call go at {datetime.fromtimestamp(until, UTC):%H:%M:%S} UTC.",
        until,
    )


def paused(lane: Lane, trial: Trial, settings: str) -> Hold:
    example, count = trial.commonest
    length = trial.streak.length
    share = "all" if count == length else f"{count} of them"
    way_out = (REASONS[example.reason].setting or "").format(retry=_retry(lane))
    return Hold(
        "paused",
        f"Batch {lane.batch!r} is paused on model {lane.model!r}: {length} jobs in a row, from "
        f"all over its queue, gave nothing usable, {share} as {example.reason}. One says: "
        f"{without_the_way_out(example.detail)} {way_out}. To go on as it is, use "
        "`batchrunner run --keep-going`.",
        reason=example.reason,
        settings=settings if trial.paid else None,
    )


def _retry(lane: Lane) -> str:
    return f"batchrunner retry {shlex.quote(lane.batch)}"
