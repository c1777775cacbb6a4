import csv
import io
import json
from datetime import UTC, datetime, timedelta

import openpyxl
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.escape import unescape

from batchrunner.core.conversation import prompt_of
from batchrunner.exports import parquet, table, xlsx
from tests.support.provider import Say

TABLES = ["csv", "xlsx", "parquet"]


def read(path):
    """The rows of a table, by another library than the one that wrote it where there is one."""
    if path.endswith(".parquet"):
        return pq.read_table(path).to_pylist()
    if path.endswith(".csv"):
        with open(path, encoding="utf-8-sig", newline="") as file:
            return [{k: v or None for k, v in row.items()} for row in csv.DictReader(file)]
    rows = []
    for sheet in openpyxl.load_workbook(path):
        assert all(cell.data_type != "f" and not cell.hyperlink for row in sheet for cell in row)
        header, *body = sheet.values
        rows += [dict(zip(header, row, strict=True)) for row in body]
    return rows


def answer(queue, provider, *texts, **columns):
    """Run one job for each text, which is its answer."""
    for n, text in enumerate(texts):
        provider.script(f"p{n}", text)
    queue.submit([{"id": f"j{n}", "prompt": f"p{n}", **columns} for n in range(len(texts))])
    queue.run()


@pytest.mark.both_databases
def test_every_row_is_there_in_input_order_beside_its_own_columns(queue, provider):
    provider.script("cut", Say("Half an", "output_limit"))
    provider.script("no", Say("", refusal="I will not."))
    provider.script("slow", Say("Late.", delay=0.1))
    names = ["slow", "cut", "no", "fine"]
    queue.submit([{"id": n, "prompt": n, "zebra": "007", "a": n} for n in names], batch="b")
    queue.run()
    queue.submit([{"id": "new", "prompt": "new", "later": "x"}], batch="b")

    for format in TABLES:
        report = queue.export(f"out.{format}", "b")
        rows = read(f"out.{format}")
        assert list(rows[0])[:7] == "custom_id zebra a later output status reason".split()
        assert [(r["prompt"], r["zebra"], r["output"], r["reason"]) for r in rows] == [
            ("slow", "007", "Late.", "finished"),
            ("cut", "007", None, "output_limit"),
            ("no", "007", None, "refused"),
            ("fine", "007", "Answer to fine", "finished"),
            ("new", None, None, None),
        ]
        assert rows[1]["partial_output"] == "Half an"
        assert (report.rows, report.unfinished) == (5, 1)
        assert report.warnings[0].startswith("1 job is still queued")

    stream = io.BytesIO()
    queue.export(stream)
    lines = [json.loads(line) for line in stream.getvalue().splitlines()]
    assert [line["custom_id"] for line in lines] == [*names, "new"]
    assert list(lines[0]["metadata"]) == ["zebra", "a"]
    assert [*lines[0], "reused_from", "confidence"] == list(next(queue.results()))
    assert datetime.fromisoformat(lines[0]["finished_at"]).utcoffset() == timedelta(0)

    assert queue.export("failed.csv", status=["failed", "refused"]).rows == 2
    assert queue.export("since.csv", since=datetime.now(UTC) - timedelta(hours=1)).rows == 4


@pytest.mark.parametrize("format", TABLES)
def test_an_empty_selection_is_still_a_table(queue, provider, format):
    answer(queue, provider, "A")
    assert queue.export(f"out.{format}", status="failed").rows == 0
    assert read(f"out.{format}") == []


@pytest.mark.parametrize("format", TABLES)
def test_clashing_names_lose_no_value(queue, provider, format):
    fields = {"status": "answer's", "topic": "answer's", "stars": "five"}
    columns = {"Status": "theirs", "input_status": "also", "topic": "t", "output": "old"}
    answer(queue, provider, json.dumps(fields), metadata=columns)
    queue.export(f"out.{format}", expand_json=True)
    (row,) = read(f"out.{format}")
    expected = {
        "status": "succeeded",
        "input_input_Status": "theirs",
        "input_status": "also",
        "input_output": "old",
        "topic": "t",
        "output_status": "answer's",
        "output_topic": "answer's",
        "stars": "five",
    }
    assert {name: row[name] for name in expected} == expected


