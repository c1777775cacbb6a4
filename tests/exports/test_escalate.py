import json
import random
import threading

import pytest

from batchrunner import UsageError
from batchrunner.api import escalate
from batchrunner.exports.escalation import Sampled, Target, bands, cut, sample_size, tolerated
from batchrunner.store import escalations
from tests.support.provider import Say, error
from tests.uploads.conftest import server  # noqa: F401

TARGET = {"model": "large", "field": "team", "agreement": 0.8, "risk": 0.1, "sample": 20}


@pytest.mark.parametrize(
    ("rows", "sample", "agreement", "risk", "passed"),
    [
        (1_000, 100, 0.9, 0.1, 6),
        (100_000, 400, 0.95, 0.05, 12),
        (100_000, 1_000, 0.95, 0.05, 38),
        (100_000, 1_000, 0.99, 0.05, 4),
        (100_000, 59, 0.95, 0.05, 0),
        (100_000, 58, 0.95, 0.05, None),
    ],
)
def test_how_many_disagreements_may_be_passed(rows, sample, agreement, risk, passed):
    assert tolerated(rows, sample, Target(agreement, risk)) == passed


@pytest.mark.parametrize("rows", [0, 1, 5, 60, 100_000])
@pytest.mark.parametrize("agreement", [0.9, 0.999])
def test_the_chosen_sample_is_large_enough_to_tell(rows, agreement):
    target = Target(agreement, 0.05)
    assert tolerated(rows, size := sample_size(rows, target), target) is not None
    assert size <= min(rows, 10_000)


@pytest.mark.parametrize(
    ("confidence", "least_spared"),
    [
        (lambda ease, _: ease, 0.3),
        (lambda _, luck: luck, 0),
        (lambda ease, _: -ease, 0),
        (lambda ease, _: round(ease), 0.25),
        (lambda *_: 1, 0),
    ],
    ids=["good", "useless", "inverted", "two values", "all tied"],
)
def test_the_target_is_missed_no_more_often_than_the_risk_allows(confidence, least_spared):
    draws, target, lots = 1000, Target(0.9, 0.1), random.Random(1)
    eases = [lots.random() for _ in range(200)]
    rows = [(confidence(ease, lots.random()), lots.random() < 0.4 + 0.6 * ease) for ease in eases]
    missed = spared = 0
    for _ in range(draws):
        ranked = [((score, lots.random()), agrees) for score, agrees in rows]
        drawn = set(lots.sample(range(len(rows)), 50))
        least = cut(len(rows), [Sampled(*ranked[at]) for at in drawn], target)
        kept = [ok for at, (rank, ok) in enumerate(ranked) if rank > least and at not in drawn]
        missed += kept.count(False) > 20
        spared += len(kept) / len(rows)
    assert missed <= target.risk * draws
    assert spared / draws > least_spared


def test_equal_confidences_share_a_band():
    sample = [Sampled((score, 0), score > 0.5) for score in [0.2] + [0.9] * 18 + [1]]
    assert bands(sample) == [(0.2, 0.9, 19, 18), (1, 1, 1, 1)]


def answer(seen):
    """The small model is wrong on the rows under 20, and less sure the lower the row."""
    n, is_small = int(seen.prompt), seen.body["model"] == "small"
    return json.dumps({"team": "sales" if is_small and n < 20 else "help", "sure": n / 100})


def submit(queue, numbers, **settings):
    rows = [{"id": n, "prompt": str(n)} for n in numbers]
    settings = {"confidence": {"field": "sure"}} | settings
    return queue.submit(rows, batch="tickets", model="small", **settings)


def asked(provider, model="large"):
    return sorted(int(seen.prompt) for seen in provider.seen if seen.body["model"] == model)


@pytest.fixture
def tickets(queue, provider, monkeypatch):
    monkeypatch.setattr(escalate, "_lots", random.Random(3))
    monkeypatch.setattr(escalations, "_PAGE", 25)
    provider.default = answer
    submit(queue, range(60))
    return queue


@pytest.mark.both_databases
def test_each_job_ends_with_one_answer_and_nothing_is_bought_twice(tickets, provider):
    report = tickets.escalate("tickets", **TARGET)
    (found,) = report.escalations
    assert (report.finished, report.run.exit_status, found.ranked, found.sampled) == (
        True,
        0,
        60,
        20,
    )
    assert found.kept > 20
    assert report.run.usage.calls == len(provider.seen)
    assert report.answered_by == {"small": found.kept, "large": 60 - found.kept}
    results = list(tickets.results())
    moved = [int(r["custom_id"]) for r in results if r["model"] == "large"]
    assert asked(provider) == moved
    assert sum("sales" in r["output"] for r in results) <= 12
    assert all(r["confidence"] > found.threshold for r in results if r["model"] == "small")
    assert all(r["call_count"] == 1 + (r["model"] == "large") for r in results)
    whys = [one.why for one in tickets.escalated([r["job_id"] for r in results]).values()]
    assert (whys.count("sampled"), whys.count("unsure")) == (20, found.unsure)

    assert submit(tickets, range(60)).known == 60
    assert tickets.escalate("tickets", **TARGET).escalations == [found]
    assert tickets.escalate("tickets", **TARGET | {"agreement": 0.7}).escalations == [found]
    assert asked(provider) == moved

    submit(tickets, range(60, 90))
    _, added = tickets.escalate("tickets", **TARGET).escalations
    assert (added.ranked, added.kept) == (30, 10)
    assert [n for n in asked(provider) if n < 60] == moved

    (stricter,) = tickets.escalate("tickets", **TARGET | {"agreement": 0.99}).escalations
    assert (stricter.ranked, stricter.kept) == (found.kept + 10, 0)
    assert "Little was saved" in " ".join(stricter.sentences())
    assert asked(provider) == list(range(90))


