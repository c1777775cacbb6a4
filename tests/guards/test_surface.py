"""A program written against a release keeps working: adding passes, removing or changing fails."""

from tests.guards import surface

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
