from pathlib import Path

import pandas
import pytest

from batchrunner import InputError, UsageError
from batchrunner.core.parameters import SETTINGS, key_for

DOCS = Path(__file__).parents[2] / "docs"
HI = [{"role": "user", "content": "Hi"}]
CONTENTS = [{"parts": [{"text": "Hi"}]}]
NATIVE = {
    "anthropic": {"custom_id": "a", "params": {"model": "x", "max_tokens": 50, "messages": HI}},
    "gemini": {"key": "a", "request": {"contents": CONTENTS}},
    "responses": {"custom_id": "a", "url": "/v1/responses", "body": {"input": "Hi"}},
}


@pytest.fixture
def speak(provider):
    def configure(protocol):
        table = f'[endpoints.default]\nprotocol = "{protocol}"\nbase_url = "{provider.url}"\n'
        Path("batchrunner.toml").write_text(table)

    return configure


@pytest.mark.parametrize("protocol", NATIVE)
def test_a_native_line_runs_on_its_own_protocol(queue, speak, stored, protocol):
    speak(protocol)
    queue.submit([NATIVE[protocol]])
    queue.run()
    assert (stored("custom_id"), stored("output")) == (["a"], ["Answer to Hi"])
    with pytest.raises(InputError, match="temperature cannot be added"):
        queue.submit([NATIVE[protocol]], temperature=0)


@pytest.mark.parametrize(
    ("protocol", "advice", "asking"),
    [
        ("anthropic", "has none", []),
        (
            "gemini",
            "responseLogprobs",
            [
                {"request": {"contents": CONTENTS, "generationConfig": {"responseLogprobs": True}}},
                {"request": {"contents": CONTENTS, "generation_config": {"response_logprobs": 1}}},
            ],
        ),
        (
            "responses",
            "include",
            [{"body": {"input": "Hi", "include": ["message.output_text.logprobs"]}}],
        ),
    ],
)
def test_a_native_line_must_itself_ask_for_logprobs(queue, speak, protocol, advice, asking):
    speak(protocol)
    line = NATIVE[protocol] | {"confidence": {"logprob": True, "min": 0.5}}
    with pytest.raises(InputError, match=f"row 1: confidence.logprob .*{advice}"):
        queue.submit([line])
    for request in asking:
        assert queue.submit([line | request], dry_run=True).added == 1


@pytest.mark.parametrize(
    ("protocol", "line", "message"),
    [
        ("anthropic", {"params": {"messages": [*HI, {"role": "assistant"}]}}, "assistant's turn"),
        ("anthropic", {"params": {"messages": [{"role": "user", "content": " "}]}}, "is empty"),
        ("gemini", {"request": {"contents": [*CONTENTS, {"role": "model"}]}}, "assistant's turn"),
        ("responses", {"url": "/v1/responses", "body": {"input": []}}, "bad input"),
    ],
)
def test_a_native_line_must_ask_something(queue, speak, protocol, line, message):
    speak(protocol)
    with pytest.raises(InputError, match=message):
        queue.submit([line])


def test_ordinary_columns_are_no_near_misses():
    names = (
        "_id message check review_no predictions streak score stock story text title label mode "
        "modal users username prompt_id prompt2 model_name type top topic speed need tool url "
        "method key date context input output answer question category promote max_score"
    )
    assert [name for name in names.split() if key_for(name)] == []


@pytest.mark.parametrize(
    "name", ["max_token", "maxTokens", "temprature", "promt", "modle", "system_prompt", "topP"]
)
def test_a_slip_is_a_near_miss(name):
    with pytest.raises(UsageError, match="looks like"):
        key_for(name)


def test_any_text_is_a_stop_sequence(queue, stored):
    stops = ["\n", " ", "[]", "{}", '"a"', "1,5", "true"]
    queue.submit({"prompt": "a", "stop": stop} for stop in stops)
    assert [request["stop"] for request in stored("request")] == stops


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "prompt;max_tokens\na;2.000", "'2.000' could be thousands"),
        ("a.csv", "prompt,temperature\na,n/a", r"bad temperature: .*\('n/a'\)"),
        ("a.csv", "prompt,priority\na,high", "your own data, rename it or use --template"),
    ],
)
def test_a_doubtful_value_is_named_not_guessed(queue, name, text, message):
    Path(name).write_text(text)
    with pytest.raises(InputError, match=message):
        queue.submit(name, settings="temperature,priority")


