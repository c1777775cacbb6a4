"""A folder with a file for each answer, named after its job."""

import filecmp
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from batchrunner.core.job import wants_json
from batchrunner.exports import destination
from batchrunner.exports.columns import Row

_MAX_NAME = 200  # bytes, of the 255 that file systems allow
_MAX_PATH = 600
_LISTED = 20
# Dots that lead up or hide a file, and what Windows or a shell would trip over.
_UNSAFE = re.compile(r'^[.\s-]+|[.\s]+$|[\x00-\x1f\x7f-\x9f<>:"\\|?*\u202a-\u202e\u2066-\u2069]|^$')
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{0,9}")
_NOT_TEXT = (
    ".pdf .doc .docx .odt .rtf .epub .ppt .pptx .odp .xlsx .ods .png .jpg .jpeg .gif .webp .wav "
    ".mp3 .mp4"
).split()


def write(
    folder: Path, results: Iterable[Row], begun: Mapping[str, datetime], *, whole: bool
) -> list[str]:
    """No file takes its place until all are written. Return the warnings.

    A result with no `output` may have had one, whose file must not pass for current. `begun` has
    each batch, and when it was made; `whole` is whether these are all of their rows.
    """
    folder.mkdir(parents=True, exist_ok=True)
    root, renamed = folder.resolve(), 0
    outdated: dict[str, bool] = {}  # and whether an export can have written it
    with TemporaryDirectory(prefix=".batchrunner-", dir=root) as scratch:
        drafts = Path(scratch)
        for result in results:
            wanted, spare = _names(result, by_batch=len(begun) > 1)
            is_usable = _is_safe(wanted) and _fits(root, wanted)
            if result["output"] is None:
                name = wanted if is_usable else spare
                if (ours := _is_ours(root / name, result, begun[result["batch"]])) is not None:
                    outdated[name] = ours
            elif not (is_usable and _create(drafts / wanted, result["output"].encode())):
                (drafts / spare).write_bytes(result["output"].encode())
                renamed += 1
        if whole and begun:
            outdated = dict.fromkeys(_strays(root, drafts, min(begun.values())), False) | outdated
        outdated = {name: ours for name, ours in outdated.items() if not (drafts / name).exists()}
        kept = _move(drafts, root)
    for name in filter(outdated.get, outdated):
        destination.keep(root / name)
        (root / name).unlink()
    warnings = {
        "Ids that are unsafe as paths, or taken, have safe names with a hash": renamed,
        "Files that may have been the input are kept beside the new ones, as .bak": kept,
    }
    lists = {
        "Files whose rows are gone or have no whole answer now end in .bak": True,
        "Files that may be old answers or your own are left as they were": False,
    }
    return [f"{what}: {number:,}." for what, number in warnings.items() if number] + [
        f"{what}: {_listed(names)}."
        for what, moved in lists.items()
        if (names := [name for name, ours in outdated.items() if ours is moved])
    ]


def _names(result: Row, *, by_batch: bool) -> tuple[str, str]:
    """That of its file, and one that is safe and nobody else's."""
    parts = [result["batch"]] * by_batch + [result["variant"]] * bool(result["variant"])
    folders = [part.replace(":", "_") for part in parts]  # as in llama3:8b
    wanted = "/".join([*folders, result["custom_id"] + _added_suffix(result)])
    return wanted, _safe_name(wanted, [*parts, result["custom_id"]])


def _is_ours(path: Path, result: Row, begun: datetime) -> bool | None:
    """Whether the file dates from when its row can have had an answer. None if it is no concern."""
    if not path.is_file():
        return None
    written = datetime.fromtimestamp(path.lstat().st_mtime, UTC)
    if result["finished_at"] and written > result["finished_at"]:
        return None if result["reason"] == "withdrawn" else False
    return written >= begun and not path.is_symlink()


def _strays(root: Path, drafts: Path, since: datetime) -> list[str]:
    """Files that look like answers, but are no row's: it may have been renamed, or deleted."""
    suffixes = {path.suffix for path in _files_in(drafts)}
    alike = (path for path in _files_in(root) if path.suffix in suffixes)
    recent = (path for path in alike if path.lstat().st_mtime >= since.timestamp())
    names = (str(path.relative_to(root)) for path in recent)
    return sorted(name for name in names if not (drafts / name).exists())


def _files_in(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(folder, name) for name in names if not name.startswith("."))


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" * (len(names) > _LISTED)
    return ", ".join(names[:_LISTED]) + more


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
