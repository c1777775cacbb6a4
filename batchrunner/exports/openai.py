"""The lines of an output file of OpenAI's Batch API. Only a whole answer is a response."""

from collections.abc import Sequence
from typing import Any

import msgspec

from batchrunner.exports.columns import Row

_Json = dict[str, Any]


class _Function(msgspec.Struct):
    name: str
    arguments: str


class _ToolCall(msgspec.Struct):
    id: str
    type: str
    function: _Function


def asks_for_scores(request: _Json) -> bool:
    rest = {key: request.get(key) for key in ("native", "body")}
    return bool(request.get("logprobs")) or b"logprobs" in msgspec.json.encode(rest).lower()


def line_for(result: Row, tokens: Sequence[_Json] = ()) -> _Json:
    """`tokens` are those of the model's answer, with their log-probabilities."""
    job_id, variant = result["job_id"], result["variant"]
    custom_id = f"{result['custom_id']}#{variant}" if variant else result["custom_id"]
    line = {"id": f"batch_req_{job_id}", "custom_id": custom_id, "response": None, "error": None}
    if result["status"] != "succeeded":
        message = result["detail"] or f"The job is still {result['status']}."
        return line | {"error": {"code": result["reason"] or result["status"], "message": message}}
    as_asked = _response if result["request"].get("protocol") == "responses" else _chat_completion
    if result["reason"] == "approved" and result["output"] not in _spelt(tokens):
        tokens = ()  # a person wrote it
    body = as_asked(result, [_scored(token) | _rivals(token) for token in tokens])
    response = {"status_code": 200, "request_id": f"req_{job_id}", "body": body}
    return line | {"response": response}


def assistant_message(result: Row) -> _Json:
    if tool_calls := _tool_calls(result):
        return {"role": "assistant", "content": None, "tool_calls": tool_calls}
    return {"role": "assistant", "content": result["output"]}


def _chat_completion(result: Row, scores: list[_Json]) -> _Json:
    message = assistant_message(result) | {"refusal": None}
    finish_reason = "tool_calls" if "tool_calls" in message else "stop"
    logprobs = {"content": scores, "refusal": None} if scores else None
    return {
        "id": f"chatcmpl-{result['job_id']}",
        "object": "chat.completion",
        "created": int(result["finished_at"].timestamp()),
        "model": result["model"],
        "choices": [
            {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": finish_reason}
        ],
        "usage": _usage(result, "prompt_tokens", "completion_tokens"),
    }


def _response(result: Row, scores: list[_Json]) -> _Json:
    asked = result["request"]["native"]
    text = {"type": "output_text", "text": result["output"], "annotations": []}
    text |= {"logprobs": scores} if scores else {}
    message = {"type": "message", "id": f"msg_{result['job_id']}", "role": "assistant"}
    items = [
        {"type": "function_call", "call_id": call.id, **msgspec.structs.asdict(call.function)}
        for call in _tool_calls(result)
    ] or [message | {"content": [text]}]
    return {
        "id": f"resp_{result['job_id']}",
        "object": "response",
        "created_at": int(result["finished_at"].timestamp()),
        "model": result["model"],
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "output": [item | {"status": "completed"} for item in items],
        "parallel_tool_calls": asked.get("parallel_tool_calls", True),
        "tool_choice": asked.get("tool_choice", "auto"),
        "tools": asked.get("tools", []),
        "usage": _usage(result, "input_tokens", "output_tokens"),
    }


def _spelt(tokens: Sequence[_Json]) -> str:
    return "".join(str(token.get("token") or "") for token in tokens)


def _scored(token: _Json) -> _Json:
    text = _spelt([token])
    return {"token": text, "logprob": token.get("logprob"), "bytes": list(text.encode())}


def _rivals(token: _Json) -> _Json:
    return {"top_logprobs": [*map(_scored, token.get("top_logprobs", ()))]}


def _tool_calls(result: Row) -> list[_ToolCall]:
    """An approved answer may be tool calls too, and then only its form tells."""
    if result["reason"] not in ("tool_use", "approved"):
        return []
    try:
        return msgspec.json.decode(result["output"], type=list[_ToolCall])
    except (ValueError, RecursionError):
        return []


def _usage(result: Row, input_name: str, output_name: str) -> _Json | None:
    sent, written = result["input_tokens"], result["output_tokens"]
    if sent is None or written is None:
        return None
    cached = result["cached_tokens"] or 0  # the format has no way to say "not known" here
    return {
        input_name: sent,
        output_name: written,
        "total_tokens": sent + written,
        f"{input_name}_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        f"{output_name}_details": {"reasoning_tokens": result["reasoning_tokens"] or 0},
    }
