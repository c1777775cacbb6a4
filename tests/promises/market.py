"""A model whose answers follow from its prompts, and the log of all that it has sold."""

from collections import Counter
from typing import NamedTuple

from tests.support.provider import Say, error, tokens, write

LIMIT = 30  # tokens a call; each costs a dollar
LATER_TURNS = ["And then?", "And last?"]
# What it does at a job's last turn. Earlier turns get whole answers.
KINDS = ["whole", "long", "refused", "sorry", "doubted", "empty", "rejected"]


class Sale(NamedTuple):
    prompt: str
    turn: int
    context: tuple  # all else that was asked


class Market:
    def __init__(self, turns):
        self.turns = turns
        self.sales = Counter()
        self.bill = 0
        self.on_sale = lambda sale: None

    def __call__(self, seen):
        messages = [message["content"] for message in seen.body["messages"]]
        turn = 1 + sum(said in LATER_TURNS for said in messages)
        sale = Sale(seen.prompt, turn, (*messages, seen.limit))
        say = self._say(seen, turn)
        self.sales[sale] += 1
        if isinstance(say, Say):
            self.bill += say.output_tokens or max(1, tokens(say.text))
        self.on_sale(sale)
        return say

    def answer(self, prompt, turn=None):
        turn = turn or self.turns
        is_long = prompt.startswith("long") and turn == self.turns
        return " ".join(f"Part {n} of turn {turn} of {prompt}." for n in range(8 if is_long else 1))

    def _say(self, seen, turn):
        text = self.answer(seen.prompt, turn)
        match seen.prompt.partition("-")[0] if turn == self.turns else "whole":
            case "refused":
                return Say("", "refused", refusal="No.")
            case "sorry":
                return Say("I'm sorry, but I can't assist with that.")
            case "doubted":
                return Say(text, output_tokens=seen.limit)
            case "empty":
                return Say(" ")
            case "rejected":
                return error(400)
        return write(text, seen)
