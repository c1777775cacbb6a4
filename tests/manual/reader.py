"""Somebody who types a page of the manual into a shell, block by block."""

import os
import re
import shlex
import subprocess
from collections import deque
from pathlib import Path

ROOT = Path(__file__).parents[2]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Reader:
    def __init__(self, page, monkeypatch):
        self.unread = deque(_FENCED.findall((ROOT / page).read_text("utf-8")))
        self.swaps = {}  # the page's made-up hosts and folders, and the test's own
        self._monkeypatch = monkeypatch

    def take(self, *languages):
        language, code = self.unread.popleft()
        assert language in languages, code
        for theirs, ours in self.swaps.items():
            code = code.replace(theirs, str(ours))
        return code

    def type(self, *statuses):
        """Run the next block, whose commands must exit so and print what it shows."""
        return self.run(self.take("sh", "console"), *statuses)

    def run(self, block, *statuses):
        printed = ""
        for (command, shown), status in zip(_commands(block), statuses, strict=True):
            printed += (said := self._run(command, status))
            lines = set(map(_gist, said.splitlines()))
            assert [line for line in shown if _gist(line) not in lines] == [], said
        return printed

    def _run(self, command, status):
        first, *rest = shlex.split(command, comments=True)
        if first == "export":
            for pair in rest:
                self._monkeypatch.setenv(*pair.split("=", 1))
            return ""
        done = subprocess.run(
            ["sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            env=os.environ | {"COLUMNS": "500"},
        )
        assert (done.returncode, "Traceback" in done.stdout) == (status, False), done.stdout
        return done.stdout


def _commands(block):
    """Each with the lines shown under it. Only a block with prompts shows any."""
    commands = []
    for line in block.splitlines():
        if commands and _goes_on(commands[-1][0]):
            commands[-1][0] += "\n" + line
        elif line.startswith("$ ") or not block.startswith("$ "):
            commands.append([line.removeprefix("$ "), []])
        else:
            commands[-1][1].append(line)
    return commands


def _goes_on(command):
    try:
        shlex.split(command, comments=True)
    except ValueError:  # an open quote, or a last backslash
        return True
    return False


def _gist(line):
    """Times differ from run to run."""
    return " ".join(re.sub(r" in \d[\d.ms ]*:", ":", line).split())
