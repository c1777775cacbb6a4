"""Review: one job of a list at a time, each at an address of its own, and the verdicts on it."""

from typing import Literal, NamedTuple

from aiohttp import web

from batchrunner import CheckFailed, JobReport, Result, UsageError
from batchrunner.api.browse import beside
from batchrunner.api.lineage import lineage
from batchrunner.api.review import stamp
from batchrunner.api.terms import Later
from batchrunner.web.pages import FILTERS, offers
from batchrunner.web.site import Form, Notice, Site
from batchrunner.web.wording import job_name, job_url, url

_DONE = {
    "approve": "Approved",
    "correct": "Corrected",
    "discard": "Discarded",
    "refuse": "Marked as a refusal:",
    "undo": "Undid the verdict on",
}
_LATER: dict[str, Later] = {"ask": "ask", "keep": "keep"}


class _Unsaved(NamedTuple):
    """A verdict that was not passed, and what was typed for it."""

    status: int
    why: str
    text: str | None
    overrulable: bool = False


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

    def onward(self, result: Result, *, last: str | None) -> str:
        end = url("/review", **self.query, cursor=beside(result, "after"), last=last)
        return self.beside(result, "after", last) or end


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
    kind, report = fields["verdict"], site.job(fields)
    if kind not in _DONE:
        raise web.HTTPBadRequest(
            text="The verdict must be approve, correct or discard, or refuse or undo."
        )
    # A browser sends every line end as CRLF.
    text = fields["text"].replace("\r\n", "\n") if kind == "correct" else None
    try:
        passed = _as_read(report.result, fields) and _pass(site, fields, report, text)
    except CheckFailed as error:
        why = f"Not saved, since it fails a check: {error.miss}"
        return _shown(site, fields, report, _Unsaved(422, why, text, overrulable=True))
    except UsageError as error:
        return _shown(site, fields, report, _Unsaved(400, str(error), text))

    now = site.job(fields)
    if passed:
        saved = None if text is None else _draft(site, report, _turn(report, fields))
        done = f"{_DONE[kind]} {job_name(now.result)}."
        if now.result["status"] == "queued":
            done += " It was queued, to go on from there."
        return site.changed(Notice(done, saved=saved), _after(site, fields, report, now))
    if text is not None:
        why = f"{_overtaken(now.result)}, so your correction was not saved."
        return _shown(site, fields, now, _Unsaved(409, why, text))
    notice = Notice(f"{_overtaken(now.result)}, so your verdict was not applied.")
    return site.changed(notice, _Walk(site, fields).onward(now.result, last=None))


def _shown(
    site: Site, fields: Form, report: JobReport, unsaved: _Unsaved | None = None
) -> web.Response:
    result, walk, turn = report.result, _Walk(site, fields), _turn(report, fields)
    undo = site.undoable.get(fields.get("last"))
    carried = walk.query | {"last": fields["last"] if undo else None}
    at = {"turn": turn if len(report.turns) > 1 else None}
    offered = offers(result)
    action = job_url(result, "/review", seen=stamp(result), **walk.query, **at)
    undone = [one.text for one in report.verdicts if one.undone and (one.turn or turn) == turn]
    return site.page(
        "review.html",
        fields,
        status=unsaved.status if unsaved else 200,
        job=report,
        lineage=lineage(site.queue, result),
        at=turn,
        walk=walk,
        waiting=sum(one.statuses.get("review", 0) for one in site.status(walk.within).batches),
        carried=carried,
        address=job_url(result, "/review", **carried, **at),
        action=action,
        draft=_draft(site, report, turn),
        stamp=stamp(result),
        unsaved=unsaved,
        later=fields.get("later", "ask"),
        taken_back=undone[-1] if undone and "undone" in fields else None,
        offered=offered,
        undo=(job_name(result), action) if "undo" in offered else undo,
        previous=walk.beside(result, "before", carried["last"]),
        next=walk.beside(result, "after", carried["last"]),
    )


def _turn(report: JobReport, fields: Form) -> int:
    """The one that a correction is for."""
    numbers = {str(turn.number): turn.number for turn in report.turns}
    return numbers.get(fields.get("turn", ""), report.turn)


def _draft(site: Site, report: JobReport, turn: int) -> str:
    """The key under which a browser keeps what is typed for this answer."""
    return f"{site.queue} {job_url(report.result, turn=turn)}"


def _as_read(result: Result, fields: Form) -> bool:
    """A program may give the job's number of `calls` in place of its stamp."""
    if "calls" in fields:
        is_open = fields["verdict"] == "undo" or "undo" not in offers(result)
        return is_open and fields["calls"] == str(result["call_count"])
    return fields["seen"] == stamp(result)


def _pass(site: Site, fields: Form, report: JobReport, text: str | None) -> int:
    queue, result = site.queue, report.result
    name, batch, variant = result["custom_id"], result["batch"], result["variant"]
    others = {"discard": queue.discard, "refuse": queue.refuse, "undo": queue.undo}
    if decide := others.get(fields["verdict"]):
        return decide(name, batch=batch, variant=variant, seen=result)
    return queue.approve(
        name,
        batch=batch,
        variant=variant,
        text=text,
        seen=result,
        # Every turn is on view with its doubts, so an approval is of them all.
        turn=_turn(report, fields) if text is not None and len(report.turns) > 1 else None,
        later=_LATER.get(fields.get("later", ""), "ask"),
        overrule="overrule" in fields,
    )


def _after(site: Site, fields: Form, before: JobReport, now: JobReport) -> str:
    """Where a verdict leads."""
    walk, result = _Walk(site, fields), now.result
    if fields["verdict"] == "undo":
        turn = next((one.turn for one in reversed(before.verdicts) if not one.undone), None)
        return job_url(result, "/review", **walk.query, turn=turn, undone="on")
    if result["status"] == "review":  # for another of its turns
        return job_url(result, "/review", **walk.query)
    if before.result["status"] != "review" and not walk.filters:  # not one of a series
        return job_url(result)
    undo = job_name(result), job_url(result, "/review", seen=stamp(result), **walk.query)
    return walk.onward(result, last=site.undoable.keep(undo) if "undo" in offers(result) else None)


def _overtaken(result: Result) -> str:
    if "undo" in offers(result):
        return f"Somebody else decided on {job_name(result)} first"
    now = "still in review" if result["status"] == "review" else f"now {result['status']}"
    return f"The job {job_name(result)} has changed since you read it, and is {now}"
