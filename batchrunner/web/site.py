"""What every view works with: the queue, its cached reports, the templates and notices."""

import secrets
from collections import deque
from functools import partial
from typing import Any, Generic, TypeVar

import jinja2
from aiohttp import web
from markupsafe import Markup

from batchrunner import Comparison, Queue, Result
from batchrunner.api.address import address, file_identity
from batchrunner.web import commands, plots, wording
from batchrunner.web.cache import Cache
from batchrunner.web.links import job_url, url

Value = TypeVar("Value")


class Form(dict[str, str]):
    """A request's query and form."""

    def __missing__(self, name: str) -> str:
        raise web.HTTPBadRequest(text=f"This request needs a value for `{name}`.")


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


class Site:
    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.status = Cache(queue.status)
        self.charts = Cache(queue.charts)
        self.comparisons = Cache(self._compare)
        # A file cannot say that it is incomplete, so its batch's page does, until the next one.
        self.download_warnings: dict[str, list[str]] = {}
        self.undoable = Recent[tuple[str, str]]()  # a job's id, and the address that undoes it
        self.taken_back = Recent[str]()  # corrections that were undone, to go back in the editor
        self._notices = Recent[str]()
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
        self._templates.filters["advice"] = self.advice
        self._templates.globals |= {"url": url, "job_url": job_url, "plots": plots}
        self._templates.globals["command"] = self.command

    def follow_the_file(self) -> None:
        """Open connections would go on reading a SQLite file that was deleted or replaced."""
        if (file := file_identity(self.queue)) != self._file:
            self.queue.close()
            for cache in (self.status, self.charts, self.comparisons):
                cache.clear()
            self.download_warnings.clear()
            self._file = file

    def command(self, words: str, batch: str | None = None) -> str:
        return commands.completed(f"batchrunner {words}", address(self.queue), batch)

    def advice(self, text: str, batch: str | None = None, job: Result | None = None) -> Markup:
        """A message whose commands act on this job or batch alone, in this database."""
        complete = partial(commands.completed, address=address(self.queue), batch=batch, job=job)
        return wording.sentence(text, complete)

    def render(self, template: str, /, status: int = 200, **values: Any) -> web.Response:
        html = self._templates.get_template(template).render(values, http_status=status)
        return web.Response(status=status, text=html, content_type="text/html")

    def page(self, template: str, fields: Form, /, **values: Any) -> web.Response:
        notice = self._notices.get(fields.get("notice"))
        return self.render(template, notice=notice, database=str(self.queue), **values)

    def changed(self, notice: str, to: str) -> web.Response:
        """After a change: on to a page that says what was done, with fresh counts."""
        self.status.clear()
        self.comparisons.clear()
        return redirect(f"{to}{'&' if '?' in to else '?'}notice={self._notices.keep(notice)}")

    def _compare(self, which: tuple[str, str | None, str | None, str | None]) -> Comparison:
        a, b, truth, field = which
        return self.queue.compare(a, b, truth=truth, field=field)


def redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})
