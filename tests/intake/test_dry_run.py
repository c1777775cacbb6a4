import re
from pathlib import Path

import pytest

from batchrunner.answer.room import how_to_split, window_shown
from batchrunner.core.call import Reply
from batchrunner.core.text import estimate_tokens

PROSE = "The river ran high that year, and the mill stood still. "


def asking(text):
    return {"messages": [{"role": "user", "content": text}]}


def test_prompts_that_cannot_fit_are_counted_and_the_split_that_it_names_does_fit(queue):
    Path("batchrunner.toml").write_text("[endpoints.default]\ncontext_window = 1000\n")
    rows = [{"id": f"r{n}", "text": PROSE * n} for n in (1, 70, 400, 200)]
    how = {"template": "Sum up: {{ text }}", "max_tokens": 200, "dry_run": True}

    notes = " ".join(queue.submit(rows, **how).notes)

    assert re.search(
        r"2 cannot fit and 1 leave too little .* 1,000 tokens.* longest is 'r400'", notes
    )
    size = int(re.search(r"--split (\d+)", notes)[1])
    assert "window" not in " ".join(queue.submit(rows, split=size, **how).notes)


@pytest.mark.parametrize("text", [PROSE * 2000, "河水很高。" * 9000], ids=["prose", "chinese"])
@pytest.mark.parametrize("limit", [None, 5, 1000, 8000])
def test_a_suggested_part_fits_the_window_beside_its_answer(text, limit):
    advice = how_to_split(asking(text), 4096, limit)
    part, *echoed = (estimate_tokens(text[: int(n)]) for n in re.findall(r"split (\d+)", advice))
    if lower := re.search(r"--max-tokens (\d+)", advice):
        limit = int(lower[1])
    assert 2048 < part + (limit or part) < 4096
    assert all(tokens < limit for tokens in echoed)


def test_no_split_is_suggested_for_a_prompt_that_is_short_already():
    assert how_to_split(asking(PROSE * 10), 4096, None) == ""


@pytest.mark.parametrize(
    ("reply", "window"),
    [
        ({"error": "prompt is too long: 210000 tokens > 200000 maximum"}, 200_000),
        ({"error": "This model's maximum context length is 8,192 tokens. You sent 9000"}, 8192),
        ({"error": "request (5000 tokens) exceeds the available context size (2048 tokens)"}, 2048),
        ({"input_tokens": 4000, "output_tokens": 96}, 4096),
        ({"error": "too long"}, None),
    ],
)
def test_a_call_that_did_not_fit_may_show_the_window(reply, window):
    assert window_shown(Reply(outcome="context_full", **reply)) == window


def test_a_shared_field_after_one_that_differs_is_worth_swapping(queue):
    Path("batchrunner.toml").write_text("[prices.m]\ninput = 10\ncached_input = 1\noutput = 1\n")
    reports = [f"Report {n}. {PROSE * 200}" for n in range(2)]
    rows = [{"question": f"Why {n}?", "report": one} for n in range(5) for one in reports]

    def notes(template):
        return " ".join(queue.submit(rows, template=template, dry_run=True).notes)

    said = re.search(
        r"share {{ report }}, but {{ question }} .* about ([\d,]+) input .*\$([\d.]+\d)",
        notes("{{ question }} {{ report }}"),
    )
    again = 8 * estimate_tokens(reports[0])
    assert int(said[1].replace(",", "")) == pytest.approx(again, rel=0.01)
    assert float(said[2]) == pytest.approx(again * 9 / 1e6, abs=0.01)
    assert "Swap" not in notes("{{ report }} {{ question }}")
