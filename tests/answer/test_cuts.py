import pytest

from tests.support.provider import Raw, Say, error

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
        ("context_full", "Shorten the prompt"),
        ("context_full", "Shorten the prompt"),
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


LONG = "The quick brown fox jumps over the lazy dog. " * 2000  # 20,000 tokens


@pytest.mark.parametrize(
    ("prompt", "counted", "window", "reason"),
    [
        (LONG, 2050, 4096, "context_full"),
        ("春眠不觉晓，处处闻啼鸟。" * 2000, 2050, 4096, "context_full"),  # noqa: RUF001
        (LONG, 4096, None, "prompt_cut"),
        (LONG, 4096, 128_000, "prompt_cut"),
        (LONG, 20_000, None, "finished"),
        ("-" * 40_000 + " " * 40_000, 900, 4096, "finished"),
        ("Достопримечательности города прекрасны. " * 500, 2500, 4096, "finished"),
        (LONG, 0, 4096, "finished"),
    ],
    ids=["cut", "CJK", "no window", "wrong window", "whole", "runs", "long words", "not counted"],
)
def test_an_answer_to_part_of_its_prompt_is_no_output(
    queue, provider, prompt, counted, window, reason
):
    provider.pose_as("library", context_window=window)
    provider.default = Say("Fine.", input_tokens=counted)
    queue.submit([{"id": "a", "prompt": prompt}])
    queue.run()
    result = queue.job("a").result
    assert (result["reason"], result["output"] or result["partial_output"]) == (reason, "Fine.")


@pytest.mark.parametrize(
    ("written", "reasoning", "reason"),
    [(3, 110, "finished"), (16, 110, "stop_at_limit"), (3, 13, "stop_at_limit")],
)
def test_a_limit_may_leave_reasoning_out(queue, provider, written, reasoning, reason):
    usage = {
        "prompt_tokens": 9,
        "completion_tokens": written,
        "total_tokens": 9 + written + reasoning,
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    }
    choice = {"message": {"content": "4"}, "finish_reason": "stop"}
    provider.default = Raw(200, {"choices": [choice], "usage": usage})
    queue.submit([{"id": "a", "prompt": "p"}], max_tokens=16)
    queue.run()
    assert queue.job("a").result["reason"] == reason


def test_reasoning_that_the_template_opened_is_not_output(queue, provider):
    provider.default = Say("Hm.\n</think>\n\n4")
    queue.submit([{"id": "a", "prompt": "p"}])
    queue.run()
    assert queue.job("a").result["output"] == "4"
