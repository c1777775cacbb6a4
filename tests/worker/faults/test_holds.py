"""Replies that arrive out of the order in which their calls were sent."""

from batchrunner.core.call import Call, Reply
from batchrunner.core.job import Lane
from batchrunner.pacing.holds import Holds

LANE = Lane("b", "default", "m")


def passed(sent):
    return Call(Reply("finished"), started_at=sent)


def failed(sent, status=500):
    return Call(Reply("server_error", http_status=status), started_at=sent)


def forbidden(sent):
    return Call(Reply("blocked", http_status=403, cause="forbidden"), started_at=sent)


def after(*calls):
    holds = Holds("default", "KEY", "URL")
    for job_id, call in enumerate(calls):
        holds.observe(job_id, LANE, call, None)
    return holds


def test_only_a_call_sent_after_the_errors_began_lifts_a_pause():
    outage = [failed(100 + n) for n in range(20)]

    assert after(*outage, passed(99)).on(LANE)
    assert not after(*outage, passed(101)).on(LANE)


def test_a_server_whose_finish_reason_is_unknown_pauses_the_batch():
    odd = [Call(Reply("unknown_finish", finish_reason="done"), started_at=n) for n in range(20)]

    assert "finish reason done" in after(*odd).on(LANE)


def test_errors_that_differ_or_have_a_pass_between_them_pause_nothing():
    assert not after(*(failed(n, 500 + n % 2) for n in range(40))).on(LANE)
    assert not after(*[failed(1)] * 19, passed(0), *[failed(2)] * 19).on(LANE)


def test_a_slow_answer_from_before_a_revocation_blames_no_job():
    first = [forbidden(100) for _ in range(5)]
    holds = after(*first, passed(90))
    second = forbidden(120)

    holds.observe(0, LANE, second, first[0])

    assert second.reply.outcome == "blocked"
    assert "forbids the model" in holds.on(LANE)
