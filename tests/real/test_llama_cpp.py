"""The installed command against a real model, at temperature 0."""

from contextlib import closing

import pytest

from tests.real.tap import Tap

pytestmark = pytest.mark.timeout(600)

PROMPTS = {
    "prose": "Answer in one sentence: what is a queue?",
    "list": "List the twelve months of the year, numbered, one a line.",
    "code": "Write a Python function that adds two numbers. Reply with code only.",
    "json": "Write a JSON object with the name, age and city of a person.",
    "cjk": "Repeat this text: こんにちは 🎉 世界 🌍 你好 🚀 朋友",
}
MONTHS = PROMPTS["list"]

# One job at a time: the server has one slot, and turns taken in it would empty its cache.
RUN = ("--run", "--concurrency", 1)
GREEDY = ("--set", "temperature=0")

both_protocols = pytest.mark.parametrize("protocol", ["chat", "anthropic"], indirect=True)


@pytest.fixture
def protocol(request, project):
    if request.param == "anthropic":
        table = '[endpoints.default]\nprotocol = "anthropic"\ncontinuation = "prefill"\n'
        project.write("batchrunner.toml", table)


def submit(project, jobs, *flags, **how):
    return project.cli("submit", project.write("jobs.jsonl", jobs), *GREEDY, *flags, *RUN, **how)


@pytest.mark.parametrize(
    ("db", "protocol"),
    [("sqlite", "chat"), ("postgres", "chat"), ("sqlite", "anthropic")],
    indirect=True,
)
@pytest.mark.parametrize("kind", PROMPTS)
def test_an_answer_chained_from_12_token_pieces_equals_the_uncut_one(
    project, model, protocol, kind
):
    job = {"prompt": PROMPTS[kind], "max_tokens": 12, "max_continuations": 20}

    submit(project, [job], "--on-length", "continue")

    assert project.sql("select reason, output from results") == [
        ("finished", model.uncut(PROMPTS[kind]))
    ]
    *cut, last = project.sql("select outcome, output_tokens from calls order by seq")
    assert set(cut) == {("output_limit", 12)}
    assert last[0] == "finished"


@both_protocols
def test_a_cut_job_is_resumed_by_retry(project, model, protocol):
    whole = model.uncut(MONTHS)
    submit(project, [{"prompt": MONTHS, "max_tokens": 24}], status=3)
    ((reason, output, partial),) = project.sql("select reason, output, partial_output from results")
    assert (reason, output) == ("output_limit", None)
    assert partial
    assert whole.startswith(partial)

    project.cli("retry", "--on-length", "continue", *RUN)

    assert project.sql("select output from results") == [(whole,)]
    assert project.sql("select distinct attempt, kind from calls order by attempt") == [
        (1, "first"),
        (2, "continuation"),
    ]


@both_protocols
def test_a_full_context_is_told_apart_from_the_output_limit(project, model, protocol):
    essay = "Write a long essay, in ten chapters, on the history of Rome."
    jobs = [
        {"id": "limit", "prompt": essay, "max_tokens": 12},
        {"id": "fills", "prompt": essay, "max_tokens": 1000, "on_length": "continue"},
        {"id": "too large", "prompt": "word " * model.context, "on_length": "continue"},
    ]

    submit(project, jobs, status=3)

    assert project.sql(
        "select custom_id, reason, output, call_count from results order by position"
    ) == [
        ("limit", "output_limit", None, 1),
        ("fills", "context_full", None, 1),
        ("too large", "context_full", None, 1),
    ]


@both_protocols
def test_a_stop_sequence_ends_the_answer_wherever_the_seams_fall(project, model, protocol):
    stop = "February\n3. March"
    before, found, _ = model.uncut(MONTHS).partition(stop)
    assert found
    limits = (100, 12, 19, 20, 21, 22)  # the last four cut in and around the sequence
    jobs = [{"prompt": MONTHS, "stop": [stop], "max_tokens": limit} for limit in limits]

    submit(project, jobs, "--on-length", "continue", "--set", "review_on=[]")

    assert project.sql("select output from results") == [(before,)] * len(limits)


@both_protocols
def test_a_wrong_key_leaves_jobs_queued_until_it_is_mended(project, model, protocol):
    prompt = PROMPTS["prose"]

    refused = submit(project, [{"prompt": prompt}] * 2, status=4, env={"LLM_API_KEY": "wrong"})

    assert "LLM_API_KEY" in refused.stderr
    assert project.sql("select status from results") == [("queued",)] * 2
    assert project.sql("select distinct outcome, http_status from calls") == [("blocked", 401)]
    project.cli("run")
    assert project.sql("select output from results") == [(model.uncut(prompt),)] * 2


@both_protocols
def test_a_server_killed_mid_stream_finishes_from_the_stored_text(project, model, protocol):
    whole = model.uncut(MONTHS)
    project.cli("submit", project.write("jobs.jsonl", [{"prompt": MONTHS}]), *GREEDY)

    with closing(Tap(model.server.port, "January")) as tap:
        worker = project.spawn("run", "--patience", 300, env={"LLM_BASE_URL": tap.url})
        assert tap.heard.wait(120)
        model.server.kill()
        model.server.start()
        _, said = worker.communicate(timeout=300)

    assert worker.returncode == 0, said
    assert project.sql("select output from results") == [(whole,)]
    stump, rest = project.sql("select outcome, text from calls where text <> '' order by seq")
    assert (stump[0], rest[0]) == ("dropped", "finished")
    assert "January" in stump[1]
    assert "January" not in rest[1]
