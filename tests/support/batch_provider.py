"""The scripted provider with a Batch API: its files, its batches and its bill."""

import asyncio
import itertools
import json
import re
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from aiohttp import web

from tests.support import batch_anthropic, batch_gemini, batch_openai
from tests.support.provider import WIRES, Provider, Raw, Seen, error

ROUTES = [*batch_anthropic.ROUTES, *batch_gemini.ROUTES, *batch_openai.ROUTES]


@dataclass
class Line:
    id: str
    path: str
    body: dict
    status: int | None = None  # None until it has been run
    reply: object = None

    @property
    def wire(self):
        return next(wire for wire in WIRES if wire.serves(self.path))

    @property
    def prompt(self):
        return self.wire.read(self.path, self.body)["prompt"]


@dataclass
class Batch:
    """`state` is in OpenAI's words; each API has its own for it."""

    id: str
    lines: list
    order: dict  # the create's own fields
    state: str = "validating"
    created_at: float = field(default_factory=time.time)
    errors: list = field(default_factory=list)
    files: dict = field(default_factory=dict)  # its results, by kind
    unlisted: int = 0  # the lists that will yet leave it out
    deleted: bool = False

    @property
    def open(self):
        return self.state in ("validating", "in_progress", "cancelling")

    @property
    def counts(self):
        """How many lines passed, and how many failed."""
        statuses = [line.status for line in self.lines if line.status]
        return statuses.count(200), len(statuses) - statuses.count(200)


class BatchProvider(Provider):
    """A batch takes one step each time that it is looked at: it is checked, then run.

    `fail(route, *faults)` spoils the next requests to a route. A fault is a Raw, sent in place of
    the work; "lost" or "500", which follow the work; "cut" or "short", which break off a download
    with or without a sign; or a function, which is called after the work and may return a fault.
    """

    def __init__(self):
        self.files = {}  # by id: (name, bytes)
        self.batches = {}
        self.requests = []  # (route, request, body)
        self.sold = []  # a Seen for each line that was run
        self.running = True  # False keeps batches in progress
        self.has_batches = True
        self.plans = deque()  # for the next batches: (lines to run, state to end in)
        self.file_errors = lambda batch: []  # errors that fail a whole file
        self.file_states = deque()  # what is next said of a file, before "processed"
        self.edit_results = lambda lines: lines
        self.list_lag = 0
        self.page_size = 100
        self._faults = defaultdict(deque)
        self._ids = itertools.count(1)
        super().__init__()

    @property
    def bought(self):
        """How often each prompt was run as a line."""
        return Counter(seen.prompt for seen in self.sold)

    @property
    def sizes(self):
        return [len(batch.lines) for batch in self.batches.values()]

    @property
    def deletable(self):
        """The files but for Gemini's results, which bear their batch's name."""
        return {key: file for key, file in self.files.items() if file[0] not in self.batches}

    def count(self, route):
        return sum(name == route for name, *_ in self.requests)

    def fail(self, route, *faults):
        self._faults[route] += faults

    def add_file(self, name, content):
        file_id = f"file-{next(self._ids)}"
        self.files[file_id] = name, content
        return file_id

    def add_batch(self, lines, order):
        batch = Batch(f"batch-{next(self._ids)}", [Line(*line) for line in lines], order)
        batch.unlisted = self.list_lag
        self.batches[batch.id] = batch
        return batch

    def rows_of(self, file_id):
        return [json.loads(row) for row in self.files[file_id][1].splitlines()]

    def jsonl(self, rows):
        """In another order than they came in, as providers are free to."""
        rows = self.edit_results(rows[::-1])
        return b"".join((r if type(r) is bytes else json.dumps(r).encode()) + b"\n" for r in rows)

    def look(self, batch_id):
        batch = self.batches[batch_id]
        if batch.deleted:
            raise KeyError(batch_id)
        if batch.state == "validating":
            batch.errors = self.file_errors(batch)
            batch.state = "failed" if batch.errors else "in_progress"
        elif batch.state == "cancelling":
            batch.state = "cancelled"
        elif batch.state == "in_progress" and self.running:
            count, state = self.plans.popleft() if self.plans else (None, "completed")
            self.run_lines(batch, count)
            batch.state = state
        return batch

    def cancel(self, batch_id):
        batch = self.batches[batch_id]
        if batch.open:
            batch.state = "cancelling"
        return batch

    def listed(self, after=None, start=0):
        """A page of batches, newest first, and whether more follow."""
        shown = [b for b in reversed(self.batches.values()) if not b.deleted and b.unlisted <= 0]
        for batch in self.batches.values():
            batch.unlisted -= 1
        start = [batch.id for batch in shown].index(after) + 1 if after else start
        page = shown[start : start + self.page_size]
        return [self.look(batch.id) for batch in page], start + len(page) < len(shown)

    def run_lines(self, batch, count=None):
        for line in batch.lines[:count]:
            if line.status is None:
                wire = line.wire
                common = wire.read(line.path, line.body)
                seen = Seen(wire.NAME, line.path, {"line": line.id}, {}, line.body, **common)
                step = error(400, "No streaming.") if seen.stream else self._next_step(seen)
                self.sold.append(seen)
                raw = step if isinstance(step, Raw) else Raw(200, wire.document(step, seen))
                line.status, line.reply = raw.status, raw.body

    async def _handle(self, request):
        for name, method, pattern, serve in ROUTES if self.has_batches else ():
            if method == request.method and (found := re.search(f"{pattern}$", request.path)):
                try:
                    return await self._serve(name, serve, request, found.groups())
                finally:
                    self._count(0)
        return await super()._handle(request)

    async def _serve(self, name, serve, request, names):
        multipart = request.content_type == "multipart/form-data"
        body = await (request.post() if multipart else request.read())
        if multipart:
            body = {
                k: v if type(v) is str else (v.filename, v.file.read()) for k, v in body.items()
            }
        self.requests.append((name, request, body))
        fault = self._faults[name].popleft() if self._faults[name] else None
        try:
            reply = fault if isinstance(fault, Raw) else serve(self, request, body, *names)
        except KeyError as missing:
            reply = error(404, f"No such file or batch: {missing}")
        if callable(fault):
            fault = await asyncio.to_thread(fault)
        if fault == "500":
            reply = error(500, "Something broke.")
        if not isinstance(reply, Raw):
            kind = "octet-stream" if type(reply) is bytes else "json"
            reply = Raw(200, reply, content_type=f"application/{kind}")
        content = reply.body if type(reply.body) is bytes else json.dumps(reply.body).encode()
        if fault == "short":
            content = content[: len(content) // 2]
        headers = {"Content-Type": reply.content_type, **reply.headers}
        response = web.StreamResponse(status=reply.status, headers=headers)
        response.content_length = len(content)
        if fault != "lost":
            await response.prepare(request)
            await response.write(content[: len(content) // 2] if fault == "cut" else content)
        if fault in ("lost", "cut"):
            request.transport.close()
        return response
