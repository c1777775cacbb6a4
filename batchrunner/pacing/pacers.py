"""One server's pacers. Each model finds its own limits; those in the config bind them all."""

from batchrunner.core.endpoint import Endpoint
from batchrunner.pacing.configured import Configured
from batchrunner.pacing.pacer import Pacer


class Pacers:
    def __init__(
        self, endpoint: Endpoint, concurrency: int | None, sockets: int, seed: int | None = None
    ) -> None:
        self._configured = Configured(endpoint, concurrency, sockets)
        self._seed = seed
        self._by_model: dict[str, Pacer] = {}

    def of(self, model: str) -> Pacer:
        if model not in self._by_model:
            self._by_model[model] = Pacer(self._configured, self._seed)
        return self._by_model[model]

    @property
    def workers(self) -> int:
        """The live workers that share the configured limits."""
        return self._configured.workers

    @workers.setter
    def workers(self, count: int) -> None:
        self._configured.share_among(count)

    @property
    def ceiling(self) -> int:
        """The most calls at once, over all models."""
        return self._configured.ceiling

    @property
    def at_ceiling(self) -> int | None:
        return self._configured.at_ceiling
