"""How many calls a model should have in flight: a window that finds the limit by itself.

It doubles with each lap, a window's worth of answers, until one of three things stops it: the
server turns a call away, a lap with more in flight is no faster, or calls wait so long in the
server's own queue that they near their timeout.
"""

import math

from msgspec import Struct

START = 16
DEFAULT_CEILING = 1024
_BACKOFF = 0.8

_FIRST_CALM = 3
_SHORTEST_LAP = 16
_FIRST_REST, _LONGEST_REST = 2, 32  # laps between tries at a larger window


class _Lap(Struct, gc=False):
    size: float  # the window at its start
    began: float
    answers: int = 0
    peak: int = 0  # in flight
    rate: float = 0.0  # answers a second, once it is over


class Window:
    def __init__(self, ceiling: int, timeout: float, *, fixed: bool) -> None:
        """A `fixed` window starts at its ceiling, and leaves it only for calls turned away."""
        self.ceiling = ceiling
        self._size = float(ceiling if fixed else min(START, ceiling))
        self._fixed = fixed
        self._timeout = timeout
        self._calm = math.inf  # laps since a call was turned away
        self._fastest = math.inf  # seconds a token
        self._lap: _Lap | None = None
        self._to_beat: _Lap | None = None
        self._cap = math.inf
        self._resting = 0
        self._next_rest = _FIRST_REST

    @property
    def slots(self) -> int:
        return max(1, min(int(self._size), self.ceiling))

    def passed(self, sent_at: float, now: float, tokens: int, in_flight: int) -> None:
        lap = self._lap = self._lap or _Lap(self._size, sent_at)
        lap.answers += 1
        lap.peak = max(lap.peak, in_flight)
        length = max(lap.size, _SHORTEST_LAP)
        self._calm += 1 / length

        queued = 0.0 if self._fixed else self._time_queued(now - sent_at, tokens, in_flight)
        if queued > self._timeout / 4:
            self._size = max(2.0, min(self._size - 1, in_flight * self._timeout / 4 / queued))
        elif queued < self._timeout / 8:
            # One more for each lap at first, and for each answer once the calm has lasted.
            step = min(1.0, 2 ** min(self._calm, 20) / max(self._size, 12))
            # A window that is not in use has proved nothing.
            most = min(self.ceiling, self._cap, 2 * lap.peak + 1)
            self._size = max(self._size, min(self._size + step, most))

        if lap.answers >= length and now > lap.began:
            lap.rate = lap.answers / (now - lap.began)
            if not self._fixed:
                self._judge(lap)
            self._lap = _Lap(self._size, now)

    def turned_away(self, in_flight: int) -> None:
        """Call once for each burst. `in_flight` are the others, which the server may yet take."""
        kept = max(in_flight + self._size % 1, _BACKOFF * self._size)
        self._size = max(1.0, min(self._size, kept))
        # The first time may be only the burst that doubling makes, so the rise resumes briskly.
        self._calm = 0.0 if self._calm < math.inf else _FIRST_CALM
        self._lap = self._to_beat = None
        self._cap, self._resting = math.inf, 0

    def shrink_to(self, slots: int) -> None:
        self._size = slots
        self.turned_away(slots)

    def restore(self, slots: int) -> None:
        """Undo what calls that were turned away for no limit have done."""
        if slots > self._size:
            self._size, self._calm = slots, max(self._calm, 2 * _FIRST_CALM)

    def timed_out(self, in_flight: int) -> None:
        """A call got no output in all its time, perhaps for waiting behind the others."""
        if not self._fixed:
            self._size = max(1.0, min(self._size, in_flight / 2))

    def _time_queued(self, seconds: float, tokens: int, in_flight: int) -> float:
        """All of a call's time, if the server seems to work on only a few calls at once."""
        pace = seconds / (tokens + 10)  # a short answer's time is mostly overhead
        self._fastest = min(self._fastest * 1.001, pace)
        return seconds if pace > self._fastest * max(4, in_flight / 8) else 0.0

    def _judge(self, lap: _Lap) -> None:
        """Go back to the smaller window if the larger was no faster, and try again later."""
        before = self._to_beat
        if self._resting:
            self._resting -= 1
            self._to_beat = lap
            if not self._resting:
                self._cap = 2 * self._size
        elif lap.peak < 0.9 * int(lap.size):  # something else held it back
            self._to_beat, self._cap = None, math.inf
        elif before is None or lap.size < before.size:
            self._to_beat = lap
        elif lap.size >= 1.5 * before.size:
            noise = min(0.3, max(0.1, 1.5 / math.sqrt(before.answers)))
            if lap.rate > before.rate * (1 + noise):
                self._to_beat, self._next_rest = lap, _FIRST_REST
                # Where the gains are thinning, measure the next size before going past it.
                self._cap = math.inf if lap.rate > 1.6 * before.rate else 2 * lap.size
            else:
                self._size = self._cap = min(self._size, before.size)
                self._resting = self._next_rest
                self._next_rest = min(2 * self._next_rest, _LONGEST_REST)
