"""Fine-tuning lines, a file for each answer, and the DataFrame."""

import io
import json
import os
from pathlib import Path

import pyarrow.parquet
import pytest

from batchrunner import UsageError
from tests.support.provider import Say


def files_in(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in found}


def answered(queue, ids, **options):
    queue.submit([{"id": id, "prompt": id} for id in ids], **options)
    queue.run()


def test_chat_lines_hold_only_whole_answers(queue, provider):
    tools = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
    provider.script("cut", Say("Half", "output_limit"))
    provider.script("tool", Say("", "tool_use", tool_calls=[("look", "{}")]))
    native = {"custom_id": "n", "url": "/v1/responses", "body": {"model": "m", "input": "native"}}
    rows = [{"prompt": "hi", "system": "Be brief."}, {"prompt": "cut"}]
    queue.submit([*rows, {"prompt": "tool", "tools": tools}])
    queue.run()
    report = queue.export(stream := io.BytesIO(), format="chat")
    plain, tool = map(json.loads, stream.getvalue().splitlines())
    assert plain == {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "hi"},
            {"role": "assistant", "content": "Answer to hi"},
        ]
    }
    assert tool["tools"] == tools
    assert tool["messages"][-1]["tool_calls"][0]["function"] == {"name": "look", "arguments": "{}"}
    assert report.rows == 2
    assert report.warnings == ["Jobs that are left out, as they have no whole answer: 1."]

    Path("batchrunner.toml").write_text(
        f'[endpoints.r]\nbase_url = "{provider.url}"\nprotocol = "responses"'
    )
    with type(queue)() as other:
        other.submit([native], batch="native", endpoint="r")
        other.run()
        report = other.export(stream := io.BytesIO(), "native", format="chat")
    said = [(m["role"], m["content"]) for m in json.loads(stream.getvalue())["messages"]]
    assert said == [("user", "native"), ("assistant", "Answer to native")]
    assert "only the text" in report.warnings[0]


def test_files_are_named_after_their_jobs(queue, provider):
    answered(queue, ["a1", "guide/intro.md", "cat.JPG", "v1.2"])
    assert queue.export("new/folder/").warnings == []
    assert files_in("new/folder") == {
        "a1.txt": "Answer to a1",
        "guide/intro.md": "Answer to guide/intro.md",
        "cat.JPG.txt": "Answer to cat.JPG",
        "v1.2.txt": "Answer to v1.2",
    }


def test_batches_and_variants_get_folders_and_json_its_suffix(queue, provider):
    provider.default = "{}"
    answered(queue, ["a"], batch="one", model=["org/x", "y"])
    answered(queue, ["a"], batch="two", schema={"type": "object"})
    queue.export("out", format="files")
    assert set(files_in("out")) == {"one/org/x/a.txt", "one/y/a.txt", "two/a.json"}


def test_every_id_gets_a_file_of_its_own_inside_the_folder(queue, provider, tmp_path):
    Path("elsewhere").mkdir()
    Path("top/out/taken.txt").mkdir(parents=True)
    os.symlink("../../elsewhere", "top/out/link")
    unsafe = ["../up", f"{tmp_path}/root", "..", ".git/config", "a//b", "-rf", "a\\b", "é" * 150]
    clashing = ["a.txt", "a.txt/b", "link/x", "taken", "x/"]
    answered(queue, ["a", *unsafe, *clashing])
    report = queue.export("top/out/")
    written = files_in("top/out")
    assert sorted(written.values()) == sorted(f"Answer to {i}" for i in ["a", *unsafe, *clashing])
    assert all("/" not in name and not name.startswith((".", "-")) for name in written)
    assert (os.listdir("top"), os.listdir("elsewhere")) == (["out"], [])
    assert report.warnings[0].endswith(": 13.")
    queue.export("top/out/")
    assert files_in("top/out") == written


def test_a_file_that_would_be_lost_is_kept(queue, provider):
    Path("docs").mkdir()
    answered(queue, ["a.md", "b.md"])
    Path("docs/a.md").write_text("The source")
    assert ".bak: 1." in queue.export("docs/").warnings[0]
    assert queue.export("docs/").warnings == []
    assert files_in("docs") == {
        "a.md": "Answer to a.md",
        "a.md.bak": "The source",
        "b.md": "Answer to b.md",
    }


def test_files_need_a_folder(queue):
    Path("file").touch()
    with pytest.raises(UsageError, match="needs a folder"):
        queue.export(io.BytesIO(), format="files")
    with pytest.raises(UsageError, match="file is a file"):
        queue.export("file/under/")
    with pytest.raises(UsageError, match="out/ is a folder"):
        queue.export("out/", format="csv")


def test_a_frame_is_flat_and_typed(queue, provider):
    provider.script("cut", Say("{", "output_limit"))
    provider.default = '{"stars": 4, "tags": ["a"]}'
    queue.submit([{"id": "007", "prompt": "p", "size": 1.5}, {"prompt": "cut", "size": 2}])
    queue.run()
    frame = queue.frame("default")
    assert list(frame.columns[:6]) == ["custom_id", "size", "output", "stars", "tags", "status"]
    assert list(frame.iloc[0][["custom_id", "stars", "tags"]]) == ["007", 4, '["a"]']
    assert (frame["size"].sum(), frame["stars"].count()) == (3.5, 1)
    assert frame["finished_at"].dt.year.min() > 2000
    assert queue.frame(status="refused").shape[0] == 0


def test_every_answer_of_a_conversation_is_exported(queue, provider):
    said = {"one": "The first answer, in pieces.", "two": "Second.", "no": Say("No.", "refused")}
    provider.default = lambda seen: next(
        said[m["content"]] for m in seen.body["messages"][::-1] if m["content"] in said
    )
    rows = [{"id": "a", "turns": ["one", "two"]}, {"id": "b", "turns": ["one", "no", "two"]}]
    queue.submit(rows, turns_field="turns")
    queue.run()
    first = said["one"]
    assert [result["answers"] for result in queue.results()] == [[first, "Second."], [first]]
    assert queue.frame().iloc[0, -2:].to_dict() == {"answer_1": first, "answer_2": "Second."}
    queue.export(stream := io.BytesIO(), format="chat")
    assert [m["content"] for m in json.loads(stream.getvalue())["messages"]] == [
        "one",
        first,
        "two",
        "Second.",
    ]


def test_parquet_takes_a_row_of_megabytes(queue, provider):
    queue.submit([{"prompt": "é" * 2_000_000, "ok": True}, {"prompt": "p"}])
    queue.export("out.parquet")
    table = pyarrow.parquet.read_table("out.parquet").to_pydict()
    assert (list(map(len, table["prompt"])), table["ok"]) == ([2_000_000, 1], [True, None])


@pytest.mark.both_databases
def test_a_sample_goes_back_into_the_files_order(queue, provider):
    rows = [{"id": f"r{n}", "prompt": f"p{n}"} for n in range(12)]
    for sample in (3, None):
        queue.submit(rows, sample=sample)
        queue.run()
    assert list(queue.frame()["custom_id"]) == [row["id"] for row in rows]
    assert len(provider.seen) == 12
