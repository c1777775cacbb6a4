"""Telling a person's edit from what a spreadsheet does to a cell by opening and saving it.

Where the two cannot be told apart the cell is refused: it would be stored as an approved answer.
"""

import re
import unicodedata
from decimal import Decimal
from typing import Any

from batchrunner.answer.checks import json_in
from batchrunner.core.errors import UsageError
from batchrunner.core.text import REPLACEMENT, one_line, unguarded
from batchrunner.exports.columns import EXCEL_CELL, excel_length

_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d{1,3})?")
# What comes back in another form: 007, 1e5, a long number, a date, a time, a percentage, a price.
_FRAGILE = re.compile(r"0\d+|[\d.]+e[-+]?\d+|\d{12,}|\d+[-/:]\d[-/:\dtz .+]*|[\d.,]+%|[$€£][\d.,]+")
_ERROR = re.compile(r"#(?:NAME\?|VALUE!|REF!|DIV/0!|NUM!|N/A|ERROR!)|Err:\d+")
_NEARLY_FULL = EXCEL_CELL - 500
_SHOWN_DIGITS = 8  # a column of the usual width rounds a number to no fewer


def edit(column: str, cell: str | None, exported: str) -> str | None:
    """The text that a person put in place of `exported`, if any."""
    if cell is None or shows(cell, exported):
        return None
    text = typed(column, cell)
    if _is_cut(text, exported):
        harm = "was cut at Excel's limit"
    elif _lost_letters(text, exported):
        harm = "has lost letters, as when CSV is not saved as UTF-8"
    elif _FRAGILE.fullmatch(_plain(exported).lower()) and _shape(text) != _shape(exported):
        harm = f"was {one_line(exported, 40)!r} and is {one_line(text, 40)!r}, in another form"
    else:
        return text
    raise UsageError(
        f"{column} {harm}. If the spreadsheet did that, export to .xlsx; "
        "if you did, write the whole answer in output"
    )


def shows(cell: str, exported: str) -> bool:
    """Whether the cell is `exported`, or what a spreadsheet makes of it."""
    was = _plain(exported)
    return any(_same(_plain(text), was) for text in (cell, unguarded(cell)))


def typed(column: str, cell: str) -> str:
    if _ERROR.fullmatch(cell.strip()):
        raise UsageError(f"{column} holds the error {cell.strip()}: start such a text with '")
    return unguarded(cell).replace("\r\n", "\n")


def value(column: str, text: str, *, may_be_text: bool) -> Any:
    """The JSON that a cell spells."""
    spelled = text.strip() or "null"
    if re.fullmatch(r"-?\d+,\d{3}", spelled):
        raise UsageError(f"{spelled!r} could be thousands: write it with digits and a point")
    if spelled.isalpha() or _NUMBER.fullmatch(spelled):
        spelled = spelled.lower().replace(",", ".")
    try:
        return json_in(spelled)
    except ValueError:
        if may_be_text:
            return text
        raise UsageError(
            f"{column} is no field for text, and holds {one_line(text, 40)!r}: write it as JSON "
            "would, or the whole answer in output"
        ) from None


def _same(now: str, was: str) -> bool:
    if now == was or (was.lower() in ("true", "false") and now.lower() == was.lower()):
        return True
    if _NUMBER.fullmatch(now.lower()) and _NUMBER.fullmatch(was.lower()):
        return _same_number(now, was)
    if _FRAGILE.fullmatch(was.lower()) and _shape(now) != _shape(was):
        return bool(_figures(was)) and _figures(now) == _figures(was)
    if _is_cut(now, was):
        return was.startswith(now)
    return _lost_letters(now, was) and _in_ascii(now) == _in_ascii(was)


def _same_number(now: str, was: str) -> bool:
    shown, exact = (Decimal(text.replace(",", ".")) for text in (now, was))
    digits = len(shown.normalize().as_tuple().digits)
    is_rounded = "e" in now.lower() or digits >= _SHOWN_DIGITS
    last_place = Decimal(10) ** (shown.adjusted() - digits + 1)
    is_shorter = digits < len(exact.normalize().as_tuple().digits)
    return shown == exact or (is_rounded and is_shorter and abs(shown - exact) < last_place)


def _figures(text: str) -> list[int]:
    """Those of a date, a time or an amount, in no order, with no century and no zeros."""
    if len(text) > 40 or re.search(r"[^\W\dTZ]", text):
        return []
    numbers = (int(digits) for digits in re.findall(r"\d+", text))
    is_date = len(re.findall(r"[-/.]", text)) > 1
    return sorted(n % 100 if is_date else n for n in numbers if n)


def _is_cut(now: str, was: str) -> bool:
    return _NEARLY_FULL < excel_length(now) <= EXCEL_CELL < excel_length(was)


def _lost_letters(now: str, was: str) -> bool:
    return _marks(now) > _marks(was) and _letters(now) < _letters(was)


def _marks(text: str) -> int:
    return text.count("?") + text.count(REPLACEMENT)


def _letters(text: str) -> int:
    return len(text) - len(text.encode("ascii", "ignore")) - text.count(REPLACEMENT)


def _in_ascii(text: str) -> bytes:
    return re.sub(rb"\?+", b"?", text.encode("ascii", "replace"))


def _plain(text: str) -> str:
    """Without what may not come back: line endings, control characters, outer spaces, NFD."""
    text = unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", text))
    return re.sub(r"[\0-\x08\x0b-\x1f]", "", text).strip()


def _shape(text: str) -> str:
    return re.sub(r"\d", "0", text.strip())
