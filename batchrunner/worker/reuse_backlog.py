"""Giving keys to the calls of format 0001, by rebuilding what each of them asked."""

from collections.abc import Collection, Sequence
from functools import partial

from sqlalchemy.engine import Connection

from batchrunner.answer.chain import replay
from batchrunner.config import Config
from batchrunner.core.call import Call
from batchrunner.core.job import Job
from batchrunner.core.steps import Send, Turn
from batchrunner.protocols.request_key import request_keys, server_of
from batchrunner.store import reuse_backlog


def key_a_page(
    connection: Connection, config: Config, models: Collection[str], batches: Collection[str] = ()
) -> bool:
    """Key some calls of these models or batches. Return whether there were any left to key.

    Their server is taken to be the one that their endpoint names now.
    """
    for lane in reuse_backlog.old_lanes(connection, models, batches):
        if config.knows(lane.endpoint) and (url := config.base_url(lane.endpoint)):
            server = server_of(config.endpoint(lane.endpoint), url)
            reuse_backlog.key_a_page(connection, lane, partial(_keys_of, server))
            return True
    return False


def _keys_of(server: bytes, job: Job, variant: str, calls: Sequence[Call]) -> list[str]:
    if job.policy.use_tools:  # their schemas were not stored
        return []
    sends = (_send_of(job, calls[:at], call) for at, call in enumerate(calls))
    return [request_keys([server], job.request, send, variant)[0] for send in sends]


def _send_of(job: Job, earlier: Sequence[Call], call: Call) -> Send:
    if not earlier:
        return Send(call.kind, call.max_tokens)
    chain = replay(job, earlier)
    send = Send(call.kind, call.max_tokens, chain.turns)
    if call.method == "prefill" and chain.stump:
        send.partial = Turn(str(chain.stump.text), chain.stump.reply)
    elif call.method and chain.last:
        send.partial = Turn(str(chain.text), chain.last.reply)
    return send
