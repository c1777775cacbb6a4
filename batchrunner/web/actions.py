"""What the buttons do. Each leads on to a page that says how it went."""

from aiohttp import web

from batchrunner import RetryReport
from batchrunner.answer.retry import CUT
from batchrunner.web.pages import named_job
from batchrunner.web.site import Form, Site
from batchrunner.web.wording import counted, run_command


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
    return site.changed(f"Cancelled {counted(count, 'job')}.", "/batch", name=fields["batch"])


def review(site: Site, fields: Form) -> web.Response:
    verdict = fields["verdict"]
    if verdict not in ("approve", "correct", "discard"):
        raise web.HTTPBadRequest(text="The verdict must be approve, correct or discard.")
    # A browser sends every line end as CRLF.
    text = fields["text"].replace("\r\n", "\n") if verdict == "correct" else None
    result = named_job(site, fields).result
    custom_id, batch, variant = result["custom_id"], result["batch"], result["variant"]

    if fields["calls"] != str(result["call_count"]):
        changed = 0  # retried since it was read, so this verdict is on another answer
    elif verdict == "discard":
        changed = site.queue.discard(custom_id, batch=batch, variant=variant)
    else:
        changed = site.queue.approve(custom_id, batch=batch, variant=variant, text=text)

    if not changed and text is not None:
        return site.render("too_late.html", status=409, result=result, text=text)
    done = {"approve": "Approved", "correct": "Corrected", "discard": "Discarded"}[verdict]
    late = f"Somebody else decided on {custom_id} first, so your verdict was not applied."
    onward = {key: fields.get(key) for key in ("within", "cursor")}
    return site.changed(f"{done} {custom_id}." if changed else late, "/review", **onward)


def _which(fields: Form) -> dict[str, str | None]:
    """One job, or with no id the whole batch."""
    return {"id": fields["id"], "variant": fields.get("variant") or ""} if "id" in fields else {}


def _queued(site: Site, fields: Form, report: RetryReport) -> web.Response:
    batch = fields["batch"]
    notice = f"Queued {counted(report.queued, 'job')}."
    if "id" not in fields:
        return site.changed(notice, "/batch", name=batch)
    if not any(not w.batches or batch in w.batches for w in site.status(batch).workers):
        notice += f" No worker is on this batch: start one with `{run_command(batch)}`."
    return site.changed(notice, "/job", batch=batch, id=fields["id"], variant=fields.get("variant"))
