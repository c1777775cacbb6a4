"""What every view works with: the queue, its cached reports, the templates and notices."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

import jinja2
from aiohttp import web

from batchrunner import BatchReport, Comparison, JobReport, Queue, Result
from batchrunner.api.terms import EXPLANATIONS, REASONS, address, file_identity
from batchrunner.web import attachments, plots, wording
from batchrunner.web.wording import command, job_url, url, with_query

Key = TypeVar("Key")
Value = TypeVar("Value")

MIN_SECONDS = 1.0
# A report is kept this many times as long as it took, which bounds its share of a processor.
REST = 20
MAX_SECONDS = 30.0


@dataclass
class _Entry(Generic[Value]):
    value: Value | None = None
    expires_at: float = 0.0
    lock: threading.Lock = field(default_factory=threading.Lock)


class Cache(Generic[Key, Value]):
    """Reports kept for a moment, so that any number of tabs cost the database one query."""

    def __init__(self, load: Callable[[Key], Value]) -> None:
        self._load = load
        self._lock = threading.Lock()
        self._entry = lru_cache(maxsize=64)(lambda _: _Entry[Value]())

    def __call__(self, key: Key) -> Value:
        with self._lock:
            entry = self._entry(key)
        with entry.lock:
            started = time.monotonic()
            if entry.value is None or started >= entry.expires_at:
                entry.value = self._load(key)
                now = time.monotonic()
                entry.expires_at = now + min(max(MIN_SECONDS, REST * (now - started)), MAX_SECONDS)
            return entry.value

    def clear(self) -> None:
        self._entry.cache_clear()


class Recent(Generic[Value]):
    """What one page leaves for the next. A link has only the key, so it can put no words there."""

    def __init__(self) -> None:
        self._kept: deque[tuple[str, Value]] = deque(maxlen=256)

    def keep(self, value: Value) -> str:
        key = secrets.token_hex(4)
        self._kept.append((key, value))
        return key

    def get(self, key: str | None) -> Value | None:
        return dict(self._kept.copy()).get(key or "")


SLOW_SECONDS = 10  # a call as old as this may be why the counts stand still


class Form(dict[str, str]):
    """A request's query and form."""

    def __init__(self, given: Sequence[tuple[str, str]]) -> None:
        super().__init__(given)
        self._given = given

    def every(self, name: str) -> list[str]:
        return [value for key, value in self._given if key == name]

    def __missing__(self, name: str) -> str:
        raise web.HTTPBadRequest(text=f"This request needs a value for `{name}`.")


class Compared(NamedTuple):
    batch: str
    other: tuple[str, ...]
    truth: str | None
    field: str | None
    exact: bool | None


@dataclass
class Notice:
    """What a change did, for the page that comes after it."""

    done: str
    state: str = ""  # how things stand now, which is said only until `holds` first denies it
    holds: Callable[[], bool] = bool
    download: str | None = None  # to start at once
    saved: str | None = None  # the draft that the browser may now forget

    def text(self) -> str:
        if self.state and not self.holds():
            self.state = ""
        return f"{self.done} {self.state}".strip()


class Site:
    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.status = Cache(queue.status)
        self.charts = Cache(queue.charts)
        self.escalations = Cache(queue.escalations)
        self.comparisons = Cache[Compared, Comparison](lambda what: queue.compare(**what._asdict()))
        # A file cannot say that it is incomplete, so its batch's page does.
        self.download_warnings: dict[str, list[Notice]] = {}
        self.undoable = Recent[tuple[str, str]]()  # a job's id, and the address that undoes it
        self._notices = Recent[Notice]()
        self._file = file_identity(queue)
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= wording.FILTERS
        self._templates.globals |= {
            "url": url,
            "job_url": job_url,
            "command": self.command,
            "plots": plots,
            "slow_seconds": SLOW_SECONDS,
            "pending": pending,
            "doubts": EXPLANATIONS,
            "reasons": REASONS,
            "attached": attachments.named,
            "messages": attachments.messages,
        }

    def follow_the_file(self) -> None:
        """Open connections would go on reading a SQLite file that was deleted or replaced."""
        if (file := file_identity(self.queue)) != self._file:
            self.queue.close()
            for cache in (self.status, self.charts, self.escalations, self.comparisons):
                cache.clear()
            self.download_warnings.clear()
            self._file = file

    def batch(self, name: str) -> BatchReport:
        return self.status(name).batches[0]

    def job(self, fields: Form) -> JobReport:
        return self.queue.job(
            fields["id"], batch=fields.get("batch"), variant=fields.get("variant")
        )

    def command(
        self, words: Sequence[str], batches: Sequence[str] = (), job: Result | None = None
    ) -> str:
        return command(words, address(self.queue), batches, job)

    def render(self, template: str, /, status: int = 200, **values: Any) -> web.Response:
        html = self._templates.get_template(template).render(values, http_status=status)
        return web.Response(status=status, text=html, content_type="text/html")

    def page(
        self, template: str, fields: Form, /, live: str | None = None, **values: Any
    ) -> web.Response:
        """`live` is the address from which it is refreshed."""
        if (notice := self._notices.get(fields.get("notice"))) and live:
            live = with_query(live, notice=fields["notice"])
        return self.render(template, notice=notice, live=live, database=str(self.queue), **values)

    def changed(self, notice: Notice, to: str) -> web.Response:
        """After a change: on to a page that says what was done, with fresh counts."""
        self.status.clear()
        self.comparisons.clear()
        return redirect(with_query(to, notice=self._notices.keep(notice)))


def pending(batch: BatchReport) -> int:
    return batch.statuses.get("queued", 0) + batch.statuses.get("running", 0)


def redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})
