"""Replaying a long chain, which every decision about its job does."""

import time
from itertools import pairwise

from batchrunner.answer.history import replay as replay_calls
from batchrunner.answer.seams import stem
from batchrunner.answer.wordings import choose_anchor
from batchrunner.core.call import Call, Reply
from batchrunner.core.job import Job, Policy

SENTENCES = 100  # to a piece: about 1,000 tokens
JOB = Job({"stop": ["THE END"]}, Policy(on_length="continue"))


def replay(rig):
    for method in ("prefill", "prompt"):
        for pieces in (100, 400, 1000):
            calls = _chain(method, pieces)
            seconds = min(_time(calls) for _ in range(5))
            figures = f"{seconds * 1e3:.1f} ms, {seconds / pieces * 1e6:.0f} µs a piece"
            yield f"replay {pieces:,} pieces of 4 KB, by {method}", figures


def _chain(method, pieces):
    texts = [
        "".join(f" This is sentence {n} of piece number {piece}." for n in range(SENTENCES))
        for piece in range(pieces)
    ]
    calls = [Call(Reply("output_limit", texts[0]), max_tokens=1000)]
    for before, text in pairwise(texts):
        anchor = choose_anchor(stem(before)) if method == "prompt" else ""
        reply = Reply("output_limit", anchor + text, output_tokens=1000)
        calls.append(Call(reply, "continuation", 1, 1000, method, anchor))
    assert replay_calls(JOB, calls).answer == "".join(texts)
    return calls


def _time(calls):
    began = time.process_time()
    replay_calls(JOB, calls)
    return time.process_time() - began
