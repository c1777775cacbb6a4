"""The results of a document's parts as one row, whose `output` is whole or None."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from batchrunner.core import origin
from batchrunner.core.job import wants_json
from batchrunner.core.origin import Part
from batchrunner.core.text import is_json
from batchrunner.exports.columns import Row

_SUMMED = (
    *"call_count continuation_count input_tokens output_tokens".split(),
    *"cached_tokens reasoning_tokens cost_usd".split(),
)
_OF_ONE_PART = ("output", "partial_output", "reasoning", "reused_from")


def joined(by_job: Mapping[int, Part], results: Iterable[Row]) -> dict[str, Any]:
    """Its request is that of the first."""
    rows: list[Row] = []
    for result in results:
        rows.append({**result, "request": None} if rows else result)
    parts = [by_job[row["job_id"]] for row in rows]
    places = origin.lined_up(parts)
    present = [at for at in places if at is not None]
    own, lined = [parts[at] for at in present], [rows[at] for at in present]

    def known(name: str) -> list[Any]:
        return [row[name] for row in lined if row[name] is not None]

    document = {name: value for name, value in rows[0].items() if name != "answers"}
    document |= dict.fromkeys(_OF_ONE_PART)
    document |= {name: sum(values) if (values := known(name)) else None for name in _SUMMED}
    document |= {
        "custom_id": parts[0].parent,
        "metadata": origin.parent_fields(own, known("metadata")),
        "model": ", ".join(dict.fromkeys(known("model"))),
        "doubts": list(dict.fromkeys(doubt for doubts in known("doubts") for doubt in doubts)),
        "usage_complete": all(known("usage_complete")),
        "confidence": min(known("confidence"), default=None),
        "finished_at": max(ends) if len(ends := known("finished_at")) == len(lined) else None,
    }
    if flaw := _flaw([None if at is None else rows[at] for at in places]):
        return document | flaw
    texts = known("output")
    whole = _as_list(texts) if wants_json(document["request"]) else origin.joined(own, texts)
    last = {name: lined[-1][name] for name in ("status", "reason", "detail", "finish_reason")}
    return document | last | {"output": whole}


def _flaw(rows: Sequence[Row | None]) -> dict[str, Any] | None:
    """The ending of the first part that has no whole answer, and how many more have none."""
    lacking = [(n, row) for n, row in enumerate(rows, 1) if row is None or row["output"] is None]
    if not lacking:
        return None
    # One that running the batch will not mend comes first.
    number, row = min(lacking, key=lambda one: one[1] is not None and one[1]["reason"] is None)
    part = f"Part {number:,} of {len(rows):,}"
    if row is None:
        ending = {"status": "failed", "reason": "missing_part", "finish_reason": None}
        detail = f"{part} has no job: it was left out, or an earlier step gave it no answer."
    else:
        ending = {name: row[name] for name in ("status", "reason", "finish_reason")}
        cause = row["detail"] or f"It is still {row['status']}."
        detail = f"{part} ({row['custom_id']}): {cause}"
    more = f" Other parts with no whole answer: {len(lacking) - 1:,}." if lacking[1:] else ""
    return ending | {"detail": detail + more}


def _as_list(texts: Sequence[str]) -> str:
    """A person may have overruled the check, and approved text that is no JSON."""
    return msgspec.json.encode([msgspec.Raw(t) if is_json(t) else t for t in texts]).decode()
