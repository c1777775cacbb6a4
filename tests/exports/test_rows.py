"""Which rows an export has: whole documents, a submit's own, and none that are withdrawn."""

import csv
import io
import json
import os
from pathlib import Path

import pytest

from batchrunner import UsageError
from batchrunner.api import export
from tests.support.provider import Say

TEXTS = {
    "long": "\n\n\n".join(f"p{n:02}" for n in range(12)),
    "torn": "ok\n\ncut\n\nno",
    "one": "x",
}


def lines(queue, **options):
    queue.export(stream := io.BytesIO(), **options)
    return [json.loads(line) for line in stream.getvalue().splitlines()]


@pytest.fixture
def submitted(queue, provider):
    provider.default = lambda seen: seen.prompt.upper()
    provider.script("cut", Say("CU", "output_limit"))
    provider.script("no", Say("", refusal="No."))
    rows = [{"id": id, "text": text, "shelf": 1} for id, text in TEXTS.items()]
    return queue.submit(rows, template="{{ text | trim }}", split=4, track=True)


@pytest.mark.both_databases
def test_a_document_is_one_row_that_is_whole_or_has_no_output(queue, submitted, monkeypatch):
    assert [(row["status"], row["output"]) for row in lines(queue)] == [("queued", None)] * 3
    queue.run()
    long, torn, one = lines(queue)
    assert (long["custom_id"], long["output"], one["output"]) == (
        "long",
        TEXTS["long"].upper(),
        "X",
    )
    assert (long["call_count"], long["metadata"]) == (12, {"text": TEXTS["long"], "shelf": 1})
    assert (torn["output"], torn["partial_output"], torn["reason"]) == (None, None, "output_limit")
    assert torn["detail"].startswith("Part 2 of 3 (torn/2): The answer was cut")
    assert torn["detail"].endswith("Other parts with no whole answer: 1.")

    assert lines(queue, status="succeeded") == [long, one]
    assert lines(queue, status="failed") == [torn]
    assert len(lines(queue, parts=True)) == len(lines(queue, format="openai")) == 16
    monkeypatch.setattr(export, "_PAGE", 5)
    assert lines(queue, job_ids=submitted.job_ids[::-1]) == [one, torn, long]

    frame = queue.frame()
    assert list(frame.columns[:4]) == ["custom_id", "text", "shelf", "output"]
    assert list(frame["custom_id"]) == list(TEXTS)
    queue.export("out/")
    assert sorted(path.name for path in Path("out").iterdir()) == ["long.txt", "one.txt"]


def test_naming_a_document_points_to_its_parts(queue, submitted):
    with pytest.raises(UsageError, match=r"'torn' is in parts.*'torn/1'"):
        queue.approve("torn")


def test_a_part_that_an_earlier_step_lost_leaves_no_output(queue, submitted):
    queue.run()
    queue.submit(from_batch="default", batch="next", template="{{ output }}!")
    queue.run()
    long, torn, _ = lines(queue, batch="next")
    assert long["output"].startswith("P00!\n\n\nP01!")
    assert (torn["output"], torn["status"], torn["reason"]) == (None, "failed", "missing_part")
    assert torn["detail"].startswith("Part 2 of 3 has no job")


@pytest.mark.both_databases
def test_withdrawn_jobs_are_left_out_unless_they_are_asked_for(queue, provider):
    rows = [{"id": id, "prompt": id} for id in "abc"]
    queue.submit(rows, repeat=2)
    queue.run()
    queue.submit(rows[1:], repeat=2, sync=True)
    assert [row["custom_id"] for row in lines(queue)] == list("bbcc")
    assert list(queue.frame()["custom_id"]) == [r["custom_id"] for r in queue.results()]
    assert queue.compare("default").rows == 2
    assert [row["reason"] for row in lines(queue, status="cancelled")] == ["withdrawn"] * 2


