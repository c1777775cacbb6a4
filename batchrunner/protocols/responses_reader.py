"""OpenAI's Responses: replies."""

from typing import Any

import msgspec
from msgspec import Struct

from batchrunner.core.call import ToolCall
from batchrunner.core.parameters import Object
from batchrunner.protocols.reader import Reader, as_json, decode
from batchrunner.protocols.usage import cost_in, tokens_in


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
    execution: Any = None
    action: Any = None


class _Incomplete(Struct, gc=False):
    reason: str | None = None


class _Response(Struct, gc=False):
    status: str | None = None
    model: str | None = None
    output: list[Object] | None = None
    incomplete_details: _Incomplete | None = None
    usage: Object | None = None
    tool_usage: Any = None
    service_tier: Any = None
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
_CALLS = """function_call custom_tool_call shell_call local_shell_call apply_patch_call
    computer_call mcp_approval_request""".split()
_NOT_ARGUMENTS = ("type", "id", "call_id", "status")
_REASONING = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")


class ResponsesReader(Reader):
    """Deltas give the text so far, in case of a drop; the last event gives it all again."""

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
        """Those that are left to the caller: one that the server ran has its output beside it."""
        items = self._items.values()
        answered = {item.call_id for item, _ in items if item.type.endswith("_output")} - {None}
        return tuple(
            _tool_call(item, given)
            for item, given in items
            if (item.type in _CALLS or item.execution == "client")
            and item.call_id not in answered
            and not item.type.endswith("_output")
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
        self._drop_repeats()
        self._read_items()
        self._read_searches(response.tool_usage)
        # The finish reason is why it is incomplete, or else its status.
        # Any one sign of a cut outweighs `completed`.
        self.read_finish_reason((response.incomplete_details or _Incomplete()).reason)
        self.read_finish_reason(response.status)
        self.read_finish_reason(announced)
        for item, _ in self._items.values():
            if (item.type == "message" or item.type in _CALLS) and item.status == "incomplete":
                self.read_finish_reason(item.status)
        if response.error:
            self.read_error(response.error)
        self.read_model(response.model)
        self.read_tier(response.service_tier)
        if usage := response.usage:
            self.read_usage(tokens_in(usage, "input_tokens", "output_tokens"))
            self.cost_usd = cost_in(usage)

    def _drop_repeats(self) -> None:
        """The API at times writes a whole message twice."""
        before = None
        for key, (item, _) in list(self._items.items()):
            if self._place_for(item) is self.text:
                said = [(part.text, part.refusal) for part in item.content or ()]
                if said == before and item.status != "incomplete":
                    del self._items[key]
                before = said

    def _read_searches(self, tool_usage: Any) -> None:
        items = [item for item, _ in self._items.values()]
        self.read_count("file_searches", sum(item.type == "file_search_call" for item in items))
        match tool_usage:
            case {"web_search": {"num_requests": billed}}:
                self.read_count("web_searches", billed)
            case _:
                self.read_count("web_searches", sum(map(_is_search, items)))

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


def _tool_call(item: _Item, given: Object) -> ToolCall:
    call_id, name = item.call_id or item.id or "", item.name or ""
    if item.type == "function_call":
        written = item.arguments or "{}"
        return ToolCall(call_id, name, written if isinstance(written, str) else as_json(written))
    if item.type == "custom_tool_call":
        return ToolCall(call_id, name, as_json({"input": given.get("input")}))
    fields = {key: value for key, value in given.items() if key not in _NOT_ARGUMENTS}
    return ToolCall(call_id, item.type, as_json(fields))


def _is_search(item: _Item) -> bool:
    """Opening a page, or looking in one, is free."""
    action = item.action.get("type") if isinstance(item.action, dict) else "search"
    return item.type == "web_search_call" and action == "search"


def _add(place: list[str], text: object) -> None:
    if not isinstance(text, str | None):
        raise ValueError("not text")
    if text:
        place.append(text)
