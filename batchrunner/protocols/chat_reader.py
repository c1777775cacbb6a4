"""Chat Completions: replies, in the dialects of OpenAI and of the servers that follow it."""

from itertools import groupby
from typing import Any

import msgspec
from msgspec import Struct

from batchrunner.core.call import NATURAL, ToolCall
from batchrunner.protocols.reader import Reader, as_json, decode
from batchrunner.protocols.usage import cost_in, searches_in, tokens_in


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _Custom(Struct, gc=False):
    name: str | None = None
    input: str | None = None


class _ToolCall(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None  # Gemini's thought signature
    custom: _Custom | None = None


class _Growing(Struct):
    index: int | None
    id: str = ""
    name: str = ""
    arguments: list[str] = []
    extra_content: Any = None
    free_text: bool = False  # a custom tool's input, which is not JSON


class _Message(Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None
    annotations: list[Any] | None = None


class _Choice(Struct, gc=False):
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    stop_reason: str | int | None = None
    matched_stop: str | int | None = None
    logprobs: dict[str, Any] | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    model: str | None = None
    usage: dict[str, Any] | None = None
    service_tier: Any = None
    x_groq: dict[str, Any] | None = None
    error: Any = None
    message: Any = None  # SGLang's errors are flat


_CHUNK = msgspec.json.Decoder(_Chunk)
_OBJECT = msgspec.json.Decoder(dict[str, Any])


class ChatReader(Reader):
    _calls: list[_Growing] | None = None
    _reasoning_details: list[Any] | None = None
    _sends_reasoning_content = False

    def read_event(self, data: bytes) -> None:
        if data.startswith(b"[DONE]"):
            self.closed = True
            return
        chunk = decode(_CHUNK, data)
        if chunk.choices:
            self._read_choice(chunk.choices[0])
        elif chunk.message and not chunk.error:
            self.read_error(decode(_OBJECT, data))
        if chunk.model:
            self.extra["model"] = chunk.model
        if chunk.service_tier:
            self.read_tier(chunk.service_tier)
        groq = chunk.x_groq
        if error := chunk.error or (groq and groq.get("error")):
            self.read_error(error)
        if usage := chunk.usage or (groq and groq.get("usage")):
            self.read_usage(tokens_in(usage, "prompt_tokens", "completion_tokens"))
            self.cost_usd = cost_in(usage)
            # OpenAI's search models always search, and do not say so.
            searches = searches_in(usage) or int("-search-" in self.extra.get("model", ""))
            self.read_count("web_searches", searches)

    def read_document(self, data: bytes) -> None:
        self.read_event(data)
        silent = not (self.finish_reason or self.fault or self.progress)
        if silent and "choices" not in decode(_OBJECT, data):
            raise ValueError("no choices")

    def tool_calls(self) -> tuple[ToolCall, ...]:
        if not self._calls:
            return ()
        # A call with no parameters may come with no arguments, but so may one that was cut.
        nothing = "" if self.outcome_of(self.finish_reason or "") == "output_limit" else "{}"
        calls = []
        for at, call in enumerate(self._calls):
            written = "".join(call.arguments)
            arguments = as_json({"input": written}) if call.free_text else written or nothing
            calls.append(ToolCall(call.id or f"call_{at}", call.name, arguments))
        return tuple(calls)

    def native(self) -> dict[str, Any] | None:
        """Thinking models need their reasoning back beside their tool calls."""
        fields: dict[str, Any] = {}
        if self._reasoning_details:
            fields["reasoning_details"] = _joined(self._reasoning_details)
        elif self._sends_reasoning_content:
            fields["reasoning_content"] = "".join(self.reasoning)
        signatures = [call.extra_content for call in self._calls or ()]
        if any(signatures):
            fields["tool_calls"] = [
                call.in_chat_form() | ({"extra_content": signature} if signature else {})
                for call, signature in zip(self.tool_calls(), signatures, strict=True)
            ]
        return {"chat": fields} if fields else None

    def _read_choice(self, choice: _Choice) -> None:
        # Some servers send both: an empty delta in a document, or all the text so far in a stream.
        if message := (self.streamed and choice.delta) or choice.message or choice.delta:
            self._read_message(message)
        if choice.finish_reason:
            self._read_ending(choice)
        if choice.logprobs:
            self.read_logprobs(choice.logprobs.get("content"))
        if choice.error:
            self.read_error(choice.error)

    def _read_ending(self, choice: _Choice) -> None:
        self.read_finish_reason(choice.finish_reason)
        matched = choice.stop_reason or choice.matched_stop
        if matched == "repetition_detected":  # vLLM broke a loop off
            self.read_finish_reason("repetition")
        self.stop_matched |= isinstance(matched, str)
        if upstream := choice.native_finish_reason:
            self.extra["native_finish_reason"] = upstream
            # OpenRouter may say `stop` and leave the truth here.
            if self.OUTCOMES.get(upstream.lower(), "finished") not in NATURAL:
                self.read_finish_reason(upstream)

    def _read_message(self, message: _Message) -> None:
        if content := message.content:
            if isinstance(content, str):
                self.text.append(content)
            else:
                self._read_parts(content, self.text)
        if message.reasoning_content is not None:
            self._sends_reasoning_content = True
        if thought := message.reasoning_content or message.reasoning:
            self.reasoning.append(thought)
        if message.refusal:
            self.refused = True
            self.text.append(message.refusal)
        if message.tool_calls:
            for call in message.tool_calls:
                self._read_tool_call(call)
        elif message.function_call:
            self._read_tool_call(_ToolCall(0, None, message.function_call))
        if message.reasoning_details:
            self._reasoning_details = self._reasoning_details or []
            self._reasoning_details += message.reasoning_details
        if message.annotations:
            self.cite(message.annotations)

    def _read_parts(self, parts: list[dict[str, Any]], into: list[str]) -> None:
        for part in parts:
            if part.get("type") == "thinking":
                thinking = part["thinking"]
                inner = [{"text": thinking}] if isinstance(thinking, str) else thinking
                self._read_parts(inner, self.reasoning)
            elif text := part.get("text") or part.get("refusal"):
                self.refused |= part.get("type") == "refusal"
                into.append(str(text))

    def _read_tool_call(self, given: _ToolCall) -> None:
        custom = given.custom or _Custom()
        function = given.function or _Function(custom.name, custom.input)
        if not (given.id or function.name or function.arguments or given.extra_content):
            return  # Snowflake sends every field, empty
        calls = self._calls = self._calls or []
        call = next((call for call in reversed(calls) if given.index in (None, call.index)), None)
        # Some servers give every call the index 0, or none: then a new id or name opens the next.
        opens = given.id != call.id if call and given.id and call.id else given.index is None
        if call is None or (opens and function.name):
            calls.append(call := _Growing(given.index))
        call.id = call.id or given.id or ""
        call.name = call.name or function.name or ""
        call.free_text |= bool(custom.name)
        call.extra_content = call.extra_content or given.extra_content
        if isinstance(function.arguments, dict):
            call.arguments.append(as_json(function.arguments))
        elif function.arguments:
            call.arguments.append(function.arguments)
        self.other_progress += 1


def _joined(details: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """OpenRouter streams a block of reasoning in bits, and its signature is for the whole."""
    whole = []
    for (kind, _), group in groupby(details, lambda bit: (bit.get("type"), bit.get("index"))):
        bits = list(group)
        if kind == "reasoning.text":
            fields = {key: value for bit in bits for key, value in bit.items() if value != ""}
            bits = [fields | {"text": "".join(str(bit.get("text") or "") for bit in bits)}]
        whole += bits
    return whole
