"""A folder with a file for each answer, named after its job."""

import filecmp
import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from batchrunner.core.job import wants_json
from batchrunner.exports import destination
from batchrunner.exports.columns import Row

_MAX_NAME = 200  # bytes, of the 255 that file systems allow
_MAX_PATH = 600
# Dots that lead up or hide a file, and what Windows or a shell would trip over.
_UNSAFE = re.compile(r'^[.\s-]+|[.\s]+$|[\x00-\x1f\x7f-\x9f<>:"\\|?*\u202a-\u202e\u2066-\u2069]|^$')
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{0,9}")
_NOT_TEXT = (
    ".pdf .doc .docx .odt .rtf .epub .ppt .pptx .odp .xlsx .ods .png .jpg .jpeg .gif .webp .wav "
    ".mp3 .mp4"
).split()


def write(folder: Path, answers: Iterable[Row], *, by_batch: bool) -> list[str]:
    """No file takes its place until all are written. Return the warnings."""
    folder.mkdir(parents=True, exist_ok=True)
    root, renamed = folder.resolve(), 0
    with TemporaryDirectory(prefix=".batchrunner-", dir=root) as scratch:
        drafts = Path(scratch)
        for result in answers:
            parts = [result["batch"]] * by_batch + [result["variant"]] * bool(result["variant"])
            folders = [part.replace(":", "_") for part in parts]  # as in llama3:8b
            wanted = "/".join([*folders, result["custom_id"] + _added_suffix(result)])
            text = result["output"].encode()
            if not (_is_safe(wanted) and _fits(root, wanted) and _create(drafts / wanted, text)):
                (drafts / _safe_name(wanted, [*parts, result["custom_id"]])).write_bytes(text)
                renamed += 1
        kept = _move(drafts, root)
    warnings = {
        "Ids that are unsafe as paths, or taken, have safe names with a hash": renamed,
        "Files that may have been the input are kept beside the new ones, as .bak": kept,
    }
    return [f"{what}: {number:,}." for what, number in warnings.items() if number]


def _added_suffix(result: Row) -> str:
    """An id such as guide/intro.md keeps its own, but the text about cat.jpg is no picture."""
    own = PurePosixPath(result["custom_id"]).suffix.lower()
    if wants_json(result["request"]):
        return "" if own == ".json" else ".json"
    return "" if _SUFFIX.fullmatch(own) and own not in _NOT_TEXT else ".txt"


def _is_safe(path: str) -> bool:
    return len(path.encode()) <= _MAX_PATH and not any(
        _UNSAFE.search(name) or len(name.encode()) > _MAX_NAME for name in path.split("/")
    )


def _fits(root: Path, path: str) -> bool:
    """Whether what is in `root` leaves room for the file, with no link to lead it elsewhere."""
    folders = [root / parent for parent in PurePosixPath(path).parents]
    return not (root / path).is_dir() and not any(f.is_symlink() or f.is_file() for f in folders)


def _create(path: Path, text: bytes) -> bool:
    """False if the name is taken, which only the file system can tell: it may ignore case."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(text)
    except (FileExistsError, NotADirectoryError):
        return False
    return True


def _safe_name(wanted: str, identity: Sequence[str]) -> str:
    stem, _, suffix = wanted.rpartition(".")
    words = "_".join(re.findall(r"\w+", stem))[:40]
    digest = hashlib.blake2b("\0".join(identity).encode(), digest_size=6).hexdigest()
    return f"{words}~{digest}.{suffix.strip('/.')}"


def _move(drafts: Path, root: Path) -> int:
    """Return how many files were kept from being lost."""
    kept = 0
    with os.scandir(drafts) as entries:
        for entry in entries:
            draft, target = Path(entry), root / entry.name
            if entry.is_dir():
                target.mkdir(exist_ok=True)
                kept += _move(draft, target)
                continue
            if target.is_file() and not filecmp.cmp(draft, target, False):
                destination.keep(target)
                kept += 1
            draft.replace(target)
    return kept
