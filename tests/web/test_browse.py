import pytest

from batchrunner import UsageError
from batchrunner.api import browse, charts
from batchrunner.core.conversation import conversation
from tests.support.provider import Say, error


def ids(results):
    return [result["custom_id"] for result in results]


def walk(queue, batch, direction="next", cursor=None, **which):
    pages = [queue.browse(batch, cursor=cursor, **which)]
    while cursor := getattr(pages[-1], direction):
        pages.append(queue.browse(batch, cursor=cursor, **which))
    return pages


@pytest.mark.both_databases
def test_pages_hold_what_results_holds_in_either_direction(queue, provider):
    steps = [Say("Whole."), Say("Cu", "output_limit"), error(500), Say("", refusal="No.")]
    provider.default = lambda seen: steps[int(seen.prompt) % 4]
    for batch, numbers in (("a", range(9)), ("b", range(9, 20)), ("a", range(20, 27))):
        queue.submit([{"id": n, "prompt": str(n)} for n in numbers], batch=batch)
    queue.run(limit=20)

    filters = [{}, {"status": "failed"}, {"status": "queued"}, {"reason": "output_limit"}]
    for batch in ("a", None):
        for which in [*filters, {"status": "failed", "reason": "server_error"}]:
            wanted = ids(queue.results(batch, **which))
            pages = walk(queue, batch, size=3, **which)
            assert [name for page in pages for name in ids(page.results)] == wanted
            assert all(page.results for page in pages) or not wanted
            if len(pages) > 1:
                back = walk(queue, batch, "previous", pages[-1].previous, size=3, **which)
                assert [page.results for page in back] == [page.results for page in pages[-2::-1]]
                assert queue.browse(batch, cursor=back[0].next, size=3, **which) == pages[-1]
    assert not queue.browse(status="queued", reason="output_limit").results


@pytest.mark.both_databases
def test_search_takes_words_as_typed(queue, provider):
    provider.default = lambda seen: "Ein ÄRGERNIS." if seen.prompt == "plain" else "OK"
    prompts = {"a": 'say "hi"\nnow', "b": "100% of a_b", "c": "plain", "Needle-7": "x\\y"}
    queue.submit([{"id": name, "prompt": prompt} for name, prompt in prompts.items()])
    queue.run()
    wanted = {
        '"HI"\n': ["a"],
        "%": ["b"],
        "_": ["b"],
        "ärgernis": ["c"],
        "needle": ["Needle-7"],
        "\\": ["Needle-7"],
        "role": [],
        "\0": [],
    }
    assert {words: ids(queue.browse(search=words).results) for words in wanted} == wanted


def test_a_search_that_runs_out_of_time_says_so_and_goes_on(queue, provider, monkeypatch):
    monkeypatch.setattr(browse, "SEARCH_SECONDS", -1)
    monkeypatch.setattr(browse, "SEARCH_STEP", 4)
    queue.submit([{"id": f"j{n}", "prompt": "hay" if n % 9 else "pin"} for n in range(1, 20)])

    pages = walk(queue, None, search="pin")
    assert [(ids(page.results), page.searched, bool(page.resume)) for page in pages] == [
        ([], 4, True),
        ([], 4, True),
        (["j9"], 4, True),
        ([], 4, True),
        (["j18"], 3, False),
    ]
    assert ids(queue.browse(search="j19").named) == ["j19"]


@pytest.mark.parametrize("bad", [{"cursor": "7"}, {"size": 0}, {"size": 1001}, {"status": "x"}])
def test_a_bad_request_for_a_page_is_refused(queue, bad):
    with pytest.raises(UsageError):
        queue.browse(**bad)


@pytest.mark.both_databases
def test_cut_answers_pile_up_at_the_limit_until_they_are_continued(queue, provider, monkeypatch):
    long = "".join(f"{n:03} " for n in range(150))
    provider.pose_as("vllm")
    provider.default = lambda seen: long if int(seen.prompt) % 4 == 0 else "abcd" * 10
    queue.submit([{"prompt": str(n)} for n in range(80)], batch="b", max_tokens=100)
    assert queue.charts("b").tokens == queue.charts("b").throughput == []
    queue.run()

    exact = queue.charts("b")
    short, wall = (one for one in exact.tokens if one.whole or one.cut or one.other)
    assert (short.low <= 10 <= short.high, short.whole) == (True, 60)
    assert (wall.high, wall.cut, exact.limit, exact.sampled) == (100, 20, 100, None)
    assert sum(rate for _, rate in exact.throughput) * exact.step_seconds == pytest.approx(80)

    with monkeypatch.context() as patch:
        patch.setattr(charts, "SAMPLE", 20)  # one in four, as often as the long answers come
        rough = queue.charts("b")
    assert 18 <= rough.sampled <= 22
    assert 12 <= sum(one.cut for one in rough.tokens) <= 28

    queue.retry(on_length="continue")
    queue.run()
    last = queue.charts("b").tokens[-1]
    assert (last.low <= 150 <= last.high, last.whole, last.cut) == (True, 20, 0)


@pytest.mark.parametrize(
    "request_",
    [
        {
            "messages": [
                {"role": "system", "content": "S"},
                {"role": "user", "content": [{"type": "text", "text": "U"}]},
            ]
        },
        {"native": {"system": [{"text": "S"}], "messages": [{"role": "user", "content": "U"}]}},
        {"native": {"instructions": "S", "input": "U"}},
        {
            "native": {
                "systemInstruction": {"parts": [{"text": "S"}]},
                "contents": [{"parts": [{"text": "U"}]}],
            }
        },
    ],
)
def test_every_protocols_request_reads_as_a_conversation(request_):
    assert conversation(request_) == [("system", "S"), ("user", "U")]


@pytest.mark.both_databases
def test_a_reused_answer_is_charted_at_its_own_length(queue, provider):
    for batch in ("bought", "reused"):
        queue.submit([{"prompt": "p"}], batch=batch, reuse=True)
        queue.run()
    assert len(provider.seen) == 1
    assert queue.charts("reused").tokens == queue.charts("bought").tokens


@pytest.mark.both_databases
def test_search_reads_every_turn(queue, provider):
    provider.script("Alpha?", "Bravo.", "Delta.", "Foxtrot.")
    rows = [{"id": "a", "asks": ["Alpha?", "Charlie?", "Echo?"]}, {"id": "z", "asks": ["X", "Y"]}]
    queue.submit(rows, turns_field="asks")
    queue.run()
    for word in ("alpha", "bravo", "charlie", "delta", "echo", "foxtrot"):
        assert ids(queue.browse(search=word).results) == ["a"], word
