"""What can come next for a job: a call, a round of tools, or its ending."""

from msgspec import Struct

from batchrunner.core.call import Kind, Method, Reply, ToolCall, ToolResult
from batchrunner.core.job import Doubt, Status


class Turn(Struct, gc=False):
    """An assistant turn to send back. `text` is joined from its pieces; `reply` is the last."""

    text: str
    reply: Reply
    results: tuple[ToolResult, ...] = ()  # one for each of `reply.tool_calls`


class Send(Struct, gc=False):
    """Send the job's request, then `turns`, then `partial` by `method`."""

    kind: Kind = "first"
    max_tokens: int | None = None
    turns: tuple[Turn, ...] = ()
    partial: Turn | None = None
    method: Method | None = None
    anchor: str = ""

    @property
    def instruction(self) -> str:
        """The user turn that follows `partial` under the `prompt` method."""
        return (
            "Your answer was cut off. It ends with the text between these tags:\n\n"
            f"<anchor>{self.anchor}</anchor>\n\n"
            "Begin your reply by repeating that text exactly, without the tags, and carry "
            "straight on to the end of the answer. Add no introduction and no new code fence."
        )


class UseTools(Struct, gc=False):
    tool_calls: tuple[ToolCall, ...]


class Ending(Struct, gc=False):
    """`text` is the job's `output` if it succeeded, and its `partial_output` otherwise."""

    status: Status
    reason: str
    text: str = ""
    detail: str | None = None
    reasoning: str = ""
    doubts: tuple[Doubt, ...] = ()


Step = Send | UseTools | Ending