@pytest.mark.parametrize(("db", "split"), [("sqlite", None), ("postgres", 4)], indirect=["db"])
def test_an_old_file_does_not_pass_for_a_current_answer(queue, provider, split):
    def export(**texts):
        rows = [{"id": id, "text": text} for id, text in texts.items()]
        report = queue.submit(rows, template="{{ text }}", split=split, sync=True, track=True)
        queue.run()
        return queue.export("out/", job_ids=report.job_ids).warnings

    provider.default = lambda seen: Say("", refusal="No.") if "no" in seen.prompt else seen.prompt
    Path("out").mkdir()
    Path("out/old.txt").write_text("Older than the batch")
    os.utime("out/old.txt", (0, 0))
    export(same="one\n\ntwo", edited="3\n\nfour", gone="five\n\nsix", old="no 1")
    now = {"same": "one\n\ntwo", "edited": "3\n\nno 2", "old": "no 1"}
    *_, moved, left = export(**now)[:2]
    assert moved.endswith("now end in .bak: edited.txt, gone.txt.")
    assert left.endswith("left as they were: old.txt.")
    assert sorted(os.listdir("out")) == ["edited.txt.bak", "gone.txt.bak", "old.txt", "same.txt"]
    assert Path("out/gone.txt.bak").read_text() == "five\n\nsix"

    for name in ("edited.txt", "gone.txt"):
        Path("out", name).write_text("Written by hand since")
    now["renamed"] = now.pop("same")
    assert export(**now)[0].endswith("as they were: edited.txt, gone.txt, same.txt, old.txt.")
    assert len(os.listdir("out")) == 7


def test_the_files_of_rows_that_a_batch_collected_earlier_are_current(queue, provider):
    for day in ("monday", "tuesday"):
        report = queue.submit([{"id": day, "prompt": day}], track=True)
        queue.run()
        assert queue.export("out/", job_ids=report.job_ids).warnings == []
    assert sorted(os.listdir("out")) == ["monday.txt", "tuesday.txt"]


def test_confidence_comes_last_and_only_where_there_is_one(queue, provider):
    provider.default = lambda seen: '{"sure": 0}'
    queue.submit([{"prompt": "p"}], batch="plain")
    queue.submit([{"prompt": "p"}], batch="scored", confidence={"field": "sure"})
    queue.run()
    plain, scored = lines(queue)
    assert ("confidence" in plain, list(scored.items())[-1]) == (False, ("confidence", 0))
    assert "confidence" not in queue.frame("plain")
    assert queue.frame("scored").columns[-1] == "confidence"


def test_a_conversation_is_listed_under_the_turn_at_which_it_stopped(queue, provider):
    provider.script("first", Say("Half", "output_limit"))
    queue.submit([{"turns": ["first", "second", "third"]}], turns_field="turns")
    queue.run()
    assert list(queue.frame()["prompt"]) == ["first"]


def test_our_own_csv_is_read_back_as_the_text_was(queue, provider):
    texts = ["=1+1", "- item", "'=typed", "''@two", "'plain", "-5", "a\r\nb\rc", " =x"]
    provider.default = lambda seen: texts[int(seen.prompt)]
    queue.submit({"prompt": str(n)} for n in range(len(texts)))
    queue.run()
    queue.export("out.csv")
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        assert not any(row["output"].lstrip()[0] in "=@" for row in csv.DictReader(file))
    queue.submit("out.csv", template="<{{ output }}>", settings="none")
    asked = [row["request"]["messages"][0]["content"] for row in queue.results("out")]
    assert asked == [f"<{text}>" for text in texts]


def test_submit_writes_the_rows_that_it_read(queue, provider, project):
    queue.submit([{"prompt": "one"}, {"prompt": "tow"}], batch="in")
    project.write("in.jsonl", [{"prompt": "two"}, {"prompt": "one"}])
    project.cli("submit", "in.jsonl", "--run", "-o", "out.jsonl")
    written = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [row["output"] for row in written] == ["Answer to two", "Answer to one"]
