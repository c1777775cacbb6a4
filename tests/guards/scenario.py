"""The work that a release is made to do, so that its database holds one of everything.

`scripts/fixtures.py` plays it against a release. The tests use its jobs to carry that work on.
"""

import signal
import threading

from tests.support.provider import Say, error

CONFIG = """
[endpoints.default]
base_url_env = "LLM_BASE_URL"
model = "m"

[endpoints.prefilling]
base_url_env = "LLM_BASE_URL"
protocol = "anthropic"
continuation = "prefill"
model = "m"

[prices.m]
input = 1.0
output = 4.0

[tools.stock]
function = "stockroom:stock"
"""
PICTURE = b"GIF89a\x01\x00\x01\x00\x00\x00\x00;"
STORY = " ".join(f"Lamp {n} was lit at dusk." for n in range(1, 41))  # five pieces or more
ASKS_FOR_STOCK = Say("", "tool_use", tool_calls=(("stock", '{"part": "hinge"}'),))

_CHAIN = {"on_length": "continue"}
_TOOL = {"use_tools": ["stock"]}
# Batches of jobs, each of which has its id as its prompt.
_JOBS = {
    "ended": {
        "plain": {"city": "Zürich", "tags": ["a", {"b": 1.5}]},
        "chained": _CHAIN,
        "expanded": {"on_length": "expand", "max_tokens": 150},
        "tool": _TOOL,
        "cut": {},
        "refused": {},
        "retried": {},
        "unchecked": {"checks": [{"pattern": "^yes$"}]},
        "doubted": {},
        "approved": {},
        "discarded": {},
        "cancelled": {},
    },
    "stopped": {"stopped chain": _CHAIN | {"endpoint": "prefilling"}},
    "crashed": {"crashed chain": _CHAIN, "crashed tool": _TOOL},
}


def furnish(project, in_stock):
    """Write the user's files, and return the arguments of each `submit`."""
    project.write("batchrunner.toml", CONFIG)
    project.write("stockroom.py", f"def stock(part: str) -> int:\n    return {in_stock}\n")
    (project.folder / "dot.gif").write_bytes(PICTURE)
    project.write("waiting.csv", "prompt,picture,Shelf\nwaiting,dot.gif,007\n")
    for batch, jobs in _JOBS.items():
        rows = [{"id": name, "prompt": name, **keys} for name, keys in jobs.items()]
        project.write(f"{batch}.jsonl", rows)
    return [
        {"jobs": [f"{batch}.jsonl" for batch in _JOBS], "max_tokens": 50},
        {"jobs": ["waiting.csv"], "attach_field": "picture", "repeat": 2, "max_tokens": 9},
    ]


def play(project, provider):
    for arguments in furnish(project, in_stock=35):
        files = arguments.pop("jobs")
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in arguments.items()]
        for file in files:
            project.cli("submit", file, *flags)
    _end_in_every_way(project, provider)

    for_ever = Say("", hold=threading.Event())
    provider.script("stopped chain", STORY, STORY, for_ever)
    provider.script("crashed chain", STORY, STORY, for_ever)
    provider.script("crashed tool", ASKS_FOR_STOCK, for_ever)
    _cut_short(project, provider, "stopped", signal.SIGTERM, after_calls=3)
    _cut_short(project, provider, "crashed", signal.SIGKILL, after_calls=5)


def _end_in_every_way(project, provider):
    for prompt in ("chained", "expanded", "cut"):
        provider.script(prompt, STORY)
    for prompt in ("doubted", "approved", "discarded"):
        provider.script(prompt, Say("It used every token", output_tokens=50))
    provider.script("plain", Say("It's “whole”,\non two lines.", reasoning="Easy."))
    provider.script("tool", ASKS_FOR_STOCK, "There are 35.")
    provider.script("refused", Say("", "refused", refusal="I will not."))
    provider.script("retried", Say("", drop="reset"), error(500), "At last.")
    project.cli("cancel", "ended", "--id", "cancelled")
    project.cli("run", "--batch", "ended", status=3)
    project.cli("retry", "ended")
    project.cli("review", "approve", "approved")
    project.cli("review", "discard", "discarded")
    project.cli("run", "--batch", "ended", status=3)


def _cut_short(project, provider, batch, signal_number, after_calls):
    calls = len(provider.seen) + after_calls
    worker = project.spawn("run", "--batch", batch, "--max-cost", 1, "--grace", 0)
    provider.wait_until(lambda: len(provider.seen) == calls)
    worker.send_signal(signal_number)
    worker.communicate()
