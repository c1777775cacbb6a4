"""Plain text, folders and conversations, and rows as real data sets write them."""

import json
from pathlib import Path

import pytest

from batchrunner import InputError, UsageError
from batchrunner.intake.formats import json_rows
from tests.support.provider import Say

PNG = b"\x89PNG\r\n\x1a\n"


def folder_of(files):
    for name, data in files.items():
        (path := Path("docs", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return "docs"


def test_each_line_is_a_row(queue, stored):
    Path("q.txt").write_bytes('\ufeffOne\r\n\r\n{"two": 2}\u2028é \r\nOne'.encode())
    queue.submit("q.txt", format="lines")
    queue.submit("q.txt", format="lines", batch="t", template="{{ path }}: {{ text }}")

    assert stored("prompt", "q") == ["One", '{"two": 2}\u2028é', "One"]
    assert stored("prompt", "t")[0] == "q.txt: One"
    assert stored("custom_id", "q") == stored("custom_id", "t")


@pytest.mark.parametrize(
    ("name", "text", "way_out"),
    [
        ("q.txt", "Name a colour.\n" * 30, "--format lines"),
        ("q.log", "[12:00] Name a colour.\n" * 30, "--format lines"),
        ("q.yaml", "- prompt: Name a colour.\n" * 30, "Convert it to JSON"),
        ("q.toml", '[[jobs]]\nprompt = "Name a colour."\n', "Convert it to JSON"),
    ],
)
def test_a_file_of_another_kind_gets_one_message(queue, name, text, way_out):
    Path(name).write_text(text)
    with pytest.raises(UsageError, match=way_out) as raised:
        queue.submit(name)
    assert "\n" not in str(raised.value)


def test_each_file_of_a_folder_is_a_row_at_any_depth(queue, stored):
    files = {"b.md": b"Bee\n", "a/z/c.txt": b"Sea", "a/p.png": PNG, "e.txt": b" ", ".git/x": b"\0"}

    report = queue.submit(folder_of(files), template="{{ path }}: {{ text }}")

    assert stored("custom_id", "docs") == ["b.md", "a/p.png", "a/z/c.txt"]
    bee, picture, sea = stored("prompt")
    assert (bee, sea) == ("b.md: Bee\n", "a/z/c.txt: Sea")
    assert [part.get("text", part["type"]) for part in picture] == ["a/p.png: ", "image_url"]
    assert report.notes == ["Left out of docs: 1 hidden, 1 empty."]


def test_a_folder_needs_no_template_and_its_pictures_no_field(queue, stored):
    queue.submit(folder_of({"a.pdf": b"%PDF-", "b.txt": b"Bee"}))
    document, text = stored("prompt")
    assert ([part["type"] for part in document], text) == (["file"], "Bee")
    assert stored("metadata") == [{"path": "a.pdf"}, {"path": "b.txt"}]

    report = queue.submit("docs", batch="seen", template="Describe it.", skip_invalid=True)
    assert stored("prompt", "seen")[0][0]["text"] == "Describe it."
    assert "(b.txt): the template uses no field" in report.problems[0]


def test_what_a_folder_holds_that_cannot_be_sent_is_named(queue):
    Path("private.txt").write_text("Not in the folder")
    Path(folder_of({"a.zip": b"PK\0\0", "b.txt": b"caf\xe9"}), "c.txt").symlink_to("../private.txt")
    with pytest.raises(InputError, match=r"a.zip: it is not a .*\n.*--encoding.*\n.*is outside"):
        queue.submit("docs")


def test_turns_are_asked_one_after_another_until_a_refusal(queue, provider, stored):
    def answer(seen):
        said = seen.body["messages"][-1]["content"]
        return Say("", "refused", refusal="No.") if said == "Bad" else f"On {said}."

    provider.default = answer
    rows = [{"n": 1, "turns": ["A", "B"]}, {"n": 2, "turns": '["C", "Bad", "D"]'}]
    queue.submit(rows, turns_field="turns", id_field="n", system="Be brief.")
    queue.run()

    assert (stored("output"), stored("status")) == (["On B.", None], ["succeeded", "refused"])
    sent = [message["content"] for message in provider.asked("A")[-1].body["messages"]]
    assert sent == ["Be brief.", "A", "On A.", "B"]
    assert len(provider.seen) == 4
    with pytest.raises(InputError, match="another request"):
        queue.submit([{"n": 1, "turns": ["A", "Z"]}], turns_field="turns", id_field="n")


@pytest.mark.parametrize(
    ("field", "talk"),
    [
        ("conversations", [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}]),
        ("chat", '[{"role": "USER", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]'),
        (
            None,
            [
                {"role": "user", "content": "Hi", "tool_calls": None},
                {"role": "assistant", "content": "Yo", "weight": 1},
            ],
        ),
    ],
)
def test_a_fine_tuning_file_is_answered_afresh(queue, stored, field, talk):
    rows = [{field or "messages": talk, "source": "web"}]
    with pytest.raises(InputError, match="--drop-last-answer"):
        queue.submit(rows, messages_field=field)

    queue.submit(rows, messages_field=field, drop_last_answer=True)

    assert stored("request")[0]["messages"] == [{"role": "user", "content": "Hi"}]
    assert stored("metadata") == [{"source": "web", "original_answer": "Yo"}]


def test_a_last_answer_that_calls_tools_is_kept_whole(queue, stored):
    calls = [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}]
    answer = {"content": None, "tool_calls": calls}
    talk = [{"role": "user", "content": "Hi"}, {"role": "assistant"} | answer]
    queue.submit([{"messages": talk}], drop_last_answer=True)
    assert stored("metadata") == [{"original_answer": answer}]


