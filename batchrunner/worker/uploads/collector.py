"""From an upload's results to stored calls, a page of lines to each transaction."""

import time
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy.engine import Connection

from batchrunner.answer.chain import replay
from batchrunner.answer.conclude import Evidence, conclude
from batchrunner.answer.decide import decide
from batchrunner.core import money
from batchrunner.core.call import Reply
from batchrunner.core.job import Job
from batchrunner.core.steps import Ending, Wait
from batchrunner.core.text import storable
from batchrunner.core.upload import Remote, Upload
from batchrunner.protocols.batches.api import Result
from batchrunner.protocols.reader import decode
from batchrunner.store import upload_lines, uploads
from batchrunner.store.upload_lines import Line
from batchrunner.store.writes import Write
from batchrunner.worker.uploads import advice
from batchrunner.worker.uploads.context import Context
from batchrunner.worker.uploads.http import Failed
from batchrunner.worker.uploads.provider import MALFORMED, Provider

_PAGE_LINES = 500
_PAGE_BYTES = 4 * 2**20
_ACCOUNTS = ("key", "credit")  # faults that no line can cause
_ANY: msgspec.json.Decoder[Any] = msgspec.json.Decoder()


def unanswered(why: str) -> Reply:
    return Reply("busy", error=storable(why)[:2000], cause="unanswered")


class Downloaded(msgspec.Struct):
    lines: int = 0
    ours: int = 0  # of those, the ones that could be read and are the upload's
    whole: bool = True


class Collector:
    def __init__(self, context: Context, provider: Provider, upload: Upload) -> None:
        lane = upload.lane
        self._context = context
        self._provider = provider
        self._channel = context.scheduler.route_to(lane.endpoint).channels(lane.model)[0]
        self._upload = upload

    async def collect(self, remote: Remote) -> Downloaded:
        files = []
        for name in remote.results:
            try:
                files.append(await self._provider.repeat(partial(self._download, name, remote)))
            except Failed as failure:
                if failure.reply.http_status not in (404, 410):
                    raise
                files.append(Downloaded(whole=False))
        lines = sum(file.lines for file in files)
        whole = lines >= remote.written and all(file.whole for file in files)
        return Downloaded(lines, sum(file.ours for file in files), whole)

    async def store_the_rest(self, reply: Reply) -> None:
        while left := await self._context.database.read(
            upload_lines.left, self._upload.id, _PAGE_LINES
        ):
            await self.store(dict.fromkeys(left, reply))

    async def store(self, replies: Mapping[int, Reply]) -> None:
        """By job. A line that is stored already is passed over."""
        context, upload = self._context, self._upload
        evidence = {job_id: self._evidence(reply) for job_id, reply in replies.items()}

        def settle(line: Line) -> Write:
            return self._settle(line, replies[line.job_id], evidence[line.job_id])

        def store(connection: Connection) -> list[Write]:
            stored = upload_lines.store(
                connection, upload, replies, settle, lambda job, calls: replay(job, calls).answer
            )
            if upload.overdue:
                rest = [i for i, reply in replies.items() if reply.cause == "unanswered"]
                uploads.move_live(connection, upload.batch_id, upload.lane, rest)
            return stored

        for write in await context.database.write(store):
            if write.call:
                context.tally.count_call(write.call.reply)
            if isinstance(write.then, Ending):
                context.tally.count_ending(write.job_id, upload.lane.batch, write.then)
                context.scheduler.ended(write.job_id)
        context.changed(upload.lane_id)

    async def _download(self, name: str, remote: Remote) -> Downloaded:
        page: dict[int, Reply] = {}
        got, size = Downloaded(), 0
        async with aclosing(self._provider.api.download(name)) as lines:
            async for line in lines:
                got.lines += bool(line.strip())
                try:
                    result = self._provider.api.result(decode(_ANY, line))
                    job_id = self._upload.job_id(result.line_id)
                except MALFORMED:
                    got.whole = line.endswith(b"\n")  # then no later download will read better
                    continue
                if job_id is not None:
                    page.setdefault(job_id, self._reply(result, remote))
                    got.ours += 1
                    size += len(line)
                if len(page) >= _PAGE_LINES or size >= _PAGE_BYTES:
                    await self.store(page)
                    page, size = {}, 0
        await self.store(page)
        return got

    def _reply(self, result: Result, remote: Remote) -> Reply:
        if result.status is None:
            return unanswered(f"the provider's batch did not run it: {result.body}")
        reply = self._provider.http.reply(result.status, result.body)
        reply.request_id = storable(str(result.request_id or ""))[:200] or None
        if reply.outcome == "busy":
            reply.cause = "unanswered"
        elif reply.outcome == "blocked":
            if remote.done and reply.cause not in _ACCOUNTS:  # others passed, so it is the job's
                return replace(reply, outcome="rejected", cause=None)
            upload = self._upload
            self._context.hold(upload.lane_id, advice.trouble(self._provider, upload.lane, reply))
        return reply

    def _evidence(self, reply: Reply) -> Evidence:
        endpoint, channel, began = self._provider.endpoint, self._channel, self._upload.created_at
        price = None
        if reply.input_tokens is not None:
            prices = self._context.budgeter.prices
            price = prices.find(endpoint, channel.traits, channel.model, reply.input_tokens)
        return Evidence(
            channel.traits,
            began,
            duration_ms=max(0, round((time.time() - began) * 1000)),
            server=endpoint.base_url,
            via="batch",
            price=price and money.discounted(price, endpoint.batch_discount),
        )

    def _settle(self, line: Line, reply: Reply, evidence: Evidence) -> Write:
        upload, sent = self._upload, line.sent
        write = Write(line.job_id, upload.batch_id, upload.lane, then=Wait(), reserve=sent.reserved)
        if reply.cause == "unanswered" and (upload.notes.cancelled or not line.held):
            return write
        job = replace(line.job or Job({}), attempt=sent.attempt)
        write.call = conclude(job, line.calls, sent.send, reply, evidence)
        if line.held and line.job and line.job.attempt == sent.attempt:
            step = decide(job, [*line.calls, write.call], evidence.traits)
            # Anything else is for the next claim. An unanswered job lets the others go first.
            write.then = step if isinstance(step, Ending) else Wait(to_back=reply.unbilled)
        return write
