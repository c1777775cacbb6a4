"""Where a queue is, for a face that outlives its file or must tell a person how to reach it."""

from pathlib import Path

from sqlalchemy.engine import URL

from batchrunner.api.base import Base


def address(queue: Base) -> list[str]:
    """The flags that lead a command to this queue from any folder. They hold no password."""
    database, url = queue._database, queue._database.url
    query = {key: value for key, value in url.query.items() if "password" not in key}
    remote = URL.create("postgresql", url.username, None, url.host, url.port, url.database, query)
    config = ["--config", str(Path(queue._config_path).resolve())] if queue._config_path else []
    return ["--db", str(database.path or remote), *config]


def file_identity(queue: Base) -> int | None:
    """What tells a SQLite file from another at the same path. None if there is no file."""
    try:
        return path.stat().st_ino if (path := queue._database.path) else None
    except OSError:
        return None
