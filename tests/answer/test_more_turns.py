"""Re-asks and scripted turns: each is one more call, after a whole answer."""

import pytest

from tests.support.provider import Say

CHECKS = """
def polite(text):
    if "please" not in text:
        raise ValueError("say please")
    return True

def slip(text): return txet
def quotes(text, row): return row["word"] in text and row["prompt"]
"""
JOB = [{"id": "a", "prompt": "a", "word": "apple"}]


@pytest.fixture(autouse=True)
def checks(project):
    project.write("turn_checks.py", CHECKS)
    names = ("polite", "slip", "quotes")
    project.write(
        "batchrunner.toml", "".join(f'[checks.{n}]\nfunction = "turn_checks:{n}"\n' for n in names)
    )


def by(name):
    return {"checks": [{"function": name}]}


def said(seen):
    return [(message["role"], message["content"]) for message in seen.body["messages"]]


@pytest.mark.both_databases
def test_the_model_is_shown_its_answer_and_the_checks_message(queue, provider):
    provider.script("a", Say("Give"), Say("Give, please"))
    queue.submit(JOB, on_check_failed="reask", **by("polite"))
    queue.run()

    job = queue.job("a")
    assert job.result["output"] == "Give, please"
    assert [call.kind for call in job.calls] == ["first", "reask"]
    _, answer, (role, message) = said(provider.seen[1])
    assert (answer, role) == (("assistant", "Give"), "user")
    assert "ValueError: say please" in message


@pytest.mark.parametrize(
    ("settings", "calls"),
    [
        (by("polite"), 1),
        (by("polite") | {"on_check_failed": "reask"}, 3),
        (by("polite") | {"on_check_failed": "reask", "max_reasks": 1}, 2),
        (by("slip") | {"on_check_failed": "reask"}, 1),
    ],
)
def test_how_often_a_miss_is_asked_again(queue, provider, settings, calls):
    queue.submit(JOB, **settings)

    assert queue.run().reasons == {"failed": {"check_failed": 1}}
    assert len(provider.seen) == calls


def test_retry_asks_again_without_buying_the_first_answer_twice(project, queue, provider):
    provider.script("a", Say("Give"), Say("Give, please"))
    queue.submit(JOB, **by("polite"))
    queue.run()

    project.cli("retry", "--set", "on_check_failed=reask", "--run")

    assert [call.kind for call in queue.job("a").calls] == ["first", "reask"]
    assert queue.job("a").result["output"] == "Give, please"


@pytest.mark.both_databases
def test_a_check_can_compare_the_answer_with_its_row(queue, provider):
    provider.default = lambda seen: "An apple."
    queue.submit([*JOB, {"id": "b", "prompt": "b", "word": "pear"}], **by("quotes"))
    queue.run()

    assert [result["status"] for result in queue.results()] == ["succeeded", "failed"]
