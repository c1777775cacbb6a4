"""Review: one answer at a time, each at an address of its own, and the verdicts on it."""

from typing import Literal

from aiohttp import web

from batchrunner import Result
from batchrunner.api.browse import beside
from batchrunner.api.review import Verdict, obstacle, stamp
from batchrunner.api.terms import EXPLANATIONS
from batchrunner.web.links import job_url, url
from batchrunner.web.pages import named_job
from batchrunner.web.site import Form, Site, redirect

_DONE = {
    "approve": "Approved",
    "correct": "Corrected",
    "discard": "Discarded",
    "undo": "Undid the verdict on",
}


def page(site: Site, fields: Form) -> web.Response:
    """The job that `id` names, or else the first after `cursor` that waits for a verdict."""
    within = fields.get("within") or None
    undo = site.undoable.get(fields.get("last"))
    carried = {"within": within, "last": fields["last"] if undo else None}
    if "id" in fields:
        report = named_job(site, fields)
    elif first := _waiting(site, within, fields.get("cursor")) or _waiting(site, within):
        report = site.queue.job(first["custom_id"], batch=first["batch"], variant=first["variant"])
    else:
        return site.page("reviewed.html", fields, within=within, undo=undo)

    result = report.result
    offered = {
        name: not obstacle(result, verdict)
        for name, verdict in [
            ("approve", Verdict("approve")),
            ("correct", Verdict("approve", "")),
            ("discard", Verdict("discard")),
            ("undo", Verdict("undo")),
        ]
    }
    if not any(offered.values()):
        return redirect(job_url(result))
    action = job_url(result, "/review", seen=stamp(result), within=within)
    previous, following = (_nearest(site, within, result, way) for way in ("before", "after"))
    return site.page(
        "review.html",
        fields,
        job=report,
        doubts=EXPLANATIONS,
        waiting=sum(one.statuses.get("review", 0) for one in site.status(within).batches),
        address=job_url(result, "/review", **carried),
        action=action,
        draft=f"{site.queue} {stamp(result)}",
        typed=site.taken_back.get(fields.get("typed")),
        offered=offered,
        undo=(result["custom_id"], action) if offered["undo"] else undo,
        previous=previous and job_url(previous, "/review", **carried),
        next=following and job_url(following, "/review", **carried),
    )


def verdict(site: Site, fields: Form) -> web.Response:
    kind, within = fields["verdict"], fields.get("within") or None
    if kind not in _DONE:
        raise web.HTTPBadRequest(text="The verdict must be approve, correct or discard, or undo.")
    # A browser sends every line end as CRLF.
    text = fields["text"].replace("\r\n", "\n") if kind == "correct" else None
    report = named_job(site, fields)
    result, name = report.result, report.result["custom_id"]

    if not (_as_read(result, fields) and _pass(site, kind, text, result)):
        if text is not None:
            return site.render("too_late.html", status=409, result=result, text=text)
        late = f"Somebody else decided on {name} first, so your verdict was not applied."
        return site.changed(late, _onward(site, within, result, last=None))
    notice = f"{_DONE[kind]} {name}."
    if kind == "undo":
        typed = (
            None if report.corrected_from is None else site.taken_back.keep(result["output"] or "")
        )
        return site.changed(notice, job_url(result, "/review", within=within, typed=typed))
    if result["status"] != "review":  # not one of a series
        return site.changed(notice, job_url(result))
    seen = stamp(named_job(site, fields).result)
    last = site.undoable.keep((name, job_url(result, "/review", seen=seen, within=within)))
    return site.changed(notice, _onward(site, within, result, last=last))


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


def _onward(site: Site, within: str | None, result: Result, *, last: str | None) -> str:
    if following := _nearest(site, within, result, "after"):
        return job_url(following, "/review", within=within, last=last)
    return url("/review", within=within, last=last)


def _nearest(
    site: Site, within: str | None, result: Result, way: Literal["before", "after"]
) -> Result | None:
    """The next that waits. Past the end, that is the first of those that were skipped."""
    found = _waiting(site, within, beside(result, way))
    if not found and way == "after":
        found = _waiting(site, within)
    return found if found and found["job_id"] != result["job_id"] else None


def _waiting(site: Site, within: str | None, cursor: str | None = None) -> Result | None:
    page = site.queue.browse(within, status="review", cursor=cursor, size=1)
    return page.results[0] if page.results else None
