"""Both halves of the fifth promise, under seeded mixes of faults, with and without known words."""

import itertools
import random
import threading

import pytest

from tests.support.provider import Raw, Say, error

GOOD, BAD, BURNING = 120, 6, 150

# Each fault as a provider words it, and then in a way that no table knows.
BAD_JOBS = [
    (error(429, "Request too large: Limit 1000, Requested 5000"), error(429, "太大")),
    (error(404, "File not found: a.png"), Raw(404)),
    (error(403, "Forbidden."), error(403, "Verboten.")),
    (error(400, "Bad image."), Raw(422)),
    (error(500), Raw(507)),
    (error(504, "Gateway timeout."), Raw(504)),
]
BAD_SETTINGS = [
    (error(400, "This model's maximum context length is 8 tokens"), error(400, "Trop long.")),
    (error(404, code="model_not_found"), Raw(404)),
    (error(401, "Incorrect API key."), error(400, "Clave incorrecta.")),
    (Say("", "output_limit", reasoning="Hm."), Say("")),
    (Say("?", finish_reason="abort"), Say("?", finish_reason="fertig")),
]
BUSY = (error(429, "Rate limit reached.", "rate_limit_exceeded"), Raw(503))


@pytest.mark.parametrize("worded", [True, False], ids=["worded", "wordless"])
@pytest.mark.parametrize("seed", range(4))
def test_good_jobs_all_pass_and_a_bad_setting_buys_little(queue, provider, seed, worded):
    chance, words = random.Random(seed), int(not worded)
    faults = {f"bad{n}": chance.choice(BAD_JOBS)[words] for n in range(BAD)}
    setting = chance.choice(BAD_SETTINGS)[words]
    prompts = [*faults, *(f"good{n}" for n in range(GOOD))]
    if seed:  # or else all the bad rows are at the top
        chance.shuffle(prompts)
    limited = range(start := chance.randrange(100), start + 8 * (seed % 2))
    outage_at, number = chance.randrange(20, 100), itertools.count()
    restart = threading.Thread(target=lambda: (provider.stop(), provider.start()))

    def reply(seen):
        if (call := next(number)) == outage_at:
            restart.start()
        if call in limited:
            return BUSY[words]
        return setting if seen.body["model"] == "wrong" else faults.get(seen.prompt, "Fine.")

    provider.default = reply
    queue.submit([{"prompt": prompt} for prompt in prompts], batch="mixed", max_retries=2)
    queue.submit([{"prompt": f"burn{n}"} for n in range(BURNING)], batch="burning", model="wrong")

    assert queue.run(patience=3).exit_status == 4

    restart.join()
    for result in queue.results("mixed"):
        prompt = result["request"]["messages"][0]["content"]
        assert (result["status"] == "succeeded") == (prompt not in faults), result
    assert sum(seen.body["model"] == "wrong" for seen in provider.seen) <= 100
    assert len(list(queue.results("burning", status="queued"))) >= BURNING - 35
