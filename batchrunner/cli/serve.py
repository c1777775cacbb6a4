"""`serve`: the local page."""

import os
from contextlib import suppress

import click

from batchrunner.cli import values
from batchrunner.cli.command import Command
from batchrunner.cli.layout import Span
from batchrunner.cli.shell import Shell


@click.command(
    cls=Command,
    short_help="Open a page to watch batches and review answers.",
    examples="""
        batchrunner serve
        BATCHRUNNER_TOKEN=$(openssl rand -hex 16) batchrunner serve --host 0.0.0.0
    """,
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8765, metavar="N", help="The port (8765)."
)
@click.option(
    "--host",
    type=values.NAME,
    default="127.0.0.1",
    help="The address (127.0.0.1). Any but loopback needs BATCHRUNNER_TOKEN.",
)
@click.pass_obj
def serve(shell: Shell, host: str, port: int) -> None:
    """Serve a page on the database until interrupted. It runs no jobs: `run --watch` does.

    Open the link that it prints, which signs you in. BATCHRUNNER_TOKEN sets a lasting token.
    """
    from batchrunner import web

    token = os.environ.get("BATCHRUNNER_TOKEN") or None

    def announce(url: str) -> None:
        line = [Span(f"Serving {shell.queue} at "), Span(url, "command"), Span(" (Ctrl-C stops)")]
        if not (token and shell.console.quiet):  # a token that was made is told nowhere else
            shell.console.say("info", "serving", [line], {"url": url})

    with suppress(KeyboardInterrupt):
        web.serve(shell.queue, host=host, port=port, token=token, announce=announce)
