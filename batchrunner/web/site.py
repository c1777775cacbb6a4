"""What every view works with: the queue, its cached reports, the templates and notices."""

import secrets
from collections import deque
from typing import Any

import jinja2
from aiohttp import web

from batchrunner import Queue
from batchrunner.web import plots, wording
from batchrunner.web.cache import Cache
from batchrunner.web.links import job_url, url


class Form(dict[str, str]):
    """A request's query and form."""

    def __missing__(self, name: str) -> str:
        raise web.HTTPBadRequest(text=f"This request needs a value for `{name}`.")


class Site:
    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.status = Cache(queue.status)
        self.charts = Cache(queue.charts)
        # A file cannot say that it is incomplete, so its batch's page does, until the next one.
        self.download_warnings: dict[str, list[str]] = {}
        # A link carries only a notice's key, so nobody can put words on the page with one.
        self._notices: deque[tuple[str, str]] = deque(maxlen=256)
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= wording.FILTERS
        self._templates.globals |= {"url": url, "job_url": job_url, "plots": plots}

    def render(self, template: str, /, status: int = 200, **values: Any) -> web.Response:
        html = self._templates.get_template(template).render(values, http_status=status)
        return web.Response(status=status, text=html, content_type="text/html")

    def page(self, template: str, fields: Form, /, **values: Any) -> web.Response:
        notice = dict(self._notices.copy()).get(fields.get("notice", ""))
        return self.render(template, notice=notice, database=str(self.queue), **values)

    def changed(self, notice: str, path: str, /, **query: str | None) -> web.Response:
        """After a change: on to a page that says what was done, with fresh counts."""
        self.status.clear()
        key = secrets.token_hex(4)
        self._notices.append((key, notice))
        return redirect(url(path, **query, notice=key))


def redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})
