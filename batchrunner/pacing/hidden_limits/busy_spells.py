"""The record of which calls a server took, and how long to pause when it takes none.

A burst is the calls turned away that had all left before the first of them came back. A busy
spell is a run of bursts with no call admitted between them.
"""

import random
from collections import deque
from collections.abc import Sequence
from itertools import islice, pairwise

from msgspec import Struct

from batchrunner.pacing.allowances import Ticket

_FIRST_PAUSE, _LONGEST_PAUSE = 0.025, 15.0
_SHORT_WAIT, _LONG_WAIT = 2.0, 60.0
# Calls turned away in a row that bad jobs do not explain. A file may have many at its top.
_SEVERAL, _MANY = 6, 20
_FEW = 2


class Spell(Struct, gc=False):
    began: float
    ends: float  # with its latest pause
    admitted: int  # since the spell before
    bursts: int = 0
    calls: int = 0


class Span(Struct, gc=False):
    """From the end of one spell to the end of a later one, when a limit had nothing saved up."""

    admitted: int = 0
    seconds: float = 0.0
    busy: float = 0.0  # seconds


class BusySpells:
    def __init__(self, jitter: random.Random) -> None:
        self.latest = Spell(0.0, 0.0, 0)
        self.earlier: deque[Spell] = deque(maxlen=64)
        self._jitter = jitter
        self._sent: deque[Ticket] = deque(maxlen=4096)
        self._burst_ends = 0  # the last call that left before the latest bad news came
        self._counted = 0  # the last call that a spell has accounted for
        self._turned_away = 0
        self._believed = 0.0  # the longest Retry-After that proved to bind every job

    @property
    def none_admitted(self) -> bool:
        return not (self.latest.admitted or self.earlier)

    @property
    def beyond_doubt(self) -> bool:
        """Whether the latest spell is more than bad jobs in a row would make."""
        needed = _MANY if self.none_admitted else _SEVERAL
        return self.is_slow_from_the_start or (
            self.latest.bursts > 1 and self.latest.calls >= needed
        )

    @property
    def is_slow_from_the_start(self) -> bool:
        """Whether a call or two have got through, and several have not."""
        admitted = self._sent[-1].number - self._turned_away
        return self.latest.bursts > 0 and 0 < admitted <= _FEW and self._turned_away >= _SEVERAL

    def depart(self, ticket: Ticket) -> None:
        self._sent.append(ticket)

    def first_admitted_before(self, ticket: Ticket) -> Ticket | None:
        """The call that ended the spell before the one that `ticket` began."""
        place = ticket.number - self.latest.admitted - self._sent[0].number
        return self._sent[place] if self.earlier and place >= 0 else None

    def admitted_before(self, ticket: Ticket) -> int:
        """Since the latest burst. A call that left during it proves nothing by getting through."""
        return self._admitted_between(max(self._counted, self._burst_ends), ticket.number)

    def note(self, ticket: Ticket, now: float) -> bool:
        """Take in a call turned away. Return whether it is news, and not the rest of a burst."""
        self.disregard(ticket)
        # After `forget` there is no spell to add to, though the rest of a burst may yet come in.
        if news := ticket.number > self._burst_ends or not self.latest.bursts:
            self._count_admitted(self._burst_ends + 1)  # they left before the latest spell ended
            if self.admitted_before(ticket) or not self.latest.bursts:
                self.earlier += [self.latest] * bool(self.latest.bursts)
                self.latest = Spell(now, max(now, self.latest.ends), 0)
            self.latest.bursts += 1
            self._burst_ends = self._sent[-1].number
        self.latest.calls += 1
        self._count_admitted(ticket.number)
        return news

    def disregard(self, ticket: Ticket) -> None:
        """Count a call as turned away, and conclude nothing about the others."""
        ticket.turned_away = True
        self._turned_away += 1

    def pause(self, now: float, retry_after: float | None, interval: float) -> None:
        """`interval` is the time between calls, which is 0 until a limit is known."""
        spell = self.latest
        if retry_after and self._binds_all(retry_after, limited=interval > 0):
            self._believed = max(self._believed, retry_after)
            # Other workers were told the same time.
            pause = retry_after + self._jitter.uniform(0, min(0.05 * retry_after, 1.0))
        else:
            pause = max(_FIRST_PAUSE, interval / 2)
            likely_a_limit = self.beyond_doubt or self.earlier or 0 < spell.admitted <= _FEW
            if (retry_after or 0) <= _SHORT_WAIT and likely_a_limit:
                last = self.earlier[-1].ends - self.earlier[-1].began if self.earlier else 0.0
                # Each doubles the spell. A first one that follows many calls may well be a minute.
                growth = 2 if self.earlier or spell.admitted <= _FEW else 3
                pause = max(pause, last / 8) + (growth - 1) * (now - spell.began)
            pause = min(pause, _LONGEST_PAUSE) * self._jitter.uniform(0.9, 1.0)
        spell.ends = max(spell.ends, now + pause)

    def forget(self) -> None:
        self.latest, self._believed = Spell(0.0, 0.0, 1), 0.0
        self.earlier.clear()

    def admitted_since(self, then: float) -> int:
        count = 0
        for ticket in reversed(self._sent):
            if ticket.sent_at < then:
                break
            count += not ticket.turned_away
        return count

    def _count_admitted(self, before: int) -> None:
        self.latest.admitted += self._admitted_between(self._counted, before)
        self._counted = max(self._counted, before - 1)

    def _admitted_between(self, after: int, before: int) -> int:
        """By the calls' numbers. They are counted one by one, since some overtake others."""
        first, last = (max(0, number - self._sent[0].number) for number in (after + 1, before))
        return sum(not one.turned_away for one in islice(self._sent, first, max(first, last)))

    def _binds_all(self, retry_after: float, *, limited: bool) -> bool:
        """A Retry-After may be meant for one job alone, so other jobs are asked first."""
        spell = self.latest
        # "1" is the least that it can say. From a server that takes several calls a second, that
        # means "soon".
        if retry_after == 1 and spell.bursts < 5 and self.admitted_since(spell.began - 1) >= 2:
            return False
        if limited and retry_after <= max(_SHORT_WAIT, 2 * self._believed):
            return True
        return self.beyond_doubt and (retry_after <= _LONG_WAIT or spell.calls >= _MANY)


def span_of(spells: Sequence[Spell], admitted: float) -> Span:
    """The shortest to the last spell with that many calls, of which that spell is at most half."""
    span, last = Span(), spells[-1]
    for later, spell in pairwise(reversed(spells)):
        span.admitted += later.admitted
        span.busy += later.ends - later.began
        span.seconds = last.ends - spell.ends
        if span.admitted >= admitted and span.seconds >= 2 * (last.ends - last.began):
            break
    return span
