"""The pages of batches and jobs. Each reads, and changes nothing."""

from collections.abc import Collection
from functools import partial
from urllib.parse import parse_qsl, urlsplit

from aiohttp import web

from batchrunner import BatchReport, Result, UsageError
from batchrunner.api.browse import results_of, turn_at_issue
from batchrunner.api.lineage import has_parts, lineage, parts_of
from batchrunner.api.reports import Usage
from batchrunner.api.review import Verdict, obstacle, stamp
from batchrunner.api.terms import CUT, MAY_PASS_UNCHANGED, RETRYABLE
from batchrunner.web import attachments
from batchrunner.web.download import formats
from batchrunner.web.site import Compared, Form, Notice, Site, pending
from batchrunner.web.wording import job_url, own, url

BATCHES_A_PAGE = 50
ROWS_A_PAGE = 25
FILTERS = ("status", "reason", "search")

_EXACT = {"yes": True, "no": False}


def batches(site: Site, fields: Form) -> web.Response:
    report = site.status(None)
    # Work in hand comes first, so that an old batch which is held is not lost among newer ones.
    ordered = sorted(report.batches, key=lambda one: pending(one) > 0)[::-1]
    given = fields.get("skip", "")
    skip = int(given) if given.isdecimal() and len(given) < 10 else 0
    return site.page(
        "batches.html",
        fields,
        batches=ordered[skip : skip + BATCHES_A_PAGE],
        newer=max(0, skip - BATCHES_A_PAGE) if skip else None,
        older=skip + BATCHES_A_PAGE if skip + BATCHES_A_PAGE < len(ordered) else None,
        workers=report.workers,
        live=url("/", skip=skip or None),
    )


def batch(site: Site, fields: Form) -> web.Response:
    name = fields["name"]
    found = site.batch(name)
    status, reason, cursor = (fields.get(key) or None for key in ("status", "reason", "cursor"))
    search = fields.get("search", "").strip() or None
    page = site.queue.browse(name, status=status, reason=reason, search=search, cursor=cursor)
    job_ids = [result["job_id"] for result in page.results]
    view = {"name": name, "status": status, "reason": reason, "search": search}
    return site.page(
        "batch.html",
        fields,
        batch=found,
        charts=site.charts(name),
        page=page,
        at_issue=partial(turn_at_issue, site.queue),
        portions=parts_of(site.queue, job_ids),
        has_parts=has_parts(site.queue, name),
        escalations=site.escalations(name),
        escalated=site.queue.escalated(job_ids),
        usages=_usages(found),
        view=view,
        back=url("/batch", **view, cursor=cursor) + "#jobs"
        if status or reason or search or cursor
        else None,
        cut=_ended(found, CUT),
        may_pass=_ended(found, MAY_PASS_UNCHANGED),
        retryable=_ended(found, (RETRYABLE - CUT) & {reason}),
        formats=formats(),
        download_warnings=[*filter(None, map(Notice.text, site.download_warnings.get(name, [])))],
        # A search is too costly to repeat every moment, so its list stays as it is.
        live=url("/batch", name=name) if search else url("/batch", **view, cursor=cursor),
    )


def job(site: Site, fields: Form) -> web.Response:
    report = site.job(fields)
    result, back = report.result, own(fields.get("back"))
    is_pending = result["status"] in ("queued", "running")
    listed = dict(parse_qsl(urlsplit(back or "").query))
    return site.page(
        "job.html",
        fields,
        job=report,
        lineage=lineage(site.queue, result),
        back=back,
        walk={key: listed.get(key) for key in FILTERS} | {"within": result["batch"]},
        stamp=stamp(result),
        offered=offers(result),
        is_cut=result["reason"] in CUT,
        is_retryable=result["reason"] in RETRYABLE,
        standing=site.batch(result["batch"]) if is_pending else None,
        live=job_url(result, back=back) if is_pending else None,
    )


def compare(site: Site, fields: Form) -> web.Response:
    """A batch's variants, or several batches, side by side."""
    a, others = fields["a"], [name for name in dict.fromkeys(fields.every("b")) if name]
    view = {key: fields.get(key) or None for key in ("a", "truth", "field", "exact", "differing")}
    cursor = fields.get("cursor") or None
    what = Compared(a, tuple(others), view["truth"], view["field"], _EXACT.get(view["exact"] or ""))
    site.status(a)  # an unknown batch is a missing page, and any other mistake is for the form
    comparison, rows, problem = None, None, None
    try:
        comparison = site.comparisons(what)
        rows = site.queue.side_by_side(
            **what._asdict(), differing=bool(view["differing"]), cursor=cursor, size=ROWS_A_PAGE
        )
    except UsageError as error:
        problem = str(error)
    job_ids = [answer.job_id for row in (rows.rows if rows else ()) for answer in row.answers]
    return site.page(
        "compare.html",
        fields,
        view=view | {"b": others},
        batches=[one.name for one in reversed(site.status(None).batches) if one.name != a],
        comparison=comparison,
        page=rows,
        results={result["job_id"]: result for result in results_of(site.queue, job_ids)},
        portions=parts_of(site.queue, job_ids),
        escalated=site.queue.escalated(job_ids),
        problem=problem,
        back=url("/compare", **view, b=others, cursor=cursor),
    )


def attachment(site: Site, fields: Form) -> web.Response:
    return attachments.served(site.job(fields).result, fields["n"])


def offers(result: Result) -> set[str]:
    """The verdicts that a person who has read the job can pass on it."""
    verdicts = {
        "approve": Verdict("approve"),
        "correct": Verdict("approve", "", stamp(result)),
        "discard": Verdict("discard"),
        "refuse": Verdict("refuse"),
        "undo": Verdict("undo"),
    }
    return {name for name, verdict in verdicts.items() if not obstacle(result, verdict)}


def _usages(batch: BatchReport) -> dict[str, dict[str, Usage]]:
    """The ways of dividing its usage that say more than the total does."""
    ways = {"Model": batch.usage_by_model, "Server": batch.usage_by_server}
    usages = {heading: parts for heading, parts in ways.items() if len(parts) > 1}
    if batch.usage_by_via.keys() - {"live"}:
        usages["Via"] = batch.usage_by_via
    return usages


def _ended(batch: BatchReport, reasons: Collection[str]) -> int:
    return sum(n for its in batch.reasons.values() for why, n in its.items() if why in reasons)
