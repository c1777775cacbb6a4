"""One server's pacers. Each model finds its own limits; those in the config bind them all."""

from batchrunner.core.endpoint import Endpoint
from batchrunner.pacing.pacer import Pacer
from batchrunner.pacing.window import DEFAULT_CEILING


class Pacers:
    def __init__(self, endpoint: Endpoint, concurrency: int | None, sockets: int) -> None:
        self._settings = endpoint, concurrency, sockets
        self._by_model: dict[str, Pacer] = {}
        self.workers = 1

    def of(self, model: str) -> Pacer:
        if model not in self._by_model:
            self._by_model[model] = Pacer(*self._settings)
        self._by_model[model].workers = self.workers
        return self._by_model[model]

    @property
    def ceiling(self) -> int:
        endpoint, concurrency, sockets = self._settings
        own = min(concurrency or endpoint.max_concurrency or DEFAULT_CEILING, sockets)
        return min(own, max(1, (endpoint.max_concurrency or own * self.workers) // self.workers))

    @property
    def at_ceiling(self) -> int | None:
        return next(filter(None, (pacer.at_ceiling for pacer in self._by_model.values())), None)
