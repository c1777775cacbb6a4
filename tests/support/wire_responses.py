"""OpenAI's Responses, as the scripted provider speaks it."""

from itertools import count

from tests.support.wire import conversation, event, slices

NAME = "responses"
WORDS = {
    "finished": "completed",
    "stop_sequence": "completed",
    "output_limit": "max_output_tokens",
    "context_full": "failed",
    "tool_use": "completed",
    "refused": "content_filter",
    "server_error": "failed",
    "unknown_finish": "something_new",
    None: None,
}
SIGNATURE = "encrypted+by/openai"


def serves(path):
    return path.endswith("/responses")


def read(path, body):
    items = body["input"]
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    turns = [(item.get("role", "tool"), _text(item.get("content") or "")) for item in items]
    limit = body.get("max_output_tokens")
    return {**conversation(turns), "limit": limit, "stream": body.get("stream", False)}


def document(say, seen):
    word = "failed" if say.error else say.finish_reason or WORDS[say.ending]
    status = word if word in ("completed", "failed", "cancelled", None) else "incomplete"
    code = "context_length_exceeded" if say.ending == "context_full" else "server_error"
    return {
        **_envelope(seen),
        "status": status,
        "incomplete_details": {"reason": word} if status == "incomplete" else None,
        "error": say.error or ({"code": code, "message": "No."} if status == "failed" else None),
        "output": [] if say.error else list(_items(say)),
        "usage": _usage(say),
    }


def stream(say, seen):
    """The events up to the end of the text, and those that close the reply."""
    numbers = count()

    def numbered(kind, **fields):
        return event({"type": kind, "sequence_number": next(numbers), **fields}, kind)

    begun = {**_envelope(seen), "status": "in_progress", "output": []}
    opening = [numbered("response.created", response=begun)]
    for index, item in enumerate(_items(say)):
        for kind, fields in _item_events(item):
            opening.append(numbered(f"response.{kind}", output_index=index, **fields))
    if say.error:
        return b"".join(opening), numbered("error", error=say.error)
    whole = document(say, seen)
    # With no status, a response can still close only under one of the three names.
    last = whole["status"] if whole["status"] in ("completed", "failed") else "incomplete"
    return b"".join(opening), numbered(f"response.{last}", response=whole)


def _items(say):
    if say.reasoning:
        summary = [{"type": "summary_text", "text": say.reasoning}]
        yield {
            "type": "reasoning",
            "id": "rs_1",
            "summary": summary,
            "encrypted_content": SIGNATURE,
        }
    content = []
    if say.text:
        scored = [
            {"token": "t", "logprob": p, "bytes": [], "top_logprobs": []} for p in say.logprobs
        ]
        content.append(
            {"type": "output_text", "text": say.text, "annotations": [], "logprobs": scored}
        )
    if say.refusal:
        content.append({"type": "refusal", "refusal": say.refusal})
    if content:
        status = "incomplete" if say.ending == "output_limit" else "completed"
        message = {"type": "message", "id": "msg_1", "role": "assistant", "status": status}
        yield message | {"content": content}
    for n, (name, arguments) in enumerate(say.tool_calls):
        call = {"type": "function_call", "id": f"fc_{n}", "call_id": f"call_{n}"}
        yield call | {"name": name, "arguments": arguments}


def _item_events(item):
    empty = {"summary": [], "content": [], "arguments": "", "encrypted_content": "unfinished"}
    yield "output_item.added", {"item": {key: empty.get(key, item[key]) for key in item}}
    place = {"item_id": item["id"]}
    for part in item.get("summary", ()):
        for bit in slices(part["text"]):
            yield "reasoning_summary_text.delta", place | {"summary_index": 0, "delta": bit}
    for at, part in enumerate(item.get("content", ())):
        key = "refusal" if part["type"] == "refusal" else "text"
        yield "content_part.added", place | {"content_index": at, "part": part | {key: ""}}
        for bit in slices(part[key]):
            delta = {"content_index": at, "delta": bit, "logprobs": []}
            yield f"{part['type']}.delta", place | delta
        yield "content_part.done", place | {"content_index": at, "part": part}
    for bit in slices(item.get("arguments", "")):
        yield "function_call_arguments.delta", place | {"delta": bit}
    yield "output_item.done", {"item": item}


def _text(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content


def _envelope(seen):
    tools = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    model = seen.body["model"]
    return {"id": "resp_1", "object": "response", "created_at": 1, "model": model, **tools}


def _usage(say):
    if not say.usage:
        return None
    return {
        "input_tokens": say.input_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": say.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": say.input_tokens + say.output_tokens,
    }
