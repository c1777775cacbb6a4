"""A miss is not the end, and no call asks for more than the model can write."""

import json
from dataclasses import replace
from itertools import product

import msgspec
import pytest

from batchrunner.answer import reuse
from batchrunner.answer.bounds import longest_chain
from batchrunner.answer.seams import stem
from batchrunner.core.call import Call, Reply
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Job, Policy
from batchrunner.core.steps import Send, Turn
from tests.answer.playing import play
from tests.support.provider import Say, error, write

FIRST = "The lighthouse stood on a rock in the northern sea. Its keeper was an old woman. She"
REST = " lit the lamp."
STORY = " ".join(f"Sentence {n} of the story." for n in range(60))

REPLIES = {
    "cut": lambda send: Reply("output_limit", FIRST),
    "obeys": lambda send: Reply("finished", send.anchor + REST),
    "goes on": lambda send: Reply("output_limit", f"{send.anchor} saw {len(send.partial.text)}"),
    "skips": lambda send: Reply("finished", REST),
    "skips, cut": lambda send: Reply("output_limit", REST),
    "skips, paused": lambda send: Reply("paused", REST),
    "repeats": lambda send: Reply("finished", f"{send.anchor}{REST} {FIRST}"),
    "restarts": lambda send: Reply("finished", FIRST[:51] + " Nobody lived there."),
    "restarts, cut": lambda send: Reply("output_limit", FIRST[:51] + " Nobody"),
    "echoes": lambda send: Reply("finished", send.anchor),
    "whole": lambda send: Reply("finished", "A new story."),
    "too high": lambda send: Reply("rejected", http_status=400),
    "drops": lambda send: Reply("dropped", "Its"),
    "refuses": lambda send: Reply("refused"),
}
WHOLE = "succeeded", "finished", FIRST + REST
NO_EXPANSION = {"max_expansions": 0}

# The policy, the replies after the first cut, what each was asked by, and the ending.
# fmt: off
LADDER = {
    "the first wording": ({}, ["obeys"], [1], WHOLE),
    **{
        f"the second, after one that {miss}": ({}, [miss, "obeys"], [1, 4], WHOLE)
        for miss in ("skips", "skips, cut", "skips, paused", "repeats", "restarts", "echoes")
    },
    "a drop is no miss": ({}, ["skips", "drops", "obeys"], [1, 4, 4], WHOLE),
    "each seam has both wordings": (
        {}, ["skips", "goes on", "skips", "obeys"], [1, 4, 1, 4],
        ("succeeded", "finished", f"{FIRST} saw {len(FIRST)}{REST}"),
    ),
    "then an expansion": (
        {}, ["skips", "skips", "whole"], [1, 4, 400], ("succeeded", "finished", "A new story."),
    ),
    "which is continued in turn": ({}, ["skips", "skips", "cut", "obeys"], [1, 4, 400, 1], WHOLE),
    "a natural stop goes to review": (
        NO_EXPANSION, ["skips", "skips, cut"], [1, 4], ("review", "unverified_seam", FIRST + REST),
    ),
    "also if it repeats earlier text": (
        NO_EXPANSION, ["repeats", "repeats"], [1, 4],
        ("review", "broken_seam", f"{FIRST}{REST} {FIRST}"),
    ),
    "or is an answer of its own": (
        NO_EXPANSION, ["restarts", "restarts"], [1, 4],
        ("review", "broken_seam", FIRST[:51] + " Nobody lived there."),
    ),
    "even after an expansion that was cut": (
        {"max_continuations": 1}, ["skips", "cut"], [1, 400],
        ("review", "unverified_seam", FIRST + REST),
    ),
    "or rejected": (
        {"max_expansions": 1}, ["skips", "skips", *["too high"] * 5],
        [1, 4, 200, 175, 153, 133, 116],
        ("review", "unverified_seam", FIRST + REST),
    ),
    "but not once the answer has gone on": (
        {"max_continuations": 2, **NO_EXPANSION}, ["echoes", "goes on"], [1, 4],
        ("failed", "continuation_limit", f"{FIRST} saw {len(FIRST)}"),
    ),
    "without one the job fails": (
        NO_EXPANSION, ["skips, cut", "restarts, cut"], [1, 4], ("failed", "no_progress", FIRST),
    ),
    "a refusal ends it": ({}, ["skips", "refuses"], [1, 4], ("refused", "refused", FIRST)),
    "the job's own review_on wins": ({"review_on": ("broken_seam",)}, ["skips"], [1], WHOLE),
}
# fmt: on


