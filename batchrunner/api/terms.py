"""What the command line and the page need, beside `Queue`, to put results into words."""

from pathlib import Path
from typing import get_args

from batchrunner.answer.reasons import (
    CUT,
    MAY_PASS_UNCHANGED,
    REASONS,
    RETRYABLE,
)
from batchrunner.api.scope import Base
from batchrunner.core.conversation import (
    attachments_of,
    conversation,
    messages_of,
    prompt_of,
    prompts_of,
    turn_of,
)
from batchrunner.core.events import Later
from batchrunner.core.job import Doubt, Status
from batchrunner.core.media import Attachment
from batchrunner.core.text import one_line, printable, storable

__all__ = [
    "CUT",
    "EXPLANATIONS",
    "MAY_PASS_UNCHANGED",
    "REASONS",
    "RETRYABLE",
    "Attachment",
    "Later",
    "Status",
    "address",
    "attachments_of",
    "conversation",
    "file_identity",
    "messages_of",
    "one_line",
    "printable",
    "prompt_of",
    "prompts_of",
    "storable",
    "turn_of",
]

EXPLANATIONS = {doubt: REASONS[doubt].cause.format(said="") for doubt in get_args(Doubt)}


def address(queue: Base) -> list[str]:
    """The flags that lead a command to this queue from any folder. They hold no password."""
    database, url = queue._database, queue._database.url
    public = url._replace(password=None).difference_update_query(["password", "sslpassword"])
    place, mark, query = str(public).partition("?")
    remote = place + mark + query.replace("+", "%20")  # libpq takes a plus sign as itself
    config = ["--config", str(Path(queue._config_path).resolve())] if queue._config_path else []
    return ["--db", str(database.path or remote), *config]


def file_identity(queue: Base) -> int | None:
    """What tells a SQLite file from another at the same path. None if there is no file."""
    try:
        return path.stat().st_ino if (path := queue._database.path) else None
    except OSError:
        return None
