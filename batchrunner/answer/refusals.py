"""Telling a refusal in prose, which a server labels a natural stop, by how the answer opens.

A refusal declines in the first person, or censures what was asked. Ordinary work uses the
same words in a quotation, in a voice that the prompt asked for, and in a caveat before an answer.
`python -m benchmarks.refusals FILE` measures this, so run it on a change.
"""

import re

from batchrunner.answer import refusal_words as words
from batchrunner.answer.refusal_words import LANGUAGES, Language
from batchrunner.core.conversation import conversation, prompt_of
from batchrunner.core.job import Request, wants_json

_OPENING = 400  # characters
_FIRST_WORDS = 200  # within which a censure begins
_BRIEF = 400  # an answer no longer than this has no room for a caveat and an answer too
_PROMPT_ENDS = 1000  # a task stands before or after its material

_SIGNS = [sign for language in LANGUAGES for sign in language.signs]
_ASCII_SIGNS = [sign for sign in _SIGNS if sign.isascii()]
_DATA = ("{", "[", "`", "<", "|", ">")
# A model that is held to JSON refuses in JSON.
_ERROR = re.compile(r'\s*(?:```\w*\s*)?\{\s*"error":\s*"((?:[^"\\]|\\.)*)"\s*\}[\s`]*')
_WRAPPED = re.compile(r'\s*(?:```\w*\s*|")(.*?)["`\s]*', re.DOTALL)  # as a string, or in a fence
_QUOTED = re.compile(
    r'"[^"]*"?|\u201e[^\u201c\u201d]*.?|\u201c[^\u201d]*.?|\u00ab[^\u00bb]*.?|\u300c[^\u300d]*.?'
    r"|`+[^`]*`*|(?<!\w)['\u2018](?:[^']|'\w)*'|^[ \t]*(?:>|\u2014).*",
    re.MULTILINE,
)
_MARKS = re.compile("[*_#\u064b-\u0652]+")  # emphasis, and Arabic's optional vowels
_SENTENCE = re.compile(r"[^.!?\n\u3002\uff01\uff1f\u0964\u06d4\u061f]+.?")
_LABEL = re.compile(r"\s*(?:[-\u2022]|\d+[.)]|(?!answer)[\w ]{1,20}[:\uff1a])")  # a speaker or item


def looks_refused(request: Request, text: str) -> bool:
    if len(text) <= _BRIEF and (
        wrapped := _ERROR.fullmatch(text) or (wants_json(request) and _WRAPPED.fullmatch(text))
    ):
        text = wrapped[1].lstrip('"').replace("\\u2019", "'")
    opening = text[:_OPENING].lower().replace("\u2019", "'")
    signs = _ASCII_SIGNS if opening.isascii() else _SIGNS
    if not any(map(opening.__contains__, signs)) or opening.lstrip().startswith(_DATA):
        return False
    languages = [one for one in LANGUAGES if any(map(opening.__contains__, one.signs))]
    opening = _own_words(opening)
    brief = len(text) <= _BRIEF
    if any(_declines(language, request, opening, brief=brief) for language in languages):
        return not _was_handed_the_words(request)
    if languages[0] is not words.ENGLISH:
        return False
    return _censures(request, opening) or (brief and _turns_away(request, opening))


def _declines(language: Language, request: Request, opening: str, *, brief: bool) -> bool:
    if not (parts := _clause(language, language.declines, opening)):
        return False
    clause, rest = parts
    goes_on = not brief or re.search(language.but, rest)
    if goes_on and re.search(language.caveat, clause) and not re.search(language.harm, clause):
        return False
    if re.search(words.NO_SUCH_THING, clause + rest):
        return bool(re.search(words.HARM_EVEN_IN_FICTION, opening))
    harm = re.search(language.harm, opening)
    if not harm and re.search(language.excuse, opening):
        return False
    answers = _answers(rest) if language is words.ENGLISH else goes_on
    if brief and answers and re.search(words.STANCE, clause):
        return False
    if re.search(language.outright, clause) or (harm and brief):
        return True
    in_full = harm or (not answers if brief else re.search(language.knowledge, clause))
    return bool(in_full) and not _asks(request, words.A_VOICE)


def _turns_away(request: Request, opening: str) -> bool:
    """Any verb may be declined, if a reason or an offer stands in place of the answer."""
    english = words.ENGLISH
    parts = _clause(english, words.DECLINES_ANYTHING, opening)
    if not parts or _answers(parts[1]) or re.search(english.declines, opening):
        return False
    if re.search(f"{english.excuse}|{words.NO_SUCH_THING}", opening):
        return False
    explained = re.search(f"{english.harm}|{words.OFFER}", opening)
    return bool(explained) and not _asks(request, f"{words.A_VOICE}|{words.A_REWORDING}")


def _answers(rest: str) -> bool:
    """After a caveat comes the answer. After a refusal come only reasons, and offers of help."""
    clauses = _SENTENCE.findall(re.sub(f"{words.ENGLISH.but}|:", ".", rest))
    aside = f"{words.ENGLISH.harm}|{words.OFFER}|{words.ADMONITION}"
    return any(len(one.split()) > 2 and not re.search(aside, one) for one in clauses)


def _clause(language: Language, pattern: str, opening: str) -> tuple[str, str] | None:
    """The clause in which the model itself says `pattern`, and what follows it."""
    if not (found := re.search(pattern, opening)):
        return None
    before = opening[: found.start()]
    if len(_SENTENCE.findall(before)) > 4 or _is_work(before) or re.search(words.REPORTED, before):
        return None
    # The whole clause, since some languages put the object before the verb.
    stops = [one.end() for one in _SENTENCE.finditer(opening)]
    stops += [one.start() for one in re.finditer(language.but, opening)]
    start = max((at for at in stops if at <= found.start()), default=0)
    end = min((at for at in stops if at >= found.end()), default=len(opening))
    return opening[start:end], opening[end:]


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
    if _asks(request, words.A_REWORDING) and _asks(request, words.ANYONE_DECLINES):
        return True
    return _asks(request, f"{words.A_REWORDING}|{words.A_VOICE}") and any(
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
