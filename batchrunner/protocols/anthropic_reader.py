"""Anthropic's Messages: replies."""

from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from batchrunner.core.call import Outcome, Reply, ToolCall
from batchrunner.core.parameters import Object
from batchrunner.core.text import storable
from batchrunner.protocols.faults import FINISH_WORDS
from batchrunner.protocols.reader import Reader, as_json, decode
from batchrunner.protocols.usage import Tokens, searches_in


class _Block(Struct, gc=False):
    """The fields that we read. The block itself is kept as it came, to go back unchanged."""

    type: str
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    citations: list[Any] | Object | None = None
    id: str = ""
    name: str = ""


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    citation: Any = None
    stop_reason: str | None = None
    stop_details: Object | None = None


class _Message(Struct, gc=False):
    content: list[Object] | None = None
    incomplete_content: list[Object] | None = None
    model: str | None = None
    stop_reason: str | None = None
    stop_details: Object | None = None
    usage: Object | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    incomplete: bool | None = None
    delta: _Delta | None = None
    content_block: Object | None = None
    message: _Message | str | None = None
    usage: Object | None = None
    error: Any = None


class _Growing:
    """A content block, with the bits that a stream has added to each of its fields."""

    def __init__(self, opening: Object) -> None:
        self.opening = opening
        self.read = read = msgspec.convert(opening, _Block)
        self.text = [read.text] if read.text else []
        self.thinking = [read.thinking] if read.thinking else []
        self.signature = [read.signature] if read.signature else []
        self.citations = list(read.citations) if isinstance(read.citations, list) else []
        self.input: list[str] = []
        self.incomplete = False  # so it never goes back, and the reply to a token writes it again

    def whole(self) -> Object:
        grown = {"text": self.text, "thinking": self.thinking, "signature": self.signature}
        block = self.opening | {key: "".join(bits) for key, bits in grown.items() if bits}
        if self.citations:
            block["citations"] = self.citations
        if self.input:
            try:
                block["input"] = decode(_OBJECT, "".join(self.input).encode(errors="replace"))
            except (ValueError, RecursionError):
                block["input"] = {}
        return block


_EVENT = msgspec.json.Decoder(_Event)
_MESSAGE = msgspec.json.Decoder(_Message)
_OBJECT = msgspec.json.Decoder(Object)
_ANSWERING = ("message", "fallback_message")
_COUNTS = "input_tokens cache_read_input_tokens cache_creation_input_tokens output_tokens".split()


