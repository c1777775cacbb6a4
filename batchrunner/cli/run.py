"""`run`, which `submit --run` and `retry --run` also end in, and what it says at its end."""

from __future__ import annotations

import math
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from batchrunner import BatchrunnerError
from batchrunner.cli import advice, export, flags, layout, status, values
from batchrunner.cli.command import Command, Flag, prints_json
from batchrunner.cli.layout import Line, Span, count, joined
from batchrunner.cli.progress import RunProgress
from batchrunner.cli.shell import Shell

if TYPE_CHECKING:
    from batchrunner import RunReport

_STOPS = {
    "signal": "Stopped by a signal",
    "deadline": "Stopped at --max-time",
    "budget": "Stopped short of the budget",
    "limit": "Stopped at --limit",
    "blocked": "Stopped for the reason above",
}


def tell(shell: Shell, report: RunReport, batches: Sequence[str], *, exporting: bool) -> None:
    console = shell.console
    if report.stopped_by == "exclusive":
        line = "A live worker already covers these jobs, so this one did nothing."
        console.note("run ended", [line], **vars(report))
    elif _has_news(report) or (report.exit_status == 3 and not console.quiet):
        console.alert("run ended", _lines(shell, report, batches, exporting), **vars(report))
    elif not console.quiet:
        console.note("run ended", _lines(shell, report, batches, exporting), **vars(report))


def _has_news(report: RunReport) -> bool:
    """A stop that was asked for is routine, and what earlier runs left has been told by them."""
    return (
        report.exit_status == 2
        or (report.exit_status == 4 and report.stopped_by in ("blocked", "budget"))
        or not report.statuses.keys().isdisjoint(["failed", "review", "refused"])
        or bool(report.doubts)
    )


def _lines(shell: Shell, report: RunReport, batches: Sequence[str], exporting: bool) -> list[Line]:
    lines, left = _figures(report), report.remaining
    steps: list[advice.Step] = []
    only_news = shell.console.quiet and report.stopped_by != "budget"
    with suppress(BatchrunnerError):  # a batch deleted meanwhile must not change the exit status
        if batches and report.exit_status and report.stopped_by != "signal" and not only_news:
            # The exit status answers for these whole batches, so the advice does too.
            for batch in shell.queue.status(batches).batches:
                steps += advice.on_endings(
                    shell, batch, [batch.name], left=left, cut_at=batch.cut_at
                )
                if left and (batch.usage.cost_usd is not None or batch.usage.assumed_usd):
                    lines.append(f"Batch {batch.name!r}: {status.spend(batch)}.")
        else:
            steps += advice.on_endings(shell, report, batches, left=left)
        if refused := report.statuses.get("refused"):
            reading = shell.command("export", batches, "--status", "refused")
            steps.append(
                advice.Step(f"{count(refused, 'job was', 'jobs were')} refused. See why:", reading)
            )
    if report.uploaded:
        there = f"{count(report.uploaded, 'job')} at a provider's Batch API"
        lines.append(f"Left {there}, where the uploads go on running and billing.")
    if report.exit_status == 5:
        steps.append(advice.Step("Collect them later:", shell.command("run", batches)))
    elif report.exit_status in (2, 4):
        stop = _STOPS.get(report.stopped_by or "", "Stopped")
        lines.append(Span(f"{stop}, with {count(left, 'job')} left.", "doubt"))
        steps.append(_going_on(shell, report, batches))
    elif not exporting and (report.statuses or batches):
        steps.append(advice.to_export(shell, batches))
    return lines + advice.lines(steps)


def _figures(report: RunReport) -> list[Line]:
    ended = sum(report.statuses.values())
    if not (ended or report.usage.calls or report.remaining):
        return ["Nothing is queued."]
    head = Span(f"Ran {count(ended, 'job')} in {layout.duration(report.seconds)}", "bold")
    counts = layout.statuses(report.statuses)
    lines: list[Line] = [[*joined([head, counts], ": "), Span(".")]]
    if report.usage.calls:
        pace = f"; {layout.rate(report.jobs_per_second)}" if ended >= 20 else ""
        lines.append(f"{layout.usage(report.usage)}{pace}.")
    if report.reused:
        lines.append(f"Stored replies spared {count(report.reused, 'call')}.")
    for endpoint, ceiling in report.ceilings.items():
        lines.append(
            f"Endpoint {endpoint!r} was held to its ceiling of {count(ceiling, 'call')} at once: "
            "a higher --concurrency or max_concurrency may be faster."
        )
    return lines


def _going_on(shell: Shell, report: RunReport, batches: Sequence[str]) -> advice.Step:
    if report.stopped_by == "budget":
        return advice.Step("See what has been spent:", shell.command("status", batches))
    first = "When that is mended or over, go on:" if report.stopped_by == "blocked" else "Go on:"
    return advice.Step(first, shell.command("run", batches))


if TYPE_CHECKING:
    from batchrunner import Run, RunReport


_BUDGETS = "max_cost", "max_total_tokens"


class Plan(NamedTuple):
    """A run's flags, checked before anything is queued."""

    options: dict[str, Any]
    output: str | None
    expand_json: bool
    json: bool
    runs: bool = True  # or else it holds only a budget, to keep with the batch


class _Budget(click.ParamType):  # type: ignore[type-arg]
    """An amount, or `none` to lift the budget that a batch has."""

    def __init__(self, amount: Any) -> None:
        self.name, self._amount = amount.name, amount

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return math.inf if value.lower() == "none" else self._amount.convert(value, param, ctx)