@pytest.mark.parametrize(("failed_chains", "status"), [(0.1, "failed"), (0.3, "succeeded")])
def test_a_chain_at_its_bound_expands_if_the_models_prompts_often_fail(failed_chains, status):
    script = iter(["cut", "goes on", "goes on", "whole"])
    job = Job({"max_tokens": 100}, Policy(on_length="continue", max_continuations=2))
    traits = Traits(failed_chains=failed_chains)

    ending, _ = play(job, traits, lambda send: REPLIES[next(script)](send))

    assert ending.status == status


@pytest.mark.parametrize(("policy", "replies", "asked", "end"), LADDER.values(), ids=LADDER)
def test_the_ladder(policy, replies, asked, end):
    script = iter(["cut", *replies])
    job = Job({"max_tokens": 100}, Policy(on_length="continue", **policy))
    ending, sends = play(job, Traits(), lambda send: REPLIES[next(script)](send))
    assert [send.wording or send.max_tokens for send in sends[1:]] == asked
    assert (ending.status, ending.reason, ending.text) == end


@pytest.mark.parametrize("text", ["```python\ndef one():\n    return", "| a | b |\n|---|---|\n| 1"])
def test_code_and_tables_have_wordings_of_their_own(text):
    job = Job({}, Policy(on_length="continue", **NO_EXPANSION))
    _, sends = play(
        job, Traits(), lambda send: Reply("output_limit", "?" if send.partial else text)
    )
    assert [send.wording for send in sends[1:]] == [2, 3]


def test_a_conversation_goes_on_from_an_answer_without_proof_and_keeps_the_doubt():
    script = iter(["cut", "skips", "skips", "whole"])
    job = Job({"turns": ["And?"]}, Policy(on_length="continue", **NO_EXPANSION))
    ending, sends = play(job, Traits(), lambda send: REPLIES[next(script)](send))
    assert sends[-1].turns[0].text == FIRST + REST
    assert (ending.reason, ending.text) == ("unverified_seam", "A new story.")


@pytest.mark.parametrize("stored", [None, "missed"])
@pytest.mark.parametrize(("policy", "cause"), [(Policy(), "missed"), (Policy(review_on=()), None)])
def test_a_reused_piece_is_judged_by_the_job_that_takes_it(stored, policy, cause):
    call = Call(Reply("finished", REST, cause=stored), method="prompt", anchor=FIRST)
    send = Send("continuation", partial=Turn(FIRST, Reply("output_limit")), method="prompt")
    copy = reuse.copy(reuse.Stored(1, "a/b", True, call), Job({}, policy), send, 0.0)
    assert copy.reply.cause == cause


