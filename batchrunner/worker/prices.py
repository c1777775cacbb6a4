"""Finding a model's price."""

from batchrunner.config import Config
from batchrunner.core.endpoint import Endpoint, Traits
from batchrunner.core.money import Price


class Prices:
    def __init__(self, config: Config) -> None:
        self._configured = config.prices

    def find(
        self, endpoint: Endpoint, traits: Traits, model: str, input_tokens: int
    ) -> Price | None:
        """The price of a call with this much input, or None if it is unknown."""
        return self._configured.get(model)