def test_failures_and_doubts_go_on_but_refusals_and_verdicts_stay(queue, provider):
    small = {
        "0": Say("{", "output_limit"),
        "1": '{"team": "help", "sure": 0.1}',
        "2": '{"team": "mine", "sure": 0.1}',
        "3": '{"team": "help", "sure": 0.1}',
        "4": Say("", refusal="No."),
        "5": "I'm sorry, but I can't assist with that.",
    }
    provider.default = lambda seen: (
        small[seen.prompt] if seen.body["model"] == "small" else '{"team": "help", "sure": 1}'
    )
    submit(queue, small, confidence={"field": "sure", "min": 0.5})
    queue.run()
    queue.approve("2")
    queue.discard("3")
    (found,) = queue.escalate("tickets", **TARGET).escalations
    assert (asked(provider), found.unanswered, found.ranked) == ([0, 1], 2, 0)


@pytest.mark.parametrize("other", ["tiny", "large"])
def test_the_large_model_is_asked_once_about_a_row_with_several_variants(queue, provider, other):
    provider.default = answer
    rows = [{"prompt": str(n)} for n in range(4)]
    queue.submit(rows, batch="tickets", model=["small", other], confidence={"field": "sure"})
    assert queue.escalate("tickets", **TARGET).answered_by == {"large": 8}
    assert asked(provider) == [0, 1, 2, 3]


def test_a_stop_anywhere_keeps_the_sample(tickets, provider):
    tickets.run()
    reports = [tickets.escalate("tickets", limit=12, **TARGET)]
    with pytest.raises(UsageError, match=r"under way.*--agreement 0\.8"):
        tickets.escalate("tickets", **TARGET | {"agreement": 0.7})
    while not reports[-1].finished:
        reports.append(tickets.escalate("tickets", limit=12, **TARGET))
    (found,) = reports[-1].escalations
    assert [report.run.exit_status for report in reports[:2]] == [4, 4]
    assert len(set(asked(provider))) == len(asked(provider)) == 20 + found.unsure


def test_uploads_are_left_at_the_provider_and_collected_later(server, queue):  # noqa: F811
    server.default = answer
    submit(queue, range(60), via="live")
    queue.run()
    server.running = False
    options = TARGET | {"via": "batch", "agreement": 0.95}
    for _ in range(2):
        left = queue.escalate("tickets", no_wait=True, **options)
        assert (left.finished, left.run.exit_status, left.run.uploaded) == (False, 5, 20)
    server.running = True
    (found,) = queue.escalate("tickets", **options).escalations
    assert queue.status().batches[0].usage_by_via["batch"].calls == 60 - found.kept > 20


def test_a_mistyped_model_spoils_no_more_than_the_sample(tickets, provider):
    provider.default = lambda s: error(400) if s.body["model"] == "lrage" else answer(s)
    with pytest.raises(UsageError, match="lrage has not answered the sample"):
        tickets.escalate("tickets", keep_going=True, **TARGET | {"model": "lrage"})
    assert len(asked(provider, "lrage")) == 20
    (found,) = tickets.escalate("tickets", **TARGET).escalations
    assert set(asked(provider, "lrage")) <= set(asked(provider))
    assert len(asked(provider)) == 20 + found.unsure < 40


def test_what_would_waste_the_sample_is_refused_first(tickets, provider):
    tickets.submit([{"prompt": "1"}], batch="plain")
    with pytest.raises(UsageError, match="logprob"):
        tickets.escalate("plain", model="large")
    with pytest.raises(UsageError, match="They have: team, sure"):
        tickets.escalate("tickets", model="large", field="taem")
    with pytest.raises(UsageError, match="between 0 and 1"):
        tickets.escalate("tickets", model="large", agreement=95)
    assert asked(provider) == []


def test_the_large_model_is_not_asked_for_scores_that_nothing_needs(queue, provider):
    provider.default = lambda seen: Say("help", logprobs=[-0.1] * bool(seen.body.get("logprobs")))
    submit(queue, [1], confidence={"logprob": True})
    assert queue.escalate("tickets", model="large").answered_by == {"large": 1}
    assert ["logprobs" in seen.body for seen in provider.seen] == [True, False]


def test_the_command_is_priced_first_and_goes_on_after_a_kill(queue, provider, project):
    prices = "[prices]\nsmall = {input = 100, output = 100}\nlarge = {input = 2000, output = 2000}"
    project.write("batchrunner.toml", prices)
    provider.default = answer
    submit(queue, range(60), max_tokens=100)
    queue.run()
    command = ["escalate", "tickets", *(f"--{key}={value}" for key, value in TARGET.items())]
    said = project.cli(*command, "--dry-run").stderr
    assert "at least  20 jobs  about $0.72\n  at most   60 jobs  about $2.16" in said
    assert asked(provider) == []

    never = threading.Event()
    provider.default = lambda s: Say("", hold=never) if len(asked(provider)) > 5 else answer(s)
    process = project.spawn(*command, "--concurrency", 1)
    provider.wait_until(lambda: len(asked(provider)) == 6)
    process.kill()
    process.wait()
    never.set()
    provider.default = answer
    assert queue.escalate("tickets", max_cost=0, **TARGET).run.stopped_by == "budget"
    said = project.cli(*command, "--max-cost", 100).stderr
    assert "With probability 90%, at least 80% of 60 answers agree on team" in said
    assert "large alone would have cost about $2." in said
    assert len(asked(provider)) == len(set(asked(provider))) + 1  # the one that was in flight
