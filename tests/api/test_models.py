import subprocess
import sys
from datetime import date

import pytest
from pydantic import BaseModel, field_validator

from batchrunner import Queue, UsageError
from tests.support.provider import Say


class Visit(BaseModel, strict=True):
    day: date

    @field_validator("day")
    @classmethod
    def on_a_weekday(cls, day):
        assert day.weekday() < 5, "closed"
        return day


@pytest.mark.both_databases
def test_results_come_back_as_the_model_that_asked_for_them(queue, provider):
    provider.script("fine", '```json\n{"day": "2030-01-04"}\n```')
    provider.script("sunday", '{"day": "2030-01-06"}')
    provider.script("cut", Say('{"da', "output_limit"))
    queue.submit([{"id": p, "prompt": p} for p in ("fine", "sunday", "cut")], schema=Visit)
    queue.submit([{"id": "plain", "prompt": "plain"}])
    visit = Visit(day=date(2030, 1, 4))

    assert {r["custom_id"]: r.get("parsed") for r in queue.start()}["fine"] == visit
    fine, sunday, cut, plain = queue.results()
    assert (fine["parsed"], fine["parse_error"]) == (visit, None)
    assert (sunday["parsed"], "closed" in sunday["parse_error"]) == (None, True)
    assert (cut["parsed"], cut["parse_error"], "parsed" in plain) == (None, None, False)
    with Queue() as later:
        assert next(later.results(schema=Visit))["parsed"] == visit
        with pytest.raises(UsageError, match="Pydantic"):
            later.results(schema={"type": "object"})


def test_pydantic_and_pandas_are_not_imported_unless_used(provider, db):
    script = (
        "import batchrunner, sys; queue = batchrunner.Queue(); queue.submit([{'prompt': 'p'}]);"
        "queue.run(); list(queue.results()); queue.export('out.parquet');"
        "print(sorted({'pydantic', 'pandas'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
