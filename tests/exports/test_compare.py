import json

import pytest

from batchrunner import UsageError
from batchrunner.api import compare
from batchrunner.exports.scores import chance_of_a_lead, gist, interval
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
        ("072", "72", True),
        ("4,310", "4310", True),
        ("-1,234.50", "\u22121234.5", True),
        ("4,31", "431", False),
        ("\u00c9t\u00e9", "e\u0301te\u0301", True),
        ("北京。", "北京", True),
        ('["4", "A."]', '[4.0, "a"]', True),
        ("1" * 40, "1" * 39 + "2", False),
        ("1e999999999999999999999", "1", False),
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


TRUTHS = [  # the truth, the answer, and whether it is right by default and with `exact`
    (["Paris", "City of Paris"], "Paris", True, True),
    ("['Paris', 'City of Paris']", "city of paris.", True, True),
    (["Paris", "Lyon"], "Rome", False, False),
    (["a", "b"], '["a", "b"]', True, True),
    (["a", "b"], '["a"]', False, False),
    (4310, "4,310", True, False),
    ("72", "072", True, False),
    ("3.10", "3.1", None, False),
    ("3.1", "3.10", None, False),
    ("3.10", "3.10", True, True),
    (3.1, "3.10", True, False),
    ("4", "4.0", True, False),
]


def test_answers_are_scored_as_a_careful_person_would(queue, provider):
    provider.default = lambda seen: TRUTHS[int(seen.prompt)][1]
    queue.submit({"prompt": str(n), "gold": case[0]} for n, case in enumerate(TRUTHS))
    queue.run()

    def marks(exact):
        page = queue.side_by_side("default", truth="gold", exact=exact)
        return [row.answers[0].right for row in page.rows]

    assert list(zip(marks(None), marks(True), strict=True)) == [case[2:] for case in TRUTHS]
    assert marks(False) == [case[2] is not False for case in TRUTHS]
    (side,) = queue.compare("default", truth="gold").sides
    assert (side.right, side.scored, side.ambiguous, side.labels) == (8, 10, 2, [])


def test_fields_may_be_nested_and_keep_their_digits(queue, provider):
    provider.script("nested", '{"a": {"b": 3.10}}')
    provider.script("dotted", '{"a.b": "3.10", "a": {"b": 1}}')
    queue.submit({"prompt": prompt, "gold": {"v": "3.10"}} for prompt in ("nested", "dotted"))
    queue.run()
    assert queue.compare("default", truth="gold.v", field="a.b").sides[0].right == 2


def test_intervals_and_tests_have_their_known_values():
    assert interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert chance_of_a_lead(9, 1) == pytest.approx(22 / 1024)
    assert chance_of_a_lead(0, 0) == chance_of_a_lead(50_000, 50_000) == pytest.approx(1)


def test_many_batches_get_paired_tests_and_scores_by_label(queue, provider, project):
    mistakes = {"best": 0, "near": 2, "poor": 12}  # how many of the first rows it calls dogs

    def label(seen):
        n = int(seen.prompt)
        return "Dog." if n < mistakes[seen.body["model"]] or n >= 15 else "cat"

    provider.default = label
    rows = [{"id": n, "prompt": str(n), "gold": "cat" if n < 15 else "dog"} for n in range(20)]
    for name in mistakes:
        queue.submit(rows[1:] if name == "best" else rows, batch=name, model=name)
    queue.run()
    report = queue.compare("poor", "near", "best", truth="gold")
    assert [(t.side, t.other, t.rows, t.only_side, t.only_other, t.real) for t in report.tests] == [
        ("best", "near", 19, 1, 0, False),
        ("best", "poor", 19, 11, 0, True),
        ("near", "poor", 20, 10, 0, True),
    ]
    poor = report.sides[0]
    assert [(one.precision, one.recall) for one in poor.labels] == [(1, 3 / 15), (5 / 17, 1)]
    assert poor.confusions == {"cat": {"dog": 12, "cat": 3}, "dog": {"dog": 5}}
    shown = project.cli("compare", *mistakes, "--truth", "gold", "--rows", 20).stdout
    assert "8 of 20 (40%)  21.9% to 61.3%" in shown
    assert "only poor on 0: near is better (p = 0.002)" in shown
    assert "dog for cat (12)" in shown
    assert "best   (no such id)" in shown
    queue.submit([{"id": id, "prompt": "1"} for id in "yz"], batch="third")
    first = queue.side_by_side("poor", "near", "third", size=21)
    (last,) = queue.side_by_side("poor", "near", "third", cursor=first.next).rows
    assert last.custom_id == "z"


def test_a_missing_answer_is_listed_and_is_no_disagreement(queue, provider):
    cut = {"Paris": Say("Paris", "output_limit"), "London": Say("London", "output_limit")}
    said = {"both cut": (cut["Paris"], cut["London"]), "one cut": ("Paris", cut["Paris"])}
    provider.default = lambda seen: said[seen.prompt]["ab".index(seen.body["model"])]
    queue.submit(({"prompt": prompt} for prompt in said), model=["a", "b"])
    queue.run()
    rows = queue.side_by_side("default", differing=True).rows
    assert [(row.disagrees, row.missing) for row in rows] == [(True, ["a", "b"]), (False, ["b"])]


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
    queue.submit([{"prompt": "p"}], model=["a", "b"], review_on=[])
    queue.run()
    *_, a, b = project.cli("compare", "default").stdout.splitlines()
    assert (a, b) == ("  a  ...e start. Signed, a", "  b  ...e start. Signed, b")
