"""From rows to drafts: settings in their order, and all that can be checked before a call."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from batchrunner.answer import checks
from batchrunner.config import Config
from batchrunner.core.errors import UsageError
from batchrunner.core.job import Job, Lane, Policy, Request
from batchrunner.core.origin import Draft, digest, order_of
from batchrunner.core.parameters import POLICY, checked
from batchrunner.core.settings import Fields, Settings, has_system, layered
from batchrunner.core.text import storable_json
from batchrunner.functions.toolbox import Toolbox
from batchrunner.intake import requests
from batchrunner.intake.trials import Variants
from batchrunner.protocols import Protocol, protocol_named

_TEXT = ("prompt", "messages", "system")
_encode = msgspec.json.Encoder(enc_hook=str).encode  # for `columns.NOTHING`


@dataclass(frozen=True, slots=True)
class _Plan:
    """What follows from a row's settings, whatever its text. Most rows share one."""

    settings: Settings
    parameters: Request
    lane: Lane
    policy: Policy
    policy_text: str
    order: str  # of its schemas' properties
    handling: str


class Drafter:
    def __init__(self, config: Config, given: Settings, *, override: bool = False) -> None:
        """The `given` settings lie beneath a row's own, unless they `override` them."""
        self._config = config
        self._override = override
        self._contested = given.keys() - {"body", "metadata"}  # those two are merged
        self._beaten: Counter[str] = Counter()
        self._settings = layered({"endpoint": config.default_endpoint()}, config.defaults)
        self._settings = layered(self._settings, given)
        self._given = given
        self._toolbox = Toolbox(config)
        self._policy = lru_cache(maxsize=256)(self._read_policy)
        self._protocol = lru_cache(maxsize=256)(self._find_protocol)
        self._plan = lru_cache(maxsize=64)(self._make_plan)
        # A wrong flag is reported once, not on every row.
        self._protocol(self._settings["endpoint"])
        policy, _, _ = self._policy(_policy_in(self._settings))
        for check in checks.checks_of(self._settings, policy):
            checks.vet(check)
        checks.vet_confidence(self._settings, policy)

    def vet(self, variants: Variants) -> None:
        for target in variants.compared.values():
            self._protocol(target.get("endpoint", self._settings["endpoint"]))

    def drafts(self, batch: str, custom_id: str, fields: Fields, variants: Variants) -> list[Draft]:
        """The row's job, once for each model and sample."""
        if self._contested:
            self._settle(fields)
        if not variants.compared:
            by_model = [self._draft(batch, custom_id, fields, "", {})]
        else:
            for key in next(iter(variants.compared.values())):
                if _own(fields, key) is not None and not self._override:
                    raise UsageError(
                        f"the row names its own {key}: to compare several, pass --override"
                    )
                _disown(fields, key)
            by_model = [
                self._draft(batch, custom_id, fields, *target)
                for target in variants.compared.items()
            ]
        if variants.repeat == 1:
            return by_model
        return [
            msgspec.structs.replace(draft, variant=f"{draft.variant}#{sample}".lstrip("#"))
            for draft in by_model
            for sample in range(1, variants.repeat + 1)
        ]

    @property
    def parameters(self) -> Request:
        """What the config and the flags put in each request."""
        model = self._settings.get("model") or self._config.default_model(
            self._settings["endpoint"]
        )
        parameters = requests.parameters_from(self._settings | {"model": model})
        return parameters | {"system": self._settings.get("system"), "order": order_of(parameters)}

    def warnings(self) -> list[str]:
        if not self._beaten:
            return []
        counts = ", ".join(f"{key} in {rows:,}" for key, rows in self._beaten.items())
        return [
            f"Rows keep their own settings, not the ones given here: {counts}. To use the given "
            "ones, add --override, and for jobs that are already there --on-conflict update."
        ]

    def _settle(self, fields: Fields) -> None:
        """Where a row and the given settings differ, drop the row's, or count it as winning."""
        for key in self._contested:
            if _own(fields, key) in (None, self._given[key]):
                continue
            if self._override:
                _disown(fields, key)
            else:
                self._beaten[key] += 1

    def _draft(
        self, batch: str, custom_id: str, fields: Fields, variant: str, target: Settings
    ) -> Draft:
        own = {key: value for key, value in fields.settings.items() if key not in _TEXT} | target
        if adopted := fields.adopted:
            own |= {key: adopted[key] for key in ("model", "max_tokens") if key in adopted}
            own["endpoint"] = self._home(adopted, (self._settings | own)["endpoint"])
        priority = own.pop("priority", None)  # or each of a thousand would need its own plan
        plan = self._plan(batch, _encode(own))
        lane, handling = plan.lane, plan.handling
        if priority is not None:
            lane = msgspec.structs.replace(lane, priority=priority)
            handling = _handling(plan.settings["endpoint"], priority, plan.policy_text)
        if adopted:
            request = requests.native_request(adopted, plan.settings | fields.settings)
            _vet_format(request)
        else:
            messages = requests.messages_from(fields.settings, plan.settings.get("system"))
            request = plan.parameters | {"messages": messages}
        if fields.turns:
            request["turns"] = fields.turns
        order = order_of(request) if adopted else plan.order
        mark = f"{digest(request)}{order} {handling}"
        text = _encode(self._vetted(request, plan.policy, lane.endpoint)).decode()
        metadata = _metadata(fields, plan.settings.get("metadata"))
        return Draft(custom_id, variant, lane, text, plan.policy_text, metadata, mark)

    def _home(self, adopted: Request, endpoint: str) -> str:
        """OpenAI speaks two protocols, and has an endpoint for each."""
        if (endpoint, adopted["protocol"]) != ("openai", "responses"):
            return endpoint
        chat = self._config.endpoint(endpoint).protocol == "chat"
        return "openai-responses" if chat else endpoint

    def _make_plan(self, batch: str, own: bytes) -> _Plan:
        settings = layered(self._settings, msgspec.json.decode(own))
        endpoint, priority = settings["endpoint"], settings.get("priority", 0)
        if not (model := settings.get("model") or self._config.default_model(endpoint)):
            raise UsageError('no model: pass --model, set LLM_MODEL, or add "model" to the row')
        settings["model"] = checked("model", model)
        _vet_format(settings)
        if settings.get("response_format") != self._given.get("response_format"):
            settings.pop("validator", None)  # the given class is not that of the row's own schema
        policy, text, functions = self._policy(_policy_in(settings))
        checks.vet_confidence(settings, policy)
        home = requests.home_of(self._config, endpoint, settings, policy)
        lane = Lane(batch, home, model, priority, functions, "max_tokens" in settings, policy.via)
        parameters = requests.parameters_from(settings)
        order = order_of(parameters)
        return _Plan(
            settings, parameters, lane, policy, text, order, _handling(endpoint, priority, text)
        )

    def revise(self, job: Job, lane: Lane) -> tuple[Job, Lane]:
        """A stored job under the given settings, which for a retry beat the job's own."""
        given, request = self._given, job.request
        if "native" in request:
            request = requests.native_request(request, given)
            request |= {key: given[key] for key in ("model", "max_tokens") if key in given}
        else:
            if "system" in given and request["messages"][0]["role"] in ("system", "developer"):
                request = request | {"messages": request["messages"][1:]}
            turns = {"turns": request["turns"]} if "turns" in request else {}
            request = requests.request_from(layered(request, given)) | turns
        policy, _, functions = self._policy(_policy_in(msgspec.to_builtins(job.policy) | given))
        if "response_format" not in given:
            policy = msgspec.structs.replace(policy, schema=job.policy.schema)
        endpoint = given.get("endpoint", lane.endpoint)
        # The stored endpoint may be defined only on the machine that will run the job.
        known_here = "endpoint" in given or self._config.knows(endpoint)
        if known_here:
            endpoint = requests.home_of(self._config, endpoint, request, policy)
        _vet_format(request)
        checks.vet_confidence(request, policy)
        request = self._vetted(request, policy, endpoint if known_here else None)
        priority = given.get("priority", lane.priority)
        limited = "max_tokens" in request
        lane = Lane(
            lane.batch, endpoint, request["model"], priority, functions, limited, policy.via
        )
        return Job(request, policy, job.attempt + 1), lane

    def as_offered(self, job: Job) -> Request:
        return self._toolbox.as_offered(job)

    def _vetted(self, request: Request, policy: Policy, endpoint: str | None) -> Request:
        if policy.confidence and policy.confidence.logprob:
            request = _with_logprobs(request)
        if endpoint:
            self._protocol(endpoint).check(self.as_offered(Job(request, policy)))
        return request

    def _read_policy(self, encoded: bytes) -> tuple[Policy, str, str]:
        policy = msgspec.json.decode(encoded, type=Policy)
        for check in policy.checks:
            checks.vet(check)
        self._toolbox.load(policy.functions())
        return policy, _encode(policy).decode(), ",".join(policy.functions())

    def _find_protocol(self, endpoint: str) -> Protocol:
        return protocol_named(self._config.endpoint(endpoint).protocol)


