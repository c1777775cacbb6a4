"""What a dry run says of tokens and money."""

import re
from typing import Any

from msgspec.structs import replace

from batchrunner.answer import bounds
from batchrunner.answer.decide import decide
from batchrunner.config import Config
from batchrunner.core.endpoint import Endpoint, Listing, Traits, traits_of
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Job, Lane, Via
from batchrunner.core.origin import Draft
from batchrunner.core.steps import Send
from batchrunner.core.text import estimate_tokens
from batchrunner.intake.drafting import Drafter
from batchrunner.intake.prompt_advice import Order, Overflow
from batchrunner.intake.report import SubmitReport
from batchrunner.money import costs
from batchrunner.money.prices import Prices, listed_window
from batchrunner.protocols import protocol_named
from batchrunner.store.claims import job_from

_USUAL_FILE_TOKENS = 1000
_USUAL_TEMPLATE_TOKENS = 5
_ENCODED = re.compile(r"data:[\w/.+-]+;base64,|[A-Za-z0-9+/]{1000}")


class Estimate:
    """Sums over jobs. One job without a limit or a price makes that sum unknown."""

    def __init__(self, config: Config, drafter: Drafter) -> None:
        self._input_tokens = 0
        self._most_output: int | None = 0
        self._most_cost: dict[Via, float] | None = {"live": 0.0, "batch": 0.0}
        self._via: Via = "live"  # no row can set it, so all jobs have the same
        self._notes: list[str] = []
        self._config = config
        self._drafter = drafter
        self._prices = Prices(config)
        self._order = Order()
        self._overflows: dict[tuple[str, str], Overflow] = {}
        self._targets: dict[tuple[str, str], tuple[Endpoint, Traits]] = {}

    def write_to(self, report: SubmitReport) -> None:
        report.estimated_input_tokens = self._input_tokens
        report.max_output_tokens = self._most_output
        report.max_cost_usd = self._most_cost[self._via] if self._most_cost else None
        report.max_cost_usd_by_via = self._most_cost
        report.notes += self._notes + self._order.notes(self._input_tokens)
        report.notes += [note for one in self._overflows.values() for note in one.notes()]

    def first_request(self, draft: Draft) -> dict[str, Any]:
        job, endpoint, traits, send = self._first_call(draft)
        protocol = protocol_named(endpoint.protocol)
        return protocol.encode(self._drafter.as_offered(job), send, traits)[1]

    def add(self, draft: Draft) -> None:
        job, endpoint, traits, send = self._first_call(draft)
        request = self._drafter.as_offered(job)
        read = request.get("native") or [request["messages"], request.get("tools")]
        self._input_tokens += (tokens := _USUAL_TEMPLATE_TOKENS + _usual_tokens(read))
        model, self._via = draft.lane.model, job.policy.via
        usual = self._prices.find(endpoint, traits, model, tokens, self._via)
        self._order.add(draft, request, tokens, usual)
        if overflow := self._overflows.get((draft.lane.endpoint, model)):
            overflow.add(draft.custom_id, request, tokens, send.max_tokens)
        if not send.max_tokens or self._most_output is None:
            self._most_output = self._most_cost = None
            return
        results = [self._config.tools[name].max_result_size for name in job.policy.use_tools]
        turns = job.policy.max_turns if results or _may_pause(job, endpoint) else 0
        prompt, result = costs.most_input_tokens(job.request | request), max(results, default=0)
        calls = list(bounds.longest_chain(job, traits, prompt, send.max_tokens, turns, result))
        self._most_output += sum(limit for _, limit in calls)
        body = request | request.get("native", {}) | request.get("body", {})
        for via in self._most_cost or ():
            price = self._prices.highest(endpoint, traits, model, max(calls)[0], body, via)
            if price is None or self._most_cost is None:
                self._most_cost = None
                return
            self._most_cost[via] += sum(costs.worst_case(*call, price, body).usd for call in calls)

    def _first_call(self, draft: Draft) -> tuple[Job, Endpoint, Traits, Send]:
        name, key = draft.lane.endpoint, (draft.lane.endpoint, draft.lane.model)
        if key not in self._targets:
            try:
                self._config.address(name)
            except UsageError as error:
                note = f"Endpoint {name!r} cannot be called from here yet: {error}."
                self._notes += [note] * (note not in self._notes)
            endpoint, traits = self._targets[key] = target_of(self._config, draft.lane)
            if window := traits.context_window or listed_window(endpoint, traits, key[1]):
                self._overflows[key] = Overflow(key[1], window)
        endpoint, traits = self._targets[key]
        job = job_from(draft.request, draft.policy, 1)
        send = decide(job, [], traits)
        assert isinstance(send, Send)
        return job, endpoint, traits, send


def target_of(config: Config, lane: Lane) -> tuple[Endpoint, Traits]:
    """What can be told of an endpoint before any worker has asked its servers."""
    endpoint = replace(config.endpoint(lane.endpoint), base_url=config.base_url(lane.endpoint))
    limit = protocol_named(endpoint.protocol).DEFAULT_LIMIT
    return endpoint, traits_of(endpoint, Listing(), limit, lane.model)


def _may_pause(job: Job, endpoint: Endpoint) -> bool:
    parts = (job.request, job.request.get("native", {}), job.request.get("body", {}))
    return endpoint.protocol == "anthropic" and any("tools" in part for part in parts)


def _usual_tokens(value: Any) -> int:
    if isinstance(value, str):
        return _USUAL_FILE_TOKENS if _ENCODED.match(value) else estimate_tokens(value)
    if isinstance(value, dict | list):
        return sum(map(_usual_tokens, value.values() if isinstance(value, dict) else value))
    return 0
