import json
from pathlib import Path

import pytest

from batchrunner import InputError, UsageError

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
        ("Q {blank}", "uses no field"),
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


def test_a_field_in_single_braces_is_warned_of_once(queue):
    template = 'Is {claim} true of {{ text }}? Say {"yes": true} or {maybe}.'
    (warning,) = queue.submit([{"claim": "c", "text": "t"}] * 2, template=template).warnings
    assert "write {{ claim }}" in warning
