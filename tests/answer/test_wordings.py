"""What a model is shown, and asked to repeat."""

import pytest

from batchrunner.core.call import Reply
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Job, Policy
from batchrunner.protocols import protocol_named
from tests.answer.playing import play

ITEM = "2. **Venus** is hot. Its air is thick, and its day is longer than its year. It has no"
BOOK = '    {\n      "title": "Emma",\n      "author":'
BOOKS = '{\n  "books": [\n' + "".join(f'    {{"title": "Book {n}"}},\n' for n in range(20)) + BOOK
HEADING = "| Country | Capital |\n|---|---|\n"
FRUIT = "```csv\nid,fruit,price\n1,apple,1.50\n2,passion fruit,"


def asked_after(text, *pieces, limit=1000):
    """The ending and the continuations, where a model writes `text`, then each piece."""
    job = Job({"max_tokens": limit}, Policy(on_length="continue", max_expansions=0))

    def model(send):
        if not send.partial:
            return Reply("output_limit", text)
        return Reply("finished", send.anchor + "".join(pieces))

    ending, sends = play(job, Traits(), model)
    return ending, sends[1:]


QUOTES = {
    "an item from its start": (f"1. **Mercury** is small.\n\n{ITEM}", ITEM),
    "a sentence of a long paragraph": (
        "It rained. " * 40 + "Then the sun came",
        "Then the sun came",
    ),
    "an object under those around it": (f"```json\n{BOOKS}", f'```json\n{{\n  "books": [\n{BOOK}'),
    "a row under its heading": (
        f"Here they are:\n\n{HEADING}| Peru | Lima |\n| Portugal | Lisbon |",
        f"{HEADING}| Portugal | Lisbon |",
    ),
    "no half number": (f"{FRUIT}1.2", "```csv\n2,passion fruit,"),
    "no half code": (f'```json\n{BOOKS} "#A52A2', f'```json\n{{\n  "books": [\n{BOOK}'),
    "no half row": ("13,Ford Focus,Ford,2007\n14,Honda Accord,Honda", "14,Honda Accord,"),
    "no half cell": (f"{HEADING}| Liechtenstein | Vad", f"{HEADING}| Liechtenstein |"),
    "a clause of prose": ("At last, the rain stop", "At last, the rain stop"),
    "a number among words": ("The last emperor fell in 476", "The last emperor fell in 476"),
}


@pytest.mark.parametrize(("text", "quote"), QUOTES.values(), ids=QUOTES)
def test_the_quote(text, quote):
    _, sends = asked_after(text)
    assert sends[0].instruction.partition(":\n\n")[2] == quote


def test_a_low_limit_gets_a_short_quote():
    _, sends = asked_after(f"```json\n{BOOKS}", limit=20)
    assert 16 <= len(sends[0].anchor) <= 64


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic", "gemini"])
def test_a_value_that_may_be_half_a_number_is_written_again(protocol):
    ending, (send,) = asked_after(f"{FRUIT}777", "3.25\n```")
    assert (ending.status, ending.text) == ("succeeded", f"{FRUIT}3.25\n```")
    request = {"model": "m", "messages": [{"role": "user", "content": "Prices?"}]}
    _, body = protocol_named(protocol).encode(request, send, Traits())
    assert "1,apple,1.50" in str(body)
    assert "777" not in str(body)


def test_a_piece_that_leaves_that_value_out_is_no_output():
    ending, _ = asked_after("The total of all the items is: 777")
    assert (ending.status, ending.reason) == ("review", "broken_seam")


@pytest.mark.parametrize("mark", [",", ";", "\t", " | "])
@pytest.mark.parametrize(("rest", "status"), [("", "review"), ("_Accord_2011", "succeeded")])
def test_a_row_must_not_end_where_it_was_cut(mark, rest, status):
    rows = "11_Jeep Wrangler_2009\n12_Toyota Corolla_2008\n13_Ford Focus_2007\n14"
    ending, _ = asked_after(rows.replace("_", mark), f"{rest}\n15_RAV4_2019".replace("_", mark))
    assert ending.status == status


def test_no_piece_is_bought_after_a_loop():
    ending, sends = asked_after("The palace has " + "nine halls and " * 40, "a garden.")
    assert (ending.status, ending.reason, sends) == ("failed", "no_progress", [])
