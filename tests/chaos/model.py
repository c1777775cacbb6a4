"""The soak's model. It knows each job's right answer, and logs every call that it is sold."""

import random
import time
from dataclasses import dataclass, replace

from tests.support.provider import Say, write

LIMIT = 24  # tokens a call, which makes chains of two to four


@dataclass
class Sale:
    id: str
    worker: str  # each has a key of its own
    job: str
    at: float
    start: int  # the stretch of the answer that this call wrote
    end: int
    cut: bool


def key_in(headers):
    """A line of an upload has none."""
    return (headers.get("Authorization") or headers.get("x-api-key", "")).rpartition(" ")[2]


class Model:
    def __init__(self, seed, jobs):
        self._random = dice = random.Random(seed)
        self.answers = {f"job{n}": self._answer(dice) for n in range(jobs)}  # None: it refuses
        self.log = []
        self.answered = set()
        self.last_seen = {}
        self.cuts_ordered = 0
        self._cuts = 0

    def __call__(self, seen):
        answer, worker = self.answers[seen.prompt], key_in(seen.headers)
        say = write(answer, seen) if answer else Say("", "refused")
        echo = len(seen.anchor or "")
        if say.ending == "output_limit" and seen.so_far + say.text[echo:] == answer:
            # Nothing could prove that answer whole, so it would rightly be bought again.
            say = replace(say, text=say.text[:-3])
        cut = self._cuts < self.cuts_ordered and len(say.text) > echo + 1
        if cut:
            self._cuts += 1
            kept = self._random.randrange(echo + 1, len(say.text))
            say = Say(say.text[:kept], drop=self._random.choice(["reset", "eof"]))
        elif say.ending in ("finished", "refused"):
            self.answered.add(seen.prompt)
        start = len(seen.so_far)
        end = start + len(say.text[echo:].rstrip()) if answer else 1
        sale = Sale(str(len(self.log)), worker, seen.prompt, time.time(), start, end, cut)
        self.log.append(sale)
        self.last_seen[worker] = sale.at
        return replace(say, delay=self._random.uniform(0, 0.05), headers={"x-request-id": sale.id})

    @staticmethod
    def _answer(dice):
        words = [f"{dice.getrandbits(20):x}" for _ in range(dice.randint(20, 55))]
        return None if dice.random() < 0.05 else " ".join(words) + "."