def _handling(endpoint: str, priority: int, policy_text: str) -> str:
    return digest([endpoint, priority, policy_text])[:8]


def _own(fields: Fields, key: str) -> Any:
    """What the row itself says of a setting."""
    if fields.adopted and key in ("model", "max_tokens") and key in fields.adopted:
        return fields.adopted[key]
    if key == "system" and (messages := fields.settings.get("messages")) and has_system(messages):
        return messages[0].get("content") or ""
    return fields.settings.get(key)


def _disown(fields: Fields, key: str) -> None:
    fields.settings.pop(key, None)
    if fields.adopted and key in ("model", "max_tokens"):
        fields.adopted.pop(key, None)
    if key == "system" and (messages := fields.settings.get("messages")) and has_system(messages):
        fields.settings["messages"] = messages[1:] or messages


def _with_logprobs(request: Request) -> Request:
    if "native" not in request:
        return request | {"logprobs": True}
    # A native line is sent as it is, so it has to ask for them itself.
    body, advice = request["native"], "this protocol has none, so use a field or a function"
    if request["protocol"] == "responses":
        include = body.get("include")
        if isinstance(include, list) and "message.output_text.logprobs" in include:
            return request
        advice = 'add "include": ["message.output_text.logprobs"] to its body'
    elif request["protocol"] == "gemini":
        config = body.get("generationConfig") or body.get("generation_config")
        names = ("responseLogprobs", "response_logprobs")
        if isinstance(config, dict) and any(map(config.get, names)):
            return request
        advice = 'add "responseLogprobs": true to its generationConfig'
    raise UsageError(f"confidence.logprob needs the request to ask for log-probabilities: {advice}")


def _policy_in(settings: Settings) -> bytes:
    return _encode({key: value for key, value in settings.items() if key in POLICY})


def _vet_format(request: Request) -> None:
    for check in checks.checks_of(request, Policy()):
        checks.vet(check)


def _metadata(fields: Fields, shared: dict[str, Any] | None) -> str | None:
    """Give the row what all rows share, after its own columns, and encode the whole."""
    if shared:
        fields.metadata |= shared | fields.metadata
    if not fields.metadata:
        return None
    text = _encode(fields.metadata).decode()
    return _encode(storable_json(fields.metadata)).decode() if "\\u0000" in text else text
