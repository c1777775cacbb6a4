"""An endpoint as configured, and what follows from the kind of server behind it."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from batchrunner.core.call import Method

ProtocolName = Literal["chat", "responses", "anthropic", "gemini"]
Dialect = Literal[
    "generic",
    "openai",
    "azure",
    "vllm",
    "sglang",
    "llamacpp",
    "ollama",
    "openrouter",
    "deepseek",
    "mistral",
    "groq",
]
Positive = Annotated[float, Meta(gt=0, le=1e12)]
Count = Annotated[int, Meta(gt=0, le=10**9)]

_DOMAINS: dict[str, Dialect] = {
    "api.openai.com": "openai",
    "openai.azure.com": "azure",
    "cognitiveservices.azure.com": "azure",
    "openrouter.ai": "openrouter",
    "api.deepseek.com": "deepseek",
    "api.mistral.ai": "mistral",
    "api.groq.com": "groq",
}
_OWNERS: dict[str, Dialect] = {
    "llamacpp": "llamacpp",
    "vllm": "vllm",
    "sglang": "sglang",
    "library": "ollama",
}
_HONOURS_PREFILL: tuple[Dialect, ...] = ("llamacpp", "vllm", "sglang")


class Endpoint(Struct, frozen=True, forbid_unknown_fields=True):
    protocol: ProtocolName = "chat"
    dialect: Dialect | None = None
    base_url: str | None = None
    base_url_env: str | None = None
    api_key_env: str | None = None
    model: str | None = None
    headers: dict[str, str] = {}
    headers_env: dict[str, str] = {}
    query: dict[str, str] = {}
    continuation: Literal["auto", "prefill", "prompt"] = "auto"
    stream: bool = True
    read_timeout: Positive = 300
    first_token_timeout: Positive = 600
    context_window: Count | None = None
    max_output_tokens: Count | None = None
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None
    max_concurrency: Count | None = None
    batch_poll_interval: Positive = 60  # seconds
    batch_discount: Annotated[float, Meta(ge=0, le=1)] = 0.5  # the share off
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

    @property
    def echoes_prefill(self) -> bool:
        return self.dialect == "mistral"

    @property
    def resumes_json(self) -> bool:
        """Other servers start a new document when asked to go on under a JSON format."""
        return self.method == "prefill" and self.dialect == "llamacpp"


def dialect_of(endpoint: Endpoint, listing: Listing) -> Dialect:
    if endpoint.dialect:
        return endpoint.dialect
    url = urlsplit(endpoint.base_url or "")
    for domain, dialect in _DOMAINS.items():
        if f".{url.hostname}".endswith(f".{domain}"):
            return dialect
    if "/openai/deployments/" in url.path:
        return "azure"
    return _OWNERS.get(listing.owner, "generic")


def traits_of(endpoint: Endpoint, listing: Listing, default_limit: int | None) -> Traits:
    dialect = dialect_of(endpoint, listing)
    known = endpoint.stream and endpoint.protocol == "chat" and dialect in _HONOURS_PREFILL
    automatic: Method = "prefill" if known else "prompt"
    return Traits(
        method=automatic if endpoint.continuation == "auto" else endpoint.continuation,
        dialect=dialect,
        stream=endpoint.stream,
        context_window=endpoint.context_window or listing.context_window,
        max_output_tokens=endpoint.max_output_tokens,
        default_limit=default_limit and (endpoint.max_output_tokens or default_limit),
    )
