"""Jobs whose prompts share a long start run together, so that a server's cache stays warm."""

import random
import threading
import time
from collections import OrderedDict
from itertools import groupby

import pytest

from tests.support.provider import Raw, Say
from tests.worker.money.test_cache_prompt import cached_text, claude  # noqa: F401
from tests.worker.test_servers import servers  # noqa: F401


def text(name, words=600):
    dice = random.Random(name)
    return f"{name} " + " ".join(f"{dice.randrange(10**4):04}" for _ in range(words)) + "\n"


def by_question(documents, questions, opening=""):
    return [
        {"id": f"{d}-{q}", "prompt": f"{opening}{text(f'd{d}')}{q}. What of it?"}
        for q in range(questions)
        for d in range(documents)
    ]


def document(seen):
    return seen.prompt.split("\n")[-2].split()[0]


class BoundedCache:
    """A server that keeps the documents it has used last, from the time that it has read them."""

    def __init__(self, size):
        self.size, self.reads, self._kept = size, 0, OrderedDict()

    def __call__(self, seen):
        name, now = document(seen), time.monotonic()
        is_read = now >= self._kept.setdefault(name, now + 0.02)
        self.reads += not is_read
        self._kept.move_to_end(name)
        if len(self._kept) > self.size:
            self._kept.popitem(last=False)
        return Say(delay=0.025 * (not is_read))


@pytest.mark.parametrize(
    ("opening", "concurrency"), [("", None), (text("rules"), 4)], ids=["bare", "after rules"]
)
def test_each_document_is_read_about_once(queue, provider, opening, concurrency):
    provider.default = cache = BoundedCache(10)
    rows = by_question(40, 10, opening)
    queue.submit(rows)

    queue.run(concurrency=concurrency)

    assert cache.reads <= 1.15 * 40
    assert provider.most_in_flight <= (concurrency or 1024)
    assert sorted(seen.prompt for seen in provider.seen) == sorted(row["prompt"] for row in rows)
    assert [result["custom_id"] for result in queue.results()] == [row["id"] for row in rows]


def test_one_goes_first_while_other_documents_keep_the_slots_busy(queue, provider):
    go = threading.Event()
    provider.default = Say("", hold=go)
    queue.submit(by_question(6, 5))

    with queue.start(concurrency=4):
        provider.wait_until(lambda: provider.in_flight == 4)
        first = list(map(document, provider.seen))
        go.set()

    assert sorted(first) == ["d0", "d1", "d2", "d3"]


@pytest.mark.both_databases
def test_groups_take_the_place_of_their_first_job_within_a_priority(project, queue, provider):
    prompts = ["a", text("A") + "1", text("own"), text("B") + "1", "b", text("A") + "2"]
    rows = [{"id": str(n), "prompt": prompt} for n, prompt in enumerate(prompts)]
    queue.submit([*rows, {"id": "urgent", "prompt": text("A"), "priority": 1}], batch="b")
    queue.submit([{"id": "later", "prompt": text("B") + "2"}], batch="b")

    in_order = project.sql(
        "select custom_id, start from batchrunner_queue join results using (job_id) order by rank"
    )

    assert [name for name, _ in in_order if name != "urgent"] == [*"01523", "later", "4"]
    assert {name for name, start in in_order if start} == {"1", "5", "3", "later"}


def test_what_all_share_moves_nothing(project, queue, provider):
    queue.submit([{"id": str(n), "prompt": text("rules") + text(n)} for n in range(9)])

    assert project.sql("select rank, start from batchrunner_queue") == [
        (n + 1, None) for n in range(9)
    ]


def test_starts_within_starts_stay_together(project, queue, provider):
    parts = [(q, d, n) for n in "12" for q in "xyz" for d in "ABC"]
    queue.submit([{"id": d + q + n, "prompt": text(d) + text(q) + n} for q, d, n in parts])

    in_order = "select custom_id from batchrunner_queue join results using (job_id) order by rank"
    names = [name for (name,) in project.sql(in_order)]

    assert [key for key, _ in groupby(name[0] for name in names)] == [*"ABC"]
    assert len(list(groupby(name[:2] for name in names))) == 9


def test_on_llama_cpp_each_slot_keeps_to_one_document_at_a_time(queue, provider):
    """The mock gives one reply to every GET."""
    provider.models = Raw(200, {"data": [{"id": "m", "owned_by": "llamacpp"}], "total_slots": 2})
    provider.default = cache = BoundedCache(3)
    queue.submit(by_question(8, 5))

    queue.run()

    assert (cache.reads, provider.most_in_flight) == (8, 2)


def test_a_document_stays_on_one_server(servers, queue):  # noqa: F811
    queue.submit(by_question(12, 6), endpoint="gpus")

    queue.run(concurrency=3)

    first, second = (set(map(document, server.seen)) for server in servers)
    assert all([first, second])
    assert not first & second


def test_each_groups_own_start_is_marked(queue, claude):  # noqa: F811
    queue.submit(by_question(3, 3, text("rules")), cache_prompt=True)

    queue.run(concurrency=1)

    marked = sorted(map(cached_text, claude.seen))
    assert marked == [text("rules") + text(f"d{d}") for d in range(3) for _ in range(3)]
