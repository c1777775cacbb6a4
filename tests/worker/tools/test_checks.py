import json
import math
import sys

import pytest

from batchrunner.functions import judging
from batchrunner.protocols.schemas import response_format
from tests.support.provider import Say

SCHEMA = {
    "type": "object",
    "properties": {"stars": {"$ref": "#/$defs/stars"}},
    "required": ["stars"],
    "additionalProperties": False,
    "$defs": {"stars": {"type": "integer", "maximum": 5}},
}


def judge(queue, provider, cases, **settings):
    """Each case: the answer, the job's own keys, the reason it ends with, a part of `detail`."""
    for n, case in enumerate(cases):
        provider.script(f"p{n}", case[0])
    rows = [{"id": n, "prompt": f"p{n}", **case[1]} for n, case in enumerate(cases)]
    queue.submit(rows, **settings)
    queue.run()
    results = list(queue.results())
    assert [result["reason"] for result in results] == [case[2] for case in cases]
    for result, (_, _, _, said) in zip(results, cases, strict=True):
        assert said in (result["detail"] or "")
        assert (result["output"] is None) == (result["reason"] != "finished")
    return results


@pytest.mark.both_databases
def test_schemas_and_patterns(queue, provider):
    schema, label = {"checks": [{"json_schema": SCHEMA}]}, {"checks": [{"pattern": "^(yes|no)$"}]}
    both = {"checks": [{"json_schema": SCHEMA}, {"pattern": "5"}]}
    any_json = {"response_format": {"type": "json_object"}}
    numbers = {"checks": [{"json_schema": {"additionalProperties": {"type": "number"}}}]}
    cases = [
        ('{"stars": 9}', schema, "check_failed", "maximum of 5 at /stars"),
        ('{"stars": 5}', schema, "finished", ""),
        ('```json\n{"stars": 5}\n```', schema, "finished", ""),
        ('Sure! {"stars": 5}', schema, "check_failed", "not JSON"),
        (json.dumps("long " * 500), schema, "check_failed", 'not of type "object"'),
        ("[" * 100_000, schema, "check_failed", "not JSON"),
        ('{"\\u0000": "x"}', numbers, "check_failed", "not of type"),
        ('{"stars": 4}', both, "check_failed", "does not match 5"),
        ("yes\n", label, "finished", ""),
        ("yes, but", label, "check_failed", "does not match"),
        ('{"a": 1}', any_json, "finished", ""),
        ('{"a": NaN}', any_json, "check_failed", "not JSON"),
        (Say('{"stars": 5}', "output_limit"), schema, "output_limit", ""),
        (Say("", refusal="No."), schema, "refused", ""),
    ]
    assert judge(queue, provider, cases)[0]["partial_output"] == '{"stars": 9}'
    assert len(provider.seen) == len(cases)


def test_a_schema_is_sent_and_checked(queue, provider):
    cases = [('{"stars": 1}', {}, "finished", ""), ("{}", {}, "check_failed", "required")]
    judge(queue, provider, cases, schema=SCHEMA)
    assert provider.seen[0].body["response_format"] == {
        "type": "json_schema",
        "json_schema": {"name": "answer", "schema": SCHEMA, "strict": True},
    }


@pytest.mark.parametrize(
    "change",
    [
        {"required": []},
        {"additionalProperties": True},
        {"type": "array"},
        {"properties": {"stars": {"type": ["object", "null"]}}},
        {"properties": {"stars": {"oneOf": [{"type": "null"}]}}},
    ],
)
def test_strict_mode_is_not_asked_for_where_it_would_be_rejected(change):
    assert not response_format(SCHEMA | change)["json_schema"]["strict"]


def test_checks_see_the_joined_text(queue, provider):
    text = "Start. " + " ".join(f"Word{n}" for n in range(30)) + " End."
    cases = [(text, {"checks": [{"pattern": r"^Start.*End\.$"}]}, "finished", "")]
    (result,) = judge(queue, provider, cases, max_tokens=20, on_length="continue")
    assert result["continuation_count"] > 0


def test_a_pattern_that_backtracks_without_end_fails_only_its_job(queue, provider, monkeypatch):
    monkeypatch.setattr(judging, "TIMEOUT", 0.2)
    cases = [("a" * 100 + "!", {}, "check_failed", "simplify"), ("aaa", {}, "finished", "")]
    judge(queue, provider, cases, checks=[{"pattern": "^(a|aa)+$"}])


