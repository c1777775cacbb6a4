"""A batch's variants, or several batches, side by side."""

from aiohttp import web

from batchrunner import UsageError
from batchrunner.api.browse import results_of
from batchrunner.api.lineage import parts_of
from batchrunner.web.links import url
from batchrunner.web.site import Compared, Form, Site

ROWS_A_PAGE = 25

_EXACT = {"yes": True, "no": False}


def page(site: Site, fields: Form) -> web.Response:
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
