"""Side by side, as far as it needs no browser."""

from tests.support.provider import Say
from tests.web.conftest import words


def test_rows_that_lack_an_answer_are_listed_with_the_side_that_lacks_it(server, queue, provider):
    doubted = {"output_tokens": 20}
    answers = {
        "capital": {"x": Say("Paris", **doubted), "y": Say("London", "output_limit")},
        "equal": {"x": Say("Rome", **doubted), "y": "Rome"},
        "fine": {"x": "Oslo", "y": "Oslo"},
    }
    provider.default = lambda seen: answers[seen.prompt][seen.body["model"]]
    rows = [{"id": name, "prompt": name} for name in answers]
    queue.submit(rows, batch="b", model=["x", "y"], max_tokens=20)
    queue.run()
    page = words(server.get("/compare", a="b", differing="on"))
    assert "capital the answers differ no whole answer from x, y" in page
    assert "equal no whole answer from x equal" in page
    assert "Oslo" not in page


def test_each_side_shows_its_conversation_as_far_as_it_got(server, queue, provider):
    cut = Say("Cu", "output_limit")
    provider.default = lambda seen: cut if seen.body["model"] == "y" else "Yes."
    rows = [{"id": "a", "asks": ["One?", "Two?"]}]
    queue.submit(rows, batch="b", model=["x", "y"], turns_field="asks")
    queue.run()
    page = words(server.get("/compare", a="b"))
    assert "x turn 1One? Yes. turn 2Two? Yes." in page
    assert "y output_limit turn 1One? Cu It stands at turn 1 of 2." in page


def test_scores_come_with_intervals_a_test_and_a_matrix(server, queue, provider):
    provider.default = lambda seen: seen.prompt
    truths = ["cat", "dog"] * 8
    for batch, said in {"good": truths, "lazy": ["cat"] * 15 + ["eel"], "same": truths}.items():
        rows = [{"id": n, "prompt": said[n], "kind": truths[n]} for n in range(16)]
        queue.submit(rows, batch=batch)
    queue.run()
    page = words(server.get("/compare?a=good&b=lazy&b=same&b=&truth=kind"))
    assert "8 of 16 (50%) 28% to 72%" in page
    assert "Only good is right on 8 rows, and only lazy on 0: good is better (p = 0.0078)" in page
    assert "good and same are right on the same rows" in page
    assert "catdog(other)Recall cat 8 0 0 100% dog 7 0 1 0% Precision53.3%" in page


def test_an_ambiguous_number_is_settled_in_the_form(server, queue, provider):
    provider.default = lambda seen: "3.1"
    queue.submit([{"prompt": "p", "version": "3.10"}], batch="b")
    queue.run()
    for exact, score in {"": "and 1 ambiguous", "yes": "0 of 1", "no": "1 of 1"}.items():
        assert score in words(server.get("/compare", a="b", truth="version", exact=exact))
