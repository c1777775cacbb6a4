"""`cache_prompt`: the marks, the first call, and the advice at `submit`."""

import json
import threading
from datetime import datetime

import pytest

from tests.support.provider import Say, error

RULES = "".join(f"Rule {n}: be brief, and be kind.\n" for n in range(600))
ROWS = [{"id": str(n), "text": f"Review {n}"} for n in range(12)]
TEMPLATE = RULES + "Label this: {{ text }}"


@pytest.fixture
def claude(provider, monkeypatch):
    monkeypatch.delenv("LLM_BASE_URL")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "k")
    monkeypatch.setenv("LLM_MODEL", "claude-sonnet-4-5")
    provider.default = Say()
    return provider


def cached_text(seen):
    blocks = seen.body["messages"][0]["content"]
    return "".join(block["text"] for block in blocks if "cache_control" in block)


def test_one_call_begins_before_the_rest_follow_and_all_mark_one_place(project, claude):
    finish = threading.Event()

    def answer(seen):
        if len(claude.seen) == len(ROWS):
            finish.set()  # so the others did not wait for the first to end
        return Say(delay=0.2, hold=finish) if len(claude.seen) == 1 else Say()

    claude.default = answer
    project.write("rows.jsonl", ROWS)
    project.cli("submit", "rows.jsonl", "--template", TEMPLATE, "--cache-prompt", "--run")
    assert {cached_text(seen) for seen in claude.seen} == {RULES}
    assert {s.prompt for s in claude.seen} == {f"{RULES}Label this: {r['text']}" for r in ROWS}
    first, second = (at for (at,) in project.sql("select started_at from calls order by 1 limit 2"))
    assert (datetime.fromisoformat(second) - datetime.fromisoformat(first)).total_seconds() >= 0.19
    assert "cache_control" not in json.dumps(project.sql("select request from results"))


def test_a_first_call_that_is_turned_down_hands_over_to_one_other(queue, claude):
    at_once = []

    def answer(seen):
        at_once.append(claude.in_flight)
        return error(400) if len(at_once) == 1 else Say(delay=0.05)

    claude.default = answer
    queue.submit(ROWS, template=TEMPLATE, cache_prompt=True)
    assert queue.run().statuses == {"succeeded": 11, "failed": 1}
    assert at_once[:2] == [1, 1]
    assert max(at_once) > 1


def test_a_first_call_that_hangs_holds_nobody_for_long(queue, claude, monkeypatch):
    monkeypatch.setattr("batchrunner.worker.prompt_cache.LONGEST_WAIT", 0.05)
    finish = threading.Event()

    def answer(seen):
        if len(claude.seen) == len(ROWS):
            finish.set()
        return Say("", hold=finish) if len(claude.seen) == 1 else Say()

    claude.default = answer
    queue.submit(ROWS, template=TEMPLATE, cache_prompt=True)
    assert queue.run().statuses == {"succeeded": 11, "failed": 1}


@pytest.mark.parametrize(
    ("template", "asked"), [(TEMPLATE, False), ("{{ text }}" + RULES, True), ("{{ text }}", True)]
)
def test_nothing_is_marked_unasked_or_unshared(queue, claude, template, asked):
    queue.submit(ROWS, template=template, cache_prompt=asked)
    queue.run()
    assert [cached_text(seen) for seen in claude.seen] == [""] * len(ROWS)


def test_submit_suggests_it_with_the_saving(project, claude):
    prices = "input = 3\noutput = 15\ncached_input = 0.3\ncache_write = 3.75"
    project.write("batchrunner.toml", f"[prices.claude-sonnet-4-5]\n{prices}")
    project.write("rows.jsonl", [{"text": f"Review {n}"} for n in range(1000)])
    done = project.cli("submit", "rows.jsonl", "--template", TEMPLATE)
    # 999 reads of about 4,900 tokens, at $0.30 a million in place of $3.
    assert "--cache-prompt would save about $13." in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (3, {}),
        (300, {"cache_prompt": True}),
        (300, {"template": "{{ n }}" + RULES}),
        (300, {"template": RULES[:9000] + "{{ n }}", "model": "claude-opus-4-5"}),
        (300, {"endpoint": "openai", "model": "gpt-4o"}),
    ],
    ids=["few", "already", "unshared", "under the model's minimum", "cached unasked"],
)
def test_but_not_where_it_would_not_pay(queue, claude, rows, settings):
    settings = {"template": RULES + "{{ n }}"} | settings
    report = queue.submit([{"n": n} for n in range(rows)], dry_run=True, **settings)
    assert "--cache-prompt" not in str(report.notes)
