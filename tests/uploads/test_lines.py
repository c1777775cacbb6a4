"""A line is a call like any other, at every provider."""

import json

import pytest

from tests.support.provider import Say, error
from tests.uploads.helpers import PROVIDERS, SHAPES, configure, endings, once_each, submit

LONG = "One two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen."


@pytest.mark.parametrize("name", PROVIDERS)
def test_every_kind_of_line_ends_as_a_live_call_would(name, server, queue, project):
    configure(server, name)
    server.script("long", LONG)
    server.script("refuse", Say("", "refused"))
    server.script("bad", error(400, "Unknown field."))
    submit(queue, ["plain", "long", "refuse", "bad"], max_tokens=16, on_length="continue")

    report = queue.run()

    assert endings(queue) == {
        "plain": ("succeeded", "finished"),
        "long": ("succeeded", "finished"),
        "refuse": ("refused", "refused"),
        "bad": ("failed", "rejected"),
    }
    assert queue.job("long").result["output"] == LONG
    assert "Unknown field." in queue.job("bad").result["detail"]
    assert queue.job("plain").result["cost_usd"] == pytest.approx((10 + 4) / 1000 / 2)
    assert (server.sizes, server.seen, server.deletable) == ([4, 1], [], {})
    assert project.sql("select via, count(*) from calls group by via") == [("batch", 5)]
    assert (report.exit_status, report.usage.calls) == (3, 5)
    assert queue.status().batches[0].uploads == []


@pytest.mark.parametrize("name", SHAPES[:3])
def test_an_expired_batch_keeps_its_finished_lines(name, server, queue):
    configure(server, name)
    server.plans.append((4, "expired"))
    submit(queue, 6, on_busy="fail", max_retries=0)

    report = queue.run()

    assert (report.statuses, server.sizes) == ({"succeeded": 6}, [6, 2])
    assert server.bought == once_each(6)
    assert [call.outcome for call in queue.job("p5").calls] == ["busy", "finished"]
    assert queue.job("p5").result["usage_complete"]


def test_a_line_that_is_never_answered_is_given_up(server, queue):
    configure(server, "gemini")
    server.plans.extend([(0, "expired")] * 9)
    submit(queue, 1)

    queue.run()

    assert (endings(queue), server.sizes) == ({"p0": ("failed", "unanswered")}, [1] * 5)


@pytest.mark.both_databases
def test_odd_lines_spoil_no_others(server, queue, no_lag):
    def spoil(rows):
        server.edit_results = lambda rows: rows
        stranger = rows[0] | {"custom_id": "someone-1"}
        return [b"not json", b"[]", b"", stranger, *rows[2:], rows[2]]

    server.edit_results = spoil
    submit(queue, 5)

    report = queue.run()

    assert (report.statuses, server.sizes) == ({"succeeded": 5}, [5, 2])
    assert [len(queue.job(f"p{n}").calls) for n in range(5)] == [1, 1, 1, 2, 2]


def test_tools_and_reasks_go_out_in_the_next_upload(server, queue, project):
    project.write("shop_for_uploads.py", 'def stock(item: str):\n    """Count."""\n    return 7\n')
    configure(server, tables='[tools.stock]\nfunction = "shop_for_uploads:stock"')
    server.script("tool", Say("", "tool_use", tool_calls=[("stock", '{"item": "a"}')]), "7")
    server.script("check", "seven", "7")
    checks = [{"pattern": "^[0-9]+$"}]
    submit(queue, ["tool", "check"], use_tools=["stock"], checks=checks, on_check_failed="reask")

    report = queue.run()

    assert (report.statuses, server.sizes, server.seen) == ({"succeeded": 2}, [2, 2], [])
    last = {seen.prompt: seen.body["messages"][-1] for seen in server.sold}
    assert (last["tool"]["role"], json.loads(last["tool"]["content"])) == ("tool", 7)
    assert [call.kind for call in queue.job("check").calls] == ["first", "reask"]


def test_the_config_sets_another_discount(server, queue):
    configure(server, more="batch_discount = 0.2")
    submit(queue, ["plain"])

    assert queue.run().usage.cost_usd == pytest.approx((10 + 4) / 1000 * 0.8)


def test_spent_credit_in_lines_holds_the_batch_and_keeps_the_rest(server, queue):
    configure(server, "anthropic")
    server.script("p1", error(400, "Your credit balance is too low to access the API."), "Now.")
    submit(queue, 2)

    report = queue.run()

    assert (report.exit_status, report.statuses, server.sizes) == (4, {"succeeded": 1}, [2])
    assert "out of credit" in report.holds[0]
    assert queue.run().statuses == {"succeeded": 1}


def test_a_server_without_the_routes_is_never_called_live(server, queue):
    server.has_batches = False
    submit(queue, 101)

    report = queue.run()

    assert (report.exit_status, report.remaining, server.seen) == (4, 101, [])
    assert "has no Batch API" in report.holds[0]
    assert queue.status().batches[0].holds == report.holds
    queue.retry("b", via="live")
    assert queue.run().statuses == {"succeeded": 101}


def test_lines_mark_the_start_that_they_share(server, queue):
    configure(server, "anthropic")
    rows = [{"prompt": f"p{n}"} for n in range(3)]
    queue.submit(rows, system="Be brief.\n" * 300, via="batch", cache_prompt=True)

    assert queue.run().statuses == {"succeeded": 3}
    assert all("cache_control" in seen.body["system"][0] for seen in server.sold[1:])


def test_a_field_that_the_model_does_not_take_is_mended_in_the_next_upload(server, queue):
    said = "Unsupported parameter: 'max_tokens' is not supported with this model. "
    said += "Use 'max_completion_tokens' instead."
    server.default = lambda seen: error(400, said) if "max_tokens" in seen.body else "OK"
    configure(server, "unknown")
    submit(queue, 2, max_tokens=50)

    assert (queue.run().statuses, server.sizes) == ({"succeeded": 2}, [2, 2])
