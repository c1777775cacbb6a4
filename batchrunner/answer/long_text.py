"""An answer that grows piece by piece, at a cost that does not grow with it."""

from typing import Self

from msgspec import Struct

from batchrunner.answer.seams import stem

KEPT = 2000  # characters at each end
_GAP = "\0"  # no stored text has one, so nothing can match across it


class LongText(Struct, frozen=True, gc=False):
    """A join looks only at how the text opens and how it ends, so the middle is set aside."""

    ends: str = ""
    middle: tuple[str, ...] = ()
    hidden: int = 0  # the middle's length, less the gap that stands for it

    def __str__(self) -> str:
        if not self.middle:
            return self.ends
        return "".join((self.ends[:KEPT], *self.middle, self.ends[KEPT + 1 :]))

    def __bool__(self) -> bool:
        return bool(self.ends)

    @property
    def stem_length(self) -> int:
        return self.hidden + len(stem(self.ends))

    def grown_to(self, ends: str) -> Self:
        """The text once a piece has been joined to its `ends`."""
        if len(ends) <= 3 * KEPT:
            return type(self)(ends, self.middle, self.hidden)
        between = ends[KEPT + bool(self.middle) : -KEPT]
        folded = ends[:KEPT] + _GAP + ends[-KEPT:]
        return type(self)(folded, (*self.middle, between), self.hidden + len(ends) - len(folded))
