"""Which jobs a command is about."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from batchrunner.core.errors import UsageError
from batchrunner.store import reads
from batchrunner.store.database import Database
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
