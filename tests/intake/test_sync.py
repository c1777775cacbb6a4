"""When the input changes: what is asked again, withdrawn and brought back, and in what order."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest

from batchrunner import InputError, Queue, UsageError
from batchrunner.store import intake, spool
from tests.support.provider import Say

both = pytest.mark.both_databases
TEMPLATE = "Rate {{ text }}"


def rows_of(texts):
    """A row for each word. `a=x` has the id a, and `x` has none."""
    words = (word.rpartition("=") for word in texts.split())
    return [{"id": name or None, "text": text} for name, _, text in words]


def exported(queue, batch="default", *names):
    queue.export("exported.jsonl", batch=batch)
    lines = map(json.loads, Path("exported.jsonl").read_text("utf-8").splitlines())
    return [tuple(line[name] for name in names or ("custom_id", "output")) for line in lines]


def counts(report):
    return report.added, report.known, report.changed, report.withdrawn, report.restored


@pytest.fixture
def sync(queue, provider):
    def submit_and_run(texts, **how):
        rows = rows_of(texts) if isinstance(texts, str) else texts
        how = {"template": TEMPLATE, "sync": True} | how
        rehearsed = queue.submit(rows, dry_run=True, **how)
        report = queue.submit(rows, **how)
        assert counts(rehearsed) == counts(report)
        queue.run()
        return report

    return submit_and_run


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(spool, "_CHUNK_ROWS", 3)


@both
def test_a_batch_is_made_equal_to_its_input_and_back_again(sync, queue, provider):
    sync("a=one b=two c=three")
    first = exported(queue)

    assert counts(sync("d=four c=three a=uno")) == (1, 1, 1, 1, 0)
    assert exported(queue, "default", "position", "custom_id", "output") == [
        (1, "d", "Answer to Rate four"),
        (2, "c", "Answer to Rate three"),
        (3, "a", "Answer to Rate uno"),
    ]
    assert counts(sync("a=one b=two c=three")) == (0, 3, 0, 2, 2)
    assert exported(queue) == first
    assert len(provider.seen) == 5


def test_a_verdict_and_a_refusal_come_back_with_their_rows(sync, queue, provider, stored):
    provider.script("Rate one", Say("As I was", "output_limit"))
    provider.script("Rate two", Say("No.", "refused", refusal="No."))
    sync("a=one b=two")
    queue.approve("a", text="Mine.")
    sync("a=uno")
    sync("a=one b=two")
    assert exported(queue, "default", "reason", "output") == [
        ("approved", "Mine."),
        ("refused", None),
    ]
    assert len(provider.seen) == 3


@both
def test_an_unused_column_buys_nothing_and_one_that_goes_is_gone(sync, queue, provider):
    sync([{"text": text, "old": 1} for text in "xyx"])
    assert counts(sync([{"text": text, "shop": 2} for text in "xyx"])) == (0, 3, 0, 0, 0)
    queue.export("out.csv")
    header = Path("out.csv").read_text("utf-8-sig").splitlines()[0].split(",")
    assert ("shop" in header, "old" in header, len(provider.seen)) == (True, False, 3)


def test_a_new_template_is_a_conflict_and_an_old_one_comes_back_free(sync, provider):
    sync("a=one")
    with pytest.raises(InputError, match="template or a setting has changed"):
        sync("a=one", template="Score {{ text }}")
    with pytest.raises(InputError, match="template or a setting has changed"):
        sync("a=one", temperature=1)
    sync("a=one", template="Score {{ text }}", on_conflict="replace")
    sync("a=one", on_conflict="replace")
    assert len(provider.seen) == 2


def test_without_the_flag_rows_collect_and_an_edit_suggests_it(sync, stored):
    sync("one two", sync=False)
    assert "add --sync" in sync("one too", sync=False).notes[-1]
    assert stored("status") == ["succeeded"] * 3
    sync("a=one", sync=False)
    with pytest.raises(InputError, match="add --sync"):
        sync("a=uno", sync=False)


def test_a_withdrawn_row_comes_back_or_gives_way_without_the_flag(sync, queue):
    sync("a=one b=two c=three")
    sync("c=three")
    assert counts(sync("a=one b=dos", sync=False)) == (1, 1, 0, 0, 1)
    assert ("b", "Answer to Rate dos") in exported(queue)


@pytest.mark.parametrize(
    ("rows", "how", "left"),
    [
        ("", {"allow_empty": True}, ""),
        ("a=one b=two", {"sample": 1}, "abc"),
        ("a=one b=", {"skip_invalid": True}, "ab"),
        ([{"id": "a", "text": "one"}, {"text": None}], {"skip_invalid": True}, "abc"),
        ("a=one b=two c=three", {"where": "text != 'two'"}, "ac"),
    ],
)
def test_only_a_row_that_is_surely_gone_withdraws_its_job(sync, queue, rows, how, left):
    sync("a=one b=two c=three")
    with pytest.raises(UsageError, match="--allow-empty"):
        sync("")
    if isinstance(rows, str):
        rows = [row | {"text": row["text"] or None} for row in rows_of(rows)]
    sync(rows, **how)
    assert "".join(name for name, _ in exported(queue)) == left


def test_a_dry_run_prices_the_difference(queue, provider):
    how = {"template": TEMPLATE, "sync": True, "max_tokens": 10}
    queue.submit(rows_of("a=one b=two c=three"), **how)
    queue.run(limit=2)
    queue.submit(rows_of("a=one"), **how)
    report = queue.submit(rows_of("a=uno b=two c=three d=four"), dry_run=True, **how)
    assert report.max_output_tokens == 30  # b has its answer, and c never had one


@both
def test_a_second_model_or_sample_buys_only_itself(sync, queue, provider):
    sync("a=one b=two", sync=False)
    sync("a=one b=two", sync=False, model=["large", "m"])
    assert exported(queue, "default", "variant") == [("large",), ("m",)] * 2
    assert counts(sync("a=one b=two", sync=False)) == (0, 2, 0, 0, 0)
    sync("a=one b=two", sync=False, model=["large", "m"], repeat=2)
    assert Counter(seen.body["model"] for seen in provider.seen) == {"m": 4, "large": 4}


def test_a_second_endpoint_takes_no_job_of_the_first(sync, queue, provider):
    Path("batchrunner.toml").write_text(f'[endpoints.other]\nbase_url = "{provider.url}"\n')
    sync("a=one", sync=False)
    sync("a=one", sync=False, endpoint=["other", "default"])
    assert exported(queue, "default", "variant", "endpoint") == [("other",) * 2, ("default",) * 2]
    assert len(provider.seen) == 2


@both
@pytest.mark.parametrize("again", ["a=one", "a=one b=two"])
def test_a_row_that_is_submitted_again_is_young_again(sync, queue, project, stored, again):
    sync("a=one b=two")
    project.sql("UPDATE batchrunner_endings SET finished_at = '2001-01-01T00:00:00.000Z'")
    sync(again, sync=False)
    queue.delete(before=datetime(2002, 1, 1, tzinfo=UTC))
    assert stored("custom_id") == [row["id"] for row in rows_of(again)]


@both
def test_a_submit_tells_which_jobs_its_rows_became(queue, provider, small_chunks):
    queue.submit(rows_of("a b c d e f g"), template=TEMPLATE)
    report = queue.submit(rows_of("c b a g new"), template=TEMPLATE, track=True)
    texts = {job["job_id"]: job["metadata"]["text"] for job in queue.results()}
    assert [texts[job_id] for job_id in report.job_ids] == "c b a g new".split()
    assert list(report.row_numbers) == [1, 2, 3, 4, 5]


@both
@pytest.mark.parametrize("written", [0, 1, 2])
def test_a_sync_that_dies_is_ended_by_the_next(
    sync, queue, provider, monkeypatch, small_chunks, written
):
    def numbered(texts):
        return [{"id": number, "text": text} for number, text in enumerate(texts)]

    def die_in_time(*arguments, chunks=iter(range(99)), place=intake.place):  # noqa: B008
        if next(chunks) == written:
            raise KeyboardInterrupt
        place(*arguments)

    sync(numbered("abcdefgh"))
    monkeypatch.setattr(intake, "place", die_in_time)
    with pytest.raises(KeyboardInterrupt):
        sync(numbered("hxabcdef"))
    sync(numbered("hxabcdef"))
    assert exported(queue) == [(str(n), f"Answer to Rate {t}") for n, t in enumerate("hxabcdef")]
    assert len(provider.seen) == 9


@both
def test_two_syncs_at_once_make_each_change_once(sync, queue, db, provider, small_chunks):
    sync([{"id": n, "text": f"t{n}"} for n in range(20)])
    shifted = [{"id": n, "text": f"t{n - 2}"} for n in range(20)]

    def submit(_):
        with Queue(db) as own:
            own.submit(shifted, template=TEMPLATE, sync=True)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(submit, range(2)))
    queue.run()
    assert exported(queue) == [(str(n), f"Answer to Rate t{n - 2}") for n in range(20)]
    assert len(provider.seen) == 22


def test_the_command_says_what_it_did_and_writes_the_rows_that_it_read(project, provider):
    def submit(text, *flags):
        project.write("in.csv", text)
        done = project.cli("submit", "in.csv", "--run", "-o", "out.jsonl", *flags)
        lines = (project.folder / "out.jsonl").read_text("utf-8").splitlines()
        return done.stderr, [json.loads(line)["output"] for line in lines]

    submit("prompt\ntpyo\nfine\n")
    assert submit("prompt\ntypo\nfine\n")[1] == ["Answer to typo", "Answer to fine"]
    assert "2 known, 0 changed, 1 withdrawn" in submit("prompt\ntypo\nfine\n", "--sync")[0]


def edited(rows, earlier, chance):
    """Add, change, remove, reorder or restore."""
    rows, new = list(rows), f"topic{chance.getrandbits(30)}"
    at = chance.randrange(len(rows))
    match chance.choice(["add", "change", "remove", "reorder", "restore", "relabel"]):
        case "add":
            rows.insert(at, {"id": chance.choice([new, None]), "text": new, "tag": 0})
        case "change":
            rows[at] = rows[at] | {"text": new}
        case "remove" if len(rows) > 1:
            del rows[at]
        case "reorder":
            chance.shuffle(rows)
        case "relabel":
            rows[at] = rows[at] | {"tag": chance.random()}
        case _:
            return chance.choice(earlier)
    return rows


def listing(seen):
    """A model that always says the same to a prompt, and refuses some."""
    chance = random.Random(seen.prompt)
    if chance.random() < 0.1:
        return Say("No.", "refused", refusal="No.")
    if seen.prompt.startswith("List"):
        return json.dumps([f"{seen.prompt[5:]}.{n}" for n in range(chance.randrange(4))])
    return f"Said of {seen.prompt}."


def pipeline(queue, rows):
    steps = {
        "lists": {"jobs": rows, "template": "List {{ text }}", "sync": True},
        "items": {"from_batch": "lists", "each": "output", "template": "Explain {{ item }}"},
        "sums": {"from_batch": "items", "gather": True, "template": "Sum {{ output }}"},
    }
    for name, how in steps.items():
        queue.submit(batch=name, allow_empty=True, **how)
        queue.run(name)
    columns = "position custom_id status reason output request metadata".split()
    return [exported(queue, name, *columns) for name in steps]


@both
def test_any_edits_leave_what_a_first_run_gives(queue, provider, tmp_path, small_chunks):
    provider.default, chance = listing, random.Random(3)
    earlier = [[{"id": n if n % 2 else None, "text": f"first{n}", "tag": 0} for n in range(5)]]
    bought = Counter()
    for night in range(6):
        for _ in range(chance.randint(2, 4)):
            earlier.append(edited(earlier[-1], earlier, chance))
        before = len(provider.seen)
        followed = pipeline(queue, earlier[-1])
        bought.update(seen.prompt for seen in provider.seen[before:])
        with Queue(tmp_path / f"fresh{night}.db") as fresh:
            assert followed == pipeline(fresh, earlier[-1])
    assert set(bought.values()) == {1}
    assert list(queue.results("sums", reason="withdrawn"))
