"""Splitting a long text, and putting the answers together again."""

import json
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchrunner import InputError, UsageError
from batchrunner.intake.cutting import Old, Outline, break_at, cut
from tests.support.provider import Say

both = pytest.mark.both_databases
WORDS = "the river stone quickly manual engine valve of a and".split()
BITS = [
    *("word", " ", ". ", "\n", "\n\n", "\r\n", "\r\n\r\n", "\t", " " * 70, "\n" * 45, "\u3000"),
    *("漢字仮名交じり文", "。", "👩‍👩‍👧‍👦", "🇫🇷", "é", "x" * 130, "\u2028", "\x1c"),
    *("# Title\n", "```\n", "~~~", "- item\n", "> ", "| a | b |\n|---|---|\n", "<div>", "[a]: b"),
]


def paragraph(chance, most=30):
    return " ".join(chance.choices(WORDS, k=chance.randint(8, most))) + f" {chance.random()}."


def paragraphs(count, seed=0):
    chance = random.Random(seed)
    return [f"## Part {n}" if n % 17 == 0 else paragraph(chance) for n in range(count)]


def parts_of(text, size, olds=()):
    return [text[start:end] for start, end in cut(text, size, Outline(text), olds)]


def olds_of(text, size, olds=()):
    spans = cut(text, size, Outline(text), olds)
    return [Old(text[a:b], (break_at(text, a), break_at(text, b))) for a, b in spans]


@pytest.fixture
def echo(provider):
    provider.default = lambda seen: Say(seen.prompt)


@pytest.fixture
def split(queue, provider):
    def submit_and_run(texts, size=20, **how):
        rows = [{"id": name, "text": text, "shelf": 7} for name, text in texts.items()]
        how = {"template": "{{ text }}", "batch": "parts", "review_on": []} | how
        report = queue.submit(rows, split=size, **how)
        queue.run()
        return report

    return submit_and_run


def documents(queue, batch="parts"):
    queue.export("out.jsonl", batch=batch)
    lines = map(json.loads, Path("out.jsonl").read_text("utf-8").split("\n")[:-1])
    return {line["custom_id"]: line["output"] for line in lines}


@given(st.lists(st.sampled_from(BITS), max_size=80).map("".join), st.integers(1, 120), st.data())
def test_parts_fit_and_only_white_space_is_in_none(text, size, data):
    at = data.draw(st.integers(0, len(text)))
    edit = f"{text[:at]}new{text[at:]}"
    last, spans = 0, cut(edit, size, Outline(edit), olds_of(text, size))
    for start, end in spans:
        assert last <= start < end <= start + size
        assert edit[start:end].strip()
        assert not edit[last:start].strip()
        last = end
    assert not edit[last:].strip()


def test_the_parts_of_prose_are_exactly_the_text_and_end_with_paragraphs():
    text = "\n\n".join(blocks := paragraphs(900))
    parts = parts_of(text, 500)
    assert "".join(parts) == text
    assert [block for part in parts for block in part.strip().split("\n\n")] == blocks


def test_a_table_and_a_code_block_stay_whole_even_after_one_that_cannot():
    code, table = "```\na = 1\n\n# b\n\nc = 3\n```", "| a | b |\n|---|---|\n| 1 | 2 |\n| 3 | 4 |"
    long = "```\n" + "line\n\n" * 900 + "```"
    parts = parts_of("\n\n".join([long, *["Some words here.", code, table] * 5]), 50)
    assert [sum(block in part for part in parts) for block in (code, table)] == [5, 5]


@pytest.mark.parametrize("between", ["\n\n", "\r\n\r\n", "\n"])
def test_a_paragraph_put_anywhere_makes_at_most_three_new_parts(between):
    blocks, chance = paragraphs(280), random.Random(1)
    olds = olds_of(between.join(blocks), 400)
    assert len(olds) >= 80
    for at in range(0, len(blocks) + 1, 4):
        edit = between.join([*blocks[:at], paragraph(chance, 60), *blocks[at:]])
        assert len(set(parts_of(edit, 400, olds)) - {old.text for old in olds}) <= 3


