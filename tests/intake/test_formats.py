import csv
import gzip
import io
import json
import sys
import zipfile
from pathlib import Path

import numpy
import openpyxl
import pandas
import polars
import pyarrow
import pyarrow.parquet
import pytest

from batchrunner import UsageError
from batchrunner.intake.formats import json_rows

ROWS = [
    {"prompt": "Café,\n\u2028then", "max_tokens": 5, "code": "007"},
    {"prompt": "Two", "max_tokens": None, "code": "1,5"},
]
CSV = 'prompt,max_tokens,code\n"Café,\n\u2028then",5,007\nTwo,,"1,5"\n'
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
SAVED = {
    "plain.csv": CSV.encode(),
    "windows.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "titled.csv": f"My prompts\n,,\n{CSV},,\n\n".encode(),
    "semi.csv": 'Prompt ;Max Tokens;code\n"Café,\n\u2028then";5;007\nTwo;;1,5'.encode(),
    "tabs.tsv": 'prompt\tmax_tokens\tcode\n"Café,\n\u2028then"\t5\t007\nTwo\t\t1,5\n'.encode(),
    "fenced.csv": f"```csv\n{CSV}```\n".encode(),
    "fenced.jsonl": f"```jsonl\n{JSONL}```\n".encode(),
    "windows.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "packed.jsonl.gz": gzip.compress(JSONL.encode()),
    "array.json": json.dumps(ROWS, indent=2).encode(),
}


def workbook():
    book = openpyxl.Workbook()
    for cells in (["My prompts"], [], list(ROWS[0]), *(list(row.values()) for row in ROWS)):
        book.active.append(cells)
    book.active["C4"] = 7
    book.active["C4"].number_format = "000"
    book.save("book.xlsx")
    return "book.xlsx"


def test_the_same_rows_are_the_same_jobs_however_they_were_saved(queue, stored, monkeypatch):
    for name, data in SAVED.items():
        Path(name).write_bytes(data)
    frame = pandas.DataFrame(ROWS)
    frame.to_parquet("table.parquet")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(JSONL.encode())))
    inputs = [*SAVED, workbook(), "table.parquet", "-", ROWS, frame, frame.to_dict("records")]
    table = pyarrow.Table.from_pylist(ROWS)
    inputs += [polars.DataFrame(ROWS), polars.LazyFrame(ROWS), table, table.to_reader(1)]
    inputs += [pandas.Series(ROWS), frame.set_axis(["b", "a"])]

    for number, jobs in enumerate(inputs):
        queue.submit(jobs, batch=(batch := str(number)))

        assert stored("prompt", batch) == [row["prompt"] for row in ROWS], jobs
        assert [request.get("max_tokens") for request in stored("request", batch)] == [5, None]
        assert stored("metadata", batch) == [{"code": "007"}, {"code": "1,5"}], jobs
        assert stored("custom_id", batch) == stored("custom_id", "0"), jobs


def test_cells_under_our_keys_are_parsed_and_long_text_is_kept(queue, stored):
    long = "x" * 200_000
    text = f'prompt;stop;temperature;logprobs\n{long};"[""a""]";0,5;TRUE\né;1;;\n'
    Path("a.csv").write_text(text, "cp1252")
    queue.submit("a.csv", encoding="cp1252", settings="stop,temperature")
    first, second = stored("request")
    assert stored("prompt") == [long, "é"]
    assert (first["stop"], first["temperature"], first["logprobs"]) == (["a"], 0.5, True)
    assert (second["stop"], "temperature" in second) == ("1", False)


def test_a_gap_among_numbers_sets_nothing_however_it_is_spelled(queue, stored):
    Path("a.csv").write_text("prompt,max_tokens\na,NaN\nb,NA\nc,\uff15\uff10\n")
    queue.submit("a.csv")
    assert [request.get("max_tokens") for request in stored("request")] == [None, None, 50]


def test_a_numbers_spelling_does_not_change_the_id(queue):
    Path("a.csv").write_text("prompt;temperature;seed\nHi;0,50;3.0\n")
    queue.submit("a.csv", settings=["temperature", "seed"])
    assert queue.submit([{"prompt": "Hi", "temperature": 0.5, "seed": 3}], batch="a").known == 1


def zipped(size):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * size)
    return file.getvalue()


