import json

import pytest

from batchrunner import UsageError
from batchrunner.api import compare
from batchrunner.exports.agreement import gist
from tests.support.provider import Say

ANSWERS = {  # by id: the truth, and what the models a and b say
    "same": ("good", '{"mood": "Good", "n": 1}', '```json\n{"n": 1.0, "mood": "good"}\n```'),
    "split": ("bad", '{"mood": "bad"}', '{"mood": "good"}'),
    "both wrong": ("bad", '{"mood": "good", "n": 1}', '{"mood": "good", "n": 2}'),
    "cut": ("good", '{"mood": "good"}', Say('{"mood": "go', "output_limit")),
    "unlabelled": ("", '{"mood": "good"}', '{"mood": "good"}'),
}


@pytest.fixture
def moods(queue, provider):
    provider.default = lambda seen: ANSWERS[seen.prompt][1 + "ab".index(seen.body["model"])]
    rows = [{"id": id, "prompt": id, "Label": label} for id, (label, *_) in ANSWERS.items()]
    queue.submit(rows, batch="moods", model=["a", "b"])
    queue.run()
    return queue


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Positive.", " positive\n", True),
        ('"very  good"', "Very good", True),
        ("4", "4.0", True),
        ("TRUE", "true", True),
        ('{"a": 1, "b": [2]}', '{"b":[2],"a":1}', True),
        ("true", "1", False),
        ("null", "None", False),
        ("007", "7", False),
        ("[1, 2]", "[2, 1]", False),
        ("9007199254740993", "9007199254740992", False),
        ("[" * 900 + "]" * 900, "[]", False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_counts_as_the_same_answer(one, other, same):
    assert (gist(one) == gist(other)) is same


@pytest.mark.both_databases
def test_variants_are_summed_up_and_scored(moods):
    whole = moods.compare("moods")
    assert (whole.rows, whole.compared, whole.agreed, whole.differing) == (5, 4, 2, 3)
    assert whole.fields == ["mood", "n"]

    report = moods.compare("moods", truth="label", field="mood")
    assert (report.agreed, report.differing) == (3, 3)
    a, b = report.sides
    assert (a.name, a.right, a.scored, a.statuses) == ("a", 3, 4, {"succeeded": 5})
    assert (b.name, b.right, b.scored, b.statuses) == ("b", 1, 4, {"succeeded": 4, "failed": 1})
    assert (a.usage.calls, a.usage.input_tokens, a.usage.cost_usd) == (5, 50, None)
    assert a.seconds_per_job is not None

    page = moods.side_by_side("moods", truth="label", field="mood", differing=True)
    assert [(row.custom_id, [a.value for a in row.answers]) for row in page.rows] == [
        ("split", ["bad", "good"]),
        ("both wrong", ["good", "good"]),
        ("cut", ["good", None]),
    ]


@pytest.mark.both_databases
def test_pages_cover_the_ids_of_both_batches_in_either_direction(queue, provider, monkeypatch):
    monkeypatch.setattr(compare, "_STEP", 2)
    queue.submit([{"id": id, "prompt": "p"} for id in "xcbyz"], batch="old")
    queue.submit([{"id": id, "prompt": "p"} for id in "abcd"], batch="new", repeat=2)

    def walk(cursor, way):
        page = queue.side_by_side("new", "old", cursor=cursor, size=3)
        onward = getattr(page, way)
        return [page, *(walk(onward, way) if onward else [])]

    pages = walk(None, "next")
    assert ["".join(row.custom_id for row in page.rows) for page in pages] == ["abc", "dxy", "z"]
    assert [page.rows for page in walk(pages[-1].previous, "previous")] == [
        page.rows for page in pages[1::-1]
    ]
    assert [answer.side for answer in pages[0].rows[1].answers] == ["new 1", "new 2", "old"]
    assert queue.compare("new", "old").differing == 0  # a job that has not run differs from none


def test_a_search_that_runs_out_of_time_goes_on_at_its_cursor(moods, monkeypatch):
    monkeypatch.setattr(compare, "SEARCH_SECONDS", -1)
    pages = [moods.side_by_side("moods", differing=True)]
    while pages[-1].next:
        pages.append(moods.side_by_side("moods", differing=True, cursor=pages[-1].next))
    assert [len(page.rows) for page in pages] == [0, 1, 1, 1, 0]


def test_a_comparison_of_nothing_says_what_there_is(moods):
    moods.submit([{"prompt": "same"}], batch="lone")
    with pytest.raises(UsageError, match=r"second batch, or .* --truth"):
        moods.compare("lone")
    with pytest.raises(UsageError, match="It has: Label"):
        moods.compare("moods", truth="gold")
    with pytest.raises(UsageError, match="They have: mood, n"):
        moods.compare("moods", field="stars")
    with pytest.raises(UsageError, match="cursor"):
        moods.side_by_side("moods", cursor="7")


def test_the_command(moods, project):
    arguments = "compare", "moods", "--truth", "label", "--field", "mood", "--rows", 2
    done = project.cli(*arguments)
    assert "3 of 4 (75%)" in done.stdout
    assert "split  split\n  truth  bad\n  a      bad\n  b      good\n" in done.stdout
    assert "--rows 3" in done.stderr
    report = json.loads(project.cli(*arguments, "--json").stdout)
    assert [row["custom_id"] for row in report["differences"]] == ["split", "both wrong"]
    assert [side["right"] for side in report["sides"]] == [3, 1]


def test_long_answers_are_shown_where_they_part(queue, provider, project):
    provider.default = lambda seen: "The same start. " * 20 + f"Signed, {seen.body['model']}"
    queue.submit([{"prompt": "p"}], model=["a", "b"])
    queue.run()
    *_, a, b = project.cli("compare", "default").stdout.splitlines()
    assert (a, b) == ("  a  ...e start. Signed, a", "  b  ...e start. Signed, b")
