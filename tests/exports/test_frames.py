import datetime
import json
import sys
import uuid

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import BaseModel

from batchrunner import Queue, RunStopped, UsageError
from tests.support.provider import Say

ASK = {"template": "{{ text }}", "batch": "teams"}


class Team(BaseModel):
    name: str


@pytest.mark.both_databases
def test_map_buys_only_new_requests_however_the_frame_has_changed(queue, provider):
    frame = pd.DataFrame({"text": list("cabc"), "n": [3, 1, 2, 4]}, index=list("wxyz"))
    for changed in (
        frame,
        frame.sort_values("n"),
        frame[frame.n > 1].reset_index(drop=True),
        frame.assign(n=0, unused="x").set_axis([7, 7, 8, 8]),
    ):
        answers = queue.map(changed, **ASK)
        assert answers.index.equals(changed.index)
        assert list(answers) == [f"Answer to {text}" for text in changed.text]
        assert len(provider.seen) == 4
    assert list(queue.map(pd.Series(["d", "a"], name="text"), **ASK)) == [
        "Answer to d",
        "Answer to a",
    ]
    assert len(provider.seen) == 5


def test_a_row_with_no_whole_answer_is_none_and_one_warning_counts_them(queue, provider):
    provider.script("cut", Say("Half", "output_limit"))
    provider.script("no", Say("", refusal="No."))
    prompts = ["cut", "a", "no", None, "no"]
    for given in (prompts, pd.Series(prompts), pl.Series(prompts)):
        with pytest.warns(UserWarning, match="2 refused, 1 left out, 1 output_limit") as caught:
            answers = queue.map(given, skip_invalid=True)
        assert [one.filename for one in caught] == [__file__]
        assert type(answers) is type(given)
        assert list(answers) == [None, "Answer to a", None, None, None]
    assert queue.map([]) == []
    with pytest.raises(UsageError, match="one answer for each row"):
        queue.map(prompts, model=["a", "b"])


def test_a_schema_gives_parsed_values(queue, provider):
    provider.default = lambda seen: json.dumps({"name": seen.prompt.strip()})
    frame = pl.DataFrame({"text": ["a", "b"]})
    assert queue.map(frame, schema=Team, **ASK).to_list() == [Team(name="a"), Team(name="b")]
    structs = queue.map(frame, schema=Team.model_json_schema(), **ASK)
    assert structs.struct.field("name").to_list() == ["a", "b"]
    assert queue.map(["one\n\ntwo", "3"], schema=Team, split=5) == [
        [Team(name="one"), Team(name="two")],
        [Team(name="3")],
    ]


@pytest.mark.parametrize(
    "answers", [[{"a": 1}, {"a": "x"}], [{"a": []}, {"a": [{"b": 2**70}]}], [{}, {"a": 1}, [2]]]
)
def test_answers_that_fit_no_one_type_of_column_are_all_kept(queue, provider, answers):
    provider.default = lambda seen: seen.prompt
    prompts, schema = list(map(json.dumps, answers)), {"type": ["object", "array"]}
    assert queue.map(pl.Series(prompts), schema=schema).to_list() == answers
    assert queue.map(pa.table({"prompt": prompts}), schema=schema) == answers


def test_map_takes_lazy_frames_and_arrow_streams(queue, provider):
    frame, answers = pl.DataFrame({"text": ["a", "b"]}), ["Answer to a", "Answer to b"]
    assert queue.map(frame.lazy(), **ASK).to_list() == answers
    assert queue.map(frame.to_arrow().to_reader(), **ASK) == answers
    assert len(provider.seen) == 2


@pytest.mark.parametrize(("reuse", "bought"), [(False, 2), (True, 1)])
def test_equal_rows_are_separate_draws_unless_they_may_share(queue, provider, reuse, bought):
    provider.default = lambda seen: f"Joke {len(provider.seen)}"
    jokes = queue.map(["Tell a joke."] * 2, reuse=reuse)
    assert queue.map(["Tell a joke."] * 2, reuse=reuse) == jokes
    assert len(set(jokes)) == len(provider.seen) == bought


def test_a_run_that_stops_early_raises_and_the_same_call_goes_on(
    queue, provider, monkeypatch, capsys
):
    with pytest.raises(RunStopped, match=r"2 to go \(limit\)") as stop:
        queue.map(list("abc"), limit=1)
    assert stop.value.report.exit_status == 4
    assert "done" not in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    assert queue.map(list("abc")) == [f"Answer to {text}" for text in "abc"]
    assert capsys.readouterr().err.endswith("━  2 of 2 done\n")
    assert len(provider.seen) == 3


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3),
        pd.Index(["x", "007", "z"], name="key"),
        pd.Index([1.5, None, 2]),
        pd.date_range("2030-03-30", periods=3, tz="Europe/Oslo"),
        pd.period_range("2030-01", periods=3, freq="M"),
        pd.to_timedelta([1, 2, 3], "h"),
        pd.Index([datetime.date(2030, 1, day) for day in (1, 2, 3)]),
        pd.Index([uuid.UUID(int=n) for n in range(3)]),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["shop", "n"]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_a_frame_gets_its_index_and_its_ids_back(queue, index):
    frame = pd.DataFrame({"id": [30, 10, 20], "prompt": list("cab")}, index)
    queue.submit(frame, model="m")
    queue.submit(frame := frame.sort_values("id"), model="m")
    with Queue() as other:
        back = other.frame("default")
    pd.testing.assert_index_equal(back.index, frame.index, exact=False, check_freq=False)
    assert list(back["custom_id"]) == [10, 20, 30]


@pytest.mark.both_databases
def test_answers_are_assigned_to_their_own_rows_after_a_new_index(queue, provider):
    frame = pd.DataFrame({"prompt": list("cab")})
    queue.submit(frame)
    queue.run()
    queue.submit(frame := frame.sort_values("prompt").reset_index(drop=True)[::-1])
    frame["output"] = queue.frame("default")["output"]
    assert list(frame["output"]) == [f"Answer to {text}" for text in "cba"]
