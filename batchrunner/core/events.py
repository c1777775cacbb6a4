"""A job's history: all that has happened to it, oldest first. `decide` reads nothing else."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from batchrunner.core.call import Call, ToolResult
from batchrunner.core.job import Reason

VerdictKind = Literal["approve", "discard", "refuse", "undo"]
Later = Literal["ask", "keep"]
Keeps = Literal["pieces", "turns", "nothing"]


class _Stored(Struct, omit_defaults=True, gc=False):
    """Tags and fields are in the database: a new one needs a new revision."""


class ToolResults(_Stored, tag="tools"):
    """One for each tool that the latest call asked for."""

    results: tuple[ToolResult, ...]


class Judgement(_Stored, tag="judgement"):
    """What a job's checks and its confidence rule made of a whole answer."""

    miss: str | None = None  # how it failed its first check
    broken: bool = False  # it was the check that failed, so the model cannot mend it
    score: float | None = None
    no_score: str | None = None  # why there is none


class Verdict(_Stored, tag="verdict"):
    """A person's. `undo` takes back the latest other, and all that followed from it."""

    kind: VerdictKind
    text: str | None = None  # with `approve`, a person's answer in place of the model's
    seen: str | None = None  # the `stamp` of the job as the person read it
    turn: int | None = None  # of a scripted conversation, from 1; or else it is on all of them
    later: Later = "ask"  # what becomes of the turns after one that is corrected
    miss: str | None = None  # the failed check that the person overruled


class GivenUp(_Stored, tag="given_up"):
    """A cause outside the job's calls, such as a cancel, ends its attempt."""

    reason: Reason
    note: str = ""


class Withdrawal(_Stored, tag="withdrawal"):
    """The input no longer has the job's row."""

    ended: bool  # already, so that it must end the same way if the row comes back


class Return(_Stored, tag="return"):
    """The row is back."""


class Retry(_Stored, tag="retry"):
    """A new attempt, with what it keeps of the one before."""

    keeps: Keeps  # `turns`: the answers to a conversation's earlier turns, but not the last


class Recheck(_Stored, tag="recheck"):
    """The answer is to be judged again, with no further call."""


Occurrence = ToolResults | Judgement | Verdict | GivenUp | Withdrawal | Return | Retry | Recheck
Event = Call | Occurrence
History = Sequence[Event]


def calls_in(history: Iterable[Event]) -> list[Call]:
    return [event for event in history if isinstance(event, Call)]
