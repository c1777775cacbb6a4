"""OpenAI's Responses: replies."""

from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from batchrunner.core.call import Outcome, ToolCall
from batchrunner.core.parameters import Object
from batchrunner.protocols.reader import Reader, decode


class _Part(Struct, gc=False):
    type: str = ""
    text: str | None = None
    refusal: str | None = None
    annotations: list[Any] | None = None
    logprobs: list[Object] | None = None


class _Item(Struct, gc=False):
    """The fields that we read. The item itself is kept as it came, to go back unchanged."""

    type: str
    id: str | None = None
    status: str | None = None
    phase: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None


class _Incomplete(Struct, gc=False):
    reason: str | None = None


class _Response(Struct, gc=False):
    status: str | None = None
    model: str | None = None
    output: list[Object] | None = None
    incomplete_details: _Incomplete | None = None
    usage: Object | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: Object | None = None
    response: _Response | None = None
    error: Any = None
    message: Any = None


_EVENT = msgspec.json.Decoder(_Event)
_RESPONSE = msgspec.json.Decoder(_Response)
_OBJECT = msgspec.json.Decoder(Object)

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_REASONING = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")


class ResponsesReader(Reader):
    """Deltas give the text so far, in case of a drop; the last event gives it all again."""

    # The finish reason is why the response is incomplete, or else its status.
    OUTCOMES: ClassVar[dict[str, Outcome]] = {
        "completed": "finished",
        "max_output_tokens": "output_limit",
        "content_filter": "refused",
        "failed": "server_error",
        "cancelled": "server_error",
        "reasoning_deadline_exceeded": "server_error",
    }

    def __init__(self, status: int, *, streamed: bool) -> None:
        super().__init__(status, streamed=streamed)
        self._items: dict[str | int, tuple[_Item, Object]] = {}
        self._writing = self.text

    def read_event(self, data: bytes) -> None:
        if data == b"[DONE]":
            return
        event = decode(_EVENT, data)
        if event.type == "response.output_text.delta":
            _add(self._writing, event.delta)
        elif event.type in _REASONING:
            _add(self.reasoning, event.delta)
        elif event.type == "response.refusal.delta":
            self.refused = True
            _add(self.text, event.delta)
        elif event.item:
            item = self._keep(event.item)
            self._writing = self._place_for(item)
            self.other_progress += event.type == "response.output_item.done"
        elif event.type in _LAST_EVENTS and event.response:
            self._read_response(event.response, event.type.removeprefix("response."))
            self.closed = True
        elif event.error or event.message or event.type == "error":
            self.read_error(event.error or decode(_OBJECT, data))
        elif event.delta:
            self.other_progress += 1
        elif not event.type:
            raise ValueError("no type")

    def read_document(self, data: bytes) -> None:
        response = decode(_RESPONSE, data)
        if response.output is None and not response.error:
            raise ValueError("no output")
        self._read_response(response, None)

    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(
            ToolCall(item.call_id or item.id or "", item.name or "", str(item.arguments or "{}"))
            for item, _ in self._items.values()
            if item.type == "function_call"
        )

    def native(self) -> Object:
        return {"responses": [given for _, given in self._items.values()]}

    def _keep(self, given: Object) -> _Item:
        item = msgspec.convert(given, _Item)
        self._items[item.id or item.call_id or item.type] = item, given
        return item

    def _place_for(self, item: _Item) -> list[str]:
        # Commentary is the model's talk on the way to its answer.
        return (
            self.text if item.type == "message" and item.phase != "commentary" else self.reasoning
        )

    def _read_response(self, response: _Response, announced: str | None) -> None:
        if response.output:
            items = ((msgspec.convert(given, _Item), given) for given in response.output)
            self._items = dict(enumerate(items))
        self._read_items()
        # Any one sign of a cut outweighs `completed`.
        self.read_finish_reason((response.incomplete_details or _Incomplete()).reason)
        self.read_finish_reason(response.status)
        self.read_finish_reason(announced)
        for item, _ in self._items.values():
            if item.type in ("message", "function_call") and item.status == "incomplete":
                self.read_finish_reason(item.status)
        if response.error:
            self.read_error(response.error)
        self.read_model(response.model)
        if usage := response.usage:
            details = usage.get("input_tokens_details") or {}
            self.read_usage(
                usage.get("input_tokens"),
                usage.get("output_tokens"),
                cached=details.get("cached_tokens"),
                written=details.get("cache_write_tokens"),
                reasoning=(usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
            )

    def _read_items(self) -> None:
        streamed = self.text, self.reasoning
        self.text, self.reasoning = [], []
        for item, _ in self._items.values():
            place = self._place_for(item)
            for part in item.content or item.summary or ():
                self.refused |= part.type == "refusal"
                _add(place, part.text or part.refusal)
                self.cite(part.annotations)
                if place is self.text:
                    self.read_logprobs(part.logprobs)
        self.text, self.reasoning = self.text or streamed[0], self.reasoning or streamed[1]


def _add(place: list[str], text: object) -> None:
    if not isinstance(text, str | None):
        raise ValueError("not text")
    if text:
        place.append(text)
