"""What an uploaded line has that a live call does not."""

from tests.uploads.helpers import configure, statuses, submit


def test_gemini_gets_a_schema_in_the_form_that_works_there(queue, server):
    configure(server, "gemini")
    server.default = "1"
    submit(queue, 1, schema={"type": "integer"})
    queue.run()
    (line,) = server.sold
    assert line.body["generationConfig"] == {
        "responseMimeType": "application/json",
        "responseSchema": {"type": "INTEGER"},
    }
    assert statuses(queue) == {"succeeded": 1}


def test_a_shared_start_is_cached_for_an_hour(queue, server):
    configure(server, "anthropic")
    rows = [{"prompt": "Be brief.\n" * 500 + str(number)} for number in range(6)]
    queue.submit(rows, via="batch", cache_prompt=True)
    queue.run()
    marks = [line.body["messages"][0]["content"][0].get("cache_control") for line in server.sold]
    assert marks == [{"type": "ephemeral", "ttl": "1h"}] * 6
