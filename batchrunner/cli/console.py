"""All that the command line writes. Text is made printable here, so no caller can forget to."""

import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TextIO

import click

from batchrunner.cli.layout import Line, Span, folded, spans

_STYLES: dict[str, dict[str, Any]] = {
    "bold": {"bold": True},
    "dim": {"dim": True},
    "good": {"fg": "green"},
    "bad": {"fg": "red"},
    "doubt": {"fg": "yellow"},
    "command": {"fg": "cyan"},
    "seam": {"fg": "magenta", "bold": True},
}


class Console:
    """Data goes to standard output, and everything else to standard error."""

    def __init__(self, spell: Callable[[Sequence[str], Sequence[str]], str]) -> None:
        self.spell = spell  # a command for some batches, in full
        self.log_format = "text"
        self.quiet = False
        self.verbose = False
        self._lock = threading.RLock()  # the worker logs from its own threads
        self._live: list[str] = []
        self._reserved: TextIO | None = None

    @property
    def is_live(self) -> bool:
        """Whether progress can be redrawn in place."""
        return self.log_format == "text" and not self.quiet and _is_terminal(sys.stderr)

    def data(self, lines: Iterable[Line]) -> None:
        self.live([])
        for line in lines:
            text = _render(line, sys.stdout) + "\n"
            sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
        sys.stdout.flush()

    def json(self, value: Any) -> None:
        self.live([])
        stream = self._reserved or sys.stdout
        stream.buffer.write(_json(value, indent=2 if stream.isatty() else None).encode())
        stream.flush()

    def reserve_stdout(self) -> None:
        """For `json`. What the user's functions and their subprocesses print goes to stderr."""
        if self._reserved is None:
            self._reserved = os.fdopen(os.dup(sys.stdout.fileno()), "w")
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
            sys.stdout = sys.stderr

    def note(self, event: str, lines: Sequence[Line], **fields: Any) -> None:
        """Say something routine. `event` and `fields` say the same to a program."""
        if not self.quiet:
            self.say("info", event, lines, fields)

    def alert(self, event: str, lines: Sequence[Line], **fields: Any) -> None:
        """Say something that needs a person."""
        self.say("warning", event, lines, fields)

    def warn(self, message: str) -> None:
        self.alert("warning", [[Span("Warning: ", "doubt"), message]])

    def error(self, message: str) -> None:
        self.say("error", "error", [[Span("Error: ", "bad"), message]], {})

    def say(self, level: str, event: str, lines: Sequence[Line], fields: dict[str, Any]) -> None:
        reader = sys.stderr if self.log_format == "text" else None
        text = "".join(_render(line, reader) + "\n" for line in lines)
        if self.log_format == "json":
            head = {"timestamp": datetime.now(UTC), "level": level, "event": event}
            text = _json(head | fields | {"message": text.strip()})
        with self._lock:
            self._redraw(text, self._live)

    def live(self, lines: Sequence[Line]) -> None:
        """Put these lines in place of the last ones given, below all that is said."""
        drawn = [_render(spans(line), sys.stderr) for line in lines]
        with self._lock:
            if drawn != self._live:
                self._redraw("", drawn)

    def _redraw(self, above: str, live: list[str]) -> None:
        erase = "\r" + "\x1b[A" * (len(self._live) - 1) + "\x1b[J" if self._live else ""
        # With wrapping off each line takes one row, whatever the width of its characters.
        below = "\x1b[?7l" + "\n".join(live) + "\x1b[?7h" if live else ""
        self._live = live
        try:
            sys.stderr.write(erase + above + below)
            sys.stderr.flush()
        except OSError:
            disconnect(sys.stderr)  # a closed terminal must not stop a run from storing its work


def disconnect(stream: TextIO) -> None:
    """Send the rest of a broken stream nowhere, or Python would complain of it at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _render(line: Line, stream: TextIO | None) -> str:
    from batchrunner.api.terms import printable

    colour = False
    if stream and _is_terminal(stream):
        colour = not os.environ.get("NO_COLOR")
        line = folded(line, os.get_terminal_size(stream.fileno()).columns or 80)
    parts = ((printable(span.text), span.style if colour else "") for span in spans(line))
    return "".join(click.style(text, **_STYLES[style]) if style else text for text, style in parts)


def _json(value: Any, indent: int | None = None) -> str:
    import json

    import msgspec

    text = json.dumps(msgspec.to_builtins(value, enc_hook=str), ensure_ascii=False, indent=indent)
    # JSON lets DEL and the C1 controls stand as they are, but a terminal would obey them.
    escaped = re.sub(
        r"[^\n -~]", lambda m: m[0] if m[0].isprintable() else json.dumps(m[0])[1:-1], text
    )
    return escaped + "\n"