def test_any_earlier_version_is_made_of_parts_that_were_bought():
    chance, versions, olds = random.Random(2), [paragraphs(25)], []
    for _ in range(30):
        text = "\n\n".join(blocks := list(versions[-1]))
        olds += olds_of(text, 500, olds)
        blocks.insert(chance.randrange(24), blocks.pop(chance.randrange(24)))
        versions.append(blocks)
    for blocks in versions[:-1]:
        assert set(parts_of("\n\n".join(blocks), 500, olds)) <= {old.text for old in olds}


def test_an_old_part_is_not_kept_at_the_price_of_cutting_a_sentence():
    olds = olds_of(text := "First thing said.\n\nSafe to drink it.\n\nLast thing said.", 30)
    assert "Not Safe to drink it." in "|".join(parts_of(text.replace("Safe", "Not Safe"), 30, olds))


@both
def test_any_text_comes_back_from_an_echo_unless_a_part_fails(split, queue, provider, echo):
    chance = random.Random(5)
    texts = {f"d{n}": "".join(chance.choices(BITS, k=30)) + "end" for n in range(12)}
    texts |= {"cjk": "漢字" * 70, "line": "x" * 200, "blank": f"{' ' * 99}a{' ' * 99}b{' ' * 99}"}
    spoilt = {f"bad{n}": f"{texts['d0'][:n]}\n\nBAD\n\n{texts['d0'][n:]}" for n in (0, 99, 9999)}
    provider.default = lambda seen: Say(seen.prompt, None if "BAD" in seen.prompt else "finished")
    split(texts | spoilt, 60)
    assert documents(queue) == texts | dict.fromkeys(spoilt)


def test_a_file_comes_back_with_its_line_ends(project, echo):
    text = "\r\n\r\n".join(paragraphs(12)).encode() + b"\r\n"
    (project.folder / "manual").mkdir()
    (project.folder / "manual/a.md").write_bytes(text)
    submit = ["submit", "manual/", "--split", 300, "--run", "-o"]
    assert "outside it" in project.cli(*submit, "manual/fr/", status=2).stderr
    project.cli(*submit, "out/")
    assert [path.read_bytes() for path in (project.folder / "out").iterdir()] == [text]


def test_a_template_is_told_where_its_part_is(split, stored):
    template = "{{ part }}/{{ parts }} {{ headings | join('>') }} [{{ before }}] {{ text | trim }}"
    text = "# A\n\n## B\n\nFirst of them.\n\nSecond of them, too.\n\n## C\n\nThird of them."
    split({"d": text}, 28, template=template)
    assert stored("custom_id") == ["d/1", "d/2", "d/3"]
    assert stored("prompt")[1:] == [
        "2/3 A>B [# A\n\n## B\n\nFirst of them.] Second of them, too.",
        "3/3 A [Second of them, too.] ## C\n\nThird of them.",
    ]


@both
@pytest.mark.parametrize("name", ["d", None])
def test_an_edit_buys_little_and_undoing_it_nothing(split, queue, provider, echo, name):
    blocks = paragraphs(60)
    first, edit = "\n\n".join(blocks), "\n\n".join([*blocks[:5], "New. " * 40, *blocks[5:]])
    bought = []
    for text in (first, edit, edit, first, edit):
        before = len(provider.seen)
        split({name: text}, 400, sync=True)
        assert list(documents(queue).values()) == [text]
        bought.append(len(provider.seen) - before)
    assert bought[0] > 15
    assert 1 <= bought[1] <= 3
    assert bought[2:] == [0, 0, 0]
    assert split({name: edit}, 400).changed == 0


def test_parts_of_two_versions_make_no_document(split, queue, echo):
    split({"d": "The first part.\n\nThe second part."})
    split({"d": "The first part.\n\nAnother part."}, on_conflict="skip")
    assert documents(queue) == {"d": None}


def test_equal_rows_with_no_ids_are_documents_apart_and_a_sample_takes_whole_ones(queue, echo):
    rows = [{"text": "The first part.\n\nThe second part."}] * 3
    assert queue.submit(rows, split=20, template="{{ text }}", batch="parts", sample=2).added == 4
    queue.run()
    assert list(documents(queue).values()) == [rows[0]["text"]] * 2


