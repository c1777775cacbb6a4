"""A natural stop that is no whole answer: a loop, a stop at a low limit, leaked reasoning."""

import json

import pytest

from batchrunner.answer.doubts import repeats_itself
from tests.support.provider import Say

OPENING = "The committee met in March to settle the budget for the new harbour. "
AGAIN = "It was agreed that the matter would be looked into. "
VERSES = [
    f"Verse {n} tells of the {n}th winter,\nand of who went out on the ice.\n" for n in range(6)
]
REFRAIN = "So haul away, my bonny lads, and bring the old boat home\n"

LOOPS = {
    "a sentence": OPENING + AGAIN * 6,
    "that breaks off": OPENING + AGAIN * 6 + AGAIN[:17],
    "and then ends well": OPENING + AGAIN * 30 + "In short, nothing was settled that year at all.",
    "after a long answer": "".join(VERSES) * 1 + " ".join(map(str, range(900))) + AGAIN * 25,
    "a word": OPENING + "the " * 80,
    "a word and a comma": OPENING + "It was very" + ", very" * 150,
    "a mark": OPENING + "!" * 400,
    "a model's own token": OPENING + "<|im_end|>" * 60,
    "a paragraph": (OPENING + AGAIN + "\n\n") * 5,
    "a line": "I am a good bot.\n" * 30,
    "numbered": "".join(f"{n}. {AGAIN}\n" for n in range(1, 12)),
    "inside JSON": json.dumps({"summary": AGAIN * 20}),
    "Chinese": "委员会决定对此事进行调查。" * 30,
}
NO_LOOPS = {
    "a table": "| item | state |\n|---|---|\n" + "| spare part for the pump | in stock |\n" * 40,
    "HTML": "<tr><td></td><td></td><td></td></tr>\n" * 10,
    "CSV": "a,b,c\n" + "0,none,not given\n" * 60,
    "a refrain": REFRAIN.join(VERSES) + REFRAIN * 4,
    "labels": "positive\n" * 200,
    "labels in a line": ", ".join(["positive"] * 200),
    "labels apart by spaces": " ".join(["O"] * 150),
    "numbered labels": "".join(f"{n}. No personal data was found.\n" for n in range(1, 40)),
    "labels in JSON": json.dumps(
        [{"label": "spam", "why": "it sells a thing to us"}] * 40, indent=2
    ),
    "a list in JSON": json.dumps(["not enough information"] * 50),
    "zeros": json.dumps([[0.0] * 30] * 30),
    "figures": "0.5 " * 200,
    "base64": "UklGR" + "A" * 900,
    "a rule": OPENING + "\n" + "=" * 100 + "\n" + AGAIN,
    "like sentences": " ".join(f"Sentence {n} of the story." for n in range(200)),
}


@pytest.mark.parametrize(("texts", "loops"), [(LOOPS, True), (NO_LOOPS, False)])
def test_loops(texts, loops):
    assert [name for name, text in texts.items() if repeats_itself({}, text) != loops] == []


@pytest.mark.parametrize("prompt", [f"Write this 30 times: {AGAIN}", f"Copy: {AGAIN * 30}"])
def test_a_loop_that_was_asked_for_is_none(prompt):
    assert not repeats_itself({"messages": [{"role": "user", "content": prompt}]}, AGAIN * 30)


def ended(queue, provider, cases):
    """Each case: the reply, and the job's own keys."""
    for n, (reply, keys) in enumerate(cases):
        provider.script(f"{keys.get('prompt', '')}{n}", reply)
    queue.submit([{**k, "prompt": f"{k.get('prompt', '')}{n}"} for n, (_, k) in enumerate(cases)])
    queue.run()
    return list(queue.results())


def test_doubts_send_an_answer_to_review(queue, provider):
    def all_eight(text, **keys):
        return Say(text, output_tokens=8), {"max_tokens": 8, **keys}

    cases = [
        ((LOOPS["a sentence"], {}), "repeats_itself"),
        (all_eight("The capital of the country is"), "stop_at_limit"),
        (all_eight("There are three steps. 1."), "stop_at_limit"),
        (all_eight("这个国家的首都是位于"), "stop_at_limit"),
        (all_eight('{"label":"po'), "stop_at_limit"),
        (all_eight("not_spam"), "finished"),
        (all_eight("正面"), "finished"),
        (all_eight("The capital is Riga."), "finished"),
        (all_eight('{"label": "a"}'), "finished"),
        (all_eight("very good", checks=[{"pattern": "good$"}]), "finished"),
        (all_eight("very very", checks=[{"pattern": "good$"}]), "stop_at_limit"),
        (("THOUGHT: They want a sum.\n4", {}), "shows_reasoning"),
        (("THOUGHT: Add.\nACTION: sum", {"prompt": "Use Thought: and Action: lines"}), "finished"),
    ]
    results = ended(queue, provider, [case for case, _ in cases])
    assert [result["reason"] for result in results] == [reason for _, reason in cases]


def test_a_marker_of_reasoning_that_is_only_spoken_of_stays_in_the_answer(queue, provider):
    shown = "It ends with this line:\n</think>\n\nThe answer follows."
    named = "<think> opens the block, and </think> closes it."
    long = shown + "".join(f" Sentence {n} says more." for n in range(30))
    about = {"prompt": "What is </think> for?"}
    cases = [
        ((Say(shown, reasoning="Hm."), {}), shown),
        ((shown, about), shown),
        ((named, about), named),
        ((long, about | {"max_tokens": 100, "on_length": "continue"}), long),
        (("<think>Hm.</think>\nIt closes.", about), "It closes."),
        (("<think>Hm.</think>```sh\nls\n```", about), "```sh\nls\n```"),
        ((shown, {}), "The answer follows."),
        (("<thought>Hm.</thought>4", {}), "4"),
    ]
    results = ended(queue, provider, [case for case, _ in cases])
    assert [result["output"] for result in results] == [output for _, output in cases]
    assert results[-1]["reasoning"] == "Hm."
