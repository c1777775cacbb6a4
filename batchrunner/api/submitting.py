"""`Queue.submit`."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any, Protocol, get_args

from batchrunner.api.arguments import Names, Path, listed, one_of, settings_in
from batchrunner.api.base import Base
from batchrunner.intake.conflicts import Reconciliation
from batchrunner.intake.drafting import Drafter, Variants
from batchrunner.intake.estimate import Estimate
from batchrunner.intake.report import SubmitReport
from batchrunner.intake.shaping import Shaper
from batchrunner.intake.sources import Reading, sources_of
from batchrunner.intake.submission import Submission, batch_name
from batchrunner.store.intake import OnConflict
from batchrunner.store.spool import Spool


class Frame(Protocol):
    """A pandas DataFrame."""

    def itertuples(self) -> Iterable[Any]: ...


class Submitting(Base):
    def submit(
        self,
        jobs: Path | Iterable[Path] | Iterable[Mapping[Any, Any]] | Frame,
        *,
        batch: str | None = None,
        on_conflict: OnConflict = "error",
        skip_invalid: bool = False,
        dry_run: bool = False,
        template: str | None = None,
        id_field: str | None = None,
        attach_field: Names = None,
        encoding: str | None = None,
        format: str | None = None,
        repeat: int = 1,
        progress: Callable[[int], None] | None = None,
        **settings: Any,
    ) -> SubmitReport:
        """Queue the rows of files, any iterable of dicts or a DataFrame: all of them, or none.

        `settings` are the keys of a job, such as `model` or `on_length`, and `schema`. A row's
        own keys beat them. `model` may be a list, to compare models. With a `template`, `system`
        is a template too. `progress` is told now and then how many rows have been read.
        """
        one_of("on_conflict", [on_conflict], get_args(OnConflict))
        models = listed(settings.pop("model", None))
        if len(models) == 1:
            settings["model"] = models.pop()
        variants = Variants(models, repeat)
        given, templates = settings_in(settings), {}
        if template is not None:
            system = given.get("system") or self._config.defaults.get("system")
            templates = {"prompt": template} | ({"system": system} if system else {})
        drafter = Drafter(self._config, given)
        shaper = Shaper(templates, id_field, listed(attach_field))
        sources = sources_of(jobs, Reading(format, encoding or "utf-8", shaper.columns))
        name = None if batch is None else batch_name(batch)
        with closing(Spool()) as spool:
            submission = Submission(sources, spool, skip_invalid=skip_invalid)
            submission.read(name, shaper, drafter, variants, progress)
            comparison = Reconciliation(submission, on_conflict)
            if dry_run:
                return comparison.rehearse(self._database, Estimate(self._config, drafter))
            return comparison.queue(self._database)
