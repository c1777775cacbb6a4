"""Gemini's generateContent: replies. Each event of a stream has the form of a whole reply."""

from typing import Any

import msgspec
from msgspec import Struct

from batchrunner.core.call import ToolCall
from batchrunner.core.parameters import Object
from batchrunner.protocols.reader import Reader, as_json, decode
from batchrunner.protocols.usage import Tokens


class _FunctionCall(Struct, gc=False):
    name: str = ""
    id: str | None = None
    args: Object | None = None


class _Content(Struct, gc=False):
    parts: list[Object] | None = None


class _Candidate(Struct, gc=False, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    continuation_token: str | None = None
    logprobs_result: Object | None = None
    citation_metadata: Object | None = None
    grounding_metadata: Object | None = None


class _Feedback(Struct, gc=False, rename="camel"):
    block_reason: str | None = None
    block_reason_message: str | None = None


class _Chunk(Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    prompt_feedback: _Feedback | None = None
    usage_metadata: Object | None = None
    model_version: str | None = None
    error: Any = None


_CHUNK = msgspec.json.Decoder(_Chunk)
_NOTHING = _Chunk()
_TRAFFIC = {"ON_DEMAND_FLEX": "flex", "ON_DEMAND_PRIORITY": "priority"}  # Vertex's tiers


class GeminiReader(Reader):
    def __init__(self, status: int, *, streamed: bool) -> None:
        super().__init__(status, streamed=streamed)
        self._parts: list[Object] = []
        self._calls: list[ToolCall] = []
        self._usage: Object = {}

    def read_event(self, data: bytes) -> None:
        if data != b"[DONE]":  # from gateways
            self._read_chunk(decode(_CHUNK, data))

    def read_document(self, data: bytes) -> None:
        chunk = decode(_CHUNK, data)
        if chunk == _NOTHING:
            raise ValueError("no candidates")
        self._read_chunk(chunk)

    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(self._calls)

    def native(self) -> Object:
        return {"gemini": [part for part in self._parts if part != {"text": ""}]}

    def _read_chunk(self, chunk: _Chunk) -> None:
        if chunk.candidates:
            self._read_candidate(chunk.candidates[0])
        if (feedback := chunk.prompt_feedback) and feedback.block_reason:
            self.refused = True
            self.finish_reason = feedback.block_reason
            why = feedback.block_reason_message or feedback.block_reason
            self.explanation = f"the prompt was blocked: {why}"
        if chunk.error:
            self.read_error(chunk.error)
        self.read_model(chunk.model_version)
        self._usage = chunk.usage_metadata or self._usage
        if self.finish_reason:  # until then, the running total is not what the call cost
            self._read_usage(self._usage)
            self._read_searches()

    def _read_candidate(self, candidate: _Candidate) -> None:
        parts = (candidate.content and candidate.content.parts) or []
        for part in parts:
            # A thought can lack its flag. Only a part that follows at once shows where it ends.
            may_have_leaked = part is not parts[-1] and not self.text
            self._read_part(part, may_have_leaked and _is_leak(part, parts[-1]))
        self.token = candidate.continuation_token or self.token
        if candidate.finish_reason:
            self.read_finish_reason(candidate.finish_reason)
            self.explanation = candidate.finish_message or ""
        if scores := candidate.logprobs_result:
            self._read_scores(scores)
        if cited := candidate.citation_metadata:
            self.cite(cited.get("citationSources") or cited.get("citations"))
        if candidate.grounding_metadata:
            self.extra["grounding"] = candidate.grounding_metadata

    def _read_part(self, part: Object, leaked: bool) -> None:
        self._parts.append(part)
        match part:
            case {"functionCall": dict(given)}:
                call = msgspec.convert(given, _FunctionCall)
                call_id = call.id or f"call_{len(self._calls)}"
                self._calls.append(ToolCall(call_id, call.name, as_json(call.args or {})))
                self.other_progress += 1
            case {"text": ""}:
                pass
            case {"text": str(text)}:
                (self.reasoning if leaked or part.get("thought") else self.text).append(text)
                self.token = None  # a checkpoint from before this text would write it again
            case {"text": text} if text is not None:
                raise ValueError("not text")
            case _:
                self.other_progress += 1

    def _read_scores(self, scores: Object) -> None:
        def scored(token: Object) -> Object:
            # Like every zero in this API, a log-probability of 0 is left out.
            return {"token": token.get("token", ""), "logprob": token.get("logProbability", 0.0)}

        tokens = [scored(token) for token in scores.get("chosenCandidates") or ()]
        for token, top in zip(tokens, scores.get("topCandidates") or (), strict=False):
            token["top_logprobs"] = [scored(other) for other in top.get("candidates") or ()]
        self.read_logprobs(tokens)

    def _read_searches(self) -> None:
        """Gemini 2 bills each prompt that searched, and later models each distinct query."""
        match self.extra.get("grounding"):
            case {"webSearchQueries": list(queries)}:
                count, once = (
                    len({*map(str, queries)} - {""}),
                    "gemini-2" in self.extra.get("model", ""),
                )
                self.read_count("web_searches", min(count, 1) if once else count)

    def _read_usage(self, usage: Object) -> None:
        if "promptTokenCount" not in usage:
            return
        prompt = usage["promptTokenCount"] + (usage.get("toolUsePromptTokenCount") or 0)
        output, thoughts = usage.get("candidatesTokenCount") or 0, usage.get("thoughtsTokenCount")
        if thoughts and usage.get("totalTokenCount") != prompt + output:
            output += thoughts
        cached = usage.get("cachedContentTokenCount")
        self.read_usage(Tokens(prompt, output, cached, thoughts))
        self.read_tier(usage.get("serviceTier") or _TRAFFIC.get(str(usage.get("trafficType"))))


def _is_leak(part: Object, last: Object) -> bool:
    more = last.get("text") or last.get("functionCall")
    return bool(more) and str(part.get("text")).lstrip().startswith("THOUGHT:")
