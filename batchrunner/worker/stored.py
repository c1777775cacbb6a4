"""The cheapest source of replies: a stored call that was made for the very same request."""

import asyncio
import time
from collections.abc import Callable
from itertools import chain

from msgspec.structs import replace

from batchrunner.answer.conclude import Evidence
from batchrunner.answer.continuation import resumes_stumps
from batchrunner.answer.reuse import Stored
from batchrunner.core.job import Request
from batchrunner.core.steps import Send, Wait
from batchrunner.protocols.request_key import request_keys, server_of
from batchrunner.servers.route import Route
from batchrunner.servers.server import Server
from batchrunner.store.reuse import Lookup, Role, take_turns
from batchrunner.store.worker_store import WorkerStore
from batchrunner.worker.claimed import ClaimedJob, Stop
from batchrunner.worker.database_thread import DatabaseThread
from batchrunner.worker.settle import Delivery

_ASK_AGAIN = 0.05  # seconds, while an equal job is buying the reply


class StoredReplies:
    def __init__(
        self,
        store: WorkerStore,
        thread: DatabaseThread,
        route_to: Callable[[str], Route],
        stop: Stop,
    ) -> None:
        self._store = store
        self._thread = thread
        self._route_to = route_to
        self._stop = stop
        self._servers: dict[Server, bytes] = {}
        self._pending: list[tuple[Lookup, asyncio.Future[Stored | Role]]] = []
        self._answering: asyncio.Task[None] | None = None

    def key_of(self, job: ClaimedJob, request: Request, send: Send) -> str:
        """Every call gets one, so that a later job can find it."""
        return request_keys([self._known_as(job.channel.server)], request, send, job.variant)[0]

    async def ask(self, job: ClaimedJob, request: Request, send: Send) -> Delivery | Wait | None:
        """A stored reply, or how the job leaves this worker. None: it must be bought."""
        lane, traits = job.where.lane, job.channel.traits
        servers = [self._known_as(server) for server in self._route_to(lane.endpoint).servers]
        keys, *lower = (
            request_keys(servers, request, replace(send, max_tokens=limit), job.variant)
            for limit in (send.max_tokens, *send.lower)
        )
        resumes = resumes_stumps(job.job, traits)
        ask = Lookup(keys, job.id, lane.via == "batch", job.calls, resumes, [*chain(*lower)])
        got = await job.abortable("waiting", self._wait_for(job, ask))
        if isinstance(got, Stored):
            return Delivery(got.call.reply, Evidence(traits, time.time()), stored=got)
        return None if got == "buy" else Wait()

    def close(self) -> None:
        if self._answering:
            self._answering.cancel()

    async def _wait_for(self, job: ClaimedJob, ask: Lookup) -> Stored | Role:
        while True:
            answer: asyncio.Future[Stored | Role] = asyncio.get_running_loop().create_future()
            self._pending.append((ask, answer))
            if not self._answering or self._answering.done():
                self._answering = asyncio.create_task(self._answer())
            if (got := await answer) != "wait" or self._stop.why or job.lost:
                return got
            # All who wait wake together, and so share one transaction.
            await asyncio.sleep(_ASK_AGAIN - time.monotonic() % _ASK_AGAIN)

    async def _answer(self) -> None:
        while self._pending:
            pending, self._pending = self._pending, []
            try:
                asks = [ask for ask, _ in pending]
                turns = await self._thread.write(take_turns, self._store.worker_id, asks)
                for (_, answer), got in zip(pending, turns, strict=True):
                    if not answer.done():
                        answer.set_result(got)
            except Exception as error:
                for _, answer in pending:
                    if not answer.done():
                        answer.set_exception(error)

    def _known_as(self, server: Server) -> bytes:
        if server not in self._servers:
            self._servers[server] = server_of(server.endpoint)
        return self._servers[server]
