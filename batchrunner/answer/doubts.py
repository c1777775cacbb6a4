"""Signs that what stopped naturally is not a whole answer, or not only that."""

import re

from batchrunner.answer.seams import has_open_fence
from batchrunner.core.call import NATURAL, Call, Reply
from batchrunner.core.conversation import conversation, prompt_of
from batchrunner.core.job import Doubt, Request, stop_sequences, wants_json
from batchrunner.core.text import is_json, least_tokens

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
    while (earlier := start - _PROBE) >= 0 and text.startswith(
        text[earlier:start], earlier + period
    ):
        start = earlier  # in strides, since a loop may be thousands of characters long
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


# Below this, an answer that is plainly whole may have reached its limit by design.
MIN_TELLING_LIMIT = 16
_MISCOUNT = 4  # tokens by which a count may pass the limit that it met
# A server that cuts a prompt fills much of its window. A lower count is only a wrong count.
_LEAST_KEPT = 200
_MOST_BYTES = 6  # to a token, in ordinary text
_LABEL = re.compile(r"[\u3040-\u9fff]{1,4}|[^\s\u3040-\u9fff]*[^\s\u3040-\u9fff,:;({\[]")
_SENTENCE_END = re.compile(r"""(?:[^\d\s.]\.|[!?\u3002\uff01\uff1f\u0964])["'\u201d)*]*\Z""")


def stopped_at_limit(call: Call) -> bool:
    reply, limit = call.reply, call.max_tokens or 0
    spent = reply.output_tokens or 0
    if spent > limit + _MISCOUNT:  # so this provider's limit leaves reasoning out
        spent -= reply.reasoning_tokens or 0
    return reply.outcome in NATURAL and spent >= limit > 0


def unread_prompt(request: Request, reply: Reply) -> int:
    """The fewest tokens that the prompt can have, if the server counted far fewer; or else 0."""
    if (counted := reply.input_tokens or 0) < _LEAST_KEPT:
        return 0
    # Chat templates drop the reasoning in an assistant's earlier turns.
    text = "\n".join(said.text for said in conversation(request) if said.role != "assistant")
    if len(text.encode(errors="replace")) < _MOST_BYTES * counted:
        return 0
    least = least_tokens(text)
    return least if least > 1.25 * counted else 0


def doubts_about(
    request: Request, last: Call, text: str, *, checked: bool = False
) -> tuple[Doubt, ...]:
    """`checked` says that the answer has passed a check."""
    doubts: tuple[Doubt, ...] = ()
    if stopped_at_limit(last) and not _fits_by_design(last, text, checked=checked):
        doubts += ("stop_at_limit",)
    if stop_sequences(request) and not last.reply.tool_calls and _breaks_off(request, text):
        doubts += ("looks_unfinished",)
    if unread_prompt(request, last.reply):
        doubts += ("prompt_cut",)
    if not last.reply.tool_calls and repeats_itself(request, text):
        doubts += ("repeats_itself",)
    if _opens_with_a_thought(request, text):
        doubts += ("shows_reasoning",)
    return doubts


def _fits_by_design(last: Call, text: str, *, checked: bool) -> bool:
    if (last.max_tokens or 0) >= MIN_TELLING_LIMIT:
        return False
    if checked or last.reply.tool_calls or is_json(text := text.strip()):
        return True
    is_label = _LABEL.fullmatch(text) and not text.startswith(("{", "["))
    return bool(is_label or _SENTENCE_END.search(text[-20:]))


def _opens_with_a_thought(request: Request, text: str) -> bool:
    """Gemini leaks reasoning so, with no mark of its end. An agent's prompt may ask for it."""
    return text[:32].lstrip().startswith("THOUGHT:") and not any(
        "thought:" in said.text.lower() for said in conversation(request)
    )


def _breaks_off(request: Request, text: str) -> bool:
    return (
        has_open_fence(text)
        or text.rstrip().endswith((":", "\uff1a"))
        or (wants_json(request) and not is_json(text))
    )
