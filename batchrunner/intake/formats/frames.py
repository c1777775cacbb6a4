"""Tables whose columns have types: any library's DataFrame, an Arrow stream, a Parquet batch."""

import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from batchrunner.core.errors import UsageError
from batchrunner.intake.rows import bytes_as_text, needs_extra

# How each is packed, and how many digits it always keeps.
_SHORT_FLOATS = {"Float32": ("f", 6), "Float16": ("e", 3)}


def is_frame(value: Any) -> bool:
    kind = type(value)
    is_stream = hasattr(kind, "__arrow_c_stream__")
    if not (is_stream or hasattr(kind, "columns")):
        return False
    import narwhals  # only now, since it is slow to import

    found = _wrapped(value)
    is_known = isinstance(found, narwhals.DataFrame | narwhals.LazyFrame)
    return is_known or (is_stream and not isinstance(found, narwhals.Series))


def records(frame: Any) -> Iterator[dict[str, Any]]:
    """Its rows in order. An index is no part of them."""
    import narwhals

    found = _wrapped(frame)
    if isinstance(found, narwhals.LazyFrame):
        found = found.collect()
    if not isinstance(found, narwhals.DataFrame):
        for batch in _batches(frame):
            yield from records(batch)
        return
    names = [str(name) for name in found.columns]
    if len(set(names)) < len(names):
        raise _same_name()
    menders = list(zip(names, map(_mender, found.schema.values()), strict=True))
    needed = [(name, mend) for name, mend in menders if mend]
    for values in found.iter_rows():
        row = dict(zip(names, values, strict=True))
        for name, mend in needed:
            row[name] = mend(row[name])
        yield row


def _wrapped(value: Any) -> Any:
    import narwhals

    try:
        return narwhals.from_native(value, pass_through=True, allow_series=True)
    except narwhals.exceptions.DuplicateError:
        raise _same_name() from None


def _same_name() -> UsageError:
    return UsageError("Two columns of the DataFrame have the same name: rename one.")


def _batches(stream: Any) -> Iterator[Any]:
    try:
        import pyarrow  # type: ignore[import-untyped]
    except ImportError:
        raise needs_extra("input", "parquet") from None
    try:
        for batch in pyarrow.RecordBatchReader.from_stream(stream):
            yield pyarrow.table(batch)
    except pyarrow.ArrowException as error:
        raise UsageError(f"The Arrow stream cannot be read as a table: {error}") from None


def _mender(kind: Any) -> Callable[[Any], Any] | None:
    """What gives back a value as it was written, if Python's own form of its type does not."""
    import narwhals

    if short := _SHORT_FLOATS.get(str(kind)):
        return partial(_shortest, *short)
    if kind == narwhals.Binary:
        return bytes_as_text
    if isinstance(kind, narwhals.List | narwhals.Array) and (mend := _mender(kind.inner)):
        return lambda items: list(map(mend, items)) if hasattr(items, "__iter__") else items
    if isinstance(kind, narwhals.Struct):
        menders = {field.name: mend for field in kind.fields if (mend := _mender(field.dtype))}
        if menders:
            return lambda value: (
                value | {name: mend(value[name]) for name, mend in menders.items()}
                if isinstance(value, dict)
                else value
            )
    return None


def _shortest(code: str, kept: int, value: Any) -> Any:
    """The fewest digits that are the same number: 0.1, not 0.10000000149011612."""
    if not isinstance(value, float):
        return value
    spelled = (float(f"{value:.{digits}g}") for digits in range(kept, 10))
    packed = struct.pack(code, value)
    return next((one for one in spelled if struct.pack(code, one) == packed), value)
