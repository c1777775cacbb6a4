"""Results out, one module to a format."""

from importlib.util import find_spec
from pathlib import Path

from batchrunner.core.errors import UsageError

TABLES = ("csv", "xlsx", "parquet")
WITHOUT_COLUMNS = ("openai", "chat", "files")
FORMATS = ("jsonl", *TABLES, *WITHOUT_COLUMNS)
BINARY = ("xlsx", "parquet")

_BY_SUFFIX = {
    "": "jsonl",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".xlsx": "xlsx",
    ".parquet": "parquet",
}
_LIBRARIES = {"xlsx": "xlsxwriter", "parquet": "pyarrow"}


def format_for(path: Path | None, named: str | None) -> str:
    """The format that is named, or else that of the file's name, if it can be written here."""
    format = named or _BY_SUFFIX.get(path.suffix.lower() if path else "")
    if format is None:
        raise UsageError(
            f"Cannot tell the format of {path}: end its name in .jsonl, .csv, .xlsx or .parquet, "
            "or in / for a file for each answer, or pass --format."
        )
    if format not in FORMATS:
        raise UsageError(f"There is no format {format!r}: use one of {', '.join(FORMATS)}.")
    if (library := _LIBRARIES.get(format)) and not find_spec(library):
        raise UsageError(f"Writing {format} needs {library}: pip install {library}")
    return format
