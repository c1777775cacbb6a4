"""A person's verdicts on answers."""

from batchrunner.answer.details import detail
from batchrunner.api.scope import Scope
from batchrunner.core.errors import UsageError
from batchrunner.core.text import storable
from batchrunner.store import verdicts


def approve(scope: Scope, text: str | None) -> int:
    if text is not None:
        if not text.strip():
            raise UsageError("The corrected text is empty: discard the answer instead.")
        if sum(len(page) for _, page in scope.pages(["review"])) > 1:
            raise UsageError("A corrected text is for one job: name its id, and its --variant.")
    count = 0
    for _, page in scope.pages(["review"]):
        with scope.database.write() as connection:
            count += verdicts.approve(connection, page, detail("approved"), text and storable(text))
    return count


def discard(scope: Scope) -> int:
    count = 0
    for _, page in scope.pages(["review"]):
        with scope.database.write() as connection:
            count += verdicts.discard(connection, page, detail("discarded"))
    return count
