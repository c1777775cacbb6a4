"""The command line: a thin face over the public API.

`--help` must be quick, so these modules import nothing heavy until a command runs.
"""

import atexit
import gc
import os
import signal
import sys
from contextlib import suppress
from itertools import pairwise

import click

from batchrunner import BatchrunnerError, UsageError
from batchrunner.cli import (
    compare,
    escalate,
    export,
    manage,
    recheck,
    retry,
    review,
    run,
    serve,
    show,
    status,
    submit,
)
from batchrunner.cli.command import Group
from batchrunner.cli.layout import Span
from batchrunner.cli.shell import Shell

review.review.add_command(review.import_)


@click.group(
    cls=Group,
    context_settings={"max_content_width": 100},
    commands=[
        submit.submit,
        run.run,
        status.status,
        show.show,
        export.export,
        compare.compare,
        escalate.escalate,
        retry.retry,
        recheck.recheck,
        review.review,
        manage.cancel,
        manage.delete,
        serve.serve,
        manage.db,
    ],
    examples="""
        export LLM_BASE_URL=http://127.0.0.1:8080/v1 LLM_MODEL=my-model
        batchrunner submit jobs.jsonl --on-length continue --run
        batchrunner export jobs -o answers.csv
        eval "$(_BATCHRUNNER_COMPLETE=bash_source batchrunner)"  # completion; also zsh, fish
    """,
)
@click.version_option(package_name="batchrunner", message="%(package)s %(version)s")
def cli() -> None:
    """Run large batches of LLM prompts from a database queue.

    \b
    Exit status:
      0  nothing failed               3  done, with jobs failed or in review
      1  could not work               4  stopped with jobs still queued
      2  bad usage, config or input
    """


def main() -> None:
    # Jobs make next to no cycles, yet at the usual threshold a quarter of a run goes on seeking
    # them, and one last search delays the exit.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own keeps what it frees
    # Unwinding removes a half-written export. A run puts its own handlers in place of this one.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, as by >&-
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    shell = Shell()
    shell.console.log_format = "json" if _asks_for_json(sys.argv) else "text"
    try:
        sys.exit(cli.main(prog_name="batchrunner", obj=shell, standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        shell.console.alert("usage", [Span(error.format_message())])
        sys.exit(2)
    except click.UsageError as error:
        see = f"\nSee `{error.ctx.command_path} --help`." if error.ctx else ""
        shell.console.error(error.format_message() + see)
        sys.exit(2)
    except (BatchrunnerError, OSError) as error:
        shell.console.error(str(error))
        with suppress(OSError):
            sys.stdout.close()  # if the fault was a full disk, it would be reported again at exit
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except Exception:
        import traceback

        shell.console.error(f"batchrunner itself failed; report this.\n{traceback.format_exc()}")
        sys.exit(1)


def _asks_for_json(arguments: list[str]) -> bool:
    """Known before parsing, because a parser's error must be JSON too."""
    words = [part for argument in arguments for part in argument.lower().split("=", 1)]
    return ("--log-format", "json") in pairwise(words)
