"""What every Batch API can do, and what it needs of HTTP to do it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from datetime import datetime
from typing import IO, Any, ClassVar, NamedTuple, Protocol
from urllib.parse import quote

from msgspec import Struct

from batchrunner.core.parameters import Object
from batchrunner.core.upload import DAY, Remote, Upload

MB = 10**6


class HttpResponse(NamedTuple):
    body: Any
    headers: Mapping[str, str]


class Http(Protocol):
    async def ask(
        self,
        method: str,
        url: str,
        *,
        json: Any = None,
        file: IO[bytes] | None = None,
        form: tuple[Mapping[str, str], str] | None = None,
        headers: Mapping[str, str] = {},
    ) -> HttpResponse:
        """One request. `file` is the body, or with `form` (fields, its name) a part of it."""

    def lines(self, url: str) -> AsyncGenerator[bytes]:
        """A download, line by line."""


class ResultLine(Struct, gc=False):
    """A line of results, as the response that a live call would have had."""

    line_id: str
    status: int | None  # None if the model never saw it
    body: Any  # then the provider's word for that
    request_id: str | None = None


class StoredFile(NamedTuple):
    id: str
    ready: bool = True


class Page(NamedTuple):
    batches: list[Remote]
    next: str | None


class BatchApi(ABC):
    MAX_LINES: ClassVar[int]
    MAX_BYTES: ClassVar[int]
    WINDOW: ClassVar[float] = DAY  # after which nothing more is run, if the provider does not say
    RESULTS_KEPT: ClassVar[float | None]
    LABELLED: ClassVar[bool] = True  # whether a listed batch shows who made it
    CHECKS_FIRST: ClassVar[bool] = True  # whether a file that it has queued is known to be sound
    KEEPS_CANCELLED: ClassVar[bool] = True  # whether finished lines outlast a cancellation
    FRAME: ClassVar[tuple[bytes, bytes, bytes]] = b"", b"\n", b"\n"  # before, between and after

    def __init__(self, http: Http, base_url: str) -> None:
        self.http = http
        self.base = base_url

    @abstractmethod
    def line(self, line_id: str, path: str, body: Object) -> Object:
        """The line for what a live call would post to `path`."""

    @abstractmethod
    def result(self, line: Object) -> ResultLine: ...

    def should_cancel(self, size: int, wanted: int) -> bool:
        """A batch is cancelled whole, so not where that would lose the paid lines of others."""
        return not wanted or (wanted < size and self.KEEPS_CANCELLED)

    def line_named_in(self, message: str) -> int | None:
        """The line, from 1, that the error of a rejected create is about."""
        return None

    @abstractmethod
    async def send_file(self, upload: Upload, file: IO[bytes]) -> StoredFile:
        """Store the lines at the provider, which buys nothing."""

    async def is_ready(self, file_id: str) -> bool:
        """Whether a create can name the file yet."""
        return True

    @abstractmethod
    async def create(self, upload: Upload, file: IO[bytes]) -> Remote:
        """Buy the lines. No provider makes this safe to repeat."""

    @abstractmethod
    async def page(self, cursor: str | None) -> Page:
        """Part of the account's batches, whoever made them."""

    @abstractmethod
    async def get(self, batch_id: str) -> Remote: ...

    @abstractmethod
    async def cancel(self, batch_id: str) -> None: ...

    @abstractmethod
    def download(self, name: str) -> AsyncGenerator[bytes]:
        """The lines of one of `Remote.results`."""

    @abstractmethod
    def stored_for(self, upload: Upload) -> list[str]:
        """The URLs of what the provider is known to store for the upload."""

    async def files_named_for(self, upload: Upload) -> list[str]:
        """The URLs of the files that the provider lists under the upload's label."""
        return []


def part(name: str) -> str:
    """A server's name for something, as one part of a path and no more."""
    return quote(name, safe="")


def seconds(time: Any) -> float | None:
    """Since the epoch, from a number or from RFC 3339."""
    if isinstance(time, str):
        return datetime.fromisoformat(time).timestamp()
    return float(time) if time else None


def named(*names: Any) -> tuple[str, ...]:
    """Those that are there: an absent one may be null or empty."""
    return tuple(str(name) for name in names if name)
