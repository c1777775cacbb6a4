"""Input that would take any time or memory is refused, with its limit."""

import gzip
import tracemalloc
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from batchrunner import UsageError
from batchrunner.intake import sandbox
from batchrunner.intake.rows import MAX_ROW_SIZE

MANY = "{% for i in range(99999) %}"
SLOW, LARGE = "works for over", "makes over 1 MiB"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (MANY * 3 + "{% endfor %}" * 3, SLOW),
        (MANY * 2 + "x" * 5000 + "{% endfor %}" * 2, LARGE),
        ("{{ a * 10**12 }}", LARGE),
        ("{{ 10**12 * [a] }}", LARGE),
        ("{{ 9 ** (9 ** 9) }}", "a number of over"),
        ("{{ a | center(10**12) }}", LARGE),
        ("{{ a.ljust(10**12) }}", LARGE),
        ("{{ '%99999999999s' % a }}", LARGE),
        ("{{ '{:99999999999}'.format(a) }}", LARGE),
        ("{{ (a * 9999) | replace(a, a * 9999) }}", LARGE),
        ("{{ range(99999) | join(a * 9999) }}", LARGE),
        ("{{ range(99999) | map('center', 99999) | list }}", LARGE),
        ("{% set n = namespace(s=a) %}" + MANY + "{% set n.s = n.s ~ n.s %}{% endfor %}", LARGE),
        ("{% macro f(s) %}{{ f(s=s + s) }}{% endmacro %}{{ f(a) }}", LARGE),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "calls itself|works for over"),
    ],
    ids=lambda value: value[:40],
)
def test_a_template_that_runs_away_stops_at_its_first_row(queue, monkeypatch, template, message):
    monkeypatch.setattr(sandbox, "MAX_SECONDS", 0.05 if message == SLOW else 2)
    monkeypatch.setattr(sandbox, "MAX_ROW_SIZE", 2**20)
    with pytest.raises(UsageError, match=f"row 1: the template .*({message})") as raised:
        queue.submit([{"a": "x"}] * 100, template="{{ a }}" + template, skip_invalid=True)
    assert "row 2" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "opening"),
    [("a.jsonl.gz", b'{"prompt": "'), ("a.json.gz", b'[{"prompt": "'), ("a.csv.gz", b"prompt\n")],
)
def test_gzip_that_unpacks_to_one_huge_row_is_refused_unread(queue, name, opening):
    Path(name).write_bytes(gzip.compress(opening) + gzip.compress(b"x" * 2**20, 1) * 2000)
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match="over the limit of 64 MiB"):
            queue.submit(name)
        assert tracemalloc.get_traced_memory()[1] < 3 * MAX_ROW_SIZE
    finally:
        tracemalloc.stop()


def test_parquet_that_unpacks_to_one_huge_row_is_refused_by_its_index(queue):
    table = pyarrow.table({"prompt": ["x" * (MAX_ROW_SIZE + 1)]})
    pyarrow.parquet.write_table(table, "a.parquet", compression="zstd", write_statistics=False)
    with pytest.raises(UsageError, match="unpacks to over 500 times its size"):
        queue.submit("a.parquet")


def test_parquet_whose_many_rows_begin_alike_is_read_however_tightly_it_packs(queue):
    table = pyarrow.table({"text": [f"{'x' * 50_000} {n}" for n in range(1400)]})
    pyarrow.parquet.write_table(table, "a.parquet", compression="zstd")
    assert queue.submit("a.parquet", template="{{ text[-4:] }}", sample=1).added == 1
