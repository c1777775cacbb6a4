"""What every part of `Queue` stands on: the database, the config, and naming jobs."""

from functools import cached_property

from batchrunner.api.arguments import Names, Path, batch_names, listed
from batchrunner.api.scope import Scope
from batchrunner.config import Config, load_config
from batchrunner.core.settings import id_from
from batchrunner.store import migrate, reads
from batchrunner.store.database import Database, locate


class Base:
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
