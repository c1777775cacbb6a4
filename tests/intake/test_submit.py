from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from batchrunner import InputError, Queue, UsageError

both = pytest.mark.both_databases
STORY = " ".join(f"Sentence {n} of the story." for n in range(8))


def ask(**prompts):
    return [{"id": name, "prompt": prompt} for name, prompt in prompts.items()]


@both
def test_the_three_shapes_are_one_job(queue):
    body = {"model": "x", "max_tokens": 50, "messages": [{"role": "user", "content": "Hi"}]}
    queue.submit([{"id": 7, "prompt": "Hi", "model": "x", "max_tokens": 50}])
    for row in ({"id": "7", **body}, {"custom_id": 7, "url": "/v1/chat/completions", "body": body}):
        assert queue.submit([row]).known == 1


def test_a_row_beats_flags_which_beat_the_config(queue, stored):
    Path("batchrunner.toml").write_text("[defaults]\nseed = 1\nmax_tokens = 1\ntemperature = 1\n")
    queue.submit([{"prompt": "a", "seed": 3}], seed=2, max_tokens=2)
    (request,) = stored("request")
    assert (request["seed"], request["max_tokens"], request["temperature"]) == (3, 2, 1)


@both
def test_rows_without_ids_all_run_and_an_insertion_shifts_nothing(queue, stored):
    rows = [{"prompt": "same", "note": "a\0b"}] * 2500
    assert queue.submit(rows).added == 2500
    again = queue.submit([{"prompt": "new"}, *rows])
    assert (again.added, again.known) == (1, 2500)
    assert stored("prompt")[:2] == ["new", "same"]


@both
def test_each_result_names_its_model_and_sample(queue, stored):
    queue.submit(ask(a="A"), model=["x", "y"], repeat=2)
    assert stored("variant") == ["x#1", "x#2", "y#1", "y#2"]
    assert stored("model") == ["x", "x", "y", "y"]


@both
@pytest.mark.parametrize(
    ("on_conflict", "prompts", "statuses"),
    [
        ("skip", ["old", "old"], ["succeeded", "queued"]),
        ("update", ["old", "new"], ["succeeded", "queued"]),
        ("replace", ["new", "new"], ["queued", "queued"]),
    ],
)
def test_a_changed_job_follows_on_conflict(queue, provider, stored, on_conflict, prompts, statuses):
    queue.submit(ask(a="old", b="old"))
    queue.run(limit=1)
    with pytest.raises(InputError, match="row 2: job 'a' was submitted with another request"):
        queue.submit(ask(c="more", a="new", b="new"))
    assert queue.submit(ask(a="new", b="new"), on_conflict=on_conflict).changed == 2
    assert (stored("prompt"), stored("status")) == (prompts, statuses)


@both
def test_update_mends_settings_and_buys_nothing_twice(queue, provider, stored):
    provider.script("long", STORY)
    rows = ask(a="hi", b="long")
    queue.submit(rows, max_tokens=20, endpoint="openai")
    assert "--on-conflict update" in queue.submit(rows, max_tokens=20).notes[0]
    assert queue.submit(rows, max_tokens=20, on_conflict="update").overwritten == 2
    assert stored("endpoint") == ["default", "default"]
    queue.run()
    mended = queue.submit(rows, max_tokens=20, on_length="continue", on_conflict="replace")
    queue.run()
    assert mended.overwritten == 1
    assert stored("output") == ["Answer to hi", STORY]
    assert [seen.so_far for seen in provider.seen].count("") == 2


@both
def test_one_bad_row_queues_none_unless_it_is_skipped(queue, stored):
    rows = [*ask(a="first"), *ask(a="second", b=" ")]
    with pytest.raises(InputError, match="row 2: the id 'a' is also at input, row 1"):
        queue.submit(rows)
    assert stored("prompt") == []
    assert queue.submit(rows, skip_invalid=True, repeat=2).invalid == 2
    assert stored("prompt") == ["first", "first"]


