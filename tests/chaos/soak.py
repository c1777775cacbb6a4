"""One storm of faults, from an empty database to its audit."""

import time
from contextlib import ExitStack, closing

from tests.chaos.model import Model
from tests.chaos.storm import Storm
from tests.chaos.upload_storm import UploadStorm
from tests.support.postgres import Postgres
from tests.support.project import Project

STORMS = {"live": Storm, "batch": UploadStorm}


def soak(folder, *, seed, jobs, faults, workers, database, via):
    """Return the figures, and a line for each check that failed."""
    began, model, kind = time.monotonic(), Model(seed, jobs), STORMS[via]
    with ExitStack() as stack:
        provider = stack.enter_context(closing(kind.PROVIDER()))
        provider.default = model
        postgres = stack.enter_context(closing(Postgres())) if database == "postgres" else None
        project = Project(folder, postgres.new_database() if postgres else str(folder / "soak.db"))
        storm = stack.enter_context(
            closing(kind(project, provider, model, postgres, workers, seed))
        )
        storm.submit()
        dealt = storm.rage(faults)
        figures, problems = storm.audit()
    return {"seed": seed, **dealt, **figures, "seconds": round(time.monotonic() - began)}, problems
