"""`escalate`: pay for a large model only where the small one cannot be trusted."""

from __future__ import annotations

import shlex
import sys
from typing import TYPE_CHECKING, Any

import click

from batchrunner.cli import flags, layout, run, values
from batchrunner.cli.command import Command
from batchrunner.cli.layout import Line, count
from batchrunner.cli.shell import Shell

if TYPE_CHECKING:
    from batchrunner import EscalateReport, RunReport


@click.command(
    cls=Command,
    short_help="Ask a larger model only where it is needed.",
    examples="""
        batchrunner escalate tickets --model large --field team --agreement 0.95
        batchrunner escalate tickets --model large --dry-run
        batchrunner escalate tickets --model large --via batch --no-wait
    """,
)
@click.argument("batch", type=values.NAME, shell_complete=flags.complete_batch)
@click.option("--field", metavar="NAME", help="Compare only this field of JSON answers.")
@click.option(
    "--agreement",
    type=float,
    default=0.95,
    metavar="SHARE",
    help="The share of answers that must be those of --model. By default 0.95.",
)
@click.option(
    "--risk",
    type=float,
    default=0.05,
    metavar="CHANCE",
    help="The chance of falling short of that. By default 0.05.",
)
@click.option("--sample", type=int, metavar="N", help="The sample's size. By default it is chosen.")
@click.option("--dry-run", is_flag=True, help="Ask nothing: give the least and most it can cost.")
@flags.settings
@run.run_flags
@click.pass_obj
def escalate(
    shell: Shell, /, batch: str, settings: dict[str, Any], plan: run.Plan, **target: Any
) -> None:
    """Ask --model about a random sample of a batch, and then about the answers whose confidence
    is too low to vouch for, and those that failed or are in doubt.

    The batch needs a confidence rule. Stopped anywhere, the same command goes on.
    """
    if "model" not in settings:
        raise click.UsageError("Name the larger model with --model.")

    def work(purpose: str | None, options: dict[str, Any]) -> RunReport:
        if purpose:
            shell.console.note("escalating", [purpose])
        return run.watch(shell, [batch], plan._replace(options=options))

    shell.rerun = _as_typed(shell)
    report = shell.queue.escalate(batch, work=work, **target, **settings, **plan.options)
    if plan.json:
        shell.console.json(report)
    if report.run is None:
        shell.console.note("dry run", _estimate(report, settings["model"]), **vars(report))
        return
    if report.finished:
        shell.console.note("escalated", _outcome(report, settings["model"]), **vars(report))
    else:  # `run`, which other advice may name, would only finish this stage
        shell.console.warn("Nothing is guaranteed yet: escalate again, with the same target.")
    run.finish(shell, report.run, [batch], plan._replace(json=False))


def _as_typed(shell: Shell) -> str:
    """This command, without its database's password."""
    db = {shell.db: str(shell.queue), f"--db={shell.db}": f"--db={shell.queue}"}
    return shlex.join(["batchrunner", *(db.get(word, word) for word in sys.argv[1:])])


def _outcome(report: EscalateReport, model: str) -> list[Line]:
    lines: list[Line] = [line for one in report.escalations[-1:] for line in one.sentences()]
    if earlier := sum(one.ranked for one in report.escalations[:-1]):
        lines.append(f"Earlier samples, each with a risk of its own, settled {earlier:,} more.")
    by_model = ", ".join(f"{n:,} by {name}" for name, n in report.answered_by.items())
    return [*(lines or [f"There is nothing to ask {model}."]), f"Answers: {by_model or 'none'}."]


def _estimate(report: EscalateReport, model: str) -> list[Line]:
    def about(usd: float | None) -> str:
        return "" if usd is None else f"about {layout.money(usd)}"

    rows = [
        ["at least", count(report.least_jobs, "job"), about(report.least_cost_usd)],
        ["at most", count(report.most_jobs, "job"), about(report.most_cost_usd)],
    ]
    lines = [f"Would ask {model} about:", *layout.indented(layout.table(rows))]
    if report.most_cost_usd is None:
        lines.append("The cost is unknown without a price ([prices] in the config).")
    elif report.max_cost_usd is None:
        lines.append(
            "That is for answers as long as the present ones; --max-tokens would bound it."
        )
    else:
        most = layout.money(report.max_cost_usd)
        lines.append(f"That is for answers as long as the present ones. It cannot exceed {most}.")
    if report.unfinished:
        lines.append(f"Not counted, and to be run first: {count(report.unfinished, 'job')}.")
    return lines
