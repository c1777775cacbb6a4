"""Log records on the console. Apart from it, so that `--help` need not import `logging`."""

import logging
import time

from batchrunner.cli.console import Console
from batchrunner.cli.layout import Cell, Line, Span


def show_logs(console: Console) -> None:
    """Show our records, and the warnings of libraries."""
    logging.basicConfig(format="%(message)s", handlers=[_Handler(console)], force=True)
    logging.captureWarnings(True)
    level = logging.DEBUG if console.verbose else logging.INFO
    logging.getLogger("batchrunner").setLevel(logging.WARNING if console.quiet else level)


class _Handler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        message, level = self.format(record), record.levelname.lower()
        fields = dict(getattr(record, "event", {"event": message, "logger": record.name}))
        line: list[Cell] = [fields.get("cause", message)]
        if record.levelno >= logging.WARNING:
            style = "doubt" if record.levelno == logging.WARNING else "bad"
            line.insert(0, Span(f"{level.capitalize()}: ", style))
        if self._console.log_format == "text":
            line.insert(0, Span(time.strftime("%H:%M:%S "), "dim"))
        lines: list[Line] = [line]
        batches = [fields["batch"]] if "batch" in fields else []
        for advice in fields.get("advice", ()):
            lines.append(advice.cause)
            if advice.command:
                lines.append(Span(f"  {self._console.spell(advice.command, batches)}", "command"))
        self._console.say(level, fields.pop("event"), lines, fields)
