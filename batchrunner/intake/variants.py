"""The jobs to make of each row: one for each model, endpoint and sample."""

from collections.abc import Sequence
from dataclasses import dataclass

from batchrunner.core.errors import UsageError
from batchrunner.core.parameters import checked
from batchrunner.core.settings import Settings

MAX_REPEAT = 10_000


@dataclass(frozen=True)
class Variants:
    shared: Settings  # the endpoint and the model, where all jobs have the same
    compared: dict[str, Settings]  # by the variant's name; empty unless there are several
    repeat: int

    def __len__(self) -> int:
        return (len(self.compared) or 1) * self.repeat

    @property
    def names(self) -> list[str]:
        models = list(self.compared) or [""]
        samples = range(1, self.repeat + 1)
        numbered = [f"{model}#{sample}".lstrip("#") for model in models for sample in samples]
        return numbered if self.repeat > 1 else models

    @property
    def compares_endpoints(self) -> bool:
        return any("endpoint" in target for target in self.compared.values())


def variants_of(endpoints: Sequence[str], models: Sequence[str], repeat: int) -> Variants:
    """Several endpoints and several models go in pairs; one of either goes with all the others."""
    if type(repeat) is not int or not 1 <= repeat <= MAX_REPEAT:
        raise UsageError(f"--repeat must be from 1 to {MAX_REPEAT:,}.")
    given = {"endpoint": endpoints, "model": models}
    given = {key: [checked(key, name) for name in names] for key, names in given.items()}
    if len(set(endpoints)) == 1:
        given["endpoint"] = endpoints[:1]
    shared = {key: names[0] for key, names in given.items() if len(names) == 1}
    several = {key: names for key, names in given.items() if len(names) > 1}
    if len(several) == 2 and len(endpoints) != len(models):
        raise UsageError(
            f"{len(endpoints)} endpoints cannot be paired with {len(models)} models: "
            "write --endpoint NAME before each --model."
        )
    targets = list(zip(*several.values(), strict=True))
    if len(set(targets)) < len(targets):
        raise UsageError("A model is named twice: for several samples of one, use --repeat.")
    by_model = "model" in several and len(set(models)) == len(models)
    compared = {
        target[-1] if by_model else "/".join(target): dict(zip(several, target, strict=True))
        for target in targets
    }
    return Variants(shared, compared, repeat)
