"""`compare`: variants, or batches, side by side."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from typing import TYPE_CHECKING, Any

import click

from batchrunner.cli import flags, layout, values
from batchrunner.cli.command import Command
from batchrunner.cli.layout import Cell, Line, Span, indented, table
from batchrunner.cli.shell import Shell

if TYPE_CHECKING:
    from batchrunner import Answer, ComparedRow, Comparison, PairedTest, Side

_WIDTH = 70


@click.command(
    cls=Command,
    short_help="Set variants, or batches, side by side.",
    examples="""
        batchrunner compare short long
        batchrunner compare reviews --field mood --truth label
    """,
)
@click.argument("batch", type=values.NAME, shell_complete=flags.complete_batch)
@click.argument("other", type=values.NAME, shell_complete=flags.complete_batch, nargs=-1)
@click.option("--truth", metavar="FIELD", help="Score the answers against this field of the input.")
@click.option(
    "--field", metavar="NAME", help="Compare only this field of JSON answers, such as a.b."
)
@click.option(
    "--exact/--no-exact",
    default=None,
    help="Whether numbers must be written alike, as versions and postcodes must.",
)
@click.option(
    "--rows",
    type=click.IntRange(0),
    default=10,
    metavar="N",
    help="How many of the rows that differ to list. By default 10.",
)
@click.option("--json", is_flag=True, help="Print the report as JSON.")
@click.pass_obj
def compare(shell: Shell, /, rows: int, json: bool, **what: Any) -> None:
    """Compare a batch's variants, or several batches, by id: endings, cost, time and agreement.

    Answers agree if they differ only in case, spacing, a last full stop, or how JSON or a number
    is written. A truth that is a list accepts any of its items.
    """
    report = shell.queue.compare(**what)
    differing = islice(_differing(shell, what), min(rows, report.differing))
    if json:
        shell.console.json(vars(report) | {"differences": list(differing)})
        return
    shell.console.data(_summary(report))
    shell.console.data(_listing(differing))
    if ambiguous := sum(side.ambiguous for side in report.sides):
        line = (
            "\nAnswers that are not scored, since 3.1 is the number 3.10 but another version: "
            f"{ambiguous:,}. --exact makes them wrong, and --no-exact right."
        )
        shell.console.note("compared", [line])
    if 0 < rows < report.differing:
        shell.console.note("compared", [f"\nFor them all, add --rows {report.differing}."])
    if report.fields and what["field"] is None and report.differing:
        fields = _short(", ".join(report.fields))
        shell.console.note("compared", [f"\nTo compare one field, name it with --field: {fields}."])


def _differing(shell: Shell, what: dict[str, Any]) -> Iterator[ComparedRow]:
    cursor = None
    while True:
        page = shell.queue.side_by_side(**what, differing=True, cursor=cursor)
        yield from page.rows
        if not (cursor := page.next):
            return


def _summary(report: Comparison) -> Iterator[Line]:
    head = ["", "model", "right", "95% interval", "tokens in", "out", "cost", "a job", "endings"]
    yield from table(map(_side, report.sides), head=head, right=range(2, 8))
    yield ""
    if report.compared:
        agree = _share(report.agreed, report.compared)
        yield f"Rows whose answers agree: {agree}; 95% interval {_interval(report.interval)}."
    elif len(report.sides) > 1:
        yield "No id has two answers: run the jobs, or give the rows the same ids with --id-field."
    if report.differing:
        yield f"Rows with a different, wrong or missing answer: {report.differing:,}."
    yield from map(_test, report.tests)
    for side in report.sides:
        if side.labels and side.scored:
            yield from ("", *_labels(side))


def _test(test: PairedTest) -> str:
    if not test.only_side:
        return f"{test.side} and {test.other} are right on the same rows."
    p = "p < 0.001" if test.p < 0.001 else f"p = {test.p:.2g}"
    finding = f"{test.side} is better" if test.real else "that could be luck"
    return (
        f"Only {test.side} is right on {layout.count(test.only_side, 'row')}, and only "
        f"{test.other} on {test.only_other:,}: {finding} ({p})."
    )


def _labels(side: Side) -> Iterator[Line]:
    rows = [
        [_short(one.label), f"{one.truths:,}", _percent(one.precision), _percent(one.recall)]
        for one in side.labels
    ]
    yield Span(side.name, "bold")
    yield from indented(table(rows, head=["", "rows", "precision", "recall"], right=range(1, 4)))
    mistakes = Counter(
        {
            f"{_short(said)} for {_short(truth)}": count
            for truth, row in side.confusions.items()
            for said, count in row.items()
            if said != truth
        }
    )
    if commonest := [f"{what} ({count:,})" for what, count in mistakes.most_common(3)]:
        yield f"  Its commonest mistakes: {', '.join(commonest)}."


def _side(side: Side) -> list[Cell]:
    used, models = side.usage, ", ".join(side.models)
    return [
        Span(side.name, "bold"),
        "" if models == side.name else _short(models),
        _share(side.right, side.scored) if side.scored else "",
        _interval(side.interval),
        *("" if n is None else f"{n:,}" for n in (used.input_tokens, used.output_tokens)),
        layout.money(used.cost_usd),
        "" if side.seconds_per_job is None else layout.duration(side.seconds_per_job),
        "".join(span.text for span in layout.statuses(side.statuses)),
    ]


def _listing(rows: Iterable[ComparedRow]) -> Iterator[Line]:
    for row in rows:
        yield ""
        yield [Span(row.custom_id, "bold"), Span(f"  {_short(row.answers[0].prompt)}", "dim")]
        sides = [answer.side for answer in row.answers]
        skipped = _shared_start([row.truth, *(answer.value for answer in row.answers)])
        said: list[list[Cell]] = [[answer.side, _value(answer, skipped)] for answer in row.answers]
        said += [[side, Span("(no such id)", "dim")] for side in row.missing if side not in sides]
        if row.truth is not None:
            said.insert(0, ["truth", _short(row.truth, skipped)])
        yield from indented(table(said))


def _shared_start(values: Iterable[str | None]) -> int:
    """How much to leave off, so that the place where the texts part is in view."""
    texts = {value for value in values if value is not None}
    columns = enumerate(zip_longest(*texts))
    shared = next((at for at, letters in columns if len(set(letters)) > 1), 0)
    return shared - _WIDTH // 4 if shared > _WIDTH // 2 else 0


def _value(answer: Answer, skipped: int) -> Span:
    if answer.value is not None:
        style = {True: "good", False: "bad", None: ""}[answer.right]
        return Span(_short(answer.value, skipped), style)
    why = "no such field" if answer.status == "succeeded" else answer.reason or answer.status
    return Span(f"({why})", "dim")


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({1000 * part // whole / 10:g}%)"


def _interval(ends: tuple[float, float] | None) -> str:
    return " to ".join(map(_percent, ends or ()))


def _percent(share: float | None) -> str:
    return "" if share is None else f"{round(100 * share, 1):g}%"


def _short(text: str, skipped: int = 0) -> str:
    from batchrunner.api.terms import one_line

    return one_line("..." * bool(skipped) + text[skipped:], _WIDTH)