def _plan(
    output: str | None = None, expand_json: bool = False, json: bool = False, **options: Any
) -> Plan:
    from batchrunner.api.export import check_destination
    from batchrunner.api.queue import check_options

    check_options(**options)
    if output == "-":
        raise click.UsageError("-o needs a file. For standard output, use `batchrunner export`.")
    if output:
        check_destination(output, None, expand_json=expand_json)
    elif expand_json:
        raise click.UsageError("--expand-json needs -o FILE.")
    return Plan(options, output, expand_json, json)


def _plan_if_asked(run: bool = False, *, free: Sequence[str] = (), **given: Any) -> Plan:
    """The `free` flags mean something without --run."""
    if not run and (idle := [name for name in given if name not in free]):
        raise click.UsageError(f"--{idle[0].replace('_', '-')} needs --run.")
    return _plan(**given)._replace(runs=run)


def _flag(*names: str, **attributes: Any) -> Flag:
    return Flag(names, heading="Running", **attributes)


_FLAGS = [
    _flag("--concurrency", type=int, metavar="N", help="Most calls at once. By default it adapts."),
    _flag("--processes", type=int, metavar="N", help="Use N cores. All limits bind them together."),
    _flag("--watch", is_flag=True, help="Keep waiting for more jobs."),
    _flag("--limit", type=int, metavar="N", help="Run only N jobs, as a trial."),
    _flag("--max-time", type=values.DURATION, help="Stop after this long: 90s, 10m, 2h."),
    _flag(
        "--max-cost",
        type=_Budget(values.DOLLARS),
        help="Stop short of this cost. A named batch keeps it, for all it spends; none lifts it.",
    ),
    _flag("--max-total-tokens", type=_Budget(click.INT), metavar="N", help="The same, in tokens."),
    _flag("--keep-going", is_flag=True, help="Never pause a batch whose jobs all fail."),
    _flag(
        "--no-wait", is_flag=True, help="Leave while jobs are at a provider's Batch API (exit 5)."
    ),
    _flag(
        "--live-after",
        type=values.DURATION,
        help="Cancel uploads this old, and send what they have not answered live.",
    ),
    _flag("--exclusive", is_flag=True, help="Do nothing if a live worker covers these jobs."),
    _flag("--grace", type=values.DURATION, help="Time for calls in flight after a stop (30s)."),
    _flag(
        "--patience",
        type=values.DURATION,
        help="How long to wait for a server that is down (60s) or busy (10m).",
    ),
    _flag("--lease", type=values.DURATION, help="How long a silent worker keeps its jobs (30s)."),
    _flag("-o", "--output", type=values.PATH, help="Export the results to this file at the end."),
    _flag(
        "--expand-json", is_flag=True, help="With -o, give each field of a JSON answer a column."
    ),
    _flag("--json", is_flag=True, callback=prints_json, help="Print the run's report as JSON."),
]

run_flags = flags.gathered("plan", _plan, *_FLAGS)
_RUN = _flag("--run", is_flag=True, help="Then run the batch.")
then_run = flags.gathered("plan", _plan_if_asked, _RUN, *_FLAGS)
then_run_or_not = flags.gathered("plan", partial(_plan_if_asked, free=_BUDGETS), _RUN, *_FLAGS)


@click.command(
    cls=Command,
    short_help="Work through the queue.",
    examples="""
        batchrunner run reviews --limit 20
        batchrunner run reviews --max-cost 5 -o rated.csv
        batchrunner run --exclusive --quiet --max-time 50m  # from cron
    """,
)
@flags.batches
@run_flags
@click.pass_obj
def run(shell: Shell, batches: list[str], plan: Plan) -> None:
    """Work until nothing is queued or running, in the named batches or in all.

    Ctrl-C starts no new call and lets those in flight finish; a second stops at once. Run again
    to go on. Any number of runs can share a database.
    """
    work(shell, batches, plan)


def work(
    shell: Shell, batches: Sequence[str], plan: Plan, job_ids: Sequence[int] | None = None
) -> None:
    """Run to the end, say how it went, and exit with the run's status."""
    finish(shell, watch(shell, batches, plan), batches, plan, job_ids)


def finish(
    shell: Shell,
    report: RunReport,
    batches: Sequence[str],
    plan: Plan,
    job_ids: Sequence[int] | None = None,
) -> None:
    tell(shell, report, batches, exporting=bool(plan.output))
    if plan.output and report.stopped_by != "exclusive":
        export.to_file(shell, plan.output, batches, expand_json=plan.expand_json, job_ids=job_ids)
    if plan.json:
        shell.console.json(report)
    raise click.exceptions.Exit(report.exit_status or 0)


def watch(shell: Shell, batches: Sequence[str], plan: Plan) -> RunReport:
    shell.run_flags = []
    for name in _BUDGETS:
        if plan.options.get(name, math.inf) < math.inf:
            shell.run_flags.append([f"--{name.replace('_', '-')}", str(plan.options[name])])
    if plan.output:
        shell.run_flags.append(["-o", plan.output] + ["--expand-json"] * plan.expand_json)
    progress = RunProgress(shell.console, plan.options.get("limit"))
    with _stopped_by_signals(shell, batches, plan) as started:
        while (report := started.wait(progress.interval)).exit_status is None:
            progress.show(report)
    shell.console.live([])
    return report


@contextmanager
def _stopped_by_signals(shell: Shell, batches: Sequence[str], plan: Plan) -> Iterator[Run]:
    started: Run | None = None
    early: list[int] = []

    def stop(number: int, _frame: object) -> None:
        if started:
            started.stop()
        else:
            early.append(number)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    # In place before the worker starts, so that no signal finds it holding jobs unguarded.
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        with (started := shell.queue.start(batches or None, follow=False, **plan.options)):
            for _ in early:
                started.stop()
            yield started
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
