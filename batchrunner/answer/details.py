"""Old names, until their last users have moved to `reasons`."""

from batchrunner.answer.reasons import detail, without_the_way_out
from batchrunner.core.job import Doubt

__all__ = ["detail", "review_detail", "without_the_way_out"]


def review_detail(doubt: Doubt, note: str = "") -> str:
    return detail(doubt, note=note)
