"""Any text, cut anywhere and continued by either method, comes back exactly or says otherwise."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from batchrunner.answer.decide import decide
from batchrunner.answer.seams import choose_anchor, join_prompt, stem
from batchrunner.core.call import Call, Reply
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Job, Policy
from batchrunner.core.steps import Send

BITS = [
    *("the ", "cat", "sat. ", "Sure", "a", "0", ":", " ", "    ", "\n", "\n\n", "\t", "\r\n"),
    *("```python\n", "```\n", "def f(x):\n    return x\n", "print('again and again')\n" * 4),
    *("日本語の文章。", "한국어", "👩‍👩‍👧", "🎉", "e\u0301", "\u2028", "\ufffd", "-" * 70),
]
texts = st.lists(st.sampled_from(BITS) | st.text(max_size=12), min_size=2, max_size=60).map("".join)
JOB = Job({}, Policy(on_length="continue", max_continuations=100))


def run_chain(text, cuts, method, opening):
    """Play a model that writes `text`, cut at `cuts`, and opens each piece with `opening(send)`."""
    calls, ends = [], [*cuts, len(text)]
    while isinstance(step := decide(JOB, calls, Traits(method)), Send):
        start = len(stem(step.partial.text)) if step.partial else 0
        end = ends.pop(0) if ends else len(text)
        piece = (opening(step) if step.partial else "") + text[start:end]
        reply = Reply("output_limit" if ends else "finished", piece, output_tokens=1)
        calls.append(Call(reply, step.kind, method=step.method, anchor=step.anchor))
    return step


@st.composite
def cut_texts(draw):
    text = draw(texts)
    assume(stem(text))
    return text, sorted(draw(st.sets(st.integers(1, len(text)), min_size=1, max_size=5)))


MODELS = {
    "prefill": ("prefill", lambda send: ""),
    "repeats the anchor": ("prompt", lambda send: send.anchor),
    "adds a preamble": ("prompt", lambda send: f"Sure, here it is:\n{send.anchor}"),
    "keeps the tags": ("prompt", lambda send: f"<anchor>{send.anchor}</anchor>"),
}


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=250)
@given(cut_texts())
def test_a_join_is_exact_or_says_otherwise(model, case):
    text, cuts = case
    ending = run_chain(text, cuts, *MODELS[model])
    if ending.status == "failed":
        # A blank piece, or one that repeats earlier text, looks like a model that is stuck.
        assert ending.reason in ("no_progress", "continuation_limit")
    else:
        assert ending.text == text or ending.doubts


@pytest.mark.parametrize("model", MODELS)
def test_plain_prose_is_exact_at_every_cut(model):
    text = "".join(f"Line {n} tells of 猫 number {n * n}.\n  " for n in range(12)) + "End."
    for at in range(5, len(text)):
        ending = run_chain(text, [at], *MODELS[model])
        quotes_only = model == "keeps the tags" and text[len(stem(text[:at]))] == "\n"
        status, doubts = ("review", ("broken_seam",)) if quotes_only else ("succeeded", ())
        assert (ending.status, ending.text, ending.doubts) == (status, text, doubts)


def test_a_model_that_skips_the_anchor_leaves_a_doubt():
    text = "".join(f"Line {n} tells of cat number {n * n}.\n" for n in range(12))
    for at in range(1, len(text) - 1):
        ending = run_chain(text, [at], "prompt", lambda send: "")
        assert (ending.text, ending.doubts) == (text, ("unverified_seam",))


@pytest.mark.parametrize(
    ("piece", "joined", "doubt"),
    [
        ("```python\n{anchor}\n    pass\n```", "\n    pass\n```", None),
        ("```python\n    pass\n```", "```python\n    pass\n```", "broken_seam"),
        ("\n```", "\n```", "unverified_seam"),
    ],
)
def test_a_reopened_fence(piece, joined, doubt):
    text = "```python\n" + "".join(f"step_{n}()\n" for n in range(40)) + "def last():"
    anchor = choose_anchor(text)
    seam = join_prompt(text, piece.format(anchor=anchor), anchor)
    assert (seam.text, seam.doubt) == (text + joined, doubt)


@pytest.mark.parametrize(
    ("piece", "doubt"),
    [
        ('<anchor>{anchor}</anchor>"]}}', None),
        ("<anchor>{anchor}</anchor>\n\nThis book is a classic.", "broken_seam"),
        ("<anchor>{anchor} </anchor> \r\nThis book is a classic.", "broken_seam"),
        ('{anchor}",\n<anchor>"Wealth"]}}', "broken_seam"),
        ('<anchor>{anchor}"]}}</anchor>', "broken_seam"),
    ],
)
def test_a_model_that_copies_the_tags(piece, doubt):
    text = '{"title": "The Great Gatsby", "tags": ["Classic", "Morality'
    assert join_prompt(text, piece.format(anchor=text), text).doubt == doubt


def test_an_answer_may_have_such_tags_of_its_own():
    text = "<anchor>top</anchor> marks the start, and"
    assert join_prompt(text, f"{text} <anchor>end</anchor> the end.", text).doubt is None
