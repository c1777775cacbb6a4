"""When to stop sending to an endpoint, so that one bad setting never burns through a batch.

Errors come back faster than answers, so the order of replies misleads. What clears a setting is
a call that passes although it was *sent* no earlier than the errors.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from batchrunner.core.call import PASSED, Call, Cause, Reply
from batchrunner.core.job import Lane

MAX_SAME_ERROR = 20
MAX_FORBIDDEN = 3  # in a row, on a model that has not passed yet
_ALONGSIDE = 0.1  # seconds within which calls count as sent together
_MAY_BE_A_SETTING = ("rejected", "server_error", "unknown_finish")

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


@dataclass(slots=True)
class _Model:
    unknown: str | None = None
    forbidden: str | None = None
    passed: float = 0.0  # when the latest call that passed was sent
    suspects: set[int] = field(default_factory=set)  # jobs with a 403 that nothing explains yet
    suspected: float = 0.0  # when the first of those was sent


@dataclass(slots=True)
class _Streak:
    """One batch's jobs that ended in a row with the same error."""

    error: tuple[str, int | None, str | None]
    began: float
    count: int = 0
    hold: str | None = None


class Holds:
    """Why an endpoint, one of its models, or one batch on that model gets no more calls."""

    def __init__(self, name: str, key_source: str, url_source: str) -> None:
        self._name = name
        self._sources = {"key": key_source, "url": url_source}
        self._endpoint: str | None = None
        self._models: dict[str, _Model] = defaultdict(_Model)
        self._streaks: dict[tuple[str, str], _Streak] = {}

    def on(self, lane: Lane) -> str | None:
        model, streak = self._models[lane.model], self._streaks.get((lane.batch, lane.model))
        paused = streak.hold if streak else None
        return self._endpoint or model.unknown or model.forbidden or paused

    def hold_all(self, reply: Reply) -> None:
        self._endpoint = self._endpoint or self.explain(reply)

    def explain(self, reply: Reply, model: str = "") -> str:
        assert reply.cause is not None
        fix = _FIXES[reply.cause].format(said=reply.evidence, model=model, **self._sources)
        return f"Endpoint {self._name!r} {fix}"

    def observe(self, job_id: int, lane: Lane, call: Call, previous: Call | None) -> None:
        """Learn from a job's call. A 403 that proves to be the job's own becomes `rejected`."""
        reply, model = call.reply, self._models[lane.model]
        if reply.outcome in PASSED:
            model.passed, model.forbidden = max(model.passed, call.started_at), None
            if model.suspects and call.started_at >= model.suspected - _ALONGSIDE:
                model.suspects.clear()
            self._break_streak(lane, call)
        elif reply.cause == "forbidden":
            self._observe_forbidden(job_id, lane, call, previous)
        elif reply.cause == "model":
            model.unknown = model.unknown or self.explain(reply, lane.model)
        elif reply.outcome == "blocked" and reply.cause != "down":
            self.hold_all(reply)
        elif reply.outcome in _MAY_BE_A_SETTING and reply.cause is None:
            self.count_failure(lane, call)
        elif reply.outcome in ("refused", "context_full"):
            self._break_streak(lane, call)

    def count_failure(self, lane: Lane, call: Call) -> None:
        """Count a job that ended with this call, for a reason that could be a wrong setting."""
        reply, scope = call.reply, (lane.batch, lane.model)
        error = reply.outcome, reply.http_status, reply.error_code
        streak = self._streaks.get(scope)
        if streak is None or (streak.error != error and not streak.hold):
            streak = self._streaks[scope] = _Streak(error, call.started_at)
        streak.count += 1
        if streak.count == MAX_SAME_ERROR:
            streak.hold = (
                f"Batch {lane.batch!r} is paused on model {lane.model!r}: {streak.count} jobs in a "
                f"row ended {reply.outcome}{reply.evidence}. Mend the setting or the server, then "
                f"use `batchrunner retry --reason {reply.outcome} --run`."
            )

    def _break_streak(self, lane: Lane, call: Call) -> None:
        streak = self._streaks.get((lane.batch, lane.model))
        if streak and (not streak.hold or call.started_at > streak.began):
            del self._streaks[lane.batch, lane.model]

    def _observe_forbidden(
        self, job_id: int, lane: Lane, call: Call, previous: Call | None
    ) -> None:
        # A first 403 blames nobody: the key may just have been revoked. The job goes to the back
        # of the queue, and by its second the model's other jobs have shown whose fault it is.
        reply, model = call.reply, self._models[lane.model]
        before = previous if previous and previous.reply.cause == "forbidden" else None
        if before and model.passed >= before.started_at - _ALONGSIDE:
            reply.outcome, reply.cause = "rejected", None
            return
        if not model.suspects:
            model.suspected = call.started_at
        model.suspects.add(job_id)
        if before and model.passed and len(model.suspects) < MAX_FORBIDDEN:
            reply.outcome, reply.cause = "rejected", None  # among the last: no other job will tell
        elif before or len(model.suspects) >= (MAX_SAME_ERROR if model.passed else MAX_FORBIDDEN):
            model.forbidden = model.forbidden or self.explain(reply, lane.model)