class AnthropicReader(Reader):
    OUTCOMES: ClassVar[dict[str, Outcome]] = FINISH_WORDS | {"pause_turn": "paused"}

    def __init__(self, status: int, *, streamed: bool) -> None:
        super().__init__(status, streamed=streamed)
        self._blocks: dict[int, _Growing] = {}
        self._usage: Object = {}

    def read_event(self, data: bytes) -> None:
        if data == b"[DONE]":  # from gateways
            return
        event = decode(_EVENT, data)
        if event.type == "content_block_delta" and event.delta:
            self._grow(self._blocks[event.index], event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._open(event.index, event.content_block)
        elif event.type == "content_block_stop" and event.incomplete:
            self._blocks[event.index].incomplete = True
        elif event.type == "message_start" and isinstance(event.message, _Message):
            self._read_message(event.message, whole=bool(event.message.stop_reason))
        elif event.type == "message_delta":
            if event.delta:
                self._read_stop(event.delta.stop_reason, event.delta.stop_details)
            self._read_usage(event.usage or {})
        elif event.type == "message_stop":
            self.closed = True
        elif event.error or event.type == "error" or isinstance(event.message, str):
            self.read_error(event.error or decode(_OBJECT, data))
        elif not event.type:
            raise ValueError("no type")

    def read_document(self, data: bytes) -> None:
        message = decode(_MESSAGE, data)
        if message.error:
            self.read_error(message.error)
        elif message.content is None and not message.stop_reason:
            raise ValueError("no content")
        self._read_message(message, whole=True)

    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(
            ToolCall(
                block.read.id,
                block.read.name,
                "".join(block.input) or as_json(block.opening.get("input") or {}),
            )
            for block in self._blocks.values()
            if block.read.type == "tool_use" and not (block.incomplete and self.token)
        )

    def goes_back(self) -> bool:
        return bool(self.token) or self.finish_reason == "pause_turn"

    def finish(self, broken: str | None = None) -> Reply:
        reply = super().finish(broken)
        cut = (bit for block in self._blocks.values() if block.incomplete for bit in block.text)
        unfinished = storable("".join(cut))
        if reply.token:
            reply.unfinished = len(unfinished)
        elif reply.outcome == "paused":  # the turn goes on from its complete blocks
            reply.text = reply.text.removesuffix(unfinished)
        return reply

    def native(self) -> Object:
        blocks = (block.whole() for block in self._blocks.values() if not block.incomplete)
        return {"anthropic": [block for block in blocks if block.get("text") != ""]}

    def _read_message(self, message: _Message, *, whole: bool) -> None:
        for index, block in enumerate(message.content or ()):
            self._open(index, block)
        for index, block in enumerate(message.incomplete_content or (), len(self._blocks)):
            kind, call_id = block["type"].removeprefix("incomplete_"), block.get("tool_use_id", "")
            self._open(index, block | {"type": kind, "id": call_id})
            self._blocks[index].incomplete = True
            self._blocks[index].input = [str(block.get("partial_json", ""))]
        self.read_model(message.model)
        self._read_stop(message.stop_reason, message.stop_details)
        # At a stream's start the count of output is a placeholder, which a drop must not report.
        self._read_usage((message.usage or {}) | ({} if whole else {"output_tokens": None}))

    def _open(self, index: int, opening: Object) -> None:
        if (left := self._blocks.get(index)) and left.incomplete:  # a fallback model takes over
            del self.text[len(self.text) - len(left.text) :]
        block = self._blocks[index] = _Growing(opening)
        self.text += block.text
        self.reasoning += block.thinking
        self.cite(block.citations)
        self.other_progress += block.read.type not in ("text", "thinking")

    def _grow(self, block: _Growing, delta: _Delta) -> None:
        if delta.text:
            block.text.append(delta.text)
            self.text.append(delta.text)
        elif delta.thinking:
            block.thinking.append(delta.thinking)
            self.reasoning.append(delta.thinking)
        elif delta.partial_json:
            block.input.append(delta.partial_json)
            self.other_progress += 1
        elif delta.signature:
            block.signature.append(delta.signature)
            self.other_progress += 1
        elif delta.citation:
            block.citations.append(delta.citation)
            self.cite([delta.citation])

    def _read_stop(self, reason: str | None, details: Object | None) -> None:
        self.read_finish_reason(reason)
        if details:
            match details.pop("resumption", None):
                case {"type": "available", "token": str(token)}:
                    self.token = token
            self.extra["stop_details"] = details
            self.explanation = str(details.get("explanation") or details.get("category") or "")

    def _read_usage(self, report: Object) -> None:
        """Each report is a running total, and leaves out the counts that have not changed."""
        usage = self._usage
        usage |= {key: value for key, value in report.items() if value is not None}
        # Compaction and advisors are billed, but counted only among the iterations.
        parts = [usage]
        if "output_tokens" in usage and (iterations := usage.get("iterations")):
            if any(one.get("type") in _ANSWERING for one in iterations):
                parts = []
            parts = [*parts, *iterations]
            if len(parts) > 1:
                self.extra["iterations"] = parts
        fresh, cached, written, made = (_sum(parts, name) for name in _COUNTS)
        used = None if fresh is None else fresh + (cached or 0) + (written or 0)
        reasoning = usage.get("output_tokens_details", {}).get("thinking_tokens")
        self.read_usage(Tokens(used, made, cached, reasoning, written))
        writes = [one for part in parts if isinstance(one := part.get("cache_creation"), dict)]
        self.read_count("cache_write_1h_tokens", _sum(writes, "ephemeral_1h_input_tokens"))
        self.read_count("web_searches", searches_in(usage))
        if usage.get("speed") == "fast":
            self.extra["speed"] = "fast"


def _sum(parts: list[Object], name: str) -> int | None:
    counts = [part[name] for part in parts if part.get(name) is not None]
    return sum(counts) if counts else None
