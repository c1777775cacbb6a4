"""Verdicts, retries and deletes, as events of a job's history."""

import csv
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from batchrunner import CheckFailed, InputError, UsageError
from tests.support.provider import Say, error

SORRY = "I\u2019m sorry, but I can\u2019t assist with that."
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
AT_THE_LIMIT = 20


def ask(queue, *prompts, batch="b", **settings):
    rows = [{"id": prompt, "prompt": prompt} for prompt in prompts]
    queue.submit(rows, batch=batch, max_tokens=AT_THE_LIMIT, **settings)
    queue.run()


def talk(queue, provider, *answers):
    provider.script("one", *answers)
    row = {"id": "c", "say": ["one", "two", "three"]}
    queue.submit([row], turns_field="say", max_tokens=AT_THE_LIMIT)
    queue.run()


def said(seen):
    return [message["content"] for message in seen.body["messages"]]


def ending(queue, id, **which):
    result = queue.job(id, **which).result
    return result["status"], result["reason"], result["output"] or result["partial_output"]


def test_a_refusal_in_prose_is_never_sent_again(queue, provider, project):
    provider.default = lambda seen: Say(SORRY)
    ask(queue, "plain")
    ask(queue, "checked", schema=SCHEMA, on_check_failed="reask")
    assert ending(queue, "plain") == ("review", "looks_refused", SORRY)
    assert ending(queue, "checked") == ("refused", "refused", SORRY)

    with pytest.raises(UsageError, match="never sent again"):
        queue.retry(reason="looks_refused", model="large")
    project.cli("review", "refuse", "plain")
    assert queue.retry(id=["plain", "checked"], model="large").queued == 0
    ask(queue, "plain", batch="again", reuse=True)

    assert ending(queue, "plain", batch="again") == ("refused", "marked_refused", SORRY)
    assert len(provider.seen) == 2
    assert queue.undo("plain", batch="b") == 1
    assert ending(queue, "plain", batch="b") == ("review", "looks_refused", SORRY)


def test_a_doubt_goes_to_another_model_unless_it_also_looks_refused(queue, provider):
    provider.script("unsure", Say("Maybe", output_tokens=AT_THE_LIMIT), Say("Yes."))
    provider.script("sorry", Say(SORRY, output_tokens=AT_THE_LIMIT))
    ask(queue, "unsure", "sorry", review_on=["stop_at_limit"])
    assert queue.retry(id="unsure", model="large").queued == 0  # only by its doubt's name

    assert queue.retry(reason="stop_at_limit", model="large").queued == 1
    queue.run()

    assert [(r["model"], r["output"]) for r in queue.results()] == [("large", "Yes."), ("m", None)]


@pytest.mark.both_databases
def test_a_correction_meets_the_checks_and_overruling_is_a_second_step(queue, provider, project):
    provider.script("p", Say('{"a": 1}', output_tokens=AT_THE_LIMIT))
    ask(queue, "p", schema=SCHEMA)

    refusal = project.cli("review", "approve", "p", "--text", '{"a": 1', status=2).stderr
    assert "it is not JSON" in refusal
    assert ending(queue, "p") == ("review", "stop_at_limit", '{"a": 1}')

    queue.approve("p", text='```json\n{"a": 2}\n```')
    assert ending(queue, "p") == ("succeeded", "approved", '{"a": 2}')
    assert queue.approve("p", text='{"a": "x"}', seen=queue.job("p").result, overrule=True) == 1
    assert queue.undo("p") == 1
    job = queue.job("p")
    assert (job.result["output"], job.corrected_from) == ('{"a": 2}', '{"a": 1}')
    assert [(bool(one.overruled), one.undone) for one in job.verdicts] == [
        (False, False),
        (True, True),
    ]


def test_approving_all_leaves_what_also_fails_a_check(queue, provider):
    provider.script("good", Say('{"a": 1}', output_tokens=AT_THE_LIMIT))
    provider.script("half", Say('{"a": ', output_tokens=AT_THE_LIMIT))
    ask(queue, "good", "half", schema=SCHEMA)

    with pytest.raises(CheckFailed, match="not 1 that fail"):
        queue.approve(batch="b")

    assert [result["status"] for result in queue.results()] == ["succeeded", "review"]


