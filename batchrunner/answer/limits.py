"""The output limits of a job's later calls, kept under a cap that the model may never have told."""

import re

from msgspec import Struct

from batchrunner.core.call import Call
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Job, Policy
from batchrunner.core.text import estimate_tokens

_NUMBER = re.compile(r"(?<![\w-])(?:\d{1,3}(?:,\d{3}){1,2}|\d{1,9})(?![\w-])")
_LEAST_CAP = 1024  # a lower number in an error is more likely a status


class Cap(Struct):
    """What a job's calls have shown of the highest limit that its server takes."""

    accepted: int = 0
    rejected: Call | None = None  # the one with the lowest limit

    def under(self, limit: int) -> int:
        """`limit`, or a lower one to try if the server would turn that down."""
        rejected = self.rejected and self.rejected.max_tokens
        if not self.rejected or not rejected:
            return limit
        if (named := named_cap(self.rejected)) and named >= self.accepted:
            return min(limit, named)
        # A rejection is free, but an answer bought again for a few more tokens is not.
        lower = rejected * 7 // 8
        return min(limit, lower if lower * 8 >= self.accepted * 9 else self.accepted)


def accepted_by(call: Call) -> int:
    return call.max_tokens or written_by(call)


def written_by(call: Call) -> int:
    reply = call.reply
    return reply.output_tokens or estimate_tokens(reply.reasoning + reply.text)


def named_cap(rejected: Call) -> int | None:
    """The number in an error that could be the cap. It only shortens the search."""
    asked = rejected.max_tokens or 0
    numbers = (int(one.replace(",", "")) for one in _NUMBER.findall(rejected.reply.error or ""))
    # An error about the context window also gives the size of the prompt.
    least = min(asked / 2, _LEAST_CAP) if rejected.reply.outcome == "rejected" else asked / 2
    return max((number for number in numbers if least <= number < asked), default=None)


def own_limit(job: Job, traits: Traits) -> int | None:
    return job.request.get("max_tokens") or traits.default_limit


def continued(limit: int, quote: str, traits: Traits, cap: Cap) -> int:
    """The commonest cut is at the cap, so only a limit that the quote would crowd is raised."""
    cost = max(estimate_tokens(quote), len(quote.encode()) // 3)
    limit = _capped(limit + cost if 4 * cost > limit else limit, traits)
    return min(limit, cap.accepted) if cap.rejected and limit > cap.under(limit) else limit


def highest(limit: int, policy: Policy, traits: Traits) -> int:
    """The bound on an expansion of an answer that was begun at `limit`."""
    return _capped(limit << policy.max_expansions, traits)


def steps_down(reached: int, highest: int) -> tuple[int, ...]:
    """Lower limits for a budget that cannot cover `highest`. Each at least doubles `reached`."""
    doublings = range(1, (highest // reached).bit_length())
    steps = ((reached << times) * quarters // 4 for times in doublings for quarters in range(4, 8))
    return tuple(sorted({step for step in steps if step < highest}, reverse=True))


def _capped(limit: int, traits: Traits) -> int:
    return min(limit, traits.max_output_tokens or limit)