def test_functions(queue, provider, define):
    source = """
        def short(text): return len(text) < 5
        async def polite(text): return "please" in text
        def picky(text): raise ValueError("no citation")
    """
    define(source, checks=["short", "polite", "picky"])
    short, polite, picky = ({"checks": [{"function": n}]} for n in ("short", "polite", "picky"))
    cases = [
        ("Hi", short, "finished", ""),
        ("Hello there", short, "check_failed", "short returned False"),
        ("please", polite, "finished", ""),
        ("now", polite, "check_failed", "polite returned False"),
        ("x", picky, "check_failed", "ValueError: no citation"),
    ]
    judge(queue, provider, cases)


def test_confidence(queue, provider, define):
    define("import numpy\ndef rate(text): return numpy.float32(text)", checks=["rate"])
    field, nested, logprob, function = (
        {"confidence": {**source, "min": 0.75}}
        for source in ({"field": "p"}, {"field": "a.p"}, {"logprob": True}, {"function": "rate"})
    )
    low = "low_confidence"
    cases = [
        ('{"p": 0.1}', field | {"review_on": []}, "finished", ""),
        ('{"p": 0.75}', field, "finished", ""),
        ('{"p": 0.5}', field, low, "0.5 against 0.75"),
        ('{"p": true}', field, low, "no number at p"),
        ('{"p": 1%s}' % ("0" * 400), field, low, "no number at p"),
        ("p", field, low, "no number at p"),
        ('{"a": {"p": 1}}', nested, "finished", ""),
        (Say("A", logprobs=[-0.1, -0.2]), logprob, "finished", ""),
        (Say("A", logprobs=[math.log(0.9), math.log(0.4)]), logprob, low, "0.6 against"),
        ("A", logprob, low, "no log-probabilities"),
        ("0.75", function, "finished", ""),
        ("0.25", function, low, "0.25 against"),
        ("nan", function, low, "no number"),
        ("high", function, low, "rate: ValueError"),
    ]
    results = judge(queue, provider, cases)
    assert results[0]["doubts"] == [low]
    assert {result["status"] for result in results if result["reason"] == low} == {"review"}
    assert provider.asked("p7")[0].body["logprobs"] is True


def test_log_probabilities_cover_just_the_pieces_that_were_kept(queue, provider):
    def rest(seen):
        return Say(seen.anchor + " half.", logprobs=[math.log(0.4)])

    provider.script(
        "p",
        Say("The first", "output_limit", logprobs=[math.log(0.9)]),
        Say("x", drop="reset"),
        rest,
    )
    queue.submit([{"prompt": "p"}], on_length="continue", confidence={"logprob": True, "min": 0.7})
    (result,) = queue.start()
    assert "0.6 against" in result["detail"]


@pytest.mark.both_databases
def test_a_person_approves_corrects_or_discards(project, queue, provider):
    provider.default = '{"p": 0}'
    rows = [{"id": name, "prompt": name} for name in ("right", "wrong", "useless")]
    queue.submit(rows, confidence={"field": "p", "min": 0.5})
    assert queue.run().exit_status == 3

    assert queue.approve("right") == queue.approve("wrong", text="Mended.") == 1
    assert queue.discard("useless") == 1
    assert queue.approve() == 0

    assert project.sql("select status, reason, output from results order by position") == [
        ("succeeded", "approved", '{"p": 0}'),
        ("succeeded", "approved", "Mended."),
        ("failed", "discarded", None),
    ]
    assert project.sql("select text from calls") == [('{"p": 0}',)] * 3


