"""Reading `GET /models`, which tells what serves a model and how large its context is."""

import msgspec

from batchrunner.core.endpoint import Count, Listing


class _Meta(msgspec.Struct):
    n_ctx: Count | None = None


class _Model(msgspec.Struct):
    id: str = ""
    owned_by: str | None = None
    max_model_len: Count | None = None
    meta: _Meta | None = None


class _Models(msgspec.Struct):
    data: list[_Model]


def read_listings(body: bytes) -> dict[str, Listing]:
    """Each model's listing by its name; none, if the server answers in another form."""
    try:
        models = msgspec.json.decode(body, type=_Models).data
    except (ValueError, RecursionError):
        return {}
    return {
        model.id: Listing(
            model.owned_by or "", model.max_model_len or (model.meta or _Meta()).n_ctx
        )
        for model in models
    }


def listing_for(model: str, listings: dict[str, Listing]) -> Listing:
    # A server with one model, such as llama.cpp, answers to any name.
    if len(listings) == 1:
        return next(iter(listings.values()))
    return listings.get(model, Listing())
