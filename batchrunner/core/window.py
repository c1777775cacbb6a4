"""How many calls an endpoint should have in flight: a window that finds the limit by itself."""

START = 16
DEFAULT_CEILING = 1024
BACKOFF = 0.8


class Window:
    def __init__(self, start: int, ceiling: int) -> None:
        self.ceiling = ceiling
        self.size = float(min(start, ceiling))
        self._met_limit = False
        self._cut_at = float("-inf")

    @property
    def slots(self) -> int:
        return max(1, int(self.size))

    def passed(self, in_flight: int) -> None:
        if 2 * in_flight >= self.size:  # a window that is not in use has proved nothing
            self.size = min(self.ceiling, self.size + (1 / self.size if self._met_limit else 1))

    def turned_away(self, sent_at: float, now: float) -> None:
        self._met_limit = True
        if sent_at > self._cut_at:  # once for each burst
            self.size = max(1.0, self.size * BACKOFF)
            self._cut_at = now
