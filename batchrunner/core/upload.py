"""An upload: some of a lane's jobs, as the lines of one batch at a provider."""

from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from batchrunner.core.call import Reply
from batchrunner.core.job import Lane
from batchrunner.core.money import Spend
from batchrunner.core.steps import Send, Turn

HOUR = 3600
DAY = 24 * HOUR
_SOON = 2 * DAY

# Each is committed before the step that it names is begun, so a crash leaves no doubt unrecorded.
Stage = Literal[
    "preparing",  # writing and sending its file; nothing is bought yet
    "unconfirmed",  # the provider may have been asked to run it
    "created",  # the provider's id is known
    "no_room",  # the provider's queue was full
    "deleting",  # it holds no more jobs, only files at the provider
    "closed",
]
RemotePhase = Literal["checking", "running", "cancelling", "ended", "failed"]


class FileError(Struct, omit_defaults=True):
    """Why a provider would not run a file."""

    error: Any  # an error object, in the provider's form
    status: int = 400
    line: int | None = None


class Remote(Struct, omit_defaults=True):
    """What a provider says of one of its batches. Times are since the epoch."""

    id: str
    state: str  # in the provider's word
    phase: RemotePhase
    labels: tuple[str, ...] = ()  # what its creator gave it: a name, or a file's id
    total: int = 0
    done: int = 0
    failed: int = 0
    written: int = 0  # the fewest lines that its results must hold
    created_at: float | None = None
    deadline: float | None = None
    results: tuple[str, ...] = ()  # their names, the answers before the errors
    errors: tuple[FileError, ...] = ()

    @property
    def over(self) -> bool:
        return self.phase in ("ended", "failed")


class Notes(Struct, omit_defaults=True):
    size: int = 0
    path: str = ""  # where its lines would go as live calls
    file_id: str | None = None
    remote: Remote | None = None
    not_ours: tuple[str, ...] = ()  # batches that look like it
    cancelled: bool = False  # by us, so no line has had its turn
    until: float | None = None  # the end of a wait: for a list, for results or for room
    ahead: tuple[int, ...] = ()  # our uploads, the end of any of which makes room
    results_kept: float | None = None  # by the provider, in seconds
    suspect: int | None = None  # the job of its only line, if it was rejected for no named one
    trouble: str = ""  # why its worker can do no more for it


class Upload(Struct):
    id: int
    token: str
    batch_id: int
    lane_id: int
    lane: Lane
    worker_id: int
    stage: Stage
    overdue: bool
    created_at: float
    notes: Notes

    @property
    def label(self) -> str:
        return f"batchrunner-{self.token}"

    @property
    def accepted(self) -> bool:
        """Whether the provider has found no fault with the file, and made room for it."""
        remote = self.notes.remote
        return remote is not None and remote.phase not in ("checking", "failed")

    @property
    def state(self) -> str:
        if self.stage == "no_room":
            return "waiting for room"
        return self.notes.remote.state if self.notes.remote else self.stage

    def warning(self, now: float) -> str | None:
        kept = self.notes.results_kept
        if not (kept and self.notes.remote) or self.created_at + kept > now + _SOON:
            return None
        span = f"{kept / DAY:g} days" if kept > DAY else f"{kept / HOUR:g} hours"
        when = f"{datetime.fromtimestamp(self.created_at + kept, UTC):%Y-%m-%d %H:%M} UTC"
        return (
            f"Endpoint {self.lane.endpoint!r} keeps results for only {span}, so they may expire "
            f"at {when}: let a run collect them before that."
        )

    def line_id(self, job_id: int) -> str:
        return f"{self.token}-{job_id}"

    def job_id(self, line_id: str) -> int | None:
        token, _, number = line_id.partition("-")
        return int(number) if token == self.token and number.isdecimal() else None


class Sent(Struct, omit_defaults=True, gc=False):
    """What one line asked for, and its entry in the ledger."""

    send: Send
    attempt: int
    reserved: Spend | None = None
    open_ended: bool = False

    @classmethod
    def of(cls, send: Send, attempt: int, reserved: Spend, *, open_ended: bool) -> "Sent":
        """Without the conversation, which the job's history holds already."""
        turns = (Turn("", Reply("finished"), said=send.said),) if send.said else ()
        bare = replace(send, turns=turns, partial=None, instruction="")
        return cls(bare, attempt, reserved, open_ended)


class HandOver(Struct, gc=False):
    """A claim passes from a worker to an upload."""

    upload: Upload
    number: int
    sent: Sent