BAD = {
    "latin.csv": (b"prompt\nok\ncaf\xe9\n", r"latin.csv:3: .*--encoding"),
    "latin.jsonl": (b'{"prompt": "caf\xe9"}', r"latin.jsonl:1: .*--encoding"),
    "quote.csv": (b'id,prompt\n1,"open\n2,next\n', "quote.csv:2: a quoted cell"),
    "comma.csv": (b"id,prompt\n1,Hello, world\n", "comma.csv:2: 3 cells under 2"),
    "twice.csv": (b"prompt,a,a\nx,1,2\n", "twice.csv:1: 2 columns are named 'a'"),
    "other.csv": (b"kind,text\nreply,a\nprompt,b\n", "other.csv:1: no column is named 'prompt'"),
    "wide.csv": (b"prompt" + b",a" * 2000, "more than 2,000 columns"),
    "header.csv": (b"id,prompt\n", "no rows"),
    "empty.jsonl": (b"\n", "no rows"),
    "deep.jsonl": (b'{"a":' * 200 + b"1" + b"}" * 200, "deep.jsonl:1: .*nested"),
    "deep.json": (b"[" * 100_000, "row 1: .*nested"),
    "cut.json": (b'[{"prompt": "a"}, {"prompt": "b', "row 2: mend the JSON"),
    "cut.jsonl.gz": (gzip.compress(JSONL.encode())[:-9], "not a whole gzip file"),
    "bomb.jsonl.gz": (gzip.compress(b" " * 2**24), "times its size"),
    "bomb.xlsx": (zipped(2**25 + 1), "times its size"),
    "talk.wav": (b"RIFF\xa4\0\0\0WAVEfmt ", "talk.wav: it is a sound recording"),
    "queue.db": (b"SQLite format 3\0\x10", "it is a SQLite database. .*--query"),
    "book.csv": (zipped(1), "it is a zip archive"),
    "packed.jsonl": (gzip.compress(b"{}"), "it is packed with gzip"),
    "bare.csv": (b"What is 2+2?,4\n", "no header, .*--columns prompt,column2"),
    "unsure.tsv": (b'prompt\n"a\nb"\n', "unsure.tsv:2: .*one quoted cell .* or several rows"),
    "cut.tsv": (b'id\tprompt\n1\t"a\nb"\n2\t"c', "cut.tsv:4: a quoted cell"),
    "text.xlsx": (b"prompt\nhello\n", "not a readable workbook"),
    "text.parquet": (b"prompt\nhello\n", "not a readable Parquet"),
}


@pytest.mark.parametrize("name", BAD)
@pytest.mark.no_tables
def test_a_bad_file_is_named_and_creates_no_database(queue, db, name):
    data, message = BAD[name]
    Path(name).write_bytes(data)
    with pytest.raises(UsageError, match=message):
        queue.submit(name)
    assert not Path(db).exists()


def test_a_missing_library_is_named(queue, monkeypatch):
    name = workbook()
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(UsageError, match="pip install openpyxl"):
        queue.submit(name)


def test_a_table_may_mix_prompts_and_conversations(queue, stored):
    Path("a.csv").write_text('prompt,messages\nA,\n,"[{""role"":""user"",""content"":""B""}]"\n')
    queue.submit("a.csv")
    assert stored("prompt") == ["A", "B"]


@pytest.mark.parametrize(
    "cells",
    [
        ['"Hello, she said', "plain", 'a nail of 5"'],
        ['"Never closed', "plain"],
        ['"Yes," he said', '"No"'],
        ['"Whole"', 'a 5" nail'],
    ],
)
@pytest.mark.parametrize("after", ["", "\tz"])
def test_a_plain_tsv_has_a_row_for_each_line(queue, stored, cells, after):
    lines = [f"{at}\t{cell}{after}\r\n" for at, cell in enumerate(cells)]
    Path("a.tsv").write_text(f"id\tprompt{after}\n" + "".join(lines))
    queue.submit("a.tsv")
    assert stored("prompt") == cells