@pytest.mark.parametrize(
    ("value", "how", "message"),
    [
        (["A"], {"messages_field": "f"}, "use --turns-field"),
        ([{"role": "user"}], {"turns_field": "f"}, "use --messages-field"),
        (["A", " "], {"turns_field": "f"}, "a turn in 'f' is empty"),
        ([{"from": "narrator", "value": "A"}], {"messages_field": "f"}, "narrator"),
        (["A"], {"turns_field": "g"}, "no field 'g'"),
        (["A"], {"turns_field": "f", "template": "{{ f }}"}, "keep one"),
        ("A", {"template": len}, "The template must be text"),
        ("A", {"template": "{{ f }}", "batch": "b-{month}"}, "not {month}"),
    ],
)
def test_a_field_or_flag_of_the_wrong_kind_is_named(queue, value, how, message):
    with pytest.raises(UsageError, match=message):
        queue.submit([{"f": value}], **how)


def test_json_is_read_as_leniently_as_a_table(queue, stored):
    row = {"messages": [{"role": "USER ", "content": "7"}], "max_tokens": "32", "stop": "1"}
    Path("a.jsonl").write_text(json.dumps(row))
    queue.submit("a.jsonl")
    assert stored("request") == [
        {
            "model": "m",
            "messages": [{"role": "user", "content": "7"}],
            "max_tokens": 32,
            "stop": "1",
        }
    ]


def test_half_a_surrogate_pair_becomes_a_replacement_character(queue, stored, monkeypatch):
    monkeypatch.setattr(json_rows, "_BLOCK", 7)  # so that blocks end inside escapes
    rows = [{"prompt": "x" * n + "\ud83d \U0001f600\ude00\\ud83d"} for n in range(14)]
    Path("lines.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("array.json").write_text(json.dumps(rows))
    for batch, jobs in enumerate(("lines.jsonl", "array.json", rows)):
        queue.submit(jobs, batch=str(batch))
        wanted = ["x" * n + "\ufffd \U0001f600\ufffd\\ud83d" for n in range(14)]
        assert stored("prompt", str(batch)) == wanted


def test_a_responses_line_runs_with_only_openais_key(queue, provider, monkeypatch):
    for name in ("LLM_BASE_URL", "LLM_API_KEY", "LLM_MODEL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_API_KEY", "test-key-123")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    line = {"custom_id": "a", "url": "/v1/responses", "body": {"model": "m", "input": "Hi"}}
    queue.submit([line, {"prompt": "Ho", "model": "m"}])

    assert queue.run().statuses == {"succeeded": 2}
    assert {seen.protocol for seen in provider.seen} == {"responses", "chat"}


def test_a_rows_own_model_wins_and_submit_says_how_to_override_it(queue, stored):
    rows = [{"id": 1, "prompt": "p", "model": "a"}, {"id": 2, "prompt": "p"}]
    (warning,) = queue.submit(rows, model="b").warnings
    assert "model in 1" in warning
    assert "--override" in warning
    assert stored("model") == ["a", "b"]

    assert not queue.submit(rows, model="b", override=True, on_conflict="update").warnings
    assert stored("model") == ["b", "b"]
