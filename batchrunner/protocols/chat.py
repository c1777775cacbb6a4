"""Chat Completions, in the dialects of OpenAI and of the servers that follow it."""

from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from batchrunner.core.call import Outcome, ToolCall
from batchrunner.core.endpoint import Dialect, Traits
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Request
from batchrunner.core.parameters import PARAMETERS
from batchrunner.core.seams import stem
from batchrunner.core.steps import Send, Turn
from batchrunner.protocols.reader import Reader, decode

DEFAULT_LIMIT: int | None = None

_OPEN_TURN = {"continue_final_message": True, "add_generation_prompt": False}
_PREFILL_FLAGS: dict[Dialect, dict[str, bool]] = {
    "llamacpp": _OPEN_TURN,
    "vllm": _OPEN_TURN,
    "sglang": {"continue_final_message": True},
}
_WITH_USAGE = {"include_usage": True}


def adopt(body: dict[str, Any]) -> Request:
    request = {key: value for key, value in body.items() if key in PARAMETERS}
    if vendor := {key: value for key, value in body.items() if key not in PARAMETERS}:
        request["body"] = vendor
    return request


def check(request: Request) -> None:
    if "native" in request:
        raise UsageError(
            f"this is a request in the {request['protocol']} protocol: "
            "send it to an endpoint of that protocol with --endpoint"
        )


def headers(key: str | None, traits: Traits) -> dict[str, str]:
    if key is None:
        return {}
    return {"api-key": key} if traits.dialect == "azure" else {"Authorization": f"Bearer {key}"}


def encode(request: Request, send: Send, traits: Traits) -> tuple[str, dict[str, Any]]:
    dialect = traits.dialect
    body = request.copy()
    vendor = body.pop("body", None)
    body.pop("max_tokens", None)
    if send.max_tokens:
        # OpenAI's newer models reject the old name; Ollama silently ignores the new one.
        renamed = dialect in ("openai", "azure")
        body["max_completion_tokens" if renamed else "max_tokens"] = send.max_tokens
    if send.turns or send.partial:
        body["messages"] = [*request["messages"], *_later_messages(send, dialect)]
    prefill = send.method == "prefill"
    if prefill:
        body |= _PREFILL_FLAGS.get(dialect, {})
    # Some builds of llama.cpp echo a prefill, but none does in a stream.
    if traits.stream or (prefill and dialect == "llamacpp"):
        body["stream"] = True
        if dialect != "mistral":
            body["stream_options"] = _WITH_USAGE
    if vendor:
        body |= vendor
    return "/chat/completions", body


def _later_messages(send: Send, dialect: Dialect) -> list[dict[str, Any]]:
    messages = [message for turn in send.turns for message in _tool_messages(turn)]
    if send.partial:
        messages.append({"role": "assistant", "content": stem(send.partial.text)})
        if send.method == "prompt":
            messages.append({"role": "user", "content": send.instruction})
        elif dialect in ("deepseek", "mistral"):
            messages[-1]["prefix"] = True
    return messages


