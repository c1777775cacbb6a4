"""`/metrics` and `/healthz`. The figures come from the database, so they cover every worker."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from batchrunner import BatchReport, BatchrunnerError, StatusReport
from batchrunner.api.terms import Status
from batchrunner.web.site import Form, Site
from batchrunner.web.wording import seconds_since


def metrics(site: Site, _: Form) -> web.Response:
    registry = CollectorRegistry()
    registry.register(_Figures(site.status(None)))
    headers = {"Content-Type": CONTENT_TYPE_LATEST}
    return web.Response(body=generate_latest(registry), headers=headers)


def health(site: Site, _: Form) -> web.Response:
    """Open to anyone, so it does not say where the database is."""
    try:
        site.queue.browse(size=1)
    except BatchrunnerError:
        return web.Response(status=503, text="the database cannot be read\n")
    return web.Response(text="ok\n")


class _Figures(Collector):
    def __init__(self, report: StatusReport) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        jobs = _gauge("jobs", "Jobs by status.", "status")
        endings = _gauge("endings", "Ended jobs by status and reason.", "status", "reason")
        rate = _gauge("jobs_per_second", "The live workers' recent rate.")
        holds = _gauge("holds", "Faults for which the batch's jobs are not being sent.")
        waits = _gauge("waits", "What the batch's jobs are waiting for, by kind.", "kind")
        oldest = _gauge("oldest_call_age_seconds", "How long its oldest call has been in flight.")
        uploads = _gauge("uploads", "Open batches at a provider, by state.", "state")
        calls = _counter("calls", "Calls by outcome.", "outcome")
        tokens = _counter("tokens", "Tokens, as the providers reported them.", "direction")
        cost = _counter("cost_usd", "The cost of the calls that have a price.")
        for batch in self._report.batches:
            name, usage = batch.name, batch.usage
            for status in get_args(Status):
                jobs.add_metric([name, status], batch.statuses.get(status, 0))
                for reason, count in batch.reasons.get(status, {}).items():
                    endings.add_metric([name, status, reason], count)
            rate.add_metric([name], batch.jobs_per_second)
            if batch.oldest_call_at:
                oldest.add_metric([name], seconds_since(batch.oldest_call_at))
            kinds = Counter(wait.kind for wait in batch.waits)
            holds.add_metric([name], sum(wait.is_a_fault for wait in batch.waits))
            for kind, count in kinds.items():
                waits.add_metric([name, kind], count)
            for state, count in Counter(upload.state for upload in batch.uploads).items():
                uploads.add_metric([name, state], count)
            for outcome, part in batch.usage_by_outcome.items():
                calls.add_metric([name, outcome], part.calls)
            for direction, used in (("input", usage.input_tokens), ("output", usage.output_tokens)):
                if used is not None:
                    tokens.add_metric([name, direction], used)
            if usage.cost_usd is not None:
                cost.add_metric([name], usage.cost_usd)
        yield from (jobs, endings, rate, holds, waits, oldest, uploads, calls, tokens, cost)
        yield from _each_upload(self._report.batches)
        yield GaugeMetricFamily("batchrunner_workers", "Live workers.", len(self._report.workers))


def _each_upload(batches: Sequence[BatchReport]) -> Iterator[Metric]:
    """Only those with the provider's id, since nothing else tells two uploads' series apart."""
    which = ("upload", "endpoint", "model")
    info = _gauge("upload_info", "Always 1, with an upload's state.", *which, "state")
    jobs = _gauge("upload_jobs", "Its jobs, as the provider last counted.", *which, "progress")
    age = _gauge("upload_age_seconds", "How long ago it was made.", *which)
    deadline = _gauge("upload_deadline_timestamp_seconds", "When the provider gives up.", *which)
    for batch in batches:
        for upload in batch.uploads:
            if upload.id is None:
                continue
            labels = [batch.name, upload.id, upload.endpoint, upload.model]
            info.add_metric([*labels, upload.state], 1)
            jobs.add_metric([*labels, "done"], upload.done)
            jobs.add_metric([*labels, "failed"], upload.failed)
            jobs.add_metric([*labels, "waiting"], upload.jobs - upload.done - upload.failed)
            age.add_metric(labels, seconds_since(upload.created_at))
            if upload.deadline:
                deadline.add_metric(labels, upload.deadline.timestamp())
    yield from (info, jobs, age, deadline)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"batchrunner_{name}", meaning, labels=["batch", *labels])


def _counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"batchrunner_{name}", meaning, labels=["batch", *labels])
