import json
from pathlib import Path

import pytest

from batchrunner import InputError, UsageError
from batchrunner.intake.templates import Template

JOBS = Path(__file__).parents[2] / "jobs"
PNG = b"\x89PNG\r\n\x1a\n"


def test_the_example_spreadsheet_is_rated(queue, provider, stored):
    provider.default = lambda seen: '{"stars": 3, "mood": "mixed"}'
    schema = json.loads((JOBS / "rating.json").read_text())
    queue.submit(JOBS / "reviews.csv", template="Rate this review: {{ text }}", schema=schema)
    assert queue.run("reviews").statuses == {"succeeded": 6}
    assert stored("custom_id")[1] == "002"
    assert stored("prompt")[1] == "Rate this review: The lid snapped off in the second week."


@pytest.mark.both_databases
def test_with_a_template_every_field_is_data_and_comes_back_in_order(queue, stored):
    row = {"Review Text": "{{ 1 }}", "model": "T", "SKU": 0, "range": ["é"], "note": None}
    template = '{{ review_text }} {{ row["Review Text"] }} {{ range }}{% if note %}!{% endif %}'
    queue.submit([row], template=template, system="A {{ model }}", id_field="sku")
    (job,) = queue.results()
    assert [m["content"] for m in job["request"]["messages"]] == ["A T", '{{ 1 }} {{ 1 }} ["é"]']
    assert (job["custom_id"], job["model"]) == ("0", "m")
    assert list(job["metadata"].items()) == list(row.items())


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("Q {{ absent }}", "row 1: .*no field 'absent'"),
        ("Q {{ null | upper }}", "row 1: the field 'null' is empty"),
        ("Q {{ blank }}", "row 1: the field 'blank' is empty"),
        ("Q {{ inner.null | upper }}", "row 1: the field 'null' is empty"),
        ("Q {{ inner.null }}", r"write \{\{ \.\.\.null \| default"),
        ("Q {{ inner.__class__ }}", "row 1: .*unsafe"),
        ("Q {{ a b }}", "fault on line 1"),
        ("Q {other}", "uses no field"),
    ],
)
def test_a_gap_never_reaches_the_model(queue, template, message):
    with pytest.raises(UsageError, match=message):
        queue.submit([{"null": None, "blank": " ", "inner": {"null": None}}], template=template)


def test_only_images_and_pdfs_under_the_inputs_folder_are_attached(queue, stored, tmp_path):
    (folder := tmp_path / "in").mkdir()
    (tmp_path / "outside.png").write_bytes(PNG)
    (folder / "link.png").symlink_to(tmp_path / "outside.png")
    for name, data in {"a.png": PNG, "b.pdf": b"%PDF-", "text.png": b"hello"}.items():
        (folder / name).write_bytes(data)
    names = ["a.png", "b.pdf", "../outside.png", "link.png", "text.png", "absent.png"]
    (folder / "a.csv").write_text("prompt,file\n" + "".join(f"Look,{name}\n" for name in names))

    report = queue.submit(folder / "a.csv", attach_field="file", skip_invalid=True)

    causes = ["is outside", "is outside", "not a PNG", "no such file"]
    assert all(cause in problem for cause, problem in zip(causes, report.problems, strict=True))
    image, pdf = (content[1] for content in stored("prompt"))
    assert image["image_url"] == {"url": "data:image/png;base64,iVBORw0KGgo="}
    assert pdf["file"] == {"filename": "b.pdf", "file_data": "data:application/pdf;base64,JVBERi0="}


@pytest.mark.parametrize(
    ("template", "prompt"),
    [
        ('Q{{ blank | default("") }}', "Q"),
        ('{{ tags | join(", ") }}', "a, b"),
        ('{{ tags | map("upper") | first }}', "A"),
        ('{{ people | join("+", attribute="name") }}', "Ann+Bo"),
        ("{{ tags }} {{ tags | string }} {{ '' ~ tags }}", " ".join(['["a", null, "b"]'] * 3)),
        ("{{ (cell | fromjson)[0] }} {{ (tags | fromjson)[0] }}", "x a"),
        ("{{ cell }} {{ cell[:2] }}", '["x", "y"] ["'),
        ("{{ tags[0] }}\n", "a"),
        ('{{ tags[0] }}{{ "\\n" }}', "a\n"),
    ],
)
def test_fields_are_written_as_a_person_would(queue, stored, template, prompt):
    people = [{"name": "Ann"}, None, {"name": "Bo"}]
    row = {"blank": "", "tags": ["a", None, "b"], "cell": '["x", "y"]', "people": people}
    queue.submit([row], template=template)
    assert stored("prompt") == [prompt]


@pytest.mark.parametrize(
    ("template", "advice"),
    [
        ("{{ input }}", '{{ input | default("") }}'),
        ("{{ opts[0] }}", "(opts | fromjson)[0]"),
        ("{{ opts | join }}", "opts | fromjson"),
        ("{% for one in opts %}{{ one }}{% endfor %}", "opts | fromjson"),
    ],
)
def test_a_fault_of_many_rows_is_one_message_with_its_remedy(queue, template, advice):
    with pytest.raises(InputError) as raised:
        queue.submit([{"input": "", "opts": "['a', 'b']"}] * 50, template=template)
    (problem,) = raised.value.problems
    assert advice in problem
    assert problem.endswith("(50 rows)")