def _tool_messages(turn: Turn) -> list[dict[str, Any]]:
    calls = turn.reply.tool_calls
    assistant = {
        "role": "assistant",
        "content": turn.text or None,
        "tool_calls": [call.in_chat_form() for call in calls],
        **(turn.reply.native or {}),
    }
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": result.content}
        for call, result in zip(calls, turn.results, strict=True)
    ]
    return [assistant, *results]


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _ToolCall(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Message(Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Any] | None = None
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
    x_groq: dict[str, Any] | None = None
    error: Any = None
    message: Any = None  # SGLang's errors are flat


_CHUNK = msgspec.json.Decoder(_Chunk)
_OBJECT = msgspec.json.Decoder(dict[str, Any])


class ChatReader(Reader):
    OUTCOMES: ClassVar[dict[str, Outcome]] = {
        "stop": "finished",
        "length": "output_limit",
        "model_length": "context_full",
        "tool_calls": "tool_use",
        "function_call": "tool_use",
        "content_filter": "refused",
        "abort": "server_error",
        "aborted": "server_error",
        "error": "server_error",
        "insufficient_system_resource": "server_error",
    }

    _calls: dict[int, tuple[str, str, list[str]]] | None = None
    _reasoning_details: list[Any] | None = None
    _sends_reasoning_content = False

    def outcome_of(self, finish_reason: str) -> Outcome:
        # Gemini's compatible endpoint adds a suffix: "content_filter: PROHIBITED_CONTENT".
        if finish_reason.startswith("content_filter"):
            return "refused"
        return self.OUTCOMES.get(finish_reason, "unknown_finish")

    def read_event(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.closed = True
            return
        chunk = decode(_CHUNK, data)
        if chunk.choices:
            self._read_choice(chunk.choices[0])
        elif chunk.message and not chunk.error:
            self.read_error(decode(_OBJECT, data))
        if chunk.model and not self.extra:
            self.extra["model"] = chunk.model
        if chunk.usage:
            self._read_usage(chunk.usage)
        if chunk.error:
            self.read_error(chunk.error)
        if groq := chunk.x_groq:
            if groq.get("usage"):
                self._read_usage(groq["usage"])
            if groq.get("error"):
                self.read_error(groq["error"])

    def read_document(self, data: bytes) -> None:
        self.read_event(data)
        silent = not (self.finish_reason or self.fault or self.progress)
        if silent and "choices" not in decode(_OBJECT, data):
            raise ValueError("no choices")

    def tool_calls(self) -> tuple[ToolCall, ...]:
        if not self._calls:
            return ()
        # A call with no parameters may come with no arguments, but so may one that was cut.
        nothing = "" if self.finish_reason == "length" else "{}"
        return tuple(
            ToolCall(call_id or f"call_{index}", name, "".join(arguments) or nothing)
            for index, (call_id, name, arguments) in self._calls.items()
        )

    def native(self) -> dict[str, Any] | None:
        """Thinking models need their reasoning back beside their tool calls."""
        if self._calls and self._reasoning_details:
            return {"reasoning_details": self._reasoning_details}
        if self._calls and self._sends_reasoning_content:
            return {"reasoning_content": "".join(self.reasoning)}
        return None

    def _read_choice(self, choice: _Choice) -> None:
        if message := choice.delta or choice.message:
            self._read_message(message)
        if choice.finish_reason:
            self.finish_reason = choice.finish_reason
            matched = choice.stop_reason or choice.matched_stop
            self.stop_matched = isinstance(matched, str)
            if choice.native_finish_reason:
                self.extra["native_finish_reason"] = choice.native_finish_reason
        if choice.logprobs:
            self.extra.setdefault("logprobs", []).extend(choice.logprobs.get("content") or ())
        if choice.error:
            self.read_error(choice.error)

    def _read_message(self, message: _Message) -> None:
        if content := message.content:
            if isinstance(content, str):
                self.text.append(content)
            else:
                self._read_parts(content, self.text)
        if message.reasoning_content:
            self.reasoning.append(message.reasoning_content)
            self._sends_reasoning_content = True
        elif message.reasoning:
            self.reasoning.append(message.reasoning)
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
            self.extra.setdefault("citations", []).extend(message.annotations)

    def _read_parts(self, parts: list[dict[str, Any]], into: list[str]) -> None:
        for part in parts:
            if part.get("type") == "thinking":
                self._read_parts(part["thinking"], self.reasoning)
            elif text := part.get("text") or part.get("refusal"):
                self.refused |= part.get("type") == "refusal"
                into.append(str(text))

    def _read_tool_call(self, call: _ToolCall) -> None:
        calls = self._calls = self._calls or {}
        function = call.function or _Function()
        # With no index, a name opens the next call and anything else adds to the latest.
        index = call.index if call.index is not None else len(calls) - (not function.name)
        call_id, name, arguments = calls.get(index, ("", "", []))
        if isinstance(function.arguments, dict):
            arguments.append(msgspec.json.encode(function.arguments).decode())
        elif function.arguments:
            arguments.append(function.arguments)
        calls[index] = (call_id or call.id or "", name or function.name or "", arguments)
        self.other_progress += 1

    def _read_usage(self, usage: dict[str, Any]) -> None:
        """Each report is a running total, so the latest replaces the others."""
        prompt, completion = usage.get("prompt_tokens"), usage.get("completion_tokens")
        if not prompt and not completion:
            return  # zeros stand in for "not counted" on Ollama and some gateways
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        total = usage.get("total_tokens")
        if prompt and reasoning and total == prompt + (completion or 0) + reasoning:
            completion = total - prompt  # xAI counts reasoning apart
        self.input_tokens, self.output_tokens = prompt, completion
        self.cached_tokens = usage.get("prompt_cache_hit_tokens") if cached is None else cached
        self.reasoning_tokens = reasoning
        self.cost_usd = usage.get("cost")


reader = ChatReader
