"""Fine-tuning lines: each conversation, ending in its answer."""

from typing import Any

from batchrunner.core.conversation import conversation
from batchrunner.exports.columns import Row
from batchrunner.exports.openai import assistant_message

_ROLES = {"model": "assistant"}  # Gemini's word
_BESIDE_MESSAGES = ("tools", "parallel_tool_calls")


def line_for(result: Row) -> dict[str, Any]:
    request = result["request"]
    if "native" in request:
        said = conversation(request)
        asked = [{"role": _ROLES.get(role, role), "content": text} for role, text in said]
    else:
        asked = list(request["messages"])
    for answer, turn in zip(result.get("answers", [])[:-1], request.get("turns", []), strict=False):
        asked += [{"role": "assistant", "content": answer}, {"role": "user", "content": turn}]
    line = {"messages": [*asked, assistant_message(result)]}
    return line | {key: request[key] for key in _BESIDE_MESSAGES if key in request}
