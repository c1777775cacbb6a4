"""The output limits of a job's later calls, kept under a cap that the model may never have told."""

import re

from msgspec import Struct

from batchrunner.core.call import Call
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Job
from batchrunner.core.text import estimate_tokens

_NUMBER = re.compile(r"\b\d{1,3}(?:,\d{3}){1,2}\b|\b\d{1,9}\b")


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
        halfway = (self.accepted + rejected) // 2
        # A rejection is free, but an answer bought again for a few more tokens is not.
        return min(limit, halfway if halfway * 8 >= self.accepted * 9 else self.accepted)


def accepted_by(call: Call) -> int:
    return call.max_tokens or written_by(call)


def written_by(call: Call) -> int:
    reply = call.reply
    return reply.output_tokens or estimate_tokens(reply.reasoning + reply.text)


def named_cap(rejected: Call) -> int | None:
    """The number in an error that could be the cap. It only shortens the search."""
    asked = rejected.max_tokens or 0
    numbers = (int(one.replace(",", "")) for one in _NUMBER.findall(rejected.reply.error or ""))
    return max((number for number in numbers if asked / 2 <= number < asked), default=None)


def own_limit(job: Job, traits: Traits) -> int | None:
    return job.request.get("max_tokens") or traits.default_limit


def continued(limit: int, quote: str, traits: Traits, cap: Cap) -> int:
    """The commonest cut is at the cap, so only a limit that the quote would crowd is raised."""
    cost = max(estimate_tokens(quote), len(quote.encode()) // 3)
    limit = _capped(limit + cost if 4 * cost > limit else limit, traits)
    return min(limit, cap.accepted) if cap.rejected and limit > cap.under(limit) else limit


def expanded(job: Job, reached: int, traits: Traits, cap: Cap) -> int | None:
    """The limit at which to ask again from the start, if there is a higher one."""
    limit = cap.under(_capped(max(2 * reached, own_limit(job, traits) or 0), traits))
    return limit if limit > reached else None


def _capped(limit: int, traits: Traits) -> int:
    return min(limit, traits.max_output_tokens or limit)
