"""What can come next for a job: a call, a round of tools, its checks, a wait, or its ending."""

from msgspec import Struct

from batchrunner.core.call import Kind, Method, Reply, ToolCall, ToolResult
from batchrunner.core.hold import Advice
from batchrunner.core.job import Check, Confidence, Doubt, Reason, Status


class Turn(Struct, gc=False):
    """An assistant turn to send back. `text` is joined from its pieces; `reply` is the last."""

    text: str
    reply: Reply
    results: tuple[ToolResult, ...] = ()  # one for each of `reply.tool_calls`
    said: str = ""  # or else the user's message that answers it


class Send(Struct, gc=False):
    """Send the job's request, then `turns`, then `partial` by `method`."""

    kind: Kind = "first"
    max_tokens: int | None = None
    turns: tuple[Turn, ...] = ()
    partial: Turn | None = None
    method: Method | None = None
    anchor: str = ""
    instruction: str = ""  # the user's message that follows `partial` under the `prompt` method
    wording: int = 0
    token: str | None = None  # which resumes `partial` under the `token` method
    written: int = 0  # the tokens of `partial`, for a provider whose limit counts them too
    resumable: bool = False  # ask for a token, in case the answer is cut
    lower: tuple[int, ...] = ()  # for an expansion: lower limits that would do, the highest first
    cache_at: int = 0  # where in the prompt the call marks the end of a shared start
    request_key: str | None = None  # set by the worker, which knows the server

    @property
    def said(self) -> str:
        return self.turns[-1].said if self.kind in ("reask", "follow_up") else ""


class UseTools(Struct, gc=False):
    tool_calls: tuple[ToolCall, ...]


class Judge(Struct, gc=False):
    text: str
    checks: tuple[Check, ...]
    confidence: Confidence | None


class Wait(Struct, frozen=True, gc=False):
    """Go back to the queue for `delay` seconds, and from half to all of `spread` more."""

    delay: float = 0.0
    spread: float = 0.0
    to_back: bool = False


class Ending(Struct, gc=False):
    """`text` is the job's `output` if it succeeded, and its `partial_output` otherwise."""

    status: Status
    reason: Reason
    text: str = ""
    detail: str | None = None
    reasoning: str = ""
    doubts: tuple[Doubt, ...] = ()
    confidence: float | None = None
    # What `detail` is made of, for those who write it in their own way. These are not stored.
    cause: str = ""
    advice: tuple[Advice, ...] = ()


Step = Send | UseTools | Judge | Wait | Ending
