"""From an upload's results to stored calls, a page of lines to each transaction."""

import time
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy.engine import Connection

from batchrunner.answer import cuts, fallbacks
from batchrunner.answer.conclude import Evidence, conclude
from batchrunner.answer.decide import decide
from batchrunner.answer.reasons import REASONS
from batchrunner.core import money
from batchrunner.core.call import Call, Reply
from batchrunner.core.endpoint import Traits
from batchrunner.core.events import calls_in
from batchrunner.core.job import Job
from batchrunner.core.steps import Ending, Wait
from batchrunner.core.text import storable
from batchrunner.core.upload import Remote, Upload
from batchrunner.pacing.pauses import FIRST_JOBS, Failure
from batchrunner.protocols.batches.api import ResultLine
from batchrunner.protocols.reader import decode
from batchrunner.store import upload_lines, uploads
from batchrunner.store.upload_lines import Line
from batchrunner.store.writes import Write
from batchrunner.worker.holds import is_an_answer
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
        self._gave_something = False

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

    async def store_the_rest(self, reply: Reply, *, lost: bool = False) -> None:
        database = self._context.database
        while left := await database.read(upload_lines.left, self._upload.id, _PAGE_LINES):
            await self.store(dict.fromkeys(left, reply), lost=lost)

    async def store(self, replies: Mapping[int, Reply], *, lost: bool = False) -> list[Write]:
        """By job. A line that is stored already is passed over."""
        context, upload = self._context, self._upload
        evidence = {job_id: self._evidence(reply) for job_id, reply in replies.items()}

        def settle(line: Line) -> Write:
            return self._settle(line, replies[line.job_id], evidence[line.job_id])

        def store(connection: Connection) -> list[Write]:
            stored = upload_lines.store(connection, upload, replies, settle, lost=lost)
            if upload.overdue:
                rest = [i for i, reply in replies.items() if reply.cause == "unanswered"]
                uploads.move_live(connection, upload.batch_id, upload.lane, rest)
            return stored

        writes = await context.database.write(store)
        for write in writes:
            if write.call:
                context.tally.count_call(write.call.reply)
                self._channel.traits = _learn(self._channel.traits, write.call)
            if isinstance(write.then, Ending):
                context.tally.count_ending(write.job_id, upload.lane.batch, write.then)
                context.scheduler.ended(write.job_id)
        context.changed(upload.lane_id)
        return writes

    async def _store_results(self, page: Mapping[int, Reply]) -> None:
        """Pause the batch if they show a bad setting. An upload's lines are their own probes."""
        writes, now = await self.store(page), time.monotonic()
        trial = self._context.scheduler.holds.trial_of(self._upload.lane)
        self._gave_something |= len(writes) < len(page)  # for all that is known of those
        for write in writes:
            if write.call is None:
                continue
            reply, then = write.call.reply, write.then
            if not isinstance(then, Ending):
                self._gave_something |= reply.has_output
            elif is_an_answer(then):
                self._gave_something = True
            elif REASONS[then.reason].setting and not self._context.options.keep_going:
                failure = Failure(then.reason, then.detail or "", bool(reply.output_tokens))
                trial.failed(failure, now, now, probe=False)
        if self._gave_something:
            trial.usable(now)
        elif trial.streak.length >= FIRST_JOBS:
            trial.streak.probes_left = 0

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
                    await self._store_results(page)
                    page, size = {}, 0
        await self._store_results(page)
        return got

    def _reply(self, result: ResultLine, remote: Remote) -> Reply:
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
        write.call = conclude(job, calls_in(line.history), sent.send, reply, evidence)
        if line.held and line.job and line.job.attempt == sent.attempt:
            step = decide(job, [*line.history, write.call], _learn(evidence.traits, write.call))
            # Anything else is for the next claim. An unanswered job lets the others go first.
            write.then = step if isinstance(step, Ending) else Wait(to_back=reply.unbilled)
        return write


def _learn(traits: Traits, call: Call) -> Traits:
    return fallbacks.learn(cuts.learn(traits, call), call)
