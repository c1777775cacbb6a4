"""Gemini's generateContent, as the scripted provider speaks it."""

from tests.support.wire import conversation, event, parsed, slices

NAME = "gemini"
WORDS = {
    "finished": "STOP",
    "stop_sequence": "STOP",
    "output_limit": "MAX_TOKENS",
    "context_full": "MAX_TOKENS",
    "tool_use": "STOP",
    "refused": "SAFETY",
    "server_error": "MALFORMED_RESPONSE",
    "unknown_finish": "SOMETHING_NEW",
    None: None,
}
SIGNATURE = "c2lnbmVkIGJ5IEdlbWluaQ=="


def serves(path):
    return path.endswith((":generateContent", ":streamGenerateContent"))


def read(path, body):
    turns = [
        (
            "assistant" if content.get("role") == "model" else "user",
            "".join(part.get("text", "") for part in content["parts"]),
        )
        for content in body["contents"]
    ]
    limit = body.get("generationConfig", {}).get("maxOutputTokens")
    return {**conversation(turns), "limit": limit, "stream": ":streamGenerate" in path}


def document(say, seen):
    if say.error:
        return {"error": say.error}
    return _chunk(say, seen, _parts(say, lambda text: [text] if text else []), last=True)


def stream(say, seen):
    """The events up to the end of the text, and those that close the reply."""
    opening = b"".join(_event(_chunk(say, seen, [part])) for part in _parts(say, slices))
    last = {"error": say.error} if say.error else _chunk(say, seen, [{"text": ""}], last=True)
    return opening, _event(last)


def _event(data):
    return event(data).replace(b"\n", b"\r\n")


def _parts(say, split):
    parts = [{"text": bit, "thought": True} for bit in split(say.reasoning)]
    parts += [{"text": bit} for bit in split(say.text + say.refusal)]
    for n, (name, arguments) in enumerate(say.tool_calls):
        signed = {} if n else {"thoughtSignature": SIGNATURE}
        parts.append({"functionCall": {"name": name, "args": parsed(arguments)}, **signed})
    return parts


def _chunk(say, seen, parts, last=False):
    candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
    reason = say.finish_reason or WORDS["refused" if say.refusal else say.ending]
    if last and reason:
        candidate["finishReason"] = reason
    if last and say.logprobs:
        chosen = [{"token": "t", "logProbability": p} for p in say.logprobs]
        candidate["logprobsResult"] = {"chosenCandidates": chosen}
    model = seen.path.rpartition("models/")[2].rpartition(":")[0]
    chunk = {"candidates": [candidate], "modelVersion": model, "responseId": "1"}
    if say.usage:
        so_far = say.output_tokens if last else 1
        chunk["usageMetadata"] = {
            "promptTokenCount": say.input_tokens,
            "candidatesTokenCount": so_far,
            "totalTokenCount": say.input_tokens + so_far,
        }
    return chunk
