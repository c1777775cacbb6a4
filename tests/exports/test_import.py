import csv
import json
from pathlib import Path

import openpyxl
import pytest

from batchrunner import InputError, UsageError
from batchrunner.exports import cells
from tests.support.provider import Say

LONG = "word " * 8000
ANSWERS = {
    "007": '{"zip": "00501", "day": "2024-01-05", "stars": 4, "ok": true}',
    "=id": "- a list\r\n- of two",
    "long": LONG,
    "spare": "Left for later",
}
SCHEMA = {"type": "object", "properties": {"stars": {"type": "integer"}}, "required": ["mood"]}


@pytest.fixture
def doubted(queue, provider):
    """Each answer claims to be whole, but ends exactly at the limit."""
    provider.default = lambda seen: Say(ANSWERS[seen.prompt], output_tokens=9000)
    queue.submit([{"id": id, "prompt": id, "verdict": "own"} for id in ANSWERS], max_tokens=9000)
    assert queue.run().statuses == {"review": 4}
    return queue


def fill(queue, name, edits, **options):
    """Export, and type `edits`, which are by row number, into the file."""
    queue.export(name, **{"status": "review", "expand_json": True} | options)
    if name.endswith(".xlsx"):
        book = openpyxl.load_workbook(name)
        header = [cell.value for cell in book.active[1]]
        for number, row in edits.items():
            for column, value in row.items():
                cell = book.active.cell(number + 1, header.index(column) + 1)
                cell.value = value
        book.save(name)
        return name
    with open(name, encoding="utf-8-sig", newline="") as file:
        rows = [row | edits.get(number, {}) for number, row in enumerate(csv.DictReader(file), 1)]
    with open(name, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    return name


def outputs(queue):
    return [result["output"] or result["reason"] for result in queue.results()]


APPROVE, DISCARD = {"review_verdict": " Approve"}, {"review_verdict": "discard"}


def test_doubted_fields_and_the_form_come_last_and_only_for_review(doubted):
    doubted.export("all.csv", expand_json=True)
    doubted.export("review.csv", status="review", expand_json=True)
    usual, form = (Path(n).read_text().split("\n")[0].split(",") for n in ("all.csv", "review.csv"))
    fields = [f"partial_output.{name}" for name in ("zip", "day", "stars", "ok")]
    assert form == [*usual, *fields, "review_verdict", "review_key"]
    doubted.export("review.jsonl", status="review", expand_json=True)
    line = json.loads(Path("review.jsonl").read_text().split("\n")[0])
    assert (line["partial_output.stars"], "stars" in line) == (4, False)


@pytest.mark.both_databases
@pytest.mark.parametrize("name", ["form.csv", "form.xlsx"])
def test_verdicts_and_corrections_come_back(doubted, name):
    mangled = {"custom_id": 7, "partial_output.zip": 501, "partial_output.day": "1/5/24"}
    edits = {1: APPROVE | mangled | {"partial_output.stars": 5}, 2: APPROVE, 3: APPROVE}
    report = doubted.import_verdicts(fill(doubted, name, edits))
    assert (report.approved, report.corrected, report.blank) == (2, 1, 1)
    corrected = '{"zip":"00501","day":"2024-01-05","stars":5,"ok":true}'
    assert outputs(doubted) == [corrected, ANSWERS["=id"], LONG, "stop_at_limit"]
    again = doubted.import_verdicts(name)
    assert (again.already, again.approved, again.corrected) == (3, 0, 0)


@pytest.mark.parametrize("name", ["form.csv", "form.xlsx"])
def test_a_whole_text_is_corrected_in_place_or_in_output(doubted, name):
    edits = {
        1: DISCARD,
        2: APPROVE | {"partial_output": "'- a list\n- of three"},
        3: {"output": "Short"},
    }
    doubted.import_verdicts(fill(doubted, name, edits))
    assert outputs(doubted)[:3] == ["discarded", "- a list\n- of three", "Short"]


def test_an_answer_that_failed_its_check_gets_the_schemas_types(queue, provider):
    provider.script("a", '{"stars": "four"}')
    provider.script("b", '{"stars": 1.5, "mood": "x"}')
    provider.script("cut", Say('{"sta', "output_limit"))
    queue.submit([{"prompt": prompt} for prompt in ("a", "b", "cut")], schema=SCHEMA)
    queue.run()
    edits = {1: APPROVE | {"partial_output.stars": "4", "partial_output.mood": "glad"}, 2: APPROVE}
    with pytest.raises(InputError, match=r"form.csv:4: it failed as output_limit.* in output"):
        queue.import_verdicts(fill(queue, "form.csv", edits | {3: APPROVE}, status="failed"))
    queue.import_verdicts(fill(queue, "form.csv", edits, status="failed"))
    assert outputs(queue)[:2] == ['{"stars":4,"mood":"glad"}', '{"stars": 1.5, "mood": "x"}']


def test_one_bad_row_imports_nothing(doubted):
    for edit, cause in [
        ({"review_verdict": "maybe"}, "'maybe' is no verdict"),
        ({"partial_output.stars": 5}, "write approve"),
        (APPROVE | {"review_key": ""}, "review_key is not as it was"),
        (APPROVE | {"review_key": "job-99-r0"}, "not in"),
        (APPROVE | {"custom_id": "long"}, "that of the job '007'"),
        (APPROVE | {"partial_output": ""}, "now empty"),
        (APPROVE | {"partial_output": "x", "partial_output.ok": "false"}, "both"),
        (APPROVE | {"partial_output.day": "Jan-24"}, "in another form"),
        (APPROVE | {"partial_output.stars": "about 5"}, "no field for text"),
        ({"output": "#NAME?"}, "holds the error"),
    ]:
        with pytest.raises(InputError, match=f"form.csv:2: .*{cause}"):
            doubted.import_verdicts(fill(doubted, "form.csv", {1: edit, 4: APPROVE}))
    with pytest.raises(InputError, match="holds the error"):
        doubted.import_verdicts(fill(doubted, "form.xlsx", {1: APPROVE | {"output": "#NAME?"}}))
    assert outputs(doubted) == ["stop_at_limit"] * 4


def test_a_job_that_has_changed_since_is_refused(doubted):
    name = fill(doubted, "form.csv", {1: APPROVE, 2: APPROVE, 4: APPROVE})
    doubted.approve("007", text="Someone else's")
    doubted.discard("spare")
    doubted.retry(id="spare", reason="discarded")
    doubted.run()  # to the same text, in review again
    with pytest.raises(InputError) as raised:
        doubted.import_verdicts(name)
    assert ["has changed since" in problem for problem in raised.value.problems] == [True, True]
    assert outputs(doubted)[:2] == ["Someone else's", "stop_at_limit"]


def test_the_command_and_a_file_that_is_no_form(doubted, project):
    done = project.cli("review", "import", fill(doubted, "form.csv", {1: APPROVE, 2: DISCARD}))
    assert done.stderr == (
        "Approved 1 answer, corrected 0 and discarded 1.\nRows with no verdict: 2.\n"
    )
    doubted.export("all.csv")
    with pytest.raises(UsageError, match="--status review"):
        doubted.import_verdicts("all.csv")
    form = Path("form.csv")
    form.write_text(form.read_text().replace("review_verdict", "Review Verdict"))
    with pytest.raises(UsageError, match="no column review_verdict"):
        doubted.import_verdicts(form)
    with pytest.raises(UsageError, match="is a folder"):
        doubted.import_verdicts(".")


def test_the_table_is_found_behind_a_sheet_of_notes(doubted):
    book = openpyxl.load_workbook(fill(doubted, "form.xlsx", {1: DISCARD}))
    book.create_sheet("notes", 0).append(["Read by", "Kim"])
    book.save("form.xlsx")
    assert doubted.import_verdicts("form.xlsx").discarded == 1


def test_the_columns_of_an_earlier_form_are_only_input(queue, provider):
    provider.default = Say('{"stars": 4}', output_tokens=50)
    earlier = {"partial_output.stars": 1, "partial_output.mood": "sad", "review_verdict": "no"}
    queue.submit([{"prompt": prompt, **earlier} for prompt in "ab"], max_tokens=50)
    queue.run()
    approve = {"our_review_verdict": "approve"}
    edits = {1: approve, 2: approve | {"our_partial_output.stars": 5}}
    queue.import_verdicts(fill(queue, "form.csv", edits))
    assert outputs(queue) == ['{"stars": 4}', '{"stars":5}']


REFUSED = object()


@pytest.mark.parametrize(
    ("exported", "cell", "edit"),
    [
        ("true", "TRUE", None),
        ("0.50", "0,5", None),
        ("12345678901234567890", "1.23457E+19", None),
        ("0.123456789012", "0.123456789", None),
        ("2024-01-05", "05.01.2024", None),
        ("2024-01-05T09:30:00", "1/5/2024 9:30", None),
        ("12%", "12.00%", None),
        ("=1+1", "'=1+1", None),
        (" a\r\nb\x1b", "a\nb", None),
        ("Tokyo 東京", "Tokyo ??", None),
        ("caf\u00e9", "cafe\u0301", None),
        (LONG, LONG[:32767], None),
        ("0.52", "0.5", "0.5"),
        ("yes", "Yes", "Yes"),
        ("2024-01-05", "2024-05-01", "2024-05-01"),
        ("007", "008", "008"),
        ("Done", "Done?", "Done?"),
        (LONG, "word", "word"),
        ("007", "8", REFUSED),
        ("2024-01-05", "1/6/2024", REFUSED),
        ("1/2", "2-Jan", REFUSED),
        ("Tokyo 東京", "In Tokyo ??", REFUSED),
        (LONG, "W" + LONG[1:32767], REFUSED),
    ],
    ids=lambda value: str(value)[:20] if value is not REFUSED else "refused",
)
def test_an_edit_is_told_from_a_spreadsheets_doing(exported, cell, edit):
    if edit is REFUSED:
        with pytest.raises(UsageError, match="export to"):
            cells.edit("c", cell, exported)
    else:
        assert cells.edit("c", cell, exported) == edit
