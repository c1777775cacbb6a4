"""Telling an answer that is stuck in a loop from a table, a refrain or a list of equal labels."""

import re

from batchrunner.core.conversation import prompt_of
from batchrunner.core.job import Request

_SHORTEST = 200  # characters of a loop
_TAIL = 16_000  # a model seldom finds its way out of one
_PROBE = 48
_LEAST_ROUNDS = 5  # if they are most of the text
_MANY_ROUNDS = 20  # which no refrain has
_LABEL_WORDS = 4  # or twice that in a marked list

_NUMBERED = re.compile(r"\n\d+[.)] ")
_ROW = re.compile(r'(?<!<)\|(?!>)|\t|":|</(?:t[dhr]|li|option)>')  # `<|end|>` is a model's token
_FIGURES = re.compile(r"[\d\s.,\[\]-]{2,}|\s")
_FULL_STOP = re.compile(r"[.!?\u3002]")
_PROSE = re.compile(r"[^\W\d] [^\W\d]+[.!?]? ?\Z")  # a list follows a colon or a bracket
_ITEM_END = re.compile(r"[\n,;\u3001\uff0c]")
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W\u3040-\u9fff]+")
_ASKS_FOR_IT = re.compile(r"\b(?:\d+|ten|twenty|fifty|hundred|thousand) times\b", re.IGNORECASE)


def repeats_itself(request: Request, text: str) -> bool:
    if len(text) < _SHORTEST:
        return False
    tail = _NUMBERED.sub("\n- ", text[-_TAIL:]).rstrip()
    for at in (len(tail) - 2 * _PROBE, len(tail) * 3 // 4, len(tail) // 2):
        lead, unit, rounds = _run_at(tail, max(at, 0))
        length = len(unit) * rounds
        enough = _LEAST_ROUNDS if 2 * length >= len(tail) else _MANY_ROUNDS
        if length >= _SHORTEST and rounds >= enough and not _is_data(lead, unit):
            prompt = prompt_of(request)
            return unit * 2 not in prompt and not _ASKS_FOR_IT.search(prompt)
    return False


def _run_at(text: str, at: int) -> tuple[str, str, int]:
    """What is said over and over around `at`: the line that leads to it, it, and how often."""
    probe = text[at : at + _PROBE]
    start = text.rfind(probe, 0, at + len(probe) - 1)
    if not 0 <= start < at:
        return "", "", 0
    period, end = at - start, at
    while start and text[start - 1] == text[start - 1 + period]:
        start -= 1
    unit = text[start : start + period]
    while text.startswith(text[at - period : at], end):
        end += period
    return text[:start].rpartition("\n")[2], unit, round((end - start) / period)


def _is_data(lead: str, unit: str) -> bool:
    """Rows, labels, figures, padding and codes such as base64 are often all alike."""
    is_code = unit.isascii() and unit.isalnum()
    if is_code or _ROW.search(unit) or _FIGURES.fullmatch(unit):
        return True
    if "\n" not in unit and (_FULL_STOP.search(unit) or _PROSE.search(lead[-100:])):
        return False
    items = _ITEM_END.split(unit * 3)[1:-1] or [unit]  # it may begin in the middle of one
    most = _LABEL_WORDS * (2 if "\n- " in unit * 2 else 1)
    return all(len(_WORD.findall(item)) <= most for item in items)
