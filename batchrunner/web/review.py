"""Review: one job of a list at a time, each at an address of its own, and the verdicts on it."""

from typing import Literal, NamedTuple

from aiohttp import web

from batchrunner import JobReport, Result, UsageError
from batchrunner.api.browse import beside
from batchrunner.api.review import Verdict, obstacle, stamp
from batchrunner.api.terms import EXPLANATIONS
from batchrunner.web.links import job_url, url
from batchrunner.web.pages import FILTERS
from batchrunner.web.site import Form, Notice, Site
from batchrunner.web.wording import job_name

_DONE = {
    "approve": "Approved",
    "correct": "Corrected",
    "discard": "Discarded",
    "undo": "Undid the verdict on",
}
_OFFERS = {
    "approve": Verdict("approve"),
    "correct": Verdict("approve", ""),
    "discard": Verdict("discard"),
    "undo": Verdict("undo"),
}


class _Unsaved(NamedTuple):
    """A verdict that was not passed, and what was typed for it."""

    status: int
    why: str
    text: str | None


class _Walk:
    """The list that Review goes through: with no filter, the answers that wait for a verdict."""

    def __init__(self, site: Site, fields: Form) -> None:
        self._queue = site.queue
        self.within = fields.get("within") or None
        self.filters = {key: fields[key] for key in FILTERS if fields.get(key)}
        self.query = {"within": self.within, **self.filters}

    def first(self, cursor: str | None) -> tuple[Result | None, str | None]:
        """The job beyond `cursor`, or else the cursor at which a long search goes on."""
        given = self.filters or {"status": "review"}
        status, reason, search = map(given.get, FILTERS)
        page = self._queue.browse(
            self.within, status=status, reason=reason, search=search, cursor=cursor, size=1
        )
        return next(iter(page.results), None), page.resume

    def beside(
        self, result: Result, way: Literal["before", "after"], last: str | None
    ) -> str | None:
        """The address of the next job. Past the end, that is the first that was skipped."""
        found, resume = self.first(beside(result, way))
        if not (found or resume or self.filters) and way == "after":
            found, _ = self.first(None)
        if found and found["job_id"] != result["job_id"]:
            return job_url(found, "/review", **self.query, last=last)
        return resume and url("/review", **self.query, cursor=resume, last=last)


def page(site: Site, fields: Form) -> web.Response:
    """The job that `id` names, or else the first of the list after `cursor`."""
    if "id" in fields:
        return _shown(site, fields, site.job(fields))
    walk = _Walk(site, fields)
    first, resume = walk.first(fields.get("cursor"))
    if not (first or walk.filters):
        first, _ = walk.first(None)
    if not first:
        undo = site.undoable.get(fields.get("last"))
        return site.page("reviewed.html", fields, walk=walk, resume=resume, undo=undo)
    report = site.queue.job(first["custom_id"], batch=first["batch"], variant=first["variant"])
    return _shown(site, fields, report)


def verdict(site: Site, fields: Form) -> web.Response:
    kind, walk = fields["verdict"], _Walk(site, fields)
    if kind not in _DONE:
        raise web.HTTPBadRequest(text="The verdict must be approve, correct or discard, or undo.")
    # A browser sends every line end as CRLF.
    text = fields["text"].replace("\r\n", "\n") if kind == "correct" else None
    report = site.job(fields)
    result = report.result
    try:
        passed = _as_read(result, fields) and _pass(site, kind, text, result)
    except UsageError as error:
        return _shown(site, fields, report, _Unsaved(400, str(error), text))

    now = site.job(fields)
    if not passed:
        if text is not None:
            why = f"{_overtaken(now.result)}, so your correction was not saved."
            return _shown(site, fields, now, _Unsaved(409, why, text))
        notice = Notice(f"{_overtaken(now.result)}, so your verdict was not applied.")
        return site.changed(notice, _onward(walk, result, last=None))
    saved = None if text is None else _draft(site, result)
    notice = Notice(f"{_DONE[kind]} {job_name(result)}.", saved=saved)
    if kind == "undo":
        typed = (
            None if report.corrected_from is None else site.taken_back.keep(result["output"] or "")
        )
        return site.changed(notice, job_url(result, "/review", **walk.query, typed=typed))
    if result["status"] != "review" and not walk.filters:  # not one of a series
        return site.changed(notice, job_url(result))
    undo = job_url(result, "/review", seen=stamp(now.result), **walk.query)
    last = site.undoable.keep((job_name(result), undo))
    return site.changed(notice, _onward(walk, result, last=last))


def _shown(
    site: Site, fields: Form, report: JobReport, unsaved: _Unsaved | None = None
) -> web.Response:
    result, walk = report.result, _Walk(site, fields)
    undo = site.undoable.get(fields.get("last"))
    last = fields["last"] if undo else None
    offered = {name for name, one in _OFFERS.items() if not obstacle(result, one)}
    action = job_url(result, "/review", seen=stamp(result), **walk.query)
    return site.page(
        "review.html",
        fields,
        status=unsaved.status if unsaved else 200,
        job=report,
        doubts=EXPLANATIONS,
        walk=walk,
        waiting=sum(one.statuses.get("review", 0) for one in site.status(walk.within).batches),
        address=job_url(result, "/review", **walk.query, last=last),
        action=action,
        draft=_draft(site, result),
        stamp=stamp(result),
        unsaved=unsaved,
        taken_back=site.taken_back.get(fields.get("typed")),
        offered=offered,
        undo=(job_name(result), action) if "undo" in offered else undo,
        previous=walk.beside(result, "before", last),
        next=walk.beside(result, "after", last),
    )


def _draft(site: Site, result: Result) -> str:
    """The key under which a browser keeps what is typed for this job."""
    return f"{site.queue} {job_url(result)}"


def _as_read(result: Result, fields: Form) -> bool:
    """A program may give the job's number of `calls` in place of its stamp."""
    if "calls" in fields:
        return fields["calls"] == str(result["call_count"])
    return fields["seen"] == stamp(result)


def _pass(site: Site, kind: str, text: str | None, result: Result) -> int:
    name, batch, variant = result["custom_id"], result["batch"], result["variant"]
    if kind in ("approve", "correct"):
        return site.queue.approve(name, batch=batch, variant=variant, text=text, seen=result)
    decide = site.queue.discard if kind == "discard" else site.queue.undo
    return decide(name, batch=batch, variant=variant, seen=result)


def _overtaken(result: Result) -> str:
    if not obstacle(result, _OFFERS["undo"]):
        return f"Somebody else decided on {job_name(result)} first"
    now = "in review again" if result["status"] == "review" else f"now {result['status']}"
    return f"The job {job_name(result)} has changed since you read it, and is {now}"


def _onward(walk: _Walk, result: Result, *, last: str | None) -> str:
    end = url("/review", **walk.query, cursor=beside(result, "after"), last=last)
    return walk.beside(result, "after", last) or end
