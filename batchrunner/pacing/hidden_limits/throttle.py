"""The rate that a model will bear, learnt from the calls that are turned away.

Each of those takes a step off the rate, and each call that passes adds a small part of one, so the
rate settles where that small part is turned away. Where much of the time goes in spells, steps are
too slow, and the rate drops at once to what got through.
"""

import math

from batchrunner.pacing.allowances import Spacing, Ticket
from batchrunner.pacing.hidden_limits.busy_spells import BusySpells, span_of

_TURNED_AWAY_SHARE = 0.03
_LARGEST_CUT = 0.1
_CUTS_A_SPELL = 2
_SLOWEST, _SLOWEST_GUESS, _FAST, _UNLIMITED = 1 / 30, 0.25, 20.0, 10_000.0  # calls a second
_FIRST_CALM, _ROUGH_CALM = 3, 4  # laps; the rougher an estimate, the brisker the rise from it
_FIRST_LAP, _SHORTEST_LAP = 8, 24  # calls
_LONG_ENOUGH_TO_PROVE = 0.5  # seconds
_MUCH_BUSY = 0.3
_ENOUGH_TO_MEASURE, _ENOUGH_TO_PROVE = 8, 16  # calls


class Throttle:
    def __init__(self, spells: BusySpells) -> None:
        self.rate = math.inf
        self.spacing = Spacing()
        self._spells = spells
        self._calm = 0.0  # laps of calls passed since one was turned away
        self._proven = 0.0  # the highest rate that got through between spells

    def depart(self, ticket: Ticket) -> None:
        if self.rate < math.inf:
            self.spacing.take(ticket.sent_at, 1 / self.rate)

    def passed(self) -> None:
        if self.rate < math.inf:
            lap = max(self.rate, _SHORTEST_LAP if self._spells.earlier else _FIRST_LAP)
            lap = min(lap, 120 * self.rate)  # a second of calls, or more, but at most two minutes
            self._calm += 1 / lap
            # The longer the calm, the likelier that the limit has lifted.
            gain = _TURNED_AWAY_SHARE * self._step() * 2 ** min(self._calm, 20)
            self.rate += min(gain, self.rate / lap)
            if self.rate > _UNLIMITED:
                self.rate = math.inf

    def pause(self, now: float, retry_after: float | None) -> None:
        self._spells.pause(now, retry_after, 1 / self.rate)
        self.spacing.due = self._spells.latest.ends

    def slow_down(self, now: float, retry_after: float | None, *, news: bool) -> None:
        self._cut(now, news=news)
        self.pause(now, retry_after)
        if news:
            self._measure()
            self._start_again_if_in_vain()
        self.rate = max(self.rate, _SLOWEST)

    def restore(self, rate: float) -> None:
        self.rate, self.spacing.due = max(self.rate, rate), -math.inf
        self._spells.forget()

    def _cut(self, now: float, *, news: bool) -> None:
        bursts, admitted_since = self._spells.latest.bursts, self._spells.admitted_since
        if self.rate == math.inf:
            self.rate, self._calm = max(_FAST, admitted_since(now - 1)), _FIRST_CALM
            self._proven = 0.0
        elif news and bursts == 1:
            # The last second alone may hold a pause, or a hiccup of this machine.
            lately = max(admitted_since(now - 1), admitted_since(now - 4) / 4)
            self.rate, self._calm = min(self.rate, max(_FAST, 1 + lately)), 0.0
        if self.rate > _FAST or (news and bursts <= _CUTS_A_SPELL):
            self.rate -= self._step()

    def _measure(self) -> None:
        spell, earlier = self._spells.latest, self._spells.earlier
        if not earlier:
            # One spell may be an outage, unless it looks like a limit on the gap between calls.
            if 0 < spell.admitted <= 2 and not self._proven:
                self._guess(spell.admitted / (spell.ends - spell.began))
            return
        span = span_of([*earlier, spell], max(_ENOUGH_TO_MEASURE, 2 * self.rate))
        telling = span.admitted >= _ENOUGH_TO_MEASURE or (spell.bursts > 1 and not self._proven)
        if telling and span.busy > _MUCH_BUSY * span.seconds and self.rate < 2 * _FAST:
            if span.admitted < _ENOUGH_TO_MEASURE:
                self._guess(span.admitted / span.seconds)
            else:
                self.rate = min(self.rate, span.admitted / span.seconds)

    def _guess(self, rate: float) -> None:
        """From a few calls, which may only have overtaken one that was turned away."""
        self.rate, self._calm = min(self.rate, max(rate, _SLOWEST_GUESS)), _ROUGH_CALM

    def _start_again_if_in_vain(self) -> None:
        """Calls turned away at half a rate that got through fail by chance, or by a new limit."""
        earlier = self._spells.earlier
        if earlier:
            span = span_of(earlier, max(_ENOUGH_TO_PROVE, 2 * self.rate))
            if span.admitted >= _ENOUGH_TO_PROVE and span.seconds >= _LONG_ENOUGH_TO_PROVE:
                self._proven = max(self._proven, span.admitted / span.seconds)
        if self.rate < min(self._proven / 2, _FAST):
            self.rate, self._proven = min(3 * self._proven, _FAST), 0.8 * self._proven
            earlier.clear()

    def _step(self) -> float:
        return min(1.0, _LARGEST_CUT * self.rate)
