"""A call: what was asked, what came back, and how it ended."""

from typing import Any, Literal

from msgspec import Struct

from batchrunner.core.text import is_json, one_line

Outcome = Literal[
    "finished",
    "stop_sequence",
    "output_limit",
    "context_full",
    "tool_use",
    "paused",
    "refused",
    "dropped",
    "busy",
    "blocked",
    "interrupted",
    "rejected",
    "server_error",
    "unknown_finish",
]
Kind = Literal["first", "continuation", "expansion", "turn"]
Method = Literal["prefill", "prompt"]

# What lies behind an outcome, where that changes the next step.
Cause = Literal[
    "key",  # blocked
    "credit",  # blocked
    "model",  # blocked: this model alone
    "path",  # blocked
    "forbidden",  # blocked: a 403, until the model's other jobs show whose fault it is
    "certificate",  # blocked
    "down",  # blocked or dropped: the server is gone, so the job is not to blame
    "passed_over",  # busy: while other jobs got through
    "prefill",  # rejected: the server takes no prefill
    "worker_lost",  # interrupted: the worker died
]

TURNED_AWAY: frozenset[Outcome] = frozenset({"busy", "blocked"})
BROKEN_OFF: frozenset[Outcome] = frozenset({"dropped", "interrupted"})
NATURAL: frozenset[Outcome] = frozenset({"finished", "stop_sequence", "tool_use"})
# The model ran, so the endpoint is in working order.
PASSED: frozenset[Outcome] = NATURAL | {"output_limit", "paused"}


class ToolCall(Struct):
    id: str
    name: str
    arguments: str  # JSON text as the model wrote it, so possibly invalid

    def in_chat_form(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function}


class ToolResult(Struct):
    content: str
    is_error: bool = False


class Reply(Struct, gc=False):
    """A response in the same terms on every protocol."""

    outcome: Outcome
    text: str = ""
    finish_reason: str | None = None
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    http_status: int | None = None
    input_tokens: int | None = None  # includes cached
    output_tokens: int | None = None  # includes reasoning
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    extra: dict[str, Any] | None = None
    native: Any = None  # the turn in the protocol's own form, where it must go back unchanged
    request_id: str | None = None
    error: str | None = None
    error_code: str | None = None
    cause: Cause | None = None
    retry_after: float | None = None

    @property
    def has_output(self) -> bool:
        return bool(self.text or self.reasoning or self.tool_calls)

    @property
    def unbilled(self) -> bool:
        """Whether the server turned the call down before the model could start."""
        declined = 300 <= (self.http_status or 0) < 500 and self.http_status != 408
        return (declined or self.outcome in TURNED_AWAY) and not self.has_output

    @property
    def arguments_parse(self) -> bool:
        return all(is_json(call.arguments) for call in self.tool_calls)

    @property
    def evidence(self) -> str:
        """What the server said of this ending, in brackets, to go into a sentence."""
        status = f"HTTP {self.http_status}" if self.http_status not in (None, 200) else None
        words = self.error or (self.finish_reason and f"finish reason {self.finish_reason}")
        said = ": ".join(filter(None, [status, words]))
        return said and f" ({one_line(said)})"

    @property
    def usage_missing(self) -> bool:
        return (self.input_tokens is None or self.output_tokens is None) and not self.unbilled


class Call(Struct, gc=False):
    """Everything that a later decision may need to know of one HTTP request."""

    reply: Reply
    kind: Kind = "first"
    attempt: int = 1
    max_tokens: int | None = None
    method: Method | None = None
    anchor: str = ""
    echoed: bool = False  # this server is known to repeat the prefill
    tool_results: tuple[ToolResult, ...] | None = None
    started_at: float = 0.0
    duration_ms: int | None = None
