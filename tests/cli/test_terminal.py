import json
import os
import pty
import re
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest

from batchrunner.cli import layout
from tests.support.project import COMMAND
from tests.support.provider import Say

HOSTILE = "a\x1b]0;title\x07\x9b2J\u202e\rb"
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


class Terminal:
    def __init__(self, device):
        self.device = device
        self._shown = b""

    @property
    def text(self):
        return self._shown.decode(errors="replace").replace("\r\n", "\n")

    def expect(self, text):
        while text not in self.text:
            assert self.read(), f"{text!r} never came:\n{self.text}"

    def read(self):
        chunk = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            chunk = os.read(self.device, 65536)
        self._shown += chunk
        return chunk


@contextmanager
def at_a_terminal(*arguments, status=0, **env):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    process = subprocess.Popen([COMMAND, *arguments], env=os.environ | env, **streams)
    os.close(theirs)
    terminal = Terminal(ours)
    try:
        yield terminal
        while terminal.read():
            pass
        assert process.wait() == status, terminal.text
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def test_progress_is_live_and_gives_way_to_the_summary(queue, provider):
    hold = threading.Event()
    provider.script("slow", Say(hold=hold))
    queue.submit([{"prompt": "quick"}, {"prompt": "slow"}])

    with at_a_terminal("run") as terminal:
        terminal.expect("1 of 2 done")
        terminal.expect("\x1b[32m1 succeeded")
        hold.set()

    last = terminal.text.rpartition("\x1b[J")[2]
    assert "Ran 2 jobs" in last
    assert "done" not in last


@pytest.mark.parametrize("line", ["show --full", "show --json", "review list"])
def test_no_control_character_reaches_the_terminal(queue, provider, line):
    provider.default = Say(HOSTILE, reasoning=HOSTILE, output_tokens=20)
    queue.submit([{"id": HOSTILE, "prompt": HOSTILE, "note": HOSTILE}], max_tokens=20)
    queue.run()

    with at_a_terminal(*line.split(), *[HOSTILE] * ("show" in line), NO_COLOR="1") as terminal:
        pass

    assert "title" in terminal.text
    assert not CONTROL.search(terminal.text)
    if "--json" in line:
        assert json.loads(terminal.text)["pieces"] == [HOSTILE]


@pytest.mark.parametrize(("answer", "status", "left"), [(b"\n", 1, 1), (b"y\n", 0, 0)])
def test_delete_asks_first(queue, provider, answer, status, left):
    queue.submit([{"prompt": "a"}], batch="b")
    with at_a_terminal("delete", "b", status=status) as terminal:
        terminal.expect("Delete 1 job from 'b'")
        os.write(terminal.device, answer)
    assert len(list(queue.results())) == left


def test_a_program_that_sets_up_no_logging_gets_readable_warnings():
    script = r"from batchrunner import log; log.event(30, 'waiting', error='100% \x1b[2J')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr == "waiting (error=100% \\x1b[2J)\n"


def test_columns_line_up_whatever_the_script():
    lines = layout.table([["日本", "", "1"], ["e\u0301\n", "", "22"]], head="abc", right=[2])
    assert ["".join(span.text for span in line) for line in lines] == [
        "a      c",
        "日本   1",
        "e\u0301\\n   22",
    ]


def test_prose_is_folded_and_a_command_is_not():
    label, command = layout.Span("Error: "), layout.Span("batchrunner run --batch b")
    assert layout.folded([label, "use --max-cost\n  or else stop"], 12) == (
        [label, "use\n--max-cost\n  or else\n  stop"]
    )
    assert layout.folded(command, 12) == command


def test_figures():
    assert [layout.money(usd) for usd in (None, 0, 0.00001, 0.0123, 1234.5)] == (
        ["", "$0.00", "<$0.0001", "$0.0123", "$1,234.50"]
    )
    assert [layout.duration(seconds) for seconds in (0.31, 59.6, 3720, 90_000)] == (
        ["0.3s", "1m 00s", "1h 02m", "1d 1h"]
    )
