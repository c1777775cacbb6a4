"""A program written against a release keeps working: adding passes, removing or changing fails."""

from tests.guards import row_keys, surface

_DOUBTS = ["broken_seam", "looks_unfinished", "low_confidence", "stop_at_limit"]
# Facts that were changed on purpose, each with its reason.
CHANGED = {
    # Text joined without proof is not `output` unless a person says so.
    # Nor is an answer to part of its prompt.
    f"default review_on = {_DOUBTS}": "default review_on = "
    f"{sorted([*_DOUBTS, 'unverified_seam', 'prompt_cut'])}",
    # The rows may come from a batch or a query instead.
    "call Queue.submit requires ['jobs']": "call Queue.submit requires []",
    "command batchrunner submit requires ['files']": "command batchrunner submit requires []",
}


def test_all_that_a_release_offered_is_still_there(release, project, provider):
    today = set(surface.facts(project, provider))
    promised = (release / "surface.txt").read_text("utf-8").splitlines()
    broken = [fact for fact in promised if not {fact, CHANGED.get(fact)} & today]
    assert not broken, "No longer true:\n" + "\n".join(broken)


def test_no_new_key_is_read_from_a_row(release, queue, provider):
    before = dict(map(str.split, (release / "row-keys.txt").read_text("utf-8").splitlines()))
    keys = [name for name, fate in before.items() if fate == "read"]
    today = row_keys.fates_of(queue, row_keys.vocabulary() | before.keys())

    assert {name: today[name] for name in before} == before
    # The release never met today's new words, but it too would have refused a slip of a key.
    newly_taken = {
        name: fate
        for name, fate in today.items()
        if fate != "data" and name not in before
        if not (fate == "refused" and row_keys.is_slip(name, keys))
    }
    assert newly_taken == {}
