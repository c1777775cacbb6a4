"""What the command line and the page need, beside `Queue`, to put results into words."""

from typing import get_args

from batchrunner.answer.reasons import (
    CUT,
    MAY_PASS_UNCHANGED,
    REASONS,
    RETRYABLE,
    without_the_way_out,
)
from batchrunner.core.conversation import conversation, prompt_of
from batchrunner.core.job import Doubt, Status
from batchrunner.core.text import one_line, printable, storable

__all__ = [
    "CUT",
    "EXPLANATIONS",
    "MAY_PASS_UNCHANGED",
    "REASONS",
    "RETRYABLE",
    "Status",
    "conversation",
    "one_line",
    "printable",
    "prompt_of",
    "storable",
    "without_the_way_out",
]

EXPLANATIONS = {doubt: REASONS[doubt].cause.format(said="") for doubt in get_args(Doubt)}
