"""What a dry run says of the prompts themselves: which are too long, and which ill ordered."""

from collections import defaultdict
from dataclasses import dataclass, field

import msgspec

from batchrunner.answer.room import how_to_split
from batchrunner.core.conversation import conversation
from batchrunner.core.job import Request
from batchrunner.core.money import Price
from batchrunner.core.origin import Draft
from batchrunner.core.parameters import plain_name

_LONG = 1024  # characters
_CACHED = 1024  # tokens: a hosted model caches no shorter start
_REMEMBERED = 100_000  # prompts for each field, so that memory stays flat


class Overflow:
    """The prompts for one model that do not fit its window, alone or with their output limit."""

    def __init__(self, model: str, window: int) -> None:
        self._model = model
        self._window = window
        self._over = self._crowded = self._tokens = 0
        self._longest: tuple[str, Request, int | None] | None = None

    def add(self, custom_id: str, request: Request, tokens: int, limit: int | None) -> None:
        if tokens + (limit or 1) <= self._window:
            return
        self._over += tokens >= self._window
        self._crowded += tokens < self._window
        if tokens > self._tokens:
            self._tokens, self._longest = tokens, (custom_id, request, limit)

    def notes(self) -> list[str]:
        if not self._longest:
            return []
        custom_id, request, limit = self._longest
        counts = {"cannot fit": self._over, "leave too little for --max-tokens in": self._crowded}
        said = " and ".join(f"{count:,} {how}" for how, count in counts.items() if count)
        advice = how_to_split(request, self._window, limit)
        return [
            f"Of the prompts, {said} the window of {self._model}, {self._window:,} tokens. The "
            f"longest is {custom_id!r}, with about {self._tokens:,}. "
            + (advice or "Shorten them, lower --max-tokens, or use a larger model.")
        ]


@dataclass
class _LongField:
    values: set[int] = field(default_factory=set)
    starts: set[int] = field(default_factory=set)  # of a value, with all that comes before it
    ahead: dict[str, str] = field(default_factory=dict)  # the first value of each field before it
    differing: dict[str, int] = field(default_factory=dict)  # those that had another, by length
    tokens: int = 0  # that are read again only because of those
    usd: float = 0.0


class Order:
    """A server caches only a prompt's start, so what rows share should come before what differs."""

    def __init__(self) -> None:
        self._fields: defaultdict[str, _LongField] = defaultdict(_LongField)

    def add(self, draft: Draft, request: Request, tokens: int, price: Price | None) -> None:
        if len(draft.metadata or "") < _LONG:
            return
        row = msgspec.json.decode(draft.metadata or "")
        texts = {name: str(one).strip() for name, one in row.items() if type(one) in (str, int)}
        prompt = "\0".join(said.text for said in conversation(request))
        for name, text in texts.items():
            if len(text) < _LONG or (at := prompt.find(text)) < 0:
                continue
            long, before = self._fields[name], prompt[:at]
            value = hash((draft.lane.endpoint, draft.lane.model, text))
            if (start := hash((value, before))) in long.starts or len(long.starts) >= _REMEMBERED:
                continue
            for other, short in texts.items():
                is_ahead = 0 < len(short) < len(text) and short in before
                if is_ahead and long.ahead.setdefault(other, short) != short:
                    long.differing[other] = len(short)
            if value in long.values:
                long.tokens += (again := tokens * len(text) // len(prompt))
                if price and again >= _CACHED:
                    long.usd += again * (price.input - price.read) / 1e6
            long.values.add(value)
            long.starts.add(start)

    def notes(self, input_tokens: int) -> list[str]:
        found = [(name, long) for name, long in self._fields.items() if long.differing]
        name, long = max(found, key=lambda one: one[1].tokens, default=("", _LongField()))
        if not long.tokens or long.tokens < input_tokens / 5:
            return []
        short = plain_name(max(long.differing, key=long.differing.__getitem__))
        some = "at least" if len(long.starts) >= _REMEMBERED else "about"
        usd = f", which would save up to ${long.usd:,.2f}" if long.usd >= 0.01 else ""
        return [
            f"Many rows share {{{{ {plain_name(name)} }}}}, but {{{{ {short} }}}} differs and "
            f"comes before it. Swap them, and {some} {long.tokens:,} input tokens "
            f"({long.tokens / input_tokens:.0%}) could come from the server's cache{usd}."
        ]
