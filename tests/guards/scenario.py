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

[endpoints.uploading]
base_url_env = "LLM_BASE_URL"
model = "m"
batch_poll_interval = 0.01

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
_SCORED = {"confidence": {"field": "p", "min": 0.5}}
_FORMAT = {"type": "object", "properties": {"z": {}, "p": {}}}
# From format 0002 on.
SECOND_JOBS = {
    "judged": {
        "scored": _SCORED
        | {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "n", "schema": _FORMAT},
            }
        },
        "corrected": {},
        "overruled": {"checks": [{"pattern": "^yes$"}]},
        "reasked": {"checks": [{"pattern": "^yes$"}]},
    },
    "copied": {"plain": {}, "corrected": {}},
    "uploaded": {"line 1": {}, "line 2": _CHAIN, "cancelled line": {}},
    "paused": {f"empty {n}": {} for n in range(40)},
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
    _use_what_the_second_format_added(project, provider)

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


def _use_what_the_second_format_added(project, provider):
    def submit(batch, *flags, status):
        rows = [{"id": name, "prompt": name, **keys} for name, keys in SECOND_JOBS[batch].items()]
        file = project.write(f"{batch}.jsonl", rows)
        project.cli("submit", file, "--max-tokens", 50, "--run", *flags, status=status)

    provider.script("scored", '{"z": 1, "p": 0.75}')
    provider.script("corrected", Say("It used every token", output_tokens=50))
    provider.script("reasked", "no", lambda seen: Say("yes"))
    submit("judged", status=3)
    project.cli("review", "approve", "corrected", "--text", 'A "person\'s" own.')
    project.cli("review", "approve", "overruled")
    project.cli("retry", "judged", "--set", "on_check_failed=reask", "--run")
    submit("copied", "--reuse", status=0)
    for prompt in SECOND_JOBS["paused"]:
        provider.script(prompt, Say(" "))
    submit("paused", status=4)
    provider.running = False
    submit("uploaded", "--via=batch", "--endpoint=uploading", "--max-cost=1", "--no-wait", status=5)
    project.cli("cancel", "uploaded", "--id", "cancelled line")
    for batch in provider.batches.values():  # it ran before the cancel reached it
        provider.script("line 2", STORY)
        provider.run_lines(batch)
        batch.state = "completed"


def _cut_short(project, provider, batch, signal_number, after_calls):
    calls = len(provider.seen) + after_calls
    worker = project.spawn("run", "--batch", batch, "--max-cost", 1, "--grace", 0)
    provider.wait_until(lambda: len(provider.seen) == calls)
    worker.send_signal(signal_number)
    worker.communicate()
