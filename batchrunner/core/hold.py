"""Why some jobs are not being sent just now."""

from typing import Literal

from msgspec import Struct

from batchrunner.core.job import Reason

HoldKind = Literal[
    "paused",  # the batch's jobs gave nothing usable; a changed setting or `retry` lifts it
    "blocked",  # the key, the credit, the model, the path or the server
    "config",  # the batch needs something that the config lacks
    "rate_limit",
    "budget",
]


class Hold(Struct, frozen=True, omit_defaults=True):
    kind: HoldKind
    message: str = ""  # the cause and the way out, in sentences
    until: float | None = None  # since the epoch, if it ends by itself at a known time
    reason: Reason | None = None  # for which most of a pause's jobs failed
    settings: str | None = None  # a pause outlasts its run while this digest stays the same
