"""Styled lines, tables, and figures as people read them."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from batchrunner import Usage

# Every status, in the order in which they are listed, with its style.
STATUSES = {
    "succeeded": "good",
    "failed": "bad",
    "refused": "doubt",
    "review": "doubt",
    "cancelled": "dim",
    "running": "",
    "queued": "",
}


@dataclass(frozen=True)
class Span:
    text: str
    style: str = ""


Cell = str | Span
Line = Cell | Sequence[Cell]


def spans(line: Line) -> list[Span]:
    cells = [line] if isinstance(line, Cell) else line
    return [cell if isinstance(cell, Span) else Span(cell) for cell in cells]


def joined(parts: Iterable[Line], separator: str = ", ") -> list[Span]:
    """The parts that are not empty, on one line."""
    return [span for part in parts if part for span in (Span(separator), *spans(part))][1:]


def table(
    rows: Iterable[Sequence[Cell]], *, head: Sequence[str] = (), right: Collection[int] = ()
) -> list[Line]:
    """Aligned columns, less those that are empty. `right` numbers the columns of figures."""
    body = [[_flat(span) for span in spans(row)] for row in rows]
    used = [at for at, column in enumerate(zip(*body, strict=True)) if any(c.text for c in column)]
    grid = [[Span(title, "dim") for title in head], *body] if head and body else body
    widths = {at: max(_width(row[at].text) for row in grid) for at in used}
    lines: list[Line] = []
    for row in grid:
        line: list[Span] = []
        for at in used:
            gap = Span(" " * (widths[at] - _width(row[at].text)))
            line += [gap, row[at], Span("  ")] if at in right else [row[at], gap, Span("  ")]
        while line and not line[-1].text.strip():
            line.pop()
        lines.append(line)
    return lines


def indented(lines: Iterable[Line], by: str = "  ") -> list[Line]:
    return [
        [Span(by), *(Span(s.text.replace("\n", f"\n{by}"), s.style) for s in spans(line))]
        for line in lines
    ]


def folded(line: Line, width: int) -> Line:
    """Break a bare string that ends a line at its spaces. Spans, such as commands, stay whole."""
    import textwrap

    from batchrunner.api.terms import printable

    *head, prose = [line] if isinstance(line, Cell) else line or [""]
    if not isinstance(prose, str):
        return line
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    taken = "#" * sum(len(span.text) for span in spans(head))
    rows = []
    for row in (taken + printable(prose)).split("\n"):
        wrapper.subsequent_indent = row[: len(row) - len(row.lstrip())]
        rows.append(wrapper.fill(row))
    return [*head, "\n".join(rows).removeprefix(taken)]


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def money(usd: float | None) -> str:
    if usd is None:
        return ""
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h"
    return (
        f"{hours}h {minutes:02}m" if hours else f"{minutes}m {rest:02}s" if minutes else f"{rest}s"
    )


def rate(jobs_per_second: float) -> str:
    if not jobs_per_second:
        return ""
    pace, unit = (jobs_per_second, "s") if jobs_per_second >= 1 else (60 * jobs_per_second, "min")
    return f"{pace:,.{0 if pace >= 10 else 1}f} jobs/{unit}"


def tokens(input_tokens: int | None, output_tokens: int | None) -> str:
    if input_tokens is None and output_tokens is None:
        return ""
    return f"{input_tokens or 0:,} tokens in, {output_tokens or 0:,} out"


def usage(used: Usage) -> str:
    parts = count(used.calls, "call"), tokens(used.input_tokens, used.output_tokens)
    return ", ".join(filter(None, [*parts, money(used.cost_usd)]))


def statuses(counts: Mapping[str, int]) -> list[Span]:
    return joined(
        Span(f"{counts[status]:,} {'in review' if status == 'review' else status}", style)
        for status, style in STATUSES.items()
        if counts.get(status)
    )


def _flat(cell: Span) -> Span:
    from batchrunner.api.terms import printable

    return Span(printable(cell.text).replace("\n", "\\n").replace("\t", " "), cell.style)


def _width(text: str) -> int:
    marks = sum(map(bool, map(unicodedata.combining, text)))
    return len(text) - marks + sum(unicodedata.east_asian_width(c) in "WF" for c in text)
