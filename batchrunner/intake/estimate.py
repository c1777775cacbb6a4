"""What a dry run says of tokens and money."""

import re
from typing import Any

from batchrunner.answer import bounds
from batchrunner.answer.decide import decide
from batchrunner.config import Config
from batchrunner.core import money
from batchrunner.core.endpoint import Endpoint, Traits
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Draft, Job, Via
from batchrunner.core.steps import Send
from batchrunner.core.text import estimate_tokens
from batchrunner.intake.drafting import Drafter
from batchrunner.intake.report import SubmitReport
from batchrunner.intake.targets import target_of
from batchrunner.money.prices import Prices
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
        self._targets: dict[tuple[str, str], tuple[Endpoint, Traits]] = {}

    def write_to(self, report: SubmitReport) -> None:
        report.estimated_input_tokens = self._input_tokens
        report.max_output_tokens = self._most_output
        report.max_cost_usd = self._most_cost[self._via] if self._most_cost else None
        report.max_cost_usd_by_via = self._most_cost
        report.notes += self._notes

    def first_request(self, draft: Draft) -> dict[str, Any]:
        job, endpoint, traits, send = self._first_call(draft)
        protocol = protocol_named(endpoint.protocol)
        return protocol.encode(self._drafter.as_offered(job), send, traits)[1]

    def add(self, draft: Draft) -> None:
        job, endpoint, traits, send = self._first_call(draft)
        request = self._drafter.as_offered(job)
        read = request.get("native") or [request["messages"], request.get("tools")]
        self._input_tokens += _USUAL_TEMPLATE_TOKENS + _usual_tokens(read)
        if not send.max_tokens or self._most_output is None:
            self._most_output = self._most_cost = None
            return
        results = [self._config.tools[name].max_result_size for name in job.policy.use_tools]
        turns = job.policy.max_turns if results or _may_pause(job, endpoint) else 0
        prompt, result = money.most_input_tokens(job.request | request), max(results, default=0)
        calls = list(bounds.longest_chain(job, traits, prompt, send.max_tokens, turns, result))
        self._most_output += sum(limit for _, limit in calls)
        body = request | request.get("native", {}) | request.get("body", {})
        price = self._prices.highest(endpoint, traits, draft.lane.model, max(calls)[0], body)
        if price is None or self._most_cost is None:
            self._most_cost = None
            return
        cost = sum(money.worst_case(*call, price).usd for call in calls)
        self._most_cost["live"] += cost
        self._most_cost["batch"] += cost * (1 - endpoint.batch_discount)
        self._via = job.policy.via

    def _first_call(self, draft: Draft) -> tuple[Job, Endpoint, Traits, Send]:
        name, key = draft.lane.endpoint, (draft.lane.endpoint, draft.lane.model)
        if key not in self._targets:
            try:
                self._config.address(name)
            except UsageError as error:
                note = f"Endpoint {name!r} cannot be called from here yet: {error}."
                self._notes += [note] * (note not in self._notes)
            self._targets[key] = target_of(self._config, draft.lane)
        endpoint, traits = self._targets[key]
        job = job_from(draft.request, draft.policy, 1)
        send = decide(job, [], traits)
        assert isinstance(send, Send)
        return job, endpoint, traits, send


def _may_pause(job: Job, endpoint: Endpoint) -> bool:
    parts = (job.request, job.request.get("native", {}), job.request.get("body", {}))
    return endpoint.protocol == "anthropic" and any("tools" in part for part in parts)


def _usual_tokens(value: Any) -> int:
    if isinstance(value, str):
        return _USUAL_FILE_TOKENS if _ENCODED.match(value) else estimate_tokens(value)
    if isinstance(value, dict | list):
        return sum(map(_usual_tokens, value.values() if isinstance(value, dict) else value))
    return 0