@both
def test_gathering_goes_through_steps_and_leaves_out_what_lacks_a_part(
    split, queue, provider, stored
):
    long = "\n\n".join(f"Paragraph no. {n}." for n in range(12))
    provider.default = lambda seen: Say(seen.prompt.strip())
    provider.script("Spoilt", Say("No.", "refused", refusal="No."))
    split({"long": long, "spoilt": "A good enough part.\n\nSpoilt", "short": "Short."},
          template="{{ text | trim }}")  # fmt: skip
    queue.submit(from_batch="parts", batch="loud", template="{{ output | upper }}", repeat=2)
    queue.run()

    template = "{{ id }} {{ shelf }} {{ outputs | length }} {{ output }} {{ text }}"
    report = queue.submit(from_batch="loud", gather=True, batch="all", template=template)

    assert stored("custom_id", "all") == ["long/1", "long/2", "short/1", "short/2"]
    assert stored("prompt", "all")[0] == f"long 7 12 {long.upper()} {long}"
    assert report.notes[:2] == [
        "The first with a part missing is 'spoilt'.",
        "Left out of batch 'loud': 2 with a part that has no answer.",
    ]


def test_long_notes_are_reduced_in_rounds(split, queue, provider, stored):
    provider.default = lambda seen: Say(f"Note {len(provider.seen):03}.")
    split({"d": "\n\n".join(f"Paragraph no. {n}." for n in range(8))})
    notes = []
    for before, batch in (("parts", "once"), ("once", "twice")):
        how = {"from_batch": before, "batch": batch, "template": "Merge: {{ output }}"}
        notes.append(queue.submit(gather=True, split=45, **how).notes)
        queue.run()
    assert "add a step that gathers" in notes[0][0]
    assert not notes[1]
    assert stored("custom_id", "once") == ["d/1", "d/2"]
    assert list(documents(queue, "twice")) == ["d"]


def test_each_gather_undoes_one_division(split, queue, provider, stored):
    provider.default = lambda seen: Say(json.dumps(seen.prompt.split()))
    split({"d": "one two three\n\nfour five six"})
    queue.submit(from_batch="parts", each="output", batch="words", template="{{ item }}")
    provider.default = lambda seen: Say("+".join(seen.prompt.split()))
    for before, batch in (("words", "by_part"), ("by_part", "whole")):
        queue.run()
        queue.submit(from_batch=before, gather=True, batch=batch, template="{{ output }}")
    assert stored("custom_id", "by_part") == ["d/1", "d/2"]
    assert stored("prompt", "whole") == ["one+two+three\n\nfour+five+six"]


@pytest.mark.parametrize(
    ("row", "how", "message"),
    [
        ({}, {"split": 0}, "1 or more"),
        ({}, {"split": None, "split_field": "text"}, "needs --split N"),
        ({}, {"template": None}, "needs a --template"),
        ({}, {"template": "{{ id }}"}, "the template does not use"),
        ({}, {"split": None, "gather": True}, "--gather needs --from"),
        ({"text": 5}, {}, "is not text"),
        ({"text": " "}, {}, "'text' is empty"),
        ({"part": 1}, {"template": "{{ part }} {{ text }}"}, "could be the field 'part'"),
        ({"id": "a"}, {}, "an earlier row has the id 'a'"),
    ],
)
def test_what_cannot_be_split_says_why(queue, row, how, message):
    rows = [{"id": "a", "text": "Some."}, {"id": "b", "text": "More."} | row]
    with pytest.raises((UsageError, InputError), match=message):
        queue.submit(rows, **{"split": 50, "template": "{{ text }}"} | how)


def test_a_batch_of_whole_rows_has_nothing_to_gather(queue):
    queue.submit([{"prompt": "p"}])
    with pytest.raises(UsageError, match="nothing to gather"):
        queue.submit(from_batch="default", gather=True, batch="b", template="{{ output }}")