def test_a_sheet_is_held_to_the_checks_and_can_mark_a_refusal(queue, provider):
    provider.script("json", Say('{"a": 1}', output_tokens=AT_THE_LIMIT))
    provider.script("sorry", SORRY)
    ask(queue, "json", schema=SCHEMA)
    ask(queue, "sorry")
    queue.export("sheet.csv", status="review")
    rows = list(csv.DictReader(Path("sheet.csv").read_text("utf-8-sig").splitlines()))
    rows[0]["output"], rows[1]["review_verdict"] = "{}", "refuse"
    with open("sheet.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])

    with pytest.raises(InputError, match=r"sheet\.csv:2: .*required"):
        queue.import_verdicts("sheet.csv")
    report = queue.import_verdicts("sheet.csv", overrule=True)

    assert (report.corrected, report.refused) == (1, 1)
    assert queue.import_verdicts("sheet.csv").already == 2


def test_undo_on_a_reused_answer_gives_what_the_model_said(queue, provider):
    provider.script("p", Say("Cut sho", output_tokens=AT_THE_LIMIT))
    ask(queue, "p")
    queue.approve("p", text="Cut short.")
    ask(queue, "p", batch="copy", reuse=True, checks=[{"pattern": "Cut"}])
    assert ending(queue, "p", batch="copy") == ("succeeded", "approved", "Cut short.")

    queue.undo("p", batch="copy")

    assert ending(queue, "p", batch="copy") == ("review", "stop_at_limit", "Cut sho")


@pytest.mark.parametrize("last", [Say(" "), Say("Cut", "output_limit"), error(400)])
def test_a_retry_buys_only_the_turn_that_failed(queue, provider, last):
    talk(queue, provider, Say("1"), Say("2"), last, Say("3"))

    queue.retry(id="c")
    queue.run()

    assert queue.job("c").result["answers"] == ["1", "2", "3"]
    assert [said(seen) for seen in provider.seen[3:]] == [["one", "1", "two", "2", "three"]]


@pytest.mark.parametrize("first", [Say("Cu", "output_limit"), Say("", "refused")])
def test_a_persons_answer_lets_a_conversation_go_on(queue, provider, first):
    talk(queue, provider, first, Say("2"), Say("3"))
    assert [turn.asked for turn in queue.job("c").turns] == [True, False, False]

    queue.approve("c", text="Mine")
    queue.run()

    assert queue.job("c").result["answers"] == ["Mine", "2", "3"]
    assert said(provider.seen[-1]) == ["one", "Mine", "two", "2", "three"]


@pytest.mark.parametrize(("later", "answers"), [("keep", ["2", "3"]), ("ask", ["4", "5"])])
def test_a_doubted_turn_is_corrected_and_undone(queue, provider, project, later, answers):
    talk(queue, provider, Say("1", output_tokens=AT_THE_LIMIT), *map(Say, "2345"))
    assert queue.job("c").turn == 1

    project.cli("review", "approve", "c", "--turn", 1, "--text", "Mine", "--later", later)
    queue.run()
    assert queue.job("c").result["answers"] == ["Mine", *answers]

    queue.undo("c")
    assert [turn.answer for turn in queue.job("c").turns] == ["1", "2", "3"]
    assert ending(queue, "c") == ("review", "stop_at_limit", "3")

    project.cli("review", "approve", "c", "--turn", 1, "--text", "Mine", "--later", later)
    assert queue.job("c").result["answers"] == ["Mine", *answers]  # with no run


def test_an_undo_does_not_bring_back_what_the_checks_said_before_a_recheck(queue, provider):
    provider.default = Say("[]", output_tokens=AT_THE_LIMIT)
    row = {"id": "c", "say": ["one", "two", "three"]}
    queue.submit([row], turns_field="say", max_tokens=AT_THE_LIMIT, schema={"type": "array"})
    queue.run()
    queue.approve("c", turn=1)
    assert queue.recheck(schema={"type": "object"}).checked == 1

    queue.undo("c")

    with pytest.raises(CheckFailed):
        queue.approve("c")


def test_what_deleted_prompts_shared_leaves_the_file(queue, provider, db):
    queue.submit([{"prompt": "confidential " * 200 + str(n)} for n in range(3)], batch="b")
    queue.run()
    queue.submit([{"prompt": "still queued"}], batch="b")

    assert queue.delete(before=datetime.now(UTC) + timedelta(seconds=5)) == 3
    queue.shrink()

    assert b"confidential" not in Path(db).read_bytes()


def test_a_full_context_says_how_to_split(queue, provider):
    provider.pose_as("vllm", context_window=2048)
    provider.default = lambda seen: error(400, "Too long.", "context_length_exceeded")
    queue.submit([{"id": "p", "prompt": "word " * 5000}], max_tokens=100)
    queue.run()
    assert "submit with --split " in queue.job("p").result["detail"]


def test_a_refusal_at_an_earlier_turn_is_neither_sent_on_nor_waived(queue, provider):
    talk(queue, provider, Say(SORRY), Say(" "), Say("3"))
    assert queue.retry(id="c", model="large").queued == 0

    queue.approve("c", text="Mine")
    queue.run()

    assert (ending(queue, "c"), queue.job("c").turn) == (("review", "looks_refused", "3"), 1)
    assert queue.undo("c") == 1
    assert ending(queue, "c")[:2] == ("failed", "empty")


def test_a_marked_refusal_leaves_the_other_turns_to_be_reused(queue, provider):
    talk(queue, provider, Say("1"), Say("2"), Say(SORRY))
    queue.refuse("c")
    ask(queue, "one", reuse=True)
    assert ending(queue, "one") == ("succeeded", "finished", "1")


def test_a_refusal_that_a_wrong_check_made_is_mended_with_the_check(queue, provider):
    provider.script("p", SORRY)
    ask(queue, "p", checks=[{"pattern": "wrong"}], review_on=[])
    assert ending(queue, "p")[0] == "refused"
    queue.recheck(checks=[])
    assert ending(queue, "p") == ("succeeded", "finished", SORRY)