@pytest.mark.both_databases
def test_a_query_can_read_all_json_that_succeeded(project, queue, provider):
    def dated(format):
        return {"checks": [{"json_schema": {"properties": {"a": {"format": format}}}}]}

    cases = [
        ('```json\n{"a": "fenced"}\n```\n', {}, "finished", ""),
        ('\ufeff ```{"a": "on one line"}```', {}, "finished", ""),
        ('{"a": "\\u0000 \\\\u0000"}', {}, "finished", ""),
        ('{"a": "2030-01-04"}', dated("date"), "finished", ""),
        ('{"a": "2030-01-04T10:00:00"}', dated("date-time"), "finished", ""),
        ('{"a": "last Tuesday"}', dated("date"), "check_failed", 'not a "date" at /a'),
        ('{"a": "2030-02-30T10:00:00"}', dated("date-time"), "check_failed", "date-time"),
        ('{"a": "nobody"}', dated("email"), "check_failed", "email"),
        ('{"a": "x", "\\u0061": "y"}', {}, "check_failed", "'a' is given more than once"),
        ('{"a": [{"b": 1, "b": 1}]}', {}, "check_failed", "'b' is given more than once"),
        ('{"a": "\\ud83c"}', {}, "check_failed", "not JSON"),
        ('{"a": -Infinity}', {}, "check_failed", "not JSON"),
        ('{"a": 1e999999}', {}, "check_failed", ""),
        ('{"a": 1e-999999}', {}, "check_failed", "too many digits"),
        ("[" * 501 + "]" * 501, {}, "check_failed", "nested"),
    ]
    judge(queue, provider, cases, response_format={"type": "json_object"})
    output = "output::jsonb" if "://" in project.db else "output"
    query = f"select {output} ->> 'a' from results where status = 'succeeded' order by position"
    assert [a for (a,) in project.sql(query)][:3] == ["fenced", "on one line", "\ufffd \\u0000"]
    assert project.sql("select count(*) from calls where text like '%```%'") == [(2,)]


def test_log_probabilities_score_the_values_of_json(queue, provider):
    def answer(*parts):
        """A part is certain, or a token and its probability."""
        pairs = [(one, 1) if isinstance(one, str) else one for one in parts]
        scored = [(token, math.log(p)) for token, p in pairs]
        return Say("".join(token for token, _ in pairs), logprobs=scored)

    def rule(**more):
        return {"confidence": {"logprob": True, **more}}

    label = answer('{"', "label", '":', ' "', ("spam", 0.35), '"}')
    two = answer(
        *(
            "<think>",
            ('{"b": 1}', 0.1),
            "</think>",
            "```json\n",
            ('{"why', 0.1),
            '": "',
            ("a: [", 0.4),
        ),
        *('", "b": {"c":', (" true", 0.9), '}, "bc": ', ("[]", 0.6), "}\n```"),
    )
    cases = [
        (label, rule(min=0.8), "low_confidence", "0.35 against 0.8"),
        (label, rule(), "finished", ""),
        (two, rule(), "finished", ""),
        (two, rule(field="b"), "finished", ""),
        (two, rule(field="b.c"), "finished", ""),
        (two, rule(field="bc"), "finished", ""),
        (two, rule(field="d", min=0.1), "low_confidence", "no scored token is part of d"),
        (answer("<think>", ("Hm", 0.1), "</think>", ("Yes", 0.7)), rule(), "finished", ""),
    ]
    scores = [result["confidence"] for result in judge(queue, provider, cases)]
    assert scores == pytest.approx([0.35, 0.35, 0.6, 0.9, 0.9, 0.6, None, 0.7])


def test_the_schema_checker_ignores_the_users_modules_and_keeps_the_environment(
    project, provider, define, monkeypatch, queue
):
    define("def fine(text): return True", checks=["fine"])
    for name in ("token", "json", "resource"):
        project.write(f"{name}.py", "raise SystemExit('the wrong module')")
    monkeypatch.syspath_prepend(project.folder)
    project.write("python", f'#!/bin/sh\n[ "$LD_LIBRARY_PATH" ] && exec {sys.executable} "$@"')
    (project.folder / "python").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(project.folder / "python"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(project.folder))
    cases = [('{"stars": 1}', {"checks": [{"function": "fine"}]}, "finished", "")]
    judge(queue, provider, cases, schema=SCHEMA)


def test_a_schema_checker_that_cannot_start_says_why_and_loses_nothing(project, queue, provider):
    project.write("python", "#!/bin/sh\necho 'libpython.so: not found' >&2; exit 127")
    (project.folder / "python").chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "executable", str(project.folder / "python"))
        cases = [('{"stars": 1}', {}, "check_failed", "127 (libpython.so: not found)")] * 3
        judge(queue, provider, cases, schema=SCHEMA, on_check_failed="reask")
    assert queue.recheck().statuses == {"succeeded": 3}
    assert len(provider.seen) == 3
