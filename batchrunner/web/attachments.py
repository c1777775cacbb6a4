"""A job's pictures and files, from its stored request. One that is elsewhere is never fetched."""

import re
from collections import defaultdict
from typing import Any
from urllib.parse import quote

from aiohttp import web
from msgspec.structs import replace

from batchrunner import Result
from batchrunner.api.terms import Attachment, attachments_of, messages_of

_PICTURE_NAME = re.compile(r"(?:.*[/\\])?([^/\\\n]+\.(png|jpe?g|gif|webp))", re.IGNORECASE)
_LONGEST_PATH = 1000

Numbered = tuple[int, Attachment]


def served(result: Result, number: str) -> web.Response:
    found = {str(at): one for at, one in named(result)}.get(number)
    if not found or not (content := found.content()):
        raise web.HTTPNotFound
    # A browser's PDF viewer runs the scripts in a file, so all but a picture is only saved.
    how = "inline" if found.kind == "picture" else "attachment"
    ending = (found.media_type or "/bin").partition("/")[2]
    name = quote(re.sub(r"[^\w. -]+", "_", found.name or f"{found.kind}.{ending}"))
    return web.Response(
        body=content,
        content_type=found.media_type or "application/octet-stream",
        headers={"Content-Disposition": f"{how}; filename*=UTF-8''{name}"},
    )


def messages(result: Result) -> list[tuple[str, list[str | Numbered]]]:
    """Each role with its texts and its attachments, in order."""
    numbered = iter(named(result))
    return [
        (role, [part if isinstance(part, str) else next(numbered) for part in parts])
        for role, parts in messages_of(result["request"])
    ]


def named(result: Result) -> list[Numbered]:
    """A request has no place for a picture's name, so that comes from the row's own fields.

    Only where they can be paired in one way: a wrong name is worse than none.
    """
    found = attachments_of(result["request"])
    fields = [result["custom_id"], *result["metadata"].values()] if found else []
    for media_type in {one.media_type for one in found}:
        places = [at for at, one in enumerate(found) if one.media_type == media_type]
        choices = {tuple(_names_in(field)[media_type]) for field in fields} - {()}
        if len(choices) == 1 and len(names := choices.pop()) == len(places):
            for at, name in zip(places, names, strict=True):
                found[at] = replace(found[at], name=found[at].name or name)
    return list(enumerate(found, 1))


def _names_in(field: Any) -> dict[str | None, list[str]]:
    """The names of pictures, by the media type that each claims."""
    names: dict[str | None, list[str]] = defaultdict(list)
    for value in field if isinstance(field, list) else [field]:
        is_path = isinstance(value, str) and len(value) < _LONGEST_PATH
        if is_path and (match := _PICTURE_NAME.fullmatch(value.strip())):
            names[f"image/{match[2].lower().replace('jpg', 'jpeg')}"].append(match[1])
    return names
