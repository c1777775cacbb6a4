"""When to stop sending to an endpoint, so that one bad setting never burns through a batch."""

from collections import Counter

from batchrunner.core.call import PASSED, Cause, Reply
from batchrunner.core.job import Lane

MAX_SAME_ERROR = 20
MAX_FORBIDDEN = 3

_FIXES: dict[Cause, str] = {
    "key": "did not accept the key{said}. Check {key}.",
    "credit": "says that the account is out of credit or quota{said}. Top it up, then run again.",
    "path": "has no such path{said}. Check that {url} ends with the API's version, such as /v1.",
    "certificate": "has a certificate that cannot be verified{said}. Point SSL_CERT_FILE at the "
    "certificate of its authority.",
    "down": "is not answering{said}. Start the server, or check {url}.",
    "model": "does not know the model {model!r}{said}. Submit again with the right model and "
    "--on-conflict update.",
    "forbidden": "forbids the model {model!r}{said}. Check the permissions of {key}.",
}


class Holds:
    """Why an endpoint, one of its models, or one batch on that model gets no more calls."""

    def __init__(self, name: str, key_source: str, url_source: str) -> None:
        self._name = name
        self._sources = {"key": key_source, "url": url_source}
        self._endpoint: str | None = None
        self._models: dict[str, tuple[Cause, str]] = {}
        self._batches: dict[tuple[str, str], str] = {}
        self._streaks: dict[tuple[str, str], tuple[tuple[int | None, str | None], int]] = {}
        self._passes: Counter[str] = Counter()
        self._forbidden: dict[tuple[str, int], int] = {}  # the model's passes at the job's 403
        self.passes = 0

    def on(self, lane: Lane) -> str | None:
        if self._models and (held := self._models.get(lane.model)):
            return self._endpoint or held[1]
        return self._endpoint or self._batches.get((lane.batch, lane.model))

    def hold_all(self, message: str) -> None:
        self._endpoint = self._endpoint or message

    def explain(self, reply: Reply, model: str = "") -> str:
        assert reply.cause is not None
        fix = _FIXES[reply.cause].format(said=reply.evidence, model=model, **self._sources)
        return f"Endpoint {self._name!r} {fix}"

    def observe(self, job_id: int, lane: Lane, reply: Reply) -> None:
        """Learn from a reply. A 403 that proves to be the job's own fault becomes `rejected`."""
        model = lane.model
        if reply.outcome in PASSED:
            self.passes += 1
            self._passes[model] += 1
            if self._streaks:
                self._streaks.pop((lane.batch, model), None)
            if model in self._models and self._models[model][0] == "forbidden":
                del self._models[model]
        elif reply.cause == "forbidden":
            self._observe_forbidden(job_id, lane, reply)
        elif reply.cause == "model":
            self._models.setdefault(model, ("model", self.explain(reply, model)))
        elif reply.outcome == "blocked" and reply.cause != "down":
            self.hold_all(self.explain(reply))
        elif reply.outcome in ("rejected", "server_error") and reply.cause is None:
            self._observe_error(lane, reply)
        elif reply.outcome in ("refused", "context_full", "unknown_finish"):
            self._streaks.pop((lane.batch, model), None)

    def _observe_forbidden(self, job_id: int, lane: Lane, reply: Reply) -> None:
        # A first 403 blames nobody: the key may just have been revoked. The job goes to the back
        # of the queue, and by its second the model's other jobs have shown whose fault it is.
        model, passes = lane.model, self._passes[lane.model]
        before = self._forbidden.get((model, job_id))
        self._forbidden[model, job_id] = passes
        in_a_row = sum(key[0] == model and at == passes for key, at in self._forbidden.items())
        if before is not None and (before < passes or (passes and in_a_row < MAX_FORBIDDEN)):
            del self._forbidden[model, job_id]
            reply.outcome, reply.cause = "rejected", None
        elif before is not None or in_a_row >= MAX_FORBIDDEN:
            self._models.setdefault(model, ("forbidden", self.explain(reply, model)))

    def _observe_error(self, lane: Lane, reply: Reply) -> None:
        scope, error = (lane.batch, lane.model), (reply.http_status, reply.error_code)
        previous, count = self._streaks.get(scope, (error, 0))
        count = count + 1 if previous == error else 1
        self._streaks[scope] = error, count
        if count == MAX_SAME_ERROR:
            self._batches[scope] = (
                f"Batch {lane.batch!r} is paused on model {lane.model!r}: {count} jobs in a row "
                f"ended {reply.outcome}{reply.evidence}. Mend the setting or the server, then use "
                f"`batchrunner retry --reason {reply.outcome} --run`."
            )
