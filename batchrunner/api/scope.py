"""Which database and jobs a command is about, to be taken a page at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from batchrunner.api.arguments import Names, Path, batch_names, listed
from batchrunner.config import Config, load_config
from batchrunner.core.errors import UsageError
from batchrunner.core.settings import id_from
from batchrunner.store import deleting, history, migrate, reads
from batchrunner.store.database import Database, locate
from batchrunner.store.reads import Selection


@dataclass(frozen=True)
class Scope:
    """The jobs that a command names: by batch, by id, or all."""

    database: Database
    batches: Sequence[reads.Batch]
    ids: Sequence[str] = ()
    variant: str | None = None

    def pages(
        self, statuses: Sequence[str] = (), reasons: Sequence[str] = ()
    ) -> Iterator[tuple[int, list[int]]]:
        which = Selection(statuses, reasons, self.ids, self.variant)
        for batch in self.batches:
            for page in reads.pages_of_ids(self.database, batch.id, which):
                yield batch.id, page

    def check_ids(self) -> None:
        """An id must name jobs in exactly one batch."""
        for custom_id in self.ids:
            names = self._holding(custom_id)
            if not names and self._holding(first := f"{custom_id}/1"):
                raise UsageError(
                    f"{custom_id!r} is in parts, each a job of its own: name one, such as "
                    f"{first!r}. `batchrunner export --parts` lists them all."
                )
            if not names:
                job = repr(custom_id) + (
                    f" with the variant {self.variant!r}" if self.variant else ""
                )
                raise UsageError(f"There is no job {job}: `batchrunner export` lists them all.")
            if len(names) > 1:
                raise UsageError(
                    f"Several batches have a job {custom_id!r} ({', '.join(names[-5:])}): "
                    "name one with --batch."
                )

    def _holding(self, custom_id: str) -> list[str]:
        which = Selection(ids=[custom_id], variant=self.variant)
        return [b.name for b in self.batches if any(reads.pages_of_ids(self.database, b.id, which))]

    def cancel(self) -> int:
        count = 0
        for _, page in self.pages(["queued", "running"]):
            with self.database.write() as connection:
                count += history.cancel(connection, page)
        return count

    def delete(self, before: datetime | None, *, dry_run: bool) -> int:
        count = 0
        transaction = self.database.read if dry_run else self.database.write
        for _, page in self.pages():
            with transaction() as connection:
                doomed = deleting.ended_before(connection, page, before) if before else page
                count += len(doomed) if dry_run else deleting.delete(connection, doomed)
        for batch in () if dry_run else self.batches:
            with transaction() as connection:
                deleting.delete_batch_if_empty(connection, batch.id)
        return count


class Base:
    """What `Queue` stands on: the database, the config, and naming jobs."""

    def __init__(self, db: Path | None = None, *, config: Path | None = None) -> None:
        self._database = Database(locate(db))
        self._database.config = self._config_path = config

    @cached_property
    def _config(self) -> Config:
        return load_config(self._config_path)

    def _scope(self, batch: Names, id: Names = None, variant: str | None = None) -> Scope:
        migrate.prepare(self._database, create=False)
        with self._database.read() as connection:
            batches = reads.batches_named(connection, batch_names(batch))
        if id is not None and not listed(id):
            batches = []  # an empty list of ids names no job, not every job
        scope = Scope(self._database, batches, [id_from(one) for one in listed(id)], variant)
        scope.check_ids()
        return scope
