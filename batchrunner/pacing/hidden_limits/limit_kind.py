"""Whether calls are turned away for how many are in flight, or for how fast they come.

The two need different cures. Spacing wastes a limit on calls at once, since answers end unevenly,
and a small window wastes a limit on the rate.
"""

from batchrunner.pacing.allowances import Ticket

_EARLY_SPELLS = 4
_ABOUT = 0.8  # our count and the server's differ by the calls that are on the way


class LimitKind:
    def __init__(self) -> None:
        self._most = 0.0  # in flight, of those that passed
        self._chances = _EARLY_SPELLS
        self._fewest = 0  # others in flight, in this spell
        self._fewest_before: list[int] = []

    def passed(self, ticket: Ticket, in_flight: int) -> None:
        # Either count alone may include a call that was being turned away.
        self._most = max(self._most, min(ticket.in_flight, in_flight))

    def explains(self, others: int) -> bool:
        """Whether `others` in flight are about as many as the server has ever taken."""
        return others >= max(1, _ABOUT * self._most)

    def begin_spell(self, others: int, reopened_by: Ticket | None) -> None:
        """`reopened_by` is the first call admitted after the spell before, if there was one."""
        self._chances -= 1
        if reopened_by and _ABOUT * reopened_by.in_flight > self._fewest:
            self._chances = -1  # it was time that made room, and not an answer
        self._fewest_before, self._fewest = [*self._fewest_before[-1:], self._fewest], others
        if not self.explains(others):
            self._most *= 0.9

    def finds_limit(self, others: int) -> bool:
        """True once, if early spells in a row have come at the same number."""
        self._fewest = min(self._fewest, others)
        # One at a time is also how a least gap between calls looks at first.
        needed = 2 if others == 1 else 1
        again = self._fewest_before[-needed:] == [others] * needed
        if found := self._chances >= 0 and again and self.explains(others):
            self._chances = -1
        return found
