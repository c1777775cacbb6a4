"""`make demo` shows whole, cut and continued answers. `make tutorial` is a shell on its model."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack, closing
from pathlib import Path

import click

from batchrunner.core.text import printable
from scripts import llama

JOBS = Path("jobs/examples.jsonl")
FOLDER = Path(".cache/demo")
DATABASE = FOLDER / "demo.db"

_COMMAND = Path(sys.executable).with_name("batchrunner")
_DONE_WITH_FAILURES = 3
_CANNED = {
    "capital": "The capital of France is Paris.",
    "lighthouse": "It stands on a rock. Its lamp turns all night. Ships keep their distance.",
    "queue": "A queue hands things back in the order in which they came.",
    "sky": "Sunlight holds every colour, and the air scatters the short blue waves far more than "
    "the long red ones. That scattered light reaches the eye from all over the sky, so the whole "
    "of it looks blue.",
    "months": "1. January\n2. February\n3. March\n4. April\n5. May\n6. June\n7. July\n8. August\n"
    "9. September\n10. October\n11. November\n12. December",
}


def demo() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    with ExitStack() as servers:
        model, variables = choose_model(servers, FOLDER)
        # The user's own database and config have no part in the demo.
        os.environ.update(variables, BATCHRUNNER_DB=str(DATABASE), BATCHRUNNER_CONFIG=os.devnull)
        click.secho(f"Model: {model}", bold=True)

        heading("1. Run the jobs. Two of them set a max_tokens that is too low, on purpose.")
        batchrunner("submit", str(JOBS), "--run")
        show("Whole", "green", "status = 'succeeded'")
        show("Cut: output is NULL, and the text is in partial_output", "yellow", "output is null")

        heading("2. Continue the cut answers from where they stopped.")
        status = batchrunner("retry", "--batch", JOBS.stem, "--on-length", "continue", "--run")
        show("Continued", "green", "status = 'succeeded' and call_count > 1")
        show("Still not whole", "red", "output is null")

    heading(f"Those answers came from {model}")
    click.echo(f'See them again: sqlite3 {DATABASE} "select custom_id, output from results"')
    click.echo("To try it yourself: make tutorial, and follow docs/tutorial.md")
    sys.exit(status)


def tutorial() -> None:
    """A shell in a new folder, with the model up for as long as the shell lasts."""
    (parent := FOLDER.parent.absolute()).mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="tutorial-", dir=parent))
    shutil.copytree(JOBS.parent, folder / "jobs")
    with ExitStack() as servers:
        model, variables = choose_model(servers, folder)
        own = {k: v for k, v in os.environ.items() if not k.startswith("BATCHRUNNER_")}
        path = f"{_COMMAND.parent}{os.pathsep}{os.environ['PATH']}"
        click.secho(f"Model: {model}", bold=True)
        click.echo(
            f"You are in {folder}. Follow docs/tutorial.md, and type exit when you are done."
        )
        # A start-up file could name the user's own database again.
        subprocess.run(
            ["bash", "--norc"] if shutil.which("bash") else ["sh"],
            cwd=folder,
            env=own | variables | {"PATH": path, "PS1": "(tutorial) $ "},
        )


def choose_model(servers: ExitStack, folder: Path) -> tuple[str, dict[str, str]]:
    """The best model to be had, in words, and the variables that point batchrunner at it."""
    if os.environ.get("LLM_BASE_URL", "").strip():
        return "the server that LLM_BASE_URL names.", {}
    no_proxy = {"no_proxy": "127.0.0.1"}
    try:
        llama.download()
        server = llama.Server(folder / "llama-server.log")
    except llama.Unavailable as why:
        click.echo(f"No real model can be had: {why}. Set LLM_BASE_URL to use one of yours.")
        return "the tests' scripted provider: canned text, NOT A REAL MODEL.", (
            start_scripted(servers) | no_proxy
        )
    servers.callback(server.kill)
    return f"{llama.MODEL} on llama.cpp: real, but tiny.", server.variables | no_proxy


def start_scripted(servers: ExitStack) -> dict[str, str]:
    from tests.support.provider import Provider

    provider = servers.enter_context(closing(Provider()))
    for job in map(json.loads, JOBS.read_text("utf-8").splitlines()):
        if job["id"] in _CANNED:
            provider.script(job.get("prompt") or job["messages"][0]["content"], _CANNED[job["id"]])
    return {"LLM_BASE_URL": provider.url, "LLM_API_KEY": "", "LLM_MODEL": "scripted"}


def batchrunner(*arguments: str) -> int:
    """Run the command. If it could not do its work it has said why, and the demo ends."""
    click.secho(f"\n$ batchrunner {' '.join(arguments)}", fg="cyan")
    status = subprocess.run([_COMMAND, *arguments]).returncode
    if status not in (0, _DONE_WITH_FAILURES):
        sys.exit(status)
    return status


def show(title: str, colour: str, condition: str) -> None:
    with closing(sqlite3.connect(DATABASE)) as database:
        rows = database.execute(
            "select custom_id, status, reason, call_count, coalesce(output, partial_output, '') "
            f"from results where {condition} order by position"
        ).fetchall()
    if rows:
        click.secho(f"\n{title}", fg=colour, bold=True)
    width = min(shutil.get_terminal_size().columns, 100) - 6
    for name, status, reason, calls, text in rows:
        facts = f"{status}, {reason}, {calls} {'call' if calls == 1 else 'calls'}"
        click.echo(f"  {click.style(name, bold=True)} ({facts})")
        for paragraph in text.splitlines():
            for line in textwrap.wrap(printable(paragraph), max(width, 20)) or [""]:
                click.echo(f"    {click.style('|', fg=colour)} {line}")


def heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


if __name__ == "__main__":
    # Leaving by an exception is what stops the server.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    tutorial() if sys.argv[1:] == ["tutorial"] else demo()
