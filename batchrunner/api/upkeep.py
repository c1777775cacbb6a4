"""`Queue`'s ways of looking after its database."""

from batchrunner.api.base import Base
from batchrunner.core.errors import UsageError
from batchrunner.store import migrate, space, workers


class Upkeep(Base):
    def shrink(self, *, dry_run: bool = False) -> int:
        """Give back the disk that deleted jobs took, and return the bytes.

        `dry_run` returns those that are known to be free, which on Postgres is none.
        """
        migrate.prepare(self._database, create=False)
        if dry_run:
            return space.unused(self._database)
        with self._database.read() as connection:
            if any(peer.live for peer in workers.peers(connection)):
                raise UsageError(
                    "A worker is running, and could store nothing while the database is "
                    "rewritten: shrink it once the run has ended."
                )
        return space.shrink(self._database)