OWN = {"user": "ann@example.com", "Model": "T-800", "temperature": 0.5, "store": "Leeds"}


def test_a_column_with_an_everyday_name_is_never_guessed_at(queue, stored):
    frame = pandas.DataFrame([{"prompt": "Hi", "max_tokens": 5} | OWN])
    frame.to_csv("a.csv", index=False)
    for jobs in ("a.csv", frame):
        with pytest.raises(InputError, match=r"--settings user,model,temperature,store.* none"):
            queue.submit(jobs, skip_invalid=True)

    queue.submit(frame, batch="data", settings="none", model="flag")
    queue.submit("a.csv", batch="some", settings="model, temperature")

    asked = {"messages": HI, "max_tokens": 5}
    named = {"model": "T-800", "temperature": 0.5}
    assert stored("request") == [asked | {"model": "flag"}, asked | named]
    assert stored("metadata") == [OWN, {"user": "ann@example.com", "store": "Leeds"}]
    assert len(set(stored("custom_id"))) == 1


def test_in_json_only_user_and_store_beside_a_prompt_are_in_doubt(queue, stored):
    row = {"prompt": "Hi", "model": "own", "user": "ann"}
    with pytest.raises(InputError, match="'user' could be your own data"):
        queue.submit([row])
    queue.submit([row], settings="none")
    queue.submit([{"messages": HI, "user": "sent"}])
    assert [(one["model"], one.get("user")) for one in stored("request")] == [
        ("own", None),
        ("m", "sent"),
    ]


def test_a_template_leaves_to_the_request_the_columns_that_are_named(queue, stored):
    queue.submit([OWN], template="{{ store }}", settings="model")
    assert stored("request") == [
        {"model": "T-800", "messages": [{"role": "user", "content": "Leeds"}]}
    ]
    with pytest.raises(UsageError, match="no column can set 'colour'"):
        queue.submit([OWN], settings="colour")


def test_a_hashed_id_is_the_same_through_pandas_and_its_files(queue):
    frame = pandas.DataFrame({"prompt": ["a", "b"], "done": [True, False], "count": [3, None]})
    frame.to_csv("a.csv", index=False)
    frame.to_json("a.jsonl", orient="records", lines=True)
    frame[["count", "done", "prompt"]].to_excel("a.xlsx", index=False)
    queue.submit(frame, batch="a")
    assert [queue.submit(name).known for name in ("a.csv", "a.jsonl", "a.xlsx")] == [2, 2, 2]


def test_columns_with_like_names_both_count_toward_the_id(queue):
    rows = [{"prompt": "a", "C++": level, "C#": "some"} for level in ("none", "much")]
    queue.submit(rows[:1])
    assert queue.submit(rows[1:]).added == 1


def test_a_hashed_id_never_changes(queue, stored):
    """Or an upgrade would buy every batch again."""
    queue.submit([{"prompt": "Hi", "count": 2}] * 2)
    assert stored("custom_id") == ["1e12f99f3d7b1aec8e43", "1e12f99f3d7b1aec8e43-2"]


@pytest.mark.both_databases
def test_awkward_text_is_stored_as_it_is(queue, stored):
    text = "nul\0 next\x85 line\u2028 \\u0000 '\"; %s :name 🙂"
    queue.submit([{"id": "0 ' %s", "prompt": text, "key\0": 1}])
    assert (stored("custom_id"), stored("prompt")) == (["0 ' %s"], [text])


def test_standard_input_and_exit_statuses(project):
    project.cli("submit", "-", input='{"prompt": "a"}\n{"prompt": "a"}\n')
    refused = project.cli("submit", "-", input='{"prompt": "b"}\n\n{"prompt"\n', status=2)
    assert "standard input:3: " in refused.stderr
    assert project.sql("select batch, count(*) from results group by 1") == [("stdin", 2)]


def test_the_manual_names_every_key():
    page = (DOCS / "job-files.md").read_text()
    assert [key for key in SETTINGS if f"`{key}`" not in page] == []
