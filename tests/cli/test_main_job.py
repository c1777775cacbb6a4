import pytest

from tests.support.provider import Say, error

pytestmark = pytest.mark.both_databases

STORY = " ".join(f"Sentence {n} of the story." for n in range(12))


@pytest.mark.parametrize("owner", ["vllm", "someone"])
def test_submit_run_continue_query(project, provider, owner):
    provider.pose_as(owner)
    provider.script("long", STORY)
    provider.script("no", Say("", refusal="I will not."))
    provider.script("flaky", Say("", drop="reset"), error(429), "Whole.")
    rows = [{"id": name, "prompt": name} for name in ("short", "long", "no", "flaky")]
    jobs = project.write("jobs.jsonl", rows)

    project.cli("submit", jobs, "--max-tokens", 20, "--on-length", "continue", "--run")

    assert project.sql(
        "select custom_id, status, reason, output from results order by position"
    ) == [
        ("short", "succeeded", "finished", "Answer to short"),
        ("long", "succeeded", "finished", STORY),
        ("no", "refused", "refused", None),
        ("flaky", "succeeded", "finished", "Whole."),
    ]
    assert len(provider.asked("no")) == 1


def test_a_cut_job_is_picked_up_later_without_buying_its_first_piece_again(queue, provider):
    provider.script("long", STORY)
    queue.submit([{"id": "a", "prompt": "long", "topic": "tales"}], max_tokens=20)
    assert queue.run().exit_status == 3
    (cut,) = queue.results()
    assert (cut["reason"], cut["output"], cut["partial_output"]) == (
        "output_limit",
        None,
        STORY[:80],
    )
    assert queue.status().batches[0].cut_at == 20

    assert queue.retry().queued == 0
    assert queue.retry(on_length="continue").inheriting == 1
    (whole,) = queue.start()

    assert (whole["output"], whole["metadata"]) == (STORY, {"topic": "tales"})
    assert [seen.so_far for seen in provider.seen].count("") == 1
    assert "".join(queue.job("a").pieces) == STORY