@pytest.mark.parametrize(
    ("cells", "quoting"),
    [
        (["two\nlines", "a\tb\nc\td"], csv.QUOTE_MINIMAL),
        (['"Yes," he said', "a\nb\tc"], csv.QUOTE_MINIMAL),
        (["a\tb", "plain"], csv.QUOTE_MINIMAL),
        (["plain", "a\nb\tc"], csv.QUOTE_ALL),
    ],
)
@pytest.mark.parametrize("after", [[], ["z"]])
def test_a_tsv_that_a_spreadsheet_saved_has_quoted_cells(queue, stored, cells, quoting, after):
    with open("a.tsv", "w", newline="") as file:
        rows = [("id", "prompt"), *enumerate(cells)]
        csv.writer(file, "excel-tab", quoting=quoting).writerows([*row, *after] for row in rows)
    queue.submit("a.tsv")
    assert stored("prompt") == cells


def test_columns_names_those_of_a_table_with_no_header(queue, stored):
    rows = [["Hi, you", "1"], ["Ho", "2"]]
    files = {"a.csv": '"Hi, you",1\nHo,2', "b.csv": "Hi, you;1\nHo;2", "c.tsv": "Hi, you\t1\nHo\t2"}
    for name, text in files.items():
        Path(name).write_text(text)
    pandas.DataFrame(rows).to_excel("d.xlsx", header=False, index=False)

    queue.submit([*files, "d.xlsx"], columns="question, answer", template="{{ question }}")

    assert stored("metadata") == [{"question": q, "answer": a} for q, a in rows] * 4
    with pytest.raises(UsageError, match="--columns is for a CSV"):
        queue.submit([{"prompt": "a"}], columns="prompt")


@pytest.mark.parametrize("block", [3, 7, 2**16])
def test_what_python_writes_for_no_number_is_null(queue, stored, monkeypatch, block):
    monkeypatch.setattr(json_rows, "_BLOCK", block)
    odd = [float("nan"), float("inf"), float("-inf")]
    rows = [{"prompt": "x" * n + '\\" NaN, -Infinity\\', "odd": odd} for n in range(9)]
    Path("lines.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("array.json").write_text(json.dumps(rows))
    queue.submit(["lines.jsonl", "array.json"])
    assert stored("prompt") == [row["prompt"] for row in rows] * 2
    assert stored("metadata") == [{"odd": [None] * 3}] * 18


def test_bytes_of_text_and_short_floats_are_as_they_were_written(queue, stored):
    short = pyarrow.float32()
    table = pyarrow.table(
        {
            "prompt": ["é".encode()],
            "hash": [b"\0\xff"],
            "score": pyarrow.array([0.1], short),
            "deep": pyarrow.array([{"a": [0.7]}], pyarrow.struct({"a": pyarrow.list_(short)})),
        }
    )
    pyarrow.parquet.write_table(table, "a.parquet")
    row = table.to_pylist()[0] | {"score": numpy.float32(0.1), "deep": {"a": numpy.float32([0.7])}}
    inputs = ["a.parquet", polars.from_arrow(table), pandas.DataFrame([row]), [row]]
    for batch, jobs in enumerate(inputs):
        queue.submit(jobs, batch=str(batch))
    queue.submit(pandas.DataFrame({"a": numpy.float16([0.1])}), template="{{ a }}", batch="half")
    assert stored("prompt") == ["é"] * 4 + ["0.1"]
    assert stored("metadata")[:4] == [{"hash": "AP8=", "score": 0.1, "deep": {"a": [0.7]}}] * 4


def test_a_percentage_is_as_the_sheet_shows_it(queue, stored):
    shown = {(0.15, "0%"): "15%", (0.125, "0%"): "13%", (1, "0.0%"): "100.0%", (7, '0"%"'): "7%"}
    book = openpyxl.Workbook()
    book.active.append(["prompt"])
    for at, (value, form) in enumerate(shown, 2):
        book.active.cell(at, 1, value).number_format = form
    book.save("a.xlsx")
    queue.submit("a.xlsx")
    assert stored("prompt") == list(shown.values())


def test_our_own_csv_gives_back_the_text_that_it_guarded(queue, stored):
    texts = ["=1+1", "- a\r\n- b", "'=guarded", "'tis", "-5"]
    queue.submit([{"prompt": "p", "=text": text} for text in texts], batch="a")
    queue.export("out.csv", "a")
    Path("other.csv").write_text("text\n'=mine\n")
    queue.submit(["out.csv", "other.csv"], template="{{ text }}")
    assert (stored("prompt", "out"), stored("prompt", "other")) == (texts, ["'=mine"])
