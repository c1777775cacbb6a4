"""Why some jobs are not being sent just now, and what a person can do about it."""

import shlex
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from batchrunner.core.job import Lane, Reason

HoldKind = Literal[
    "paused",  # the batch's jobs gave nothing usable
    "blocked",  # the key, the credit, the model, the path or the server
    "config",  # the batch needs something that the config lacks
    "rate_limit",
    "budget",
]
NO_FAULT: tuple[HoldKind, ...] = ("rate_limit", "budget")
# What a person can do to end it. Any worker's answers end one too, by disproving it.
LiftedBy = Literal["retry", "budget", "config", "time"]


class Advice(Struct, frozen=True):
    """A sentence, and what to type for it. Whoever shows it adds the batch and the database."""

    cause: str
    command: tuple[str, ...] = ()  # after `batchrunner`; what a person fills in is in capitals


class Scope(Struct, frozen=True, omit_defaults=True):
    """The jobs of a batch that a hold is on: all of them, or those that match what is given."""

    batch: str = ""
    endpoint: str = ""
    model: str = ""
    server: str = ""  # its base URL
    lane: Lane | None = None

    @staticmethod
    @lru_cache(maxsize=4096)
    def around(lane: Lane) -> tuple["Scope", ...]:
        """Those that hold all of a lane's jobs, the widest first."""
        names = lane.batch, lane.endpoint, lane.model
        return Scope(lane.batch), Scope(*names[:2]), Scope(*names), Scope(lane.batch, lane=lane)

    def covers(self, lane: Lane) -> bool:
        return replace(self, server="") in Scope.around(lane)


class Hold(Struct, frozen=True, omit_defaults=True):
    kind: HoldKind
    cause: str  # in sentences that hold no command
    until: float | None = None  # since the epoch, if it ends by itself at a known time
    advice: tuple[Advice, ...] = ()
    lifted_by: LiftedBy = "retry"
    scope: Scope = Scope()
    reason: Reason | None = None  # for which most of a pause's jobs failed
    settings: str | None = None  # a pause outlasts its run while this digest stays the same

    @property
    def message(self) -> str:
        return f"{self.cause} {in_prose(self.advice, self.scope.batch)}".strip()

    def stands(self, now: float) -> bool:
        return self.until is None or now < self.until

    def is_disproved_by(self, lane: Lane, server: str | None) -> bool:
        """By an answer to one of the lane's jobs. A block is a server's, whatever the batch."""
        scope = replace(self.scope, batch=lane.batch) if self.kind == "blocked" else self.scope
        is_a_fault = self.kind not in NO_FAULT
        return is_a_fault and scope.covers(lane) and scope.server in ("", server)


def in_prose(advice: Iterable[Advice], batch: str = "") -> str:
    """For a log or an exception, which has only text."""

    def sentence(one: Advice) -> str:
        words = ["batchrunner", *one.command, *(["--batch", batch] if batch else [])]
        return f"{one.cause} `{shlex.join(words)}`." if one.command else one.cause

    return " ".join(map(sentence, advice))
