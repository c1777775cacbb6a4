"""The most that a job could use, by the same rules that `decide` follows."""

from collections.abc import Iterator
from itertools import count, takewhile

from batchrunner.answer import continuation, limits, wordings
from batchrunner.answer.checks import MAX_MISS, checks_of
from batchrunner.answer.decide import REASK
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Job

# No character takes more than four bytes, and no token less than one.
_INSTRUCTION_TOKENS = max(map(len, wordings.WORDINGS.values())) + wordings.longest_quote(None)
_REASK_TOKENS = len(REASK) + 4 * MAX_MISS
_LEAST_REQUEST_CAP = 32_768  # Gemini's, when it does not stream


def longest_chain(
    job: Job, traits: Traits, prompt: int, limit: int, tool_turns: int, result_size: int
) -> Iterator[tuple[int, int]]:
    """The most input and output tokens of each call that the job's policy allows it.

    `prompt` bounds the request, its scripted turns included, and `limit` is the first call's.
    """
    reasks = job.policy.reasks if checks_of(job.request, job.policy) else 0
    later = sorted([limit] * tool_turns + _past_cuts(job, traits, limit), reverse=True)
    continues = continuation.may_continue(job.policy, 0)
    for _ in range(1 + len(job.request.get("turns", ())) + reasks):
        yield from _requests(traits, prompt, limit)
        written = limit
        # The longest come first, since each later call may have to read what they wrote.
        for number, its_limit in enumerate(later, 1):
            read = written + min(number, tool_turns) * result_size if continues or tool_turns else 0
            yield from _requests(traits, prompt + read + continues * _INSTRUCTION_TOKENS, its_limit)
            written += its_limit
        prompt += written + tool_turns * result_size + bool(reasks) * _REASK_TOKENS


def _past_cuts(job: Job, traits: Traits, limit: int) -> list[int]:
    """A miss counts as a continuation, and a rejected limit costs nothing.

    Only a budget makes an answer expand twice, and then the budget is the bound.
    """
    highest = limits.highest(limit, job.policy, traits)
    expands = continuation.may_expand(job.policy, 0) and highest > limit
    expansions = [limit := highest] if expands else []
    continued = limits.continued(limit, "#" * wordings.longest_quote(limit), traits, limits.Cap())
    allowed = takewhile(lambda so_far: continuation.may_continue(job.policy, so_far), count())
    return expansions + [continued for _ in allowed]


def _requests(traits: Traits, read: int, limit: int) -> Iterator[tuple[int, int]]:
    """A provider that caps one request reads everything again for each further one."""
    yield read, limit
    if traits.resumption == "unasked":
        yield from [(read + limit, 0)] * ((limit - 1) // _LEAST_REQUEST_CAP)
