"""What the buttons do. Each leads on to a page that says how it went."""

from aiohttp import web

from batchrunner import RetryReport, UsageError
from batchrunner.api.terms import CUT
from batchrunner.web.site import Form, Notice, Site
from batchrunner.web.wording import counted, url

_RESUMED = "The batch is no longer held back."


def continue_cut(site: Site, fields: Form) -> web.Response:
    report = site.queue.retry(
        fields["batch"], **_which(fields), reason=sorted(CUT), on_length="continue"
    )
    return _queued(site, fields, report)


def retry(site: Site, fields: Form) -> web.Response:
    report = site.queue.retry(fields["batch"], **_which(fields), reason=fields.get("reason"))
    return _queued(site, fields, report)


def cancel(site: Site, fields: Form) -> web.Response:
    count = site.queue.cancel(fields["batch"])
    notice = Notice(f"Cancelled {counted(count, 'job')}.")
    return site.changed(notice, url("/batch", name=fields["batch"]))


def set_budget(site: Site, fields: Form) -> web.Response:
    """A limit that is left blank stays as it is, and so do the batches that share the budget."""
    name = fields["batch"]
    usd, tokens = (fields.get(key, "").strip() for key in ("max_cost", "max_total_tokens"))
    try:
        limits = {"max_cost": float(usd)} if usd else {}
        limits |= {"max_total_tokens": int(tokens)} if tokens else {}
    except ValueError:
        raise UsageError("A budget is a number: of dollars, or of whole tokens.") from None
    budget = site.queue.status(name).batches[0].budget
    site.queue.set_budget(budget.batches if budget else name, **limits)
    return site.changed(Notice("Changed the budget."), url("/batch", name=name))


def _which(fields: Form) -> dict[str, str | None]:
    """One job, or with no id the whole batch."""
    return {"id": fields["id"], "variant": fields.get("variant") or ""} if "id" in fields else {}


def _queued(site: Site, fields: Form, report: RetryReport) -> web.Response:
    batch = fields["batch"]
    notice = Notice(f"Queued {counted(report.queued, 'job')}.")
    if report.resumed:
        done = notice.done if report.queued else "A retry was asked for."
        notice = Notice(done, _RESUMED, lambda: not site.batch(batch).waits)
    if "id" not in fields:
        return site.changed(notice, url("/batch", name=batch))
    job = {name: fields.get(name) for name in ("batch", "id", "variant", "back")}
    return site.changed(notice, url("/job", **job))
