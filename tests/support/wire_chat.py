"""Chat Completions, as the scripted provider speaks it."""

from tests.support.wire import conversation, event, slices

NAME = "chat"
WORDS = {
    "finished": "stop",
    "stop_sequence": "stop",
    "output_limit": "length",
    "context_full": "model_length",
    "tool_use": "tool_calls",
    "refused": "content_filter",
    "server_error": "abort",
    "unknown_finish": "something_new",
    None: None,
}


def serves(path):
    return path.endswith("/chat/completions")


def read(path, body):
    turns = [(message["role"], _text(message.get("content"))) for message in body["messages"]]
    limit = body.get("max_tokens") or body.get("max_completion_tokens")
    return {**conversation(turns), "limit": limit, "stream": body.get("stream", False)}


def document(say, seen):
    if say.error:
        return {"error": say.error}
    message = {"role": "assistant", "content": say.text or None, "refusal": say.refusal or None}
    if say.reasoning:
        message["reasoning_content"] = say.reasoning
    if say.tool_calls:
        message["tool_calls"] = [_tool_call(n, *call) for n, call in enumerate(say.tool_calls)]
    choice = {"index": 0, "message": message, **_ending(say)}
    return {**_envelope(seen, "chat.completion"), "choices": [choice], "usage": _usage(say)}


def stream(say, seen):
    """The events up to the end of the text, and those that close the reply."""
    envelope = _envelope(seen, "chat.completion.chunk")

    def chunk(delta, **more):
        choice = {"index": 0, "delta": delta, "finish_reason": None, **more}
        return event({**envelope, "choices": [choice]})

    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": bit} for bit in slices(say.reasoning)]
    deltas += [{"content": bit} for bit in slices(say.text)]
    deltas += [{"refusal": bit} for bit in slices(say.refusal)]
    for n, (name, arguments) in enumerate(say.tool_calls):
        deltas.append({"tool_calls": [{"index": n, **_tool_call(n, name, "")}]})
        deltas += [
            {"tool_calls": [{"index": n, "function": {"arguments": bit}}]}
            for bit in slices(arguments)
        ]
    closing = [event({"error": say.error}) if say.error else chunk({}, **_ending(say))]
    if say.usage and not say.error and seen.body.get("stream_options"):
        closing.append(event({**envelope, "choices": [], "usage": _usage(say)}))
    return b"".join(map(chunk, deltas)), b"".join([*closing, b"data: [DONE]\n\n"])


def _text(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def _envelope(seen, kind):
    return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": seen.body["model"]}


def _tool_call(n, name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call_{n}", "type": "function", "function": function}


def _ending(say):
    fields = {"finish_reason": say.finish_reason or WORDS[say.ending]}
    if say.ending == "stop_sequence":
        fields["stop_reason"] = "END"  # as vLLM says it
    if say.logprobs:
        pairs = (one if isinstance(one, tuple) else ("t", one) for one in say.logprobs)
        scored = [{"token": token, "logprob": p, "top_logprobs": []} for token, p in pairs]
        fields["logprobs"] = {"content": scored}
    return fields


def _usage(say):
    if not say.usage:
        return None
    return {
        "prompt_tokens": say.input_tokens,
        "completion_tokens": say.output_tokens,
        "total_tokens": say.input_tokens + say.output_tokens,
    }
