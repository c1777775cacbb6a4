import pytest

from tests.support.provider import Say, error

STORY = " ".join(f"Sentence {n} of the story." for n in range(12))


@pytest.fixture
def mixed(project, provider):
    """The file `mixed.jsonl`, whose jobs end in every way that has advice of its own."""
    project.write("batchrunner.toml", "[prices.m]\ninput = 1000\noutput = 1000\n")
    provider.pose_as("vllm")
    provider.script("long", STORY)
    provider.script("no", Say("", refusal="I will not."))
    provider.script("bad", error(400, "Unsupported parameter"))
    provider.script("boom", error(500), "Mended.")
    provider.script("doubt", Say("It may go on", output_tokens=20))
    names = ["short", "long", "no", "bad", "boom", "doubt"]
    rows = [{"id": name, "prompt": name, "max_tokens": 20} for name in names]
    return project.write("mixed.jsonl", rows)
