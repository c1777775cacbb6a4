"""The one way from a reply to a job's next step, whether it came live, by upload or from the store.

A source only carries a `Delivery`. The `Write` made here enters it in the history and the ledger.
"""

import random
from typing import Protocol

from msgspec import Struct

from batchrunner.answer import cuts, fallbacks, reuse
from batchrunner.answer.conclude import Evidence, conclude
from batchrunner.answer.decide import decide
from batchrunner.answer.reuse import Stored
from batchrunner.core.call import Call, Reply
from batchrunner.core.events import Event, calls_in
from batchrunner.core.job import Job
from batchrunner.core.steps import Ending, Send, Step, Wait
from batchrunner.money.prices import Prices
from batchrunner.pacing.allowances import Quota, Ticket
from batchrunner.servers.server import Channel
from batchrunner.store.writes import Write


class Case(Protocol):
    """A job that a reply is for."""

    id: int
    job: Job
    history: list[Event]
    channel: Channel
    probe: bool
    unstored: Call | None  # paid for, so kept even if our code then fails

    def write(self) -> Write: ...


class Delivery(Struct, gc=False):
    reply: Reply
    evidence: Evidence
    paced: tuple[Ticket, float, Quota | None] | None = None  # a live call's, with when it ended
    stored: Stored | None = None  # the call that has the reply already
    late: bool = False  # the job no longer has the request, so it counts toward usage only


def settle(case: Case, send: Send, got: Delivery, prices: Prices) -> tuple[Write, Step]:
    job, history, channel, write = case.job, case.history, case.channel, case.write()
    earlier = calls_in(history) if history else ()
    if got.stored:
        history.append(call := reuse.copy(got.stored, job, send, got.evidence.started_at))
        write.call, write.events = reuse.as_billed(call), reuse.verdicts_on(job, history, call)
        history += write.events
    else:
        reply, evidence = got.reply, got.evidence
        endpoint = channel.server.endpoint
        reply.cost_usd = prices.cost(endpoint, channel.traits, channel.model, reply, evidence.via)
        call = case.unstored = conclude(job, earlier, send, reply, evidence)
        history.append(call)
        write.call, write.follows, write.late = call, len(earlier), got.late
        _give_evidence(case, call, got)
    step = Wait() if got.late else decide(job, history, channel.traits, waited=bool(got.stored))
    return leading_to(write, step), step


def leading_to(write: Write, step: Step) -> Write:
    """A step that lets the job go is stored in the same commit as what led to it."""
    if isinstance(step, Ending):
        write.then = step
    elif isinstance(step, Wait):
        write.then = Wait(step.delay + step.spread * random.uniform(0.5, 1.0), 0, step.to_back)
    return write


def _give_evidence(case: Case, call: Call, got: Delivery) -> None:
    channel = case.channel
    if got.paced:
        ticket, ended_at, quota = got.paced
        channel.pacer.settle(ticket, call.reply, ended_at, quota)
        channel.observe(case.id, call, ticket.sent_at, probe=case.probe)
    else:  # a line says what the model takes, and nothing of how the server is doing
        channel.traits = fallbacks.learn(cuts.learn(channel.traits, call), call)