def capped_at(cap, words):
    def model(send):
        if (send.max_tokens or 0) > cap:
            return Reply("rejected", http_status=400, error=words)
        text = send.anchor + STORY[len(stem(send.partial.text)) if send.partial else 0 :]
        piece = text[: 4 * (send.max_tokens or cap)]
        outcome = "finished" if piece == text else "output_limit"
        return Reply(outcome, piece, output_tokens=len(piece) // 4)

    return model


@pytest.mark.parametrize("limit", [None, 100])
def test_a_cut_at_the_cap_is_continued_at_the_cap(limit):
    job = Job({"max_tokens": limit}, Policy(on_length="continue"))
    ending, sends = play(job, Traits(), capped_at(100, "No."))
    assert (ending.reason, ending.text) == ("finished", STORY)
    assert {send.max_tokens for send in sends} == {limit}


def test_room_for_the_anchor_is_given_up_if_the_cap_has_none():
    job = Job({"max_tokens": 24}, Policy(on_length="continue", max_continuations=50))
    ending, sends = play(job, Traits(), capped_at(24, "No."))
    assert (ending.reason, ending.text) == ("finished", STORY)
    assert sum(send.max_tokens > 24 for send in sends) <= 3


@pytest.mark.parametrize(
    ("limit", "cap", "words", "asked", "reason"),
    [
        (100, 9000, "", [100, 400], "finished"),
        (200, 400, "max_tokens: 800 > 400, the most allowed", [200, 800, 400], "finished"),
        (130, 400, "No.", [130, 520, 455, 398], "finished"),
        (
            200,
            200,
            "at most 200 tokens",
            [200, 800, 700, 612, 535, 468, 409, 357],
            "continuation_limit",
        ),
    ],
)
def test_an_expansion_finds_the_cap(limit, cap, words, asked, reason):
    job = Job({"max_tokens": limit}, Policy(on_length="expand"))
    ending, sends = play(job, Traits(), capped_at(cap, words))
    assert ([send.max_tokens for send in sends], ending.reason) == (asked, reason)


@pytest.mark.parametrize("on_length", ["fail", "continue", "expand"])
def test_no_chain_passes_the_bound_of_a_dry_run(on_length):
    job = Job({"max_tokens": 20}, Policy(on_length, max_continuations=4))
    bound = [limit for _, limit in longest_chain(job, Traits(), 10, 20, 0, 0)]
    for replies in product(["goes on", "skips, cut"], repeat=4):
        script = iter(replies)
        _, sends = play(
            job,
            Traits(),
            lambda send, it=script: REPLIES[next(it) if send.partial else "cut"](send),
        )
        assert len(sends) <= len(bound)
        assert sum(send.max_tokens for send in sends) <= sum(bound)


def test_a_missed_piece_is_stored_but_is_no_part_of_the_output(queue, provider):
    provider.script("a", STORY, Say("Sorry, what?"), STORY)
    queue.submit([{"id": "a", "prompt": "a"}], max_tokens=250, on_length="continue")
    queue.run()

    job = queue.job("a")
    assert (job.result["output"], job.calls[1].text) == (STORY, "Sorry, what?")


def test_a_join_without_proof_can_be_read_and_approved(queue, provider):
    provider.script("a", Say(FIRST, "output_limit"), Say(REST))
    queue.submit([{"id": "a", "prompt": "a"}], on_length="continue", **NO_EXPANSION)
    queue.run()
    job = queue.job("a")
    assert (job.result["reason"], job.pieces) == ("unverified_seam", [FIRST, REST])

    queue.approve(id="a")

    job = queue.job("a")
    assert (job.result["output"], job.corrected_from) == (FIRST + REST, None)


def test_a_cap_that_one_job_met_spares_the_others(queue, provider):
    too_high = error(400, "max_tokens is too large: 1000. This model supports at most 400.")
    provider.default = lambda seen: too_high if seen.limit > 400 else write(STORY, seen)
    queue.submit([{"id": id, "prompt": id} for id in "abc"], max_tokens=250, on_length="expand")
    queue.run(concurrency=1)

    assert [result["output"] for result in queue.results()] == [STORY] * 3
    assert [seen.limit for seen in provider.seen].count(1000) == 1


def test_advice_says_that_json_is_asked_for_again(queue, provider):
    provider.default = lambda seen: write(json.dumps({"story": STORY}), seen)
    rows = [{"id": "a", "prompt": "a", "response_format": {"type": "json_object"}}]
    queue.submit([*rows, {"id": "b", "prompt": "b"}], max_tokens=250)
    queue.run()
    says_so = ["again from the start" in result["detail"] for result in queue.results()]

    report = queue.retry(on_length="continue")
    queue.run()

    assert (says_so, report.starting_again, report.inheriting) == ([True, False], 1, 1)
    assert [queue.job(id).calls[1].kind for id in "ab"] == ["expansion", "continuation"]


def test_an_expansion_leaves_room_for_the_prompt():
    job = Job({"max_tokens": 1000}, Policy(on_length="expand"))
    replies = iter([Reply("output_limit", FIRST, input_tokens=500), Reply("finished", FIRST)])
    _, sends = play(job, Traits(context_window=4096), lambda _: next(replies))
    assert sends[1].max_tokens == 3596


LONG = " ".join(f"Sentence {n:03} of a story." for n in range(112)).ljust(2799, "x")  # 700 tokens


def bought(queue, provider, model, concurrency=None, **settings):
    """The tokens bought for 200 answers, against the least: the cut piece, and then the whole."""
    provider.default = model
    queue.submit([{"id": n, "prompt": f"p{n}"} for n in range(200)], max_tokens=200, **settings)
    queue.run(concurrency=concurrency)
    results = list(queue.results())
    assert {result["output"] for result in results} == {LONG}
    return sum(result["output_tokens"] for result in results) / (200 * 900)


def starts_over(seen):
    return write(LONG, replace(seen, so_far="", anchor=None))


def test_an_expansion_buys_the_least(queue, provider):
    assert bought(queue, provider, starts_over, on_length="expand") == 1


def test_a_batch_learns_that_its_model_cannot_continue_and_a_few_jobs_still_try(queue, provider):
    assert bought(queue, provider, starts_over, on_length="continue") <= 1.15
    assert (
        0
        < len(
            {seen.prompt for seen in provider.seen if seen.so_far and int(seen.prompt[1:]) >= 100}
        )
        < 20
    )


def test_jobs_in_flight_together_leave_it_to_a_few_to_find_out(queue, provider):
    assert bought(queue, provider, starts_over, 200, on_length="continue") <= 1.15


def test_a_model_that_can_continue_is_never_made_to_start_again(queue, provider):
    def needs_the_second_wording(seen):
        return starts_over(seen) if "cut off" in str(seen.body) else write(LONG, seen)

    provider.default = needs_the_second_wording
    queue.submit([{"prompt": f"p{n}"} for n in range(20)], max_tokens=400, on_length="continue")
    assert queue.run(concurrency=2).statuses == {"succeeded": 20}
    assert max(seen.limit for seen in provider.seen) < 800


@pytest.mark.parametrize("fixed", [Traits(max_output_tokens=100), Traits(method="prefill")])
def test_what_was_learnt_changes_nothing_where_it_cannot_help(fixed):
    job = Job({"max_tokens": 100}, Policy(on_length="continue"))
    traits = msgspec.structs.replace(fixed, failed_chains=1.0)
    ending, sends = play(job, traits, capped_at(100, "No."))
    assert (ending.text, {send.kind for send in sends}) == (STORY, {"first", "continuation"})


def test_an_expansion_goes_as_high_as_the_budget_allows(queue, provider):
    provider.default = starts_over
    queue.submit([{"prompt": "p"}], max_tokens=200, on_length="expand", max_expansions=6)
    assert queue.run(max_total_tokens=2000).statuses == {"succeeded": 1}
    first, expansion = provider.seen
    assert 1200 <= expansion.limit < 2000 - first.limit


def test_an_answer_that_was_whole_at_a_lower_limit_is_reused(queue, provider):
    provider.default = starts_over
    for batch, bound in (("low", 2), ("high", 4)):
        settings = {"max_tokens": 200, "on_length": "expand", "max_expansions": bound}
        queue.submit([{"prompt": "p"}], batch=batch, reuse=True, **settings)
        assert queue.run().statuses == {"succeeded": 1}
    assert [seen.limit for seen in provider.seen] == [200, 800]
