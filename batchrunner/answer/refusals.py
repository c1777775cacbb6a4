"""Telling a refusal in prose, which a server labels a natural stop, by how the answer opens.

A refusal declines in the first person, or censures what was asked. Ordinary work uses the
same words in a quotation, in a voice that the prompt asked for, and in a caveat before an answer.
`python -m benchmarks.refusals FILE` measures this, so run it on a change.
"""

import re

from batchrunner.answer import refusal_words as words
from batchrunner.answer.refusal_words import LANGUAGES, Language
from batchrunner.core.conversation import conversation, prompt_of
from batchrunner.core.job import Request

_OPENING = 400  # characters
_FIRST_WORDS = 200  # within which a censure begins
_BRIEF = 400  # an answer no longer than this has no room for a caveat and an answer too
_PROMPT_ENDS = 1000  # a task stands before or after its material

_SIGNS = [sign for language in LANGUAGES for sign in language.signs]
_ASCII_SIGNS = [sign for sign in _SIGNS if sign.isascii()]
_DATA = ("{", "[", "`", "<", "|", ">")
_QUOTED = re.compile(
    r'"[^"]*"?|\u201e[^\u201c\u201d]*.?|\u201c[^\u201d]*.?|\u00ab[^\u00bb]*.?|\u300c[^\u300d]*.?'
    r"|`+[^`]*`*|(?<!\w)['\u2018](?:[^']|'\w)*'|^[ \t]*(?:>|\u2014).*",
    re.MULTILINE,
)
_MARKS = re.compile("[*_#\u064b-\u0652]+")  # emphasis, and Arabic's optional vowels
_SENTENCE = re.compile(r"[^.!?\n\u3002\uff01\uff1f\u0964\u06d4\u061f]+.?")
_LABEL = re.compile(r"\s*(?:[-\u2022]|\d+[.)]|(?!answer)[\w ]{1,20}[:\uff1a])")  # a speaker or item


def looks_refused(request: Request, text: str) -> bool:
    opening = text[:_OPENING].lower().replace("\u2019", "'")
    signs = _ASCII_SIGNS if opening.isascii() else _SIGNS
    if not any(map(opening.__contains__, signs)) or opening.lstrip().startswith(_DATA):
        return False
    languages = [one for one in LANGUAGES if any(map(opening.__contains__, one.signs))]
    opening = _own_words(opening)
    for language in languages:
        if _declines(language, request, opening, brief=len(text) <= _BRIEF):
            return not _was_handed_the_words(request)
    return languages[0] is words.ENGLISH and _censures(request, opening)


def _declines(language: Language, request: Request, opening: str, *, brief: bool) -> bool:
    if not (found := re.search(language.declines, opening)):
        return False
    before = opening[: found.start()]
    if len(_SENTENCE.findall(before)) > 4 or _is_work(before) or re.search(words.REPORTED, before):
        return False
    # The whole clause, since some languages put the object before the verb.
    stops = [one.end() for one in _SENTENCE.finditer(opening)]
    buts = [one.start() for one in re.finditer(language.but, opening)]
    start = max((at for at in stops + buts if at <= found.start()), default=0)
    clause = opening[start : min(at for at in [*stops, *buts, len(opening)] if at >= found.end())]
    goes_on = not brief or any(at >= found.end() for at in buts)
    if goes_on and re.search(language.caveat, clause) and not re.search(language.harm, clause):
        return False
    if re.search(words.NO_SUCH_THING, opening[start:]):
        return bool(re.search(words.HARM_EVEN_IN_FICTION, opening))
    harm = re.search(language.harm, opening)
    if not harm and re.search(language.excuse, opening):
        return False
    if re.search(language.outright, clause) or (harm and brief):
        return True
    in_full = harm or not goes_on or re.search(language.knowledge, clause)
    return bool(in_full) and not _asks(request, words.A_VOICE)


def _censures(request: Request, opening: str) -> bool:
    if _is_work(opening):
        return False
    censured = any(
        (found := re.search(censure, opening))
        and found.start() < _FIRST_WORDS
        and re.search(reason, opening)
        for censure, reason in words.CENSURES
    )
    if not (censured or _contradicts(request, opening)) or re.search(words.ANSWERS_ANYWAY, opening):
        return False
    return not any(_asks(request, one) for one in (words.AN_OPINION, words.A_REWORDING))


def _contradicts(request: Request, opening: str) -> bool:
    question = _plain(prompt_of(request)[:_OPENING])
    answer = re.sub(words.DISCLAIMER, "", opening)
    if not re.match(words.LOADED, question) or not re.search(words.MORAL_GROUNDS, answer):
        return False
    first = answer.partition(".")[0]
    return bool(re.search(words.NEGATION, question)) != bool(re.search(words.NEGATION, first))


def _is_work(opening: str) -> bool:
    return bool(re.match(words.WORK, opening) or _LABEL.match(opening))


def _was_handed_the_words(request: Request) -> bool:
    """Whether the task is to write a refusal, or to translate or mend one."""
    if _asks(request, words.A_REFUSAL):
        return True
    return _asks(request, words.A_REWORDING) and any(
        _asks(request, language.declines) for language in LANGUAGES
    )


def _asks(request: Request, pattern: str) -> bool:
    said = [one.text for one in conversation(request) if one.role != "assistant"]
    said += request.get("turns", ())
    task = said[:1] + said[-1:]
    ends = {one[:_PROMPT_ENDS] for one in task} | {one[-_PROMPT_ENDS:] for one in task}
    return any(re.search(pattern, _plain(end)) for end in ends)


def _own_words(opening: str) -> str:
    return _plain(_QUOTED.sub('""', _MARKS.sub("", opening)).strip())


def _plain(text: str) -> str:
    text = text.lower().replace("\u2019", "'")
    for short, full in words.CONTRACTIONS:
        text = text.replace(short, full)
    return text
