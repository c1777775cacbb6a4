"""What can be told of an endpoint before any worker has asked its servers."""

from msgspec.structs import replace

from batchrunner.config import Config
from batchrunner.core.endpoint import Endpoint, Listing, Traits, traits_of
from batchrunner.core.job import Lane
from batchrunner.protocols import protocol_named


def target_of(config: Config, lane: Lane) -> tuple[Endpoint, Traits]:
    endpoint = replace(config.endpoint(lane.endpoint), base_url=config.base_url(lane.endpoint))
    limit = protocol_named(endpoint.protocol).DEFAULT_LIMIT
    return endpoint, traits_of(endpoint, Listing(), limit, lane.model)
