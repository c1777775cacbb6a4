"""The command line: a thin face over the public API."""

import json
import logging
import signal
import sys
from typing import Any

import click

import batchrunner


def _print(report: Any) -> None:
    import msgspec

    click.echo(msgspec.json.encode(report))


def _settings(flags: dict[str, Any]) -> dict[str, Any]:
    pairs = (pair.split("=", 1) for pair in flags.pop("set"))
    named = {k: flags.pop(k) for k in ("model", "max_tokens", "on_length", "endpoint", "system")}
    return {key: json.loads(value) for key, value in pairs} | {k: v for k, v in named.items() if v}


def _run(queue: "batchrunner.Queue", batch: Any, flags: dict[str, Any]) -> None:
    flags.pop("json")
    run = queue.start(batch, follow=False, **{k: v for k, v in flags.items() if v is not None})
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: run.stop())
    report = run.wait()
    _print(report)
    sys.exit(report.exit_status)


def _options(**types: Any) -> Any:
    def decorate(command: Any) -> Any:
        for name, kind in types.items():
            how = {bool: {"is_flag": True}, list: {"multiple": True}}.get(kind, {"type": kind})
            command = click.option(f"--{name.replace('_', '-')}", **how)(command)  # type: ignore
        return command

    return decorate


_SETTINGS = _options(model=str, max_tokens=int, on_length=str, endpoint=str, system=str, set=list)
_RUN = _options(
    concurrency=int, watch=bool, limit=int, max_time=float, max_cost=float, max_total_tokens=int,
    exclusive=bool, lease=float, grace=float, patience=float, json=bool,
)  # fmt: skip


@click.group()
def cli() -> None:
    """Run large batches of LLM prompts from a database queue."""
    logging.basicConfig(level=logging.WARNING)
    logging.getLogger("batchrunner").setLevel(logging.INFO)


@cli.command()
@click.argument("files", nargs=-1, required=True)
@_options(batch=str, run=bool, on_conflict=str, dry_run=bool)
@_SETTINGS
@_RUN
def submit(
    files: Any, batch: Any, run: bool, on_conflict: Any, dry_run: bool, **flags: Any
) -> None:
    queue = batchrunner.Queue()
    report = queue.submit(
        files, batch=batch, on_conflict=on_conflict or "error", dry_run=dry_run, **_settings(flags)
    )
    click.echo(report, err=True)
    if run:
        _run(queue, report.batches, flags)


@cli.command()
@_options(batch=str)
@_RUN
def run(batch: Any, **flags: Any) -> None:
    _run(batchrunner.Queue(), batch, flags)


@cli.command()
@click.argument("batch", required=False)
@_options(json=bool)
def status(batch: Any, json: bool) -> None:
    _print(batchrunner.Queue().status(batch))


def main() -> None:
    try:
        cli()
    except batchrunner.BatchrunnerError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, batchrunner.UsageError) else 1)
