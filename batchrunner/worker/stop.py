"""Whether this run is stopping, and why."""

import math
import time
from collections.abc import Callable
from typing import Literal

StoppedBy = Literal["signal", "deadline", "budget", "limit", "blocked", "exclusive"]


class Stop:
    def __init__(self, asked: Callable[[bool], None]) -> None:
        """`asked` is told of each request to stop, and whether it is the first."""
        self.why: StoppedBy | None = None
        self.grace_ends = math.inf
        self._asked = asked

    @property
    def is_leaving(self) -> bool:
        """Whether it must end soon. Short of its budget, it only starts nothing new."""
        return self.grace_ends < math.inf

    def ask(self, why: StoppedBy, grace: float = math.inf) -> None:
        """Start no new call, and give those in flight `grace` seconds."""
        first, self.why = self.why is None, self.why or why
        self.grace_ends = min(self.grace_ends, time.monotonic() + grace)
        self._asked(first)
