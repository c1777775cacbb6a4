"""A text that is cut anywhere, and continued as asked, comes back exactly."""

from itertools import accumulate

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from batchrunner.answer.history import replay
from batchrunner.answer.pieces import KEPT
from batchrunner.answer.seams import join_prompt, shown, stem
from batchrunner.answer.wordings import choose_anchor
from batchrunner.core.call import Call, Reply
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Job, Policy
from tests.answer.playing import play

BITS = [
    *("the ", "cat", "sat. ", "Sure", "a", "0", ":", " ", "    ", "\n", "\n\n", "\t", "\r\n"),
    *("日本語の文章。", "한국어", "👩‍👩‍👧", "🎉", "e\u0301", "\u2028", "| a | b |\n", '{"k": ['),
]
LOOPS = ["print('again and again')\n" * 4, "-" * 70, "\ufffd", "```python\n", "```\n"]
JOB = Job({}, Policy(on_length="continue", max_continuations=100, max_expansions=0))
MODELS = {
    "prefill": ("prefill", lambda send: ""),
    "repeats the anchor": ("prompt", lambda send: send.anchor),
    "adds a preamble": ("prompt", lambda send: f"Sure, here it is:\n{send.anchor}"),
    "starts over and gets there": ("prompt", lambda send: shown(send.partial.text, send.anchor)),
}


def run_chain(text, cuts, method, opening):
    """Play a model that writes `text`, cut at `cuts`, and opens each piece with `opening(send)`."""

    def model(send):
        so_far = send.partial.text if send.partial else ""
        end = next((at for at in cuts if len(stem(text[:at])) > len(stem(so_far))), None)
        piece = (opening(send) if so_far else "") + text[len(shown(so_far, send.anchor)) : end]
        return Reply("output_limit" if end else "finished", piece, output_tokens=1)

    return play(JOB, Traits(method), model)


@st.composite
def cut_texts(draw, bits, numbered):
    parts = draw(st.lists(bits, min_size=2, max_size=60))
    text = "".join(f"<{n}>{part}" if numbered else part for n, part in enumerate(parts)) + "."
    assume(stem(text[:-1]))
    return text, sorted(draw(st.sets(st.integers(1, len(text) - 1), min_size=1, max_size=5)))


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=60)
@given(cut_texts(st.sampled_from(BITS), numbered=True))
def test_an_obedient_continuation_joins_exactly_with_no_doubt(model, case):
    text, cuts = case
    ending, sends = run_chain(text, cuts, *MODELS[model])
    assert (ending.status, ending.text, ending.doubts) == ("succeeded", text, ())
    assert len(sends) <= len(cuts) + 1  # none missed


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=60)
@given(cut_texts(st.sampled_from(BITS + LOOPS) | st.text(max_size=12), numbered=False))
def test_a_text_that_loops_is_exact_or_no_output(model, case):
    text, cuts = case
    ending, _ = run_chain(text, cuts, *MODELS[model])
    assert ending.status != "succeeded" or (ending.text, ending.doubts) == (text, ())


@pytest.mark.parametrize("model", MODELS)
def test_plain_prose_is_exact_wherever_it_is_cut(model):
    text = "".join(f"Line {n} tells of 猫 number {n * n}.\n  " for n in range(12)) + "End."
    for at in range(5, len(text), 3):
        ending, _ = run_chain(text, [at], *MODELS[model])
        assert (ending.status, ending.text, ending.doubts) == ("succeeded", text, ())


@pytest.mark.parametrize("model", MODELS)
def test_a_long_answer_is_exact(model):
    text = "".join(f"Line {n} tells of cat number {n * n}.\n" for n in range(900))
    ending, _ = run_chain(text, list(accumulate([7000, 1, 500, 9000, 2000, 4001])), *MODELS[model])
    assert (ending.status, ending.text, ending.doubts) == ("succeeded", text, ())


def test_a_join_reads_no_more_of_a_long_chain_than_of_a_short_one():
    pieces = [f" Piece {n}." + " and so on" * 100 for n in range(400)]
    calls = [Call(Reply("output_limit", piece), method="prefill") for piece in pieces]
    calls[0].method = None
    chain = replay(JOB, calls)
    assert len(chain.text.ends) <= 3 * KEPT
    assert chain.answer == "".join(pieces)
    assert chain.seams == list(accumulate(map(len, pieces[:-1])))


def test_a_stop_sequence_is_found_across_the_seam_of_long_pieces():
    first, second = "a " * 5000 + "EN", "D" + " b" * 5000
    calls = [Call(Reply("output_limit", first)), Call(Reply("finished", second), method="prefill")]
    assert replay(Job({"stop": "END"}), calls).answer == "a " * 5000


def test_a_model_that_skips_the_anchor_is_never_trusted():
    text = "".join(f"Line {n} tells of cat number {n * n}.\n" for n in range(12))
    for at in range(1, len(text) - 1):
        ending, _ = run_chain(text, [at], "prompt", lambda send: "")
        assert (ending.status, ending.text) == ("review", text)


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
