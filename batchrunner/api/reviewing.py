"""`Queue`'s ways of looking through answers and passing a verdict on them."""

from typing import TYPE_CHECKING, get_args

from batchrunner.answer.verdicts import Kind, Verdict, stamp
from batchrunner.api import review
from batchrunner.api.arguments import Names, listed, one_of
from batchrunner.api.base import Base
from batchrunner.api.reports import Result
from batchrunner.api.scope import Scope
from batchrunner.core.events import Later
from batchrunner.core.job import Status

if TYPE_CHECKING:
    from batchrunner.api.browse import Page
    from batchrunner.api.charts import Charts


class Reviewing(Base):
    def browse(
        self,
        batch: Names = None,
        *,
        status: str | None = None,
        reason: str | None = None,
        search: str | None = None,
        cursor: str | None = None,
        size: int = 50,
    ) -> "Page":
        """One page of results. `cursor` comes from an earlier page."""
        from batchrunner.api.browse import browse

        one_of("status", listed(status), get_args(Status))
        return browse(self._scope(batch), status, reason, search, cursor, size)

    def charts(self, batch: str) -> "Charts":
        """The spread of a batch's output tokens, and its throughput over time."""
        from batchrunner.api.charts import charts

        return charts(self._scope(batch))

    def approve(
        self,
        id: Names = None,
        *,
        batch: Names = None,
        variant: str | None = None,
        text: str | None = None,
        seen: Result | None = None,
        turn: int | None = None,
        later: Later = "ask",
        overrule: bool = False,
    ) -> int:
        """Accept answers that are in review, or with `text` a correction. Return how many were.

        By its id, a job that failed a check is taken too, and with `text` any failed job but a
        discarded one. With `seen`, a job is taken only while it is as that result shows it.
        Of a conversation, `turn` takes one answer, and `later` says what a correction does to the
        turns after it. Raises CheckFailed for a text that fails a check, unless you `overrule` it.
        """
        one_of("choice for later turns", [later], get_args(Later))
        verdict = Verdict("approve", text, seen and stamp(seen), turn, later)
        scope = self._scope(batch, id, variant)
        return review.pass_verdict(scope, self._config, verdict, overrule=overrule)

    def discard(
        self,
        id: Names = None,
        *,
        batch: Names = None,
        variant: str | None = None,
        seen: Result | None = None,
    ) -> int:
        """Fail answers that are in review. Return how many were."""
        return self._pass("discard", self._scope(batch, id, variant), seen)

    def refuse(
        self,
        id: Names = None,
        *,
        batch: Names = None,
        variant: str | None = None,
        seen: Result | None = None,
    ) -> int:
        """Mark answers that are in review as refusals, never to be sent again. Return how many."""
        return self._pass("refuse", self._scope(batch, id, variant), seen)

    def undo(
        self,
        id: Names = None,
        *,
        batch: Names = None,
        variant: str | None = None,
        seen: Result | None = None,
    ) -> int:
        """Take verdicts back, a correction only by its id. Return how many were."""
        return self._pass("undo", self._scope(batch, id, variant), seen)

    def _pass(self, kind: Kind, scope: Scope, seen: Result | None) -> int:
        return review.pass_verdict(scope, self._config, Verdict(kind, seen=seen and stamp(seen)))
