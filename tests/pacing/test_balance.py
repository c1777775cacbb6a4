import math

from batchrunner.pacing.balance import AnswerRate, Rest, most_held


def test_the_last_jobs_are_shared_by_speed_and_an_untried_server_is_not_held_back():
    assert most_held([79, 20, 1], 100) == [math.inf, 10, 1]
    assert most_held([9, 0], 20)[1] == math.inf


def test_speed_counts_from_the_first_send_and_falls_while_nothing_comes():
    speed = AnswerRate()
    speed.answered(10, 12)
    speed.answered(10, 12)
    assert (speed.rate(12), speed.rate(14)) == (1, 0.5)


def test_a_rest_doubles_only_for_a_call_sent_since_it_began():
    rest = Rest()
    for _ in range(10):
        rest.failed(0, 1)
    assert [rest.most_held(now) for now in (1.9, 2)] == [0, 1]
    rest.failed(2, 2)
    assert [rest.most_held(now) for now in (3.9, 4)] == [0, 1]
    rest.end()
    assert not rest.is_due
