"""A scripted provider on loopback: real sockets, and replies that a test writes beforehand."""

import asyncio
import json
import threading
from collections import defaultdict, deque
from dataclasses import dataclass, field, replace

from aiohttp import web

from tests.support import wire_anthropic, wire_chat, wire_gemini, wire_responses

WIRES = [wire_chat, wire_responses, wire_anthropic, wire_gemini]


@dataclass
class Say:
    """A model's answer. `ending` is in our words; each wire format has its own for it."""

    text: str = "OK"
    ending: str | None = "finished"  # None closes the reply properly with no reason
    finish_reason: str | None = None  # the provider's own word, in place of the usual one
    reasoning: str = ""
    refusal: str = ""
    tool_calls: tuple = ()  # (name, arguments as JSON text)
    input_tokens: int | None = 10
    output_tokens: int | None = None  # by default, counted from the text
    usage: bool = True
    logprobs: tuple = ()
    drop: str | None = None  # after the text: "reset", "eof", "silence" or "filler"
    error: dict | None = None  # after the text: this error event
    hold: threading.Event | None = None  # after the text: wait for it before ending
    delay: float = 0  # before the first byte
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """Any HTTP response at all."""

    status: int
    body: object = ""  # a dict is sent as JSON
    headers: dict = field(default_factory=dict)
    content_type: str = "application/json"


def error(status, message="No.", code=None, **headers):
    body = {"error": {"message": message, "type": "api_error", "code": code}}
    return Raw(status, body, {name.replace("_", "-"): value for name, value in headers.items()})


@dataclass
class Seen:
    """A request, in terms that every wire format shares."""

    protocol: str
    path: str
    headers: object
    query: dict
    body: dict
    prompt: str  # the first user message
    limit: int | None
    stream: bool
    so_far: str = ""  # the partial answer that was sent back
    anchor: str | None = None


def tokens(text):
    """This provider's model writes four characters to a token."""
    return -(-len(text) // 4)


def write(text, seen):
    """What an obedient model says when `text` is its whole answer: cut at the limit, resumable."""
    assert text.startswith(seen.so_far), f"asked to continue {seen.so_far!r}"
    rest = (seen.anchor or "") + text[len(seen.so_far) :]
    used = 10 + tokens(seen.so_far) + tokens(seen.anchor or "")
    if seen.limit is not None and tokens(rest) >= seen.limit:
        return Say(rest[: 4 * seen.limit], "output_limit", input_tokens=used)
    return Say(rest, input_tokens=used)


class Provider:
    """Answers each prompt from its script, and any other by `default`.

    A step of a script is a Say, a Raw, a whole answer to `write`, or a function from Seen to one
    of those. The last step repeats.
    """

    def __init__(self, port=0, ssl=None):
        self.default = lambda seen: f"Answer to {seen.prompt}"
        self.models = Raw(404)  # the reply to GET /models
        self.seen = []
        self.listings = 0
        self.in_flight = self.most_in_flight = 0
        self.port = port
        self._ssl = ssl
        self._scripts = defaultdict(deque)
        self._changed = threading.Condition()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._runner = None
        self.start()

    @property
    def url(self):
        return f"{'https' if self._ssl else 'http'}://127.0.0.1:{self.port}/v1"

    def script(self, prompt, *steps):
        self._scripts[prompt] = deque(steps)

    def pose_as(self, owner, context_window=None):
        model = {"id": "m", "owned_by": owner, "max_model_len": context_window}
        self.models = Raw(200, {"data": [model]})

    def asked(self, prompt):
        return [seen for seen in self.seen if seen.prompt == prompt]

    def wait_until(self, condition, timeout=60):
        """Block until `condition()` holds; it is tried whenever a request arrives or ends."""
        with self._changed:
            assert self._changed.wait_for(condition, timeout), "the provider waited in vain"

    def start(self):
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    def stop(self):
        """Close the port and every connection; `start` opens the same port again."""
        if self._runner:
            asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()

    def close(self):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=2**30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await self._runner.setup()
        site = web.TCPSite(
            self._runner, "127.0.0.1", self.port, ssl_context=self._ssl, backlog=4096
        )
        await site.start()
        self.port = self._runner.addresses[0][1]

    async def _stop(self):
        runner, self._runner = self._runner, None
        for site in runner.sites:
            # asyncio neither serves nor closes a socket that it was just accepting.
            self._loop.remove_reader(site._server.sockets[0])
            for _ in range(3):
                await asyncio.sleep(0)
            await site.stop()
        for connection in runner.server.connections:
            if connection.transport:
                connection.transport.abort()
        await runner.cleanup()

    async def _handle(self, request):
        if request.method == "GET":
            self.listings += 1
            self._count(0)
            return _respond(self.models)
        wire = next((wire for wire in WIRES if wire.serves(request.path)), None)
        if wire is None:
            return _respond(Raw(404, "Not Found", content_type="text/plain"))
        body = json.loads(await request.read())
        common = wire.read(request.path, body)
        seen = Seen(wire.NAME, request.path, request.headers, dict(request.query), body, **common)
        self.seen.append(seen)
        self._count(+1)
        try:
            step = self._next_step(seen)
            if isinstance(step, Raw):
                return _respond(step)
            return await self._say(request, wire, seen, step)
        finally:
            self._count(-1)

    def _count(self, change):
        with self._changed:
            self.in_flight += change
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            self._changed.notify_all()

    def _next_step(self, seen):
        steps = self._scripts.get(seen.prompt) or [self.default]
        step = steps.popleft() if len(steps) > 1 else steps[0]
        step = step(seen) if callable(step) else step
        step = write(step, seen) if isinstance(step, str) else step
        if isinstance(step, Say) and step.output_tokens is None:
            step = replace(step, output_tokens=max(1, tokens(step.text + step.reasoning)))
        return step

    async def _say(self, request, wire, seen, say):
        await asyncio.sleep(say.delay)
        if seen.stream:
            content_type, (opening, closing) = "text/event-stream", wire.stream(say, seen)
        else:
            whole = json.dumps(wire.document(say, seen)).encode()
            content_type, opening, closing = "application/json", whole[:20], whole[20:]
        response = web.StreamResponse(headers={"Content-Type": content_type, **say.headers})
        await response.prepare(request)
        await response.write(opening)
        while (say.hold and not say.hold.is_set()) or say.drop in ("silence", "filler"):
            if say.drop == "filler":
                await response.write(b": keep-alive\n\n" if seen.stream else b"\n")
            await asyncio.sleep(0.02)
        if say.drop == "reset":
            request.transport.close()
        elif say.drop is None:
            await response.write(closing)
        return response


def _respond(raw):
    body = raw.body if isinstance(raw.body, bytes | str) else json.dumps(raw.body)
    body = body.encode() if isinstance(body, str) else body
    headers = {"Content-Type": raw.content_type, **raw.headers}
    return web.Response(status=raw.status, body=body, headers=headers)