def test_expanded_fields_keep_their_types(queue, provider):
    answer(
        queue,
        provider,
        '{"n": -1, "x": 1, "ok": true, "mixed": 1, "tags": ["a"], "big": 12345678901234567890123}',
        '```json\n{"n": 2, "x": 0.5, "mixed": "one", "reason": "late"}\n```',
        "Prose.",
        Say('{"n": 3}', "output_limit"),
    )
    (warning,) = queue.export("out.parquet", expand_json=True).warnings
    assert "not JSON objects" in warning
    assert warning.endswith(": 1.")
    columns = pq.read_table("out.parquet").to_pydict()
    assert columns["finished_at"] == [result["finished_at"] for result in queue.results()]
    assert columns["n"] == [-1, 2, None, None]
    assert columns["x"] == [1.0, 0.5, None, None]
    assert columns["mixed"] == ["1", "one", None, None]
    assert columns["output_reason"] == [None, "late", None, None]

    queue.export("out.xlsx", expand_json=True)
    first = read("out.xlsx")[0]
    assert [first[k] for k in ("n", "tags", "big")] == [-1, '["a"]', "12345678901234567890123"]
    assert first["ok"] is True
    assert isinstance(first["finished_at"], datetime)

    stream = io.BytesIO()
    queue.export(stream, expand_json=True)
    second = json.loads(stream.getvalue().splitlines()[1])
    assert (second["n"], second["reason"], second["output_reason"]) == (2, "finished", "late")


FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "{=1}", "http://example.com"]
NUMBERS = ["-5", "-0.25", "+1,5", "-1e-3", "007", "-"]


def test_csv_disarms_formulas_and_leaves_numbers(queue, provider):
    answer(queue, provider, *FORMULAS, *NUMBERS, **{"=head": -3})
    (warning,) = queue.export("out.csv").warnings
    rows = read("out.csv")
    guarded = [f"'{text}" for text in FORMULAS[:6]]
    assert [row["output"] for row in rows] == [*guarded, *FORMULAS[6:], *NUMBERS]
    assert rows[0]["'=head"] == "-3"
    assert ": 7." in warning


def test_xlsx_keeps_text_as_text(queue, provider):
    texts = [*FORMULAS, *NUMBERS, "<r>a & b</r>", "_x0041_", "a\x1b[0m\x07\r\nb\uffff"]
    answer(queue, provider, *texts, **{"=head": "x"})
    assert queue.export("out.xlsx").warnings == []
    rows = read("out.xlsx")
    assert [unescape(row["output"]) for row in rows] == texts
    assert rows[0]["=head"] == "x"


def test_odd_characters_survive_and_split_no_line(queue, provider):
    text = 'a,"b"\r\nc\u2028d\x85e\x1b \U0001f600'
    answer(queue, provider, text)
    for path in ("out.csv", "out.parquet"):
        queue.export(path)
        assert read(path)[0]["output"] == text
    stream = io.BytesIO()
    queue.export(stream)
    (line,) = stream.getvalue().decode().splitlines()
    assert json.loads(line)["output"] == text


def test_text_too_long_for_a_cell_goes_on_in_the_next(queue, provider):
    texts = ["a" * 32_767, "b" * 32_768, "\U0001f600" * 32_767]
    answer(queue, provider, *texts)
    (warning,) = queue.export("out.xlsx").warnings
    assert '"output (2)"' in warning
    for text, row in zip(texts, read("out.xlsx"), strict=True):
        parts = [row[name] or "" for name in ("output", "output (2)", "output (3)")]
        assert "".join(parts) == text
        assert max(len(part.encode("utf-16-le")) for part in parts) <= 2 * 32_767
        assert row["status"] == "succeeded"
    assert "Excel would cut" in queue.export("out.csv").warnings[0]


def test_rows_go_on_in_the_next_sheet_or_row_group(queue, provider, monkeypatch):
    monkeypatch.setattr(xlsx, "SHEET_ROWS", 2)
    monkeypatch.setattr(parquet, "_GROUP_BYTES", 600)
    answer(queue, provider, *"ABCDE")
    assert "3 sheets" in queue.export("out.xlsx").warnings[0]
    queue.export("out.parquet")
    assert pq.ParquetFile("out.parquet").num_row_groups == 3
    for path in ("out.xlsx", "out.parquet"):
        assert [row["output"] for row in read(path)] == list("ABCDE")


def test_endless_fields_are_bounded_with_a_warning(queue, provider):
    fields = {f"k{n}": n for n in range(table.MAX_ADDED_COLUMNS + 1)}
    answer(queue, provider, json.dumps(fields))
    assert "Only the first 2,000" in queue.export("out.csv", expand_json=True).warnings[0]
    (row,) = read("out.csv")
    assert (row["k1999"], "k2000" in row, json.loads(row["output"])) == ("1999", False, fields)


@pytest.mark.parametrize(
    "request_",
    [
        {"messages": [{"role": "user", "content": "Old"}, {"role": "user", "content": "Hi"}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url"}, {"text": "Hi"}]}]},
        {"messages": [{"role": "user", "content": "Hi"}, {"role": "tool", "content": "42"}]},
        {"native": {"contents": [{"parts": [{"text": "Hi"}]}]}},
        {"native": {"input": "Hi"}},
        {"native": {"input": [{"role": "user", "content": [{"text": "Hi"}]}]}},
    ],
)
def test_the_prompt_is_found_in_every_form(request_):
    assert prompt_of(request_) == "Hi"
