"""Anthropic's Messages, as the scripted provider speaks it."""

import json

from tests.support.wire import conversation, event, parsed, slices

NAME = "anthropic"
WORDS = {
    "finished": "end_turn",
    "stop_sequence": "stop_sequence",
    "output_limit": "max_tokens",
    "context_full": "model_context_window_exceeded",
    "tool_use": "tool_use",
    "paused": "pause_turn",
    "refused": "refusal",
    "server_error": "schema_enforcement_failed",
    "unknown_finish": "something_new",
    None: None,
}
SIGNATURE = "signed+by/anthropic"


def serves(path):
    return path.endswith("/messages")


def read(path, body):
    turns = [(message["role"], _text(message["content"])) for message in body["messages"]]
    return {**conversation(turns), "limit": body["max_tokens"], "stream": body.get("stream", False)}


def document(say, seen):
    if say.error:
        return {"type": "error", "error": say.error}
    content = [block for block, _, _ in _blocks(say)]
    return {**_envelope(seen), "content": content, **_ending(say), **_usage(say, say.output_tokens)}


def stream(say, seen):
    """The events up to the end of the text, and those that close the reply."""
    message = {**_envelope(seen), "content": [], "stop_reason": None, **_usage(say, 1)}
    opening = [_event("message_start", message=message), _event("ping")]
    for index, (_, empty, deltas) in enumerate(_blocks(say)):
        opening.append(_event("content_block_start", index=index, content_block=empty))
        opening += [_event("content_block_delta", index=index, delta=delta) for delta in deltas]
        opening.append(_event("content_block_stop", index=index))
    if say.error:
        return b"".join(opening), _event("error", error=say.error)
    usage = {"usage": {"output_tokens": say.output_tokens}} if say.usage else {}
    closing = _event("message_delta", delta=_ending(say), **usage) + _event("message_stop")
    return b"".join(opening), closing


def _event(kind, **fields):
    return event({"type": kind, **fields}, kind)


def _blocks(say):
    """Each block whole, as a stream opens it, and as the deltas that fill it."""
    if say.reasoning:
        block = {"type": "thinking", "thinking": say.reasoning, "signature": SIGNATURE}
        deltas = [{"type": "thinking_delta", "thinking": bit} for bit in slices(say.reasoning)]
        deltas.append({"type": "signature_delta", "signature": SIGNATURE})
        yield block, block | {"thinking": "", "signature": ""}, deltas
    if text := say.text + say.refusal:
        deltas = [{"type": "text_delta", "text": bit} for bit in slices(text)]
        yield {"type": "text", "text": text}, {"type": "text", "text": ""}, deltas
    calls = [("tool_use", *call) for call in say.tool_calls]
    if say.ending == "paused":
        calls.append(("server_tool_use", "web_search", json.dumps({"query": "more"})))
    for n, (kind, name, arguments) in enumerate(calls):
        block = {"type": kind, "id": f"toolu_{n}", "name": name, "input": parsed(arguments)}
        deltas = [{"type": "input_json_delta", "partial_json": bit} for bit in slices(arguments)]
        yield block, block | {"input": {}}, deltas


def _text(content):
    if isinstance(content, list):
        return "".join(block.get("text", "") for block in content)
    return content


def _envelope(seen):
    return {"id": "msg_1", "type": "message", "role": "assistant", "model": seen.body["model"]}


def _ending(say):
    reason = say.finish_reason or WORDS["refused" if say.refusal else say.ending]
    return {"stop_reason": reason, "stop_sequence": "END" if reason == "stop_sequence" else None}


def _usage(say, output_tokens):
    usage = {"input_tokens": say.input_tokens, "output_tokens": output_tokens}
    return {"usage": usage} if say.usage else {}
