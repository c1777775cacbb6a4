"""Finding the start that prompts share, and marking its end for providers that cache no other.

It works on bodies as they are sent, so a line of a provider's own batch file is marked too.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from batchrunner.core.endpoint import CacheMark
from batchrunner.core.parameters import Object
from batchrunner.core.steps import Send

SHORTEST = 2048  # characters: about the 512 tokens under which no provider caches
_PICTURE = 4200  # characters that take as many tokens
_REMEMBERED = 128
_WORTH_AN_HOUR = 3  # jobs: writing for an hour costs twice the input, and reading a tenth
_MOST_GIVEN_UP = 400  # characters, so as to part a text between lines or words

# In the order in which models read them.
_SECTIONS = "tools system systemInstruction instructions messages input contents".split()
_MARKS: dict[CacheMark, Object] = {
    "cache_control": {"type": "ephemeral"},
    "prompt_cache_breakpoint": {"mode": "explicit"},
}
_OPTIONS = ("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention")

_Place = tuple[str, int | None]  # a section of the body, and which message in it


@dataclass(eq=False)
class Start:
    """The text with which all the prompts of one kind have begun so far."""

    text: str
    jobs: set[int] = field(default_factory=set)  # the first few

    @property
    def is_shared(self) -> bool:
        return len(self.jobs) > 1

    @property
    def tokens(self) -> int:
        return len(self.text) // 4  # a rough figure, for advice


class Starts:
    """Prompts whose first `SHORTEST` characters agree are of one kind. Their start only ever
    shrinks, so it soon settles, and every later call marks the same place."""

    def __init__(self) -> None:
        self._recent: OrderedDict[str, Start] = OrderedDict()

    def add(self, job_id: int, body: Object) -> Start | None:
        text = "".join(_heading(place, body) + _text(part) for place, _, part in _parts(body))
        if len(text) < SHORTEST:
            return None
        start = self._recent.setdefault(key := text[:SHORTEST], Start(text))
        self._recent.move_to_end(key)
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)
        if len(start.jobs) < _WORTH_AN_HOUR:
            start.jobs.add(job_id)
        if not text.startswith(start.text):
            start.text = _common_start(text, start.text)
        return start


def marked(
    body: Object,
    start: Start,
    mark: CacheMark | None,
    send: Send,
    *,
    batch: bool = False,
) -> Object:
    """A copy with one mark, at the end of `start`. Marks of the user's own are left to stand.

    Claude signs its thinking for the blocks that came before it, so a job's later calls part the
    prompt where its first did. That place is noted on `send`, to be kept with the reply.
    """
    if before := send.partial or (send.turns and send.turns[-1]):
        send.cache_at = (before.reply.extra or {}).get("cache_at", 0)
    elif mark and start.is_shared:
        send.cache_at = len(start.text)
    if not mark or has_marks(body) or not (end := _end_of(body, send.cache_at, mark)):
        return body
    place, index, cut = end
    parts = _parts_at(body, place)
    part, rest = parts[index], []
    if cut:
        part, rest = part | {"text": part["text"][:cut]}, [part | {"text": part["text"][cut:]}]
    # An upload's lines run whenever the provider has room, so five minutes may not span two.
    lasts = batch and mark == "cache_control" and len(start.jobs) == _WORTH_AN_HOUR
    part = part | {mark: _MARKS[mark] | ({"ttl": "1h"} if lasts else {})}
    parts = [*parts[:index], part, *rest, *parts[index + 1 :]]
    body = _with_parts(body, place, parts)
    if mark == "prompt_cache_breakpoint":  # or each call also pays to cache the rest of its prompt
        body["prompt_cache_options"] = {"mode": "explicit"} | body.get("prompt_cache_options", {})
    return body


def unmarked(body: Object) -> Object:
    """A copy without what only steers a provider's cache."""
    body = {key: value for key, value in body.items() if key not in (*_MARKS, *_OPTIONS)}
    for place in {place for place, _, part in _parts(body) if part.keys() & _MARKS}:
        parts = [{k: v for k, v in p.items() if k not in _MARKS} for p in _parts_at(body, place)]
        body = _with_parts(body, place, parts)
    return body