@both
def test_two_submits_at_once_queue_each_job_once(db, stored):
    def submit(_):
        with Queue(db) as queue:
            return queue.submit({"id": n, "prompt": "p"} for n in range(4500)).added

    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(submit, range(2))) == 4500
    assert stored("custom_id") == [str(n) for n in range(4500)]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"on_lenght": "continue"}, "looks like 'on_length'"),
        ({"top_k": 5}, "vendor field"),
        ({"n": 2}, "--repeat"),
        ({"base_url": "x"}, "belongs in the config"),
        ({"endpoint": "nowhere"}, "no endpoint 'nowhere'"),
        ({"use_tools": ["absent"]}, "unknown tool"),
        ({"checks": [{"function": "absent"}]}, "unknown check"),
        ({"checks": [{"pattern": "("}]}, "bad pattern"),
        ({"checks": [{"json_schema": {"type": 5}}]}, "bad JSON schema"),
        ({"url": "/v1/embeddings", "body": {}}, "embeddings"),
        ({"prompt": None, "messages": [{"role": "assistant", "content": "A"}]}, "assistant's turn"),
        ({"prompt": None, "messages": [{"role": "user", "content": [{"type": "text"}]}]}, "empty"),
    ],
)
def test_what_cannot_run_is_named(queue, keys, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        queue.submit([{"prompt": "a"} | keys])


@pytest.mark.no_tables
def test_a_dry_run_bounds_the_cost_and_creates_no_database(queue, db):
    Path("batchrunner.toml").write_text("[prices.m]\ninput = 0\noutput = 1000\n")

    def most(**settings):
        report = queue.submit(ask(a="One two"), dry_run=True, **settings)
        assert report.first_request["messages"] == [{"role": "user", "content": "One two"}]
        assert 2 <= report.estimated_input_tokens < 20
        return report.max_output_tokens, report.max_cost_usd

    assert most() == (None, None)
    assert most(max_tokens=100, model="unpriced") == (100, None)
    assert most(max_tokens=100, repeat=2) == pytest.approx((200, 0.2))
    assert most(max_tokens=100, on_length="expand") == pytest.approx((500, 0.5))
    assert most(max_tokens=100, on_length="continue")[0] == 500 + 8 * (
        400 + 300 + 200
    )  # the longest quote
    assert not Path(db).exists()


def test_no_rows_is_an_error(queue):
    with pytest.raises(UsageError, match="no rows"):
        queue.submit([])


@both
def test_new_metadata_is_told_and_taken_without_a_call(queue, provider, stored):
    queue.submit([{"id": "a", "prompt": "p", "tag": "old", "n_o": 1}, *ask(b="q")])
    queue.run()
    assert not queue.submit([{"n_o": 1, "tag": "old", "id": "a", "prompt": "p"}, *ask(b="q")]).notes
    edited = [{"id": "a", "prompt": "p", "tag": "new"}, *ask(b="q")]
    assert queue.submit(edited).notes == ["1 of the known jobs took new metadata."]
    assert (stored("metadata"), stored("status")) == ([{"tag": "new"}, {}], ["succeeded"] * 2)


@pytest.mark.parametrize("dry_run", [False, True])
def test_jobs_that_the_input_no_longer_has_are_counted(queue, provider, dry_run):
    queue.submit([{"prompt": "a"}, {"prompt": "b"}])
    (note,) = queue.submit([{"prompt": "a"}, {"prompt": "b, edited"}], dry_run=dry_run).notes
    assert "not in this input, and kept: 1." in note


def test_a_new_policy_does_not_buy_a_discarded_answer_again(queue, provider, stored):
    queue.submit(ask(a="p"), confidence={"field": "sure", "min": 0.9})
    queue.run()
    queue.discard("a")
    queue.submit(ask(a="p"), confidence={"field": "sure", "min": 0.5}, on_conflict="update")
    assert stored("reason") == ["discarded"]


def test_a_confidence_field_that_the_schema_rules_out_is_an_error(queue):
    schema = {"type": "object", "properties": {"sure": {}}, "additionalProperties": False}
    with pytest.raises(UsageError, match="no field 'shure' for confidence: use one of sure"):
        queue.submit(ask(a="p"), schema=schema, confidence={"field": "shure", "min": 0.8})


def test_columns_that_are_read_as_settings_are_named(queue):
    Path("weather.csv").write_text("prompt,Temperature,city\nDescribe it.,1,Oslo\n")
    assert queue.submit("weather.csv", settings="temperature").notes == [
        "Columns of weather.csv read as settings: temperature."
    ]


def test_a_dry_run_names_an_endpoint_that_is_not_set_up(queue):
    assert "LLM_BASE_URL" in queue.submit(ask(a="p"), dry_run=True).notes[0]


def test_a_bare_prompt_is_not_just_called_a_missing_file(queue):
    with pytest.raises(UsageError, match="a prompt goes in a row"):
        queue.submit(["Name a colour."])


def test_a_priority_is_the_same_from_a_row_or_a_flag(queue, provider):
    queue.submit(ask(a="low", b="high"), priority=1)
    rows = [
        {"id": "a", "prompt": "low", "priority": 1},
        {"id": "b", "prompt": "high", "priority": 2},
    ]
    assert queue.submit(rows, on_conflict="update").overwritten == 1
    queue.run(limit=1)
    assert [seen.prompt for seen in provider.seen] == ["high"]


def test_a_budget_stays_with_the_batch_and_an_edit_does_not_renew_it(project, queue, provider):
    project.write("batchrunner.toml", "[prices.m]\ninput = 0\noutput = 1000\n")
    provider.default = lambda seen: "Ten tokens, at four characters to each."
    project.write("b.jsonl", ask(a="A", b="B"))
    project.cli("submit", "b.jsonl", "--max-tokens", 11, "--max-cost", 0.035)
    assert queue.run().exit_status == 0
    queue.submit(ask(a="A2", b="B2"), batch="b", max_tokens=11, sync=True)
    assert (queue.run().exit_status, len(provider.seen)) == (4, 3)
