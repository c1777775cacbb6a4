import pytest

from tests.support.provider import Say, error

WORDS = "one two three four five six seven eight nine ten"


def test_the_four_causes_of_a_cut_answer_are_told_apart(queue, provider):
    provider.pose_as("someone", context_window=100)
    provider.script("limit", Say("Cut", "output_limit"))
    provider.script("window", Say("Cut", "output_limit", input_tokens=95, output_tokens=5))
    provider.script("too long", error(400, "This model's maximum context length is 100 tokens"))
    provider.script("stop", Say("Cut", "stop_sequence"))
    provider.script("drop", Say("Cut", drop="eof"))
    prompts = ("limit", "window", "too long", "stop", "drop")
    queue.submit([{"prompt": p} for p in prompts], max_tokens=50, max_retries=0)
    queue.run()

    expected = [
        ("output_limit", "--on-length continue"),
        ("context_full", "shorten the prompt"),
        ("context_full", "shorten the prompt"),
        ("stop_sequence", "change `stop`"),
        ("dropped", "batchrunner retry"),
    ]
    for result, (reason, fix) in zip(queue.results(), expected, strict=True):
        assert result["reason"] == reason
        assert fix in result["detail"]


@pytest.mark.parametrize("owner", ["vllm", "someone"])
def test_a_server_that_silently_trims_the_conversation_is_a_full_context(queue, provider, owner):
    provider.pose_as(owner)
    provider.script("p", Say(WORDS, "output_limit", input_tokens=90), Say("?", input_tokens=40))
    queue.submit([{"id": "a", "prompt": "p"}], on_length="continue")
    queue.run()
    job = queue.job("a")
    assert (job.result["reason"], job.result["output"]) == ("context_full", None)
    assert [call.outcome for call in job.calls] == ["output_limit", "context_full"]


def test_once_prefill_is_rejected_every_job_uses_prompt(queue, provider):
    provider.pose_as("vllm")
    provider.default = lambda seen: (
        error(400, "This model does not support assistant message prefill")
        if seen.so_far and not seen.anchor
        else WORDS
    )
    queue.submit([{"prompt": "a"}, {"prompt": "b"}], on_length="continue", max_tokens=5)
    queue.run(concurrency=1)
    assert [result["output"] for result in queue.results()] == [WORDS, WORDS]
    assert sum(bool(seen.so_far) and not seen.anchor for seen in provider.seen) == 1
