"""Providers' Batch APIs: the routes, lines and states of each. The caller brings the sockets."""

from batchrunner.core.endpoint import Endpoint, Listing, dialect_of
from batchrunner.protocols.batches.anthropic import Anthropic
from batchrunner.protocols.batches.api import BatchApi, Http
from batchrunner.protocols.batches.gemini import Gemini
from batchrunner.protocols.batches.mistral import Mistral
from batchrunner.protocols.batches.openai import Azure, Groq, OpenAI

_BY_PROTOCOL: dict[str, type[BatchApi]] = {"anthropic": Anthropic, "gemini": Gemini}
_BY_DIALECT: dict[str, type[BatchApi]] = {"azure": Azure, "groq": Groq, "mistral": Mistral}


def batch_api(endpoint: Endpoint, http: Http) -> BatchApi:
    """A server that we do not know is asked by the routes of its protocol's maker."""
    dialect = dialect_of(endpoint, Listing())
    kind = _BY_PROTOCOL.get(endpoint.protocol) or _BY_DIALECT.get(dialect, OpenAI)
    return kind(http, endpoint.base_url or "")