@pytest.mark.parametrize(
    "how",
    [
        {"template": "Is {claim} true?"},
        {"template": "{{ prompt }} {Claim!r}"},
        {"template": "{{ prompt }}", "system": "Judge {claim}."},
        {"system": "Judge {claim}."},
        {"system": "Judge {{ claim }}."},
    ],
)
def test_a_field_that_would_be_sent_as_its_name_is_an_error(queue, how):
    with pytest.raises(InputError, match=r"write \{\{ claim }}.*to send"):
        queue.submit([{"claim": "c", "prompt": "p"}], skip_invalid=True, **how)


@pytest.mark.parametrize(
    ("template", "prompt"),
    [
        ('{{ a }} {"a": 1} {other} \\boxed{a}', 'A {"a": 1} {other} \\boxed{a}'),
        ("{{ a }} {% raw %}{a}{% endraw %}\nNext", "A {a}\nNext"),
        ("{% if a %}Hint: {{ a }}{% endif %}\nNext", "Hint: A\nNext"),
        ("Q{% if b %}!{% endif %}\r\nNext", "Q\nNext"),
        ("Q:{% for n in [a, a] %}\n- {{ n }}{% endfor %}", "Q:\n- A\n- A"),
        ("Q\n  {% if a %}\n{{ a }}\n  {% endif %}{# why #}\nNext", "Q\nA\nNext"),
        ("Q\n{%- if a %}\n{{ a }}{% endif -%}\nNext", "QANext"),
        ("{{ a }}{# why #}\nNext {#- why #}", "A\nNext"),
        ("# Fees {#billing}\n{#x#} {{ a ~ '{#y' }}", "# Fees {#billing}\n{#x#} A{#y"),
    ],
)
def test_what_is_no_tag_is_sent_as_it_was_typed(queue, stored, template, prompt):
    queue.submit([{"a": "A"}], template=template, system=template)
    assert [message["content"] for message in stored("request")[0]["messages"]] == [prompt] * 2


def test_the_sides_of_an_earlier_step_are_told_apart():
    sides = {"input": {"answer": "4", "text": "t"}, "answer": {"answer": 5, "why": "w"}}
    row = sides["input"] | {"why": "w"}
    template = '{{ input.answer }} {{ answer["answer"] }} {{ answer.why }} {{ text }}'
    assert Template("template", template).render(row, sides) == "4 5 w t"
    assert Template("template", "{{ input.why | default('-') }}").render(row, sides) == "-"
    with pytest.raises(UsageError, match=r"\{\{ input.answer }} or \{\{ answer.answer }}"):
        Template("template", "{{ answer | default('') }}").render(row, sides)


GRADED = [
    {"id": "a", "grade": "10", "code": "007", "done": "TRUE", "tags": '["x"]', "by": {"age": 3}},
    {"id": "b", "grade": 4, "code": "7", "done": "false", "tags": ["xy"], "limit": "30"},
    {"id": "c", "grade": "4,5", "code": "x7", "done": "0", "tags": [], "limit": "4"},
    {"id": "d", "grade": "", "code": None, "limit": "NaN", "sum": "1,200"},
]


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("grade < 5", "bc"),
        ("{{ 4 < grade <= 10 }}", "ac"),
        ("grade * 2 == 20", "a"),
        ("grade < limit", "b"),
        ("limit > 3", "bc"),
        ("grade in [4, 10]", "ab"),
        ("grade == '4'", "b"),
        ("grade != 4", "acd"),
        ("grade > 5 or id == 'd'", "ad"),
        ("grade is none", "d"),
        ("code == 7", "ab"),
        ("code == '007'", "a"),
        ("code.startswith('0')", "a"),
        ("code | length == 1", "b"),
        ("'7' in code", "abc"),
        ("'x' in tags", "a"),
        ("done", "a"),
        ("not done", "bcd"),
        ("by.age > 2", "a"),
    ],
)
def test_where_compares_cells_as_what_they_spell(queue, stored, where, ids):
    queue.submit(GRADED, template="{{ id }}", where=where)
    assert "".join(stored("prompt")) == ids


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("grde < 5", "no row has the field 'grde' .did you mean 'grade'"),
        ("by.aeg != 1 and by", "no row has the field"),
        ("code == x7", "put it in quotes"),
        ("code < 9", "row 3: .*'x7' is not a number"),
        ("sum == 1200", "could be thousands"),
        ("grade = 4", "--where cannot be read"),
        ("'grade < 5'", "uses no field"),
    ],
)
def test_a_slip_in_where_is_no_empty_batch(queue, where, message):
    with pytest.raises(UsageError, match=message):
        queue.submit(GRADED, template="{{ id }}", where=where, allow_empty=True)
