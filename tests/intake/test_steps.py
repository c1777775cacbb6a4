"""Rows from earlier answers, from a query, and from the items of a list."""

import pytest

from batchrunner import InputError, UsageError
from tests.support.provider import Say

both = pytest.mark.both_databases
TOPICS = [{"id": "sea", "topic": "tides", "level": 1}, {"id": "sky", "topic": "rain", "level": 2}]


@pytest.fixture
def topics(queue, provider):
    provider.script("On tides", '```json\n{"questions": ["Why?", "When?"], "depth": 9}\n```')
    provider.script("On rain", '{"questions": ["How?"], "depth": 2, "model": "no setting"}')
    queue.submit(TOPICS, batch="topics", template="On {{ topic }}")
    queue.run()


def test_a_script_of_steps_buys_nothing_when_it_is_run_again(project, provider, stored):
    provider.script("On tides", '{"questions": ["Why?", "When?"]}')
    provider.script("On rain", Say("No.", "refused", refusal="No."))
    project.write("topics.jsonl", TOPICS)
    project.cli("submit", "topics.jsonl", "--template", "On {{ topic }}", "--run")
    step = ["--from", "topics", "--each", "questions", "--batch", "answers", "--run"]

    for _ in range(2):
        said = project.cli("submit", *step, "--template", "{{ item }}").stderr

    assert "Left out of batch 'topics': 1 refused." in said
    assert stored("output", "answers") == ["Answer to Why?", "Answer to When?"]
    assert len(provider.seen) == 4


@both
def test_a_row_has_the_input_the_prompt_and_the_answers_fields(queue, topics, stored):
    template = "{{ id }}|{{ topic }}|{{ prompt }}|{{ depth }}|{{ questions[0] }}|{{ output[:1] }}"
    queue.submit(from_batch="topics", batch="next", template=template)

    assert stored("prompt", "next") == [
        "sea|tides|On tides|9|Why?|`",
        "sky|rain|On rain|2|How?|{",
    ]
    assert stored("custom_id", "next") == ["sea", "sky"]
    assert stored("model", "next") == ["m", "m"]


def test_ids_derive_from_the_sources_and_the_newest_name_wins(queue, topics, stored):
    queue.submit(from_batch="topics", each="questions", batch="a", template="{{ item }}", repeat=2)
    queue.run()
    queue.submit(from_batch="a", batch="graded", template="{{ topic }}: {{ prompt }} {{ output }}")

    assert stored("custom_id", "graded")[:3] == ["sea/1/1", "sea/1/2", "sea/2/1"]
    assert stored("prompt", "graded")[-1] == "rain: How? Answer to How?"
    assert stored("metadata", "graded")[-1]["source_variant"] == "2"


def test_only_what_has_succeeded_since_is_added_and_a_new_answer_is_followed(queue, provider):
    def step():
        return queue.submit(from_batch="topics", batch="next", template="{{ output }}")

    queue.submit(TOPICS, batch="topics", template="On {{ topic }}")
    with pytest.raises(UsageError, match=r"no rows.*2 still queued.*--allow-empty"):
        step()
    queue.run(limit=1)
    assert step().notes == ["Left out of batch 'topics': 1 still queued."]
    queue.run("topics")
    assert ((again := step()).added, again.known) == (1, 1)
    queue.submit(TOPICS, batch="topics", template="Of {{ topic }}", on_conflict="replace")
    queue.run("topics")
    assert ((again := step()).changed, again.overwritten, again.withdrawn) == (2, 2, 0)
    with pytest.raises(InputError, match=r"(?s)job 'sea' was submitted.*template or a setting"):
        queue.submit(from_batch="topics", batch="next", template="Now {{ output }}")


def test_each_takes_a_list_however_it_is_held_and_counts_the_rest(queue, stored):
    lists = [[{"q": "a"}, None, {"q": "b"}], '[{"q": "c"}]', [], "plain", None]
    rows = [{"id": n, "qs": items} for n, items in enumerate(lists)] + [{"id": 9, "other": 1}]

    report = queue.submit(rows, each="qs", template="{{ item.q }}")

    assert stored("prompt") == ["a", "b", "c"]
    assert stored("custom_id") == ["0/1", "0/3", "1/1"]
    assert report.notes == [
        "The first row with no field 'qs' has: id, other.",
        "Left out of input: 1 whose item is empty, 1 whose 'qs' is an empty list, "
        "2 whose 'qs' is not a list, 1 with no field 'qs'.",
    ]


def test_an_answer_that_is_itself_a_list_has_items(queue, provider, stored):
    provider.default = lambda seen: '```json\n["x", "y"]\n```'
    queue.submit([{"prompt": "List"}], batch="lists")
    queue.run()
    queue.submit(from_batch="lists", each="output", batch="items", template="{{ item }}")
    assert stored("prompt", "items") == ["x", "y"]


@both
def test_a_query_gathers_many_answers_into_one_prompt(queue, topics, stored, db):
    gather = "string_agg" if "://" in db else "group_concat"
    query = f"""
        SELECT batch AS id, count(*) AS n, sum(input_tokens) AS used, {gather}(status, '+') AS ends
        FROM results WHERE custom_id LIKE 's%' GROUP BY batch;
    """
    queue.submit(query=query, template="{{ n }} {{ used }} {{ ends }}")
    assert stored("prompt", "query") == ["2 20 succeeded+succeeded"]
    assert stored("custom_id", "query") == ["topics"]