def has_marks(body: Object) -> bool:
    return any(one.keys() & _MARKS for one in (body, *(part for _, _, part in _parts(body))))


def _end_of(body: Object, length: int, mark: CacheMark) -> tuple[_Place, int, int] | None:
    """The last part within `length` that can take a mark, and where to part its text, if at all."""
    end = None
    for place, index, part in _parts(body):
        length -= len(_heading(place, body))
        text, takes_one = _text(part), _takes_a_mark(place, part, body, mark)
        if length < len(text):
            cut = _break_in(part["text"], length) if takes_one and _is_text(part) else 0
            return (place, index, cut) if cut else end
        length -= len(text)
        if takes_one:
            end = place, index, 0
    return end


def _takes_a_mark(place: _Place, part: Object, body: Object, mark: CacheMark) -> bool:
    section, _ = place
    if section == "tools":
        return mark == "cache_control"
    if section == "instructions":  # which is a bare string
        return False
    said_by_us = _heading(place, body) in ("system", "developer", "user", "input")
    return said_by_us and not (_is_text(part) and not part["text"].strip())


def _break_in(text: str, shared: int) -> int:
    """Where to part a text, of which this much is shared. 0 if too little is."""
    if shared < _MOST_GIVEN_UP:
        return 0
    shared = min(shared, len(text.rstrip()) - 1)  # a blank part is rejected
    found = (text.rfind(gap, shared - _MOST_GIVEN_UP, shared) + 1 for gap in "\n ")
    cut = next(filter(None, found), shared)
    return cut if text[:cut].strip() else 0


def _parts(body: Object) -> Iterator[tuple[_Place, int, Object]]:
    for section in _SECTIONS:
        given = body.get(section)
        of_messages = section in ("messages", "input", "contents") and isinstance(given, list)
        for number in range(len(body[section])) if of_messages else [None] * bool(given):
            for index, part in enumerate(_parts_at(body, (section, number))):
                yield (section, number), index, part


def _parts_at(body: Object, place: _Place) -> list[Object]:
    section, number = place
    content = body[section] if number is None else body[section][number]
    if isinstance(content, dict):
        content = content.get("content") or content.get("parts") or [content]
    if isinstance(content, str):
        return [{"type": "input_text" if section == "input" else "text", "text": content}]
    listed = content if isinstance(content, list) else [content]
    return [part if isinstance(part, dict) else {"value": part} for part in listed]


def _with_parts(body: Object, place: _Place, parts: list[Object]) -> Object:
    section, number = place
    if number is None:
        whole = [{"role": "user", "content": parts}] if section == "input" else parts
        return body | {section: whole}
    messages = list(body[section])
    messages[number] = messages[number] | {"content": parts}
    return body | {section: messages}


def _heading(place: _Place, body: Object) -> str:
    """A message's role, or else the section's name."""
    section, number = place
    if number is None:
        return section
    message = body[section][number]
    return str(isinstance(message, dict) and message.get("role"))


def _is_text(part: Object) -> bool:
    return isinstance(part.get("text"), str)


def _text(part: Object) -> str:
    """What stands for a part in a prompt's text. The last character says that it ends here."""
    if _is_text(part):
        return f"{part['text']}\0"
    # A picture, a file or a tool is shared whole or not at all, so its bytes need not be kept.
    encoded = msgspec.json.encode(part)
    digest = hashlib.blake2b(encoded, digest_size=12).hexdigest()
    return digest.ljust(min(len(encoded), _PICTURE), ".") + "\0"


def _common_start(one: str, other: str) -> str:
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one.startswith(other[:middle]) else (low, middle - 1)
    return one[:low]
