"""Gaps between the first calls, so that a limit can show before many have run into it."""

import math

from batchrunner.pacing.allowances import Ticket

_ROUNDS_END = (2, 4, 8, 16, 24, 32)  # with these calls
_FIRST_GAP = 0.06
_SHORTEST_GAP, _LONGEST_GAP = 0.01, 0.25
_PROOF = 8  # calls admitted; a slow limit would have shown by then


class FirstCalls:
    """They leave in small rounds, and start again from one if a call is turned away."""

    def __init__(self, *, stagger: bool) -> None:
        self.due = -math.inf
        self._gap = _FIRST_GAP * stagger
        self._place = self._turned_away = 0
        self._alone = False

    def depart(self, ticket: Ticket) -> None:
        self._place += 1
        if self._alone or self._place in _ROUNDS_END:
            self.due, self._alone = ticket.sent_at + self._gap, False

    def turned_away(self, ticket: Ticket, now: float) -> None:
        self._turned_away += 1
        self._gap, self._alone = _SHORTEST_GAP, True
        if ticket.number - self._turned_away < _PROOF:
            self._place = 0
            self._gap = min(max(self._gap, 2 * (now - ticket.sent_at)), _LONGEST_GAP)
