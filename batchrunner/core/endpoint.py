"""An endpoint as configured, and what follows from the kind of server behind it."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from batchrunner.core.call import Method
from batchrunner.core.dialects import DIALECTS, Dialect, Habits, Schemas

ProtocolName = Literal["chat", "responses", "anthropic", "gemini"]
Finish = Literal[
    "finished",
    "stop_sequence",
    "tool_use",
    "output_limit",
    "context_full",
    "refused",
    "server_error",
]
Resumption = Literal["never", "on_request", "unasked"]  # when a cut answer comes with a token
CacheMark = Literal["cache_control", "prompt_cache_breakpoint"]
Positive = Annotated[float, Meta(gt=0, le=1e12)]
Count = Annotated[int, Meta(gt=0, le=10**9)]

_RESUMES = re.compile(r"claude-(opus-4-8|[a-z]+-([5-9]|\d\d)\b)")
_TAKES_BREAKPOINTS = re.compile(r"gpt-(5\.([6-9]|\d\d)|[6-9])")


class Endpoint(Struct, frozen=True, forbid_unknown_fields=True):
    protocol: ProtocolName = "chat"
    dialect: Dialect | None = None
    base_url: str | None = None
    base_url_env: str | None = None
    api_key_env: str | None = None
    api_key_command: str | list[str] | None = None
    model: str | None = None
    headers: dict[str, str] = {}
    headers_env: dict[str, str] = {}
    query: dict[str, str] = {}
    continuation: Literal["auto", "prefill", "prompt"] = "auto"
    stream: bool = True
    read_timeout: Positive = 300
    first_token_timeout: Positive = 600
    call_timeout: Positive = 4 * 3600
    finish_reasons: dict[str, Finish] = {}
    context_window: Count | None = None
    max_output_tokens: Count | None = None
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None
    max_concurrency: Count | None = None
    batch_poll_interval: Positive | None = None  # seconds
    batch_discount: Annotated[float, Meta(ge=0, le=1)] | None = None  # the share off
    batch_only: bool = False


class Listing(Struct, frozen=True):
    """What `GET /models` says of one model."""

    owner: str = ""
    context_window: int | None = None


class Traits(Struct, frozen=True):
    """All that decisions and protocols need to know of one model on one endpoint."""

    method: Method = "prompt"
    dialect: Dialect = "generic"
    stream: bool = True
    context_window: int | None = None
    max_output_tokens: int | None = None
    default_limit: int | None = None  # for a protocol that demands a limit
    unwanted: frozenset[str] = frozenset()  # fields of our own adding that the server rejected
    resumption: Resumption = "never"
    cache_mark: CacheMark | None = None  # for a model that caches only the start that is marked
    fronts_openai: bool = False  # a gateway, which hands requests on to OpenAI
    reasons_apart: bool = False  # its reasoning never comes in the text
    failed_chains: float = 0.0  # the share of recent prompted chains that gave up

    @property
    def habits(self) -> Habits:
        return DIALECTS[self.dialect]

    @property
    def schemas(self) -> Schemas:
        return "if_strict" if self.fronts_openai else self.habits.schemas

    @property
    def echoes_prefill(self) -> bool:
        return self.habits.echoes_prefill == "always"

    @property
    def resumes_json(self) -> bool:
        return self.method == "prefill" and self.habits.resumes_json


def dialect_of(endpoint: Endpoint, listing: Listing) -> Dialect:
    if endpoint.dialect:
        return endpoint.dialect
    url = urlsplit(endpoint.base_url or "")
    for dialect, habits in DIALECTS.items():
        if habits.hosts and re.search(rf"(^|\.)({habits.hosts})$", url.hostname or ""):
            return dialect
    if "/openai/deployments/" in url.path:
        return "azure"
    return next((name for name, its in DIALECTS.items() if its.owner == listing.owner), "generic")


def traits_of(
    endpoint: Endpoint, listing: Listing, default_limit: int | None, model: str = ""
) -> Traits:
    dialect = dialect_of(endpoint, listing)
    known = endpoint.stream and endpoint.protocol == "chat" and DIALECTS[dialect].prefills
    automatic: Method = "prefill" if known else "prompt"
    return Traits(
        method=automatic if endpoint.continuation == "auto" else endpoint.continuation,
        dialect=dialect,
        stream=endpoint.stream,
        context_window=endpoint.context_window or listing.context_window,
        max_output_tokens=endpoint.max_output_tokens,
        default_limit=default_limit and (endpoint.max_output_tokens or default_limit),
        resumption=_resumption(endpoint, model),
        cache_mark=_cache_mark(endpoint.protocol, dialect, model),
        fronts_openai=(dialect, endpoint.base_url_env) == ("generic", "OPENAI_BASE_URL")
        or (dialect == "openrouter" and model.startswith("openai/")),
        reasons_apart=dialect in ("openai", "deepseek")
        or (endpoint.protocol != "chat" and not DIALECTS[dialect].self_hosted),
    )


def _resumption(endpoint: Endpoint, model: str) -> Resumption:
    if endpoint.protocol == "gemini":
        return "unasked"
    asks = endpoint.protocol == "anthropic" and endpoint.continuation == "auto"
    return "on_request" if asks and _RESUMES.search(model) else "never"


def _cache_mark(protocol: ProtocolName, dialect: Dialect, model: str) -> CacheMark | None:
    if DIALECTS[dialect].self_hosted or protocol == "gemini":
        return None
    if protocol == "anthropic" or (protocol == "chat" and "claude" in model):  # through a gateway
        return "cache_control"
    if dialect == "openai" and _TAKES_BREAKPOINTS.search(model):
        return "prompt_cache_breakpoint"
    return None
