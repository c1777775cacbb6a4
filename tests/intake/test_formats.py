import gzip
import io
import json
import sys
import zipfile
from pathlib import Path

import openpyxl
import pandas
import pytest

from batchrunner import UsageError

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
    queue.submit("a.csv", encoding="cp1252")
    first, second = stored("request")
    assert stored("prompt") == [long, "é"]
    assert (first["stop"], first["temperature"], first["logprobs"]) == (["a"], 0.5, True)
    assert (second["stop"], "temperature" in second) == ("1", False)


def test_a_numbers_spelling_does_not_change_the_id(queue):
    Path("a.csv").write_text("prompt;temperature;seed\nHi;0,50;3.0\n")
    queue.submit("a.csv")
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
    "text.xlsx": (b"prompt\nhello\n", "not a readable workbook"),
    "text.parquet": (b"prompt\nhello\n", "not a readable Parquet"),
}


@pytest.mark.parametrize("name", BAD)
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
