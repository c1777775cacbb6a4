"""A batch's variants, or two batches, side by side."""

from aiohttp import web

from batchrunner import UsageError
from batchrunner.web.links import url
from batchrunner.web.site import Form, Site

ROWS_A_PAGE = 25


def page(site: Site, fields: Form) -> web.Response:
    a = fields["a"]
    b, truth, field, cursor = (fields.get(key) or None for key in ("b", "truth", "field", "cursor"))
    differing = bool(fields.get("differing"))
    view = {
        "a": a,
        "b": b,
        "truth": truth,
        "field": field,
        "differing": "on" if differing else None,
    }
    site.status(a)  # an unknown batch is a missing page, and any other mistake is for the form
    comparison, rows, problem = None, None, None
    try:
        comparison = site.comparisons((a, b, truth, field))
        rows = site.queue.side_by_side(
            a, b, truth=truth, field=field, differing=differing, cursor=cursor, size=ROWS_A_PAGE
        )
    except UsageError as error:
        problem = str(error)
    return site.page(
        "compare.html",
        fields,
        view=view,
        others=[one.name for one in reversed(site.status(None).batches) if one.name != a],
        comparison=comparison,
        page=rows,
        problem=problem,
        back=url("/compare", **view, cursor=cursor),
    )
