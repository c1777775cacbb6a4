import subprocess
import sys
from datetime import date

import pytest
from pydantic import BaseModel, HttpUrl, field_validator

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
    assert (sunday["reason"], sunday["parsed"]) == ("check_failed", None)
    assert "closed" in sunday["detail"]
    assert (cut["parsed"], cut["parse_error"], "parsed" in plain) == (None, None, False)
    with Queue() as later:
        assert next(later.results(schema=Visit))["parsed"] == visit
        with pytest.raises(UsageError, match="Pydantic"):
            later.results(schema={"type": "object"})


def test_a_reask_mends_what_a_validator_objects_to(queue, provider):
    provider.script("p", Say('{"day": "2030-01-06"}'), Say('{"day": "2030-01-04"}'))
    queue.submit([{"prompt": "p"}], schema=Visit, on_check_failed="reask")
    (result,) = queue.start()
    assert result["parsed"] == Visit(day=date(2030, 1, 4))
    assert "closed" in provider.seen[1].body["messages"][-1]["content"]


def test_classes_of_one_name_each_check_their_own_batch(queue, provider):
    def answer(kind):
        class Answer(BaseModel):
            value: kind

            def model_post_init(self, context):
                assert self.value

        return Answer

    provider.default = lambda seen: f'{{"value": {seen.prompt}}}'
    queue.submit([{"prompt": "1"}, {"prompt": "0"}], batch="numbers", schema=answer(int))
    queue.submit([{"prompt": '"a"'}], batch="words", schema=answer(str))
    queue.run()
    assert [r["reason"] for r in queue.results()] == ["finished", "check_failed", "finished"]


def test_pydantics_own_types_are_checked_too(queue, provider):
    class Link(BaseModel):
        url: HttpUrl

    provider.default = '{"url": "ftp://example.com"}'
    queue.submit([{"prompt": "p"}], schema=Link)
    assert queue.run().statuses == {"failed": 1}
    assert queue.recheck(schema={"type": "object"}).statuses == {"succeeded": 1}


def test_a_worker_that_lacks_the_class_holds_the_batch_and_says_how_to_name_it(project, provider):
    source = """
from pydantic import BaseModel, HttpUrl, field_validator
class Plain(BaseModel):
    n: int
    url: HttpUrl | None = None
class Even(Plain):
    @field_validator("n")
    def even(cls, n):
        if n % 2: raise ValueError("it is odd")
        return n
"""
    project.write("shapes.py", source)
    script = (
        "import batchrunner, shapes; queue = batchrunner.Queue();"
        "queue.submit([{'prompt': 'plain'}], batch='plain', schema=shapes.Plain);"
        "queue.submit([{'prompt': 'even'}], batch='even', schema=shapes.Even)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    provider.default = '{"n": 1}'

    said = project.cli("run", status=2).stderr
    assert 'add [checks.Even] with function = "shapes:Even"' in " ".join(said.split())
    assert [seen.prompt for seen in provider.seen] == ["plain"]

    project.write("batchrunner.toml", '[checks.Even]\nfunction = "shapes:Even"')
    project.cli("run", status=3)
    [(detail,)] = project.sql("select detail from results where batch = 'even'")
    assert "it is odd at /n" in detail


def test_pydantic_and_pandas_are_not_imported_unless_used(provider, db):
    script = (
        "import batchrunner, sys; queue = batchrunner.Queue(); queue.submit([{'prompt': 'p'}]);"
        "queue.run(); list(queue.results()); queue.export('out.parquet');"
        "print(sorted({'pydantic', 'pandas'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
