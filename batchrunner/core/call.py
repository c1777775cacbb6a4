"""A call: what was asked, what came back, and how it ended."""

from typing import Any, Literal

from msgspec import Raw, Struct, json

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
Kind = Literal["first", "continuation", "expansion", "turn", "reask", "follow_up"]
Method = Literal["prefill", "prompt", "token"]
CallVia = Literal["live", "batch", "reused"]
Usage = tuple[int | None, int | None, int | None]  # input, output and reasoning tokens

# What lies behind an outcome, where that changes the next step.
Cause = Literal[
    "key",  # blocked
    "credit",  # blocked
    "model",  # blocked: this model alone
    "path",  # blocked
    "forbidden",  # blocked: a 403
    "certificate",  # blocked
    "down",  # blocked or dropped: the server is gone, so the job is not to blame
    "passed_over",  # busy: while other jobs got through
    "own",  # busy: for no limit that other jobs meet
    "unanswered",  # busy: a line that a provider's batch never ran
    "prefill",  # rejected: the server takes no prefill
    "field",  # rejected: for a field of our own adding, which the next call leaves out
    "limit",  # rejected: a higher limit than the server had taken for this job
    "token",  # the provider's own way to resume did not work
    "missed",  # a continuation whose join has no proof, so it is left out of the answer
    "mentions",  # its text only speaks of a marker that closes reasoning
    "request_cap",  # output_limit: the provider's cap on one request, not the job's limit
    "worker_lost",  # interrupted: the worker died
]
# What other jobs' calls say of a fault that a job has met again.
Blame = Literal[
    "own",  # they pass
    "alone",  # they passed, and none is left to ask
    "passed_over",  # they pass, but at times they are turned away too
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


class Mark(Struct, omit_defaults=True, gc=False):
    """What a person made of the answer that a call is part of, for jobs that would reuse it."""

    kind: Literal["approve", "discard", "refuse", "undo"]
    at: float
    # The rest is only on the last call of an approved answer.
    text: str | None = None  # the model's, or the person's own
    miss: str | None = None  # the failed check that the person overruled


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
    token: str | None = None  # the provider's own, with which to resume a cut answer
    unfinished: int = 0  # characters at the end of `text` that the reply to `token` writes again

    @property
    def has_output(self) -> bool:
        return bool(self.text or self.reasoning or self.tool_calls)

    @property
    def logprobs(self) -> list[Any]:
        """A reader leaves them as JSON, to save memory."""
        tokens = (self.extra or {}).get("logprobs") or []
        return json.decode(tokens, type=list) if isinstance(tokens, Raw) else tokens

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
    started_at: float = 0.0
    duration_ms: int | None = None
    wording: int = 0  # of a prompted continuation's instruction
    said: str = ""  # the user's message that this call added: a re-ask, or a scripted turn
    server: str | None = None  # its base URL
    via: CallVia = "live"
    request_key: str | None = None
    reused_from: str | None = None  # the job that bought the reply
    unbilled_usage: Usage | None = None  # what that job was billed
    verdict: Mark | None = None