@both
def test_a_querys_json_is_read_alike_on_both_databases(queue, topics, stored):
    query = "SELECT * FROM results ORDER BY custom_id"
    queue.submit(query=query, template="{{ (metadata | fromjson).topic }}")
    assert stored("prompt", "query") == ["tides", "rain"]


@both
def test_a_query_can_change_nothing(queue, project, tmp_path):
    project.sql("CREATE TABLE mine (prompt TEXT)")
    project.sql("INSERT INTO mine VALUES ('kept')")
    for query in (
        "DELETE FROM mine RETURNING prompt",
        "WITH gone AS (DELETE FROM mine RETURNING prompt) SELECT * FROM gone",
        "SELECT * FROM mine; COMMIT; DROP TABLE mine",
        "VACUUM INTO 'copy.db'",
        "PRAGMA user_version = 3",
        "SELECT nothing FROM nowhere",
        "SELECT prompt, prompt FROM mine",
    ):
        with pytest.raises(UsageError, match="The query"):
            queue.submit(query=query)
    assert queue.submit(query="SELECT * FROM mine").added == 1
    assert not (tmp_path / "copy.db").exists()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({}, "one of these: files, --from"),
        ({"jobs": TOPICS, "query": "SELECT 1"}, "one of these"),
        ({"from_batch": "topics", "batch": "b"}, "--from needs a --template"),
        ({"from_batch": "topics", "template": "{{ output }}"}, "--batch of another name"),
        ({"from_batch": "topic", "batch": "b", "template": "{{ output }}"}, "topics"),
        ({"jobs": TOPICS, "each": "level"}, "--each needs a --template"),
    ],
)
def test_a_step_that_is_incomplete_says_what_it_needs(queue, how, message):
    queue.submit([{"prompt": "p"}], batch="topics")
    with pytest.raises(UsageError, match=message):
        queue.submit(**how)


def test_a_quiet_night_passes_through_every_step(project, provider):
    project.write("tonight.csv", "")
    assert "--allow-empty" in project.cli("submit", "tonight.csv", status=2).stderr
    project.cli("submit", "tonight.csv", "--allow-empty", "--run", "-o", "out.csv")
    step = ["--from", "tonight", "--batch", "next", "--template", "{{ output }}"]
    assert "Added 0 jobs" in project.cli("submit", *step, "--allow-empty", "--run").stderr


@both
def test_an_answers_field_displaces_no_other(queue, provider, stored):
    provider.default = lambda seen: '{"answer": "4", "output": "o", "list": [1], "new": true}'
    row = {"id": "a", "question": "2+2", "answer": "four", "list": [8, 9], "prompt": "mine"}
    queue.submit([row], batch="first", template="{{ question }}")
    queue.run()

    def step(template, **how):
        queue.submit(from_batch="first", batch=template[3:-3], template=template, **how)
        return stored("prompt", template[3:-3])

    assert step("{{ input.answer ~ answer.answer ~ answer.output }}") == ["four4o"]
    assert step("{{ input.prompt ~ prompt }}") == ["mine2+2"]
    assert step("{{ item }}", each="input.list") == ["8", "9"]
    assert step("{{ item + 1 }}", each="answer.list") == ["2"]
    step("{{ new }}")
    own = {"question": "2+2", "answer": "four", "list": [8, 9], "input.prompt": "mine"}
    said = {"answer.answer": "4", "answer.output": "o", "answer.list": [1], "new": True}
    assert stored("metadata", "new") == [own | said]
    for name in ("answer", "output"):
        with pytest.raises(InputError, match=rf"input\.{name} .*answer\.{name} "):
            step(f"{{{{ {name} }}}}")
    with pytest.raises(InputError, match=r"input\.list or answer\.list"):
        step("{{ item }}", each="list")


@pytest.fixture
def follow(queue, topics):
    def step(source="topics", **how):
        how = {"each": "questions", "template": "{{ item }}"} | how
        report = queue.submit(from_batch=source, batch="next", **how)
        queue.run()
        jobs = queue.results("next", status="succeeded")
        return report.withdrawn, [job["custom_id"] for job in jobs]

    assert step() == (0, ["sea/1", "sea/2", "sky/1"])
    return step


@both
def test_a_step_loses_the_jobs_of_an_answer_that_is_gone_until_it_is_back(queue, provider, follow):
    def source(rows, **how):
        queue.submit(rows, batch="topics", template="On {{ topic }}", **how)
        queue.run("topics")

    provider.script("On war", Say("No.", "refused", refusal="No."))
    source([{"id": "sea", "topic": "war"}], on_conflict="replace")
    assert follow() == (2, ["sky/1"])
    source([], sync=True, allow_empty=True)
    assert follow() == (1, [])
    source(TOPICS)
    assert follow() == (0, ["sea/1", "sea/2", "sky/1"])
    assert [seen.prompt for seen in provider.seen[5:]] == ["On war", "On tides"]


@both
def test_a_deleted_source_withdraws_nothing_until_it_is_asked_anew(queue, provider, follow):
    queue.delete("topics")
    provider.script("Of tides", '{"questions": ["When?"]}')
    queue.submit(TOPICS[:1], batch="topics", template="Of {{ topic }}")
    queue.run()
    assert follow() == (1, ["sea/1", "sky/1"])
    assert len(provider.seen) == 6


def test_a_step_leaves_the_jobs_of_other_inputs_alone_unless_it_is_to_sync(queue, follow):
    queue.submit([{"id": "own", "prompt": "p"}], batch="next")
    assert follow() == (0, ["sea/1", "sea/2", "sky/1", "own"])
    assert follow(sync=True) == (1, ["sea/1", "sea/2", "sky/1"])
