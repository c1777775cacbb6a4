"""Reports on batches, workers and single jobs, from what the store holds."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace
from sqlalchemy.engine import Connection

from batchrunner.api import budgets, uploads
from batchrunner.api.budgets import BudgetReport
from batchrunner.api.reports import (
    BatchReport,
    StatusReport,
    Usage,
    Wait,
    WorkerReport,
)
from batchrunner.core.hold import Hold, Scope
from batchrunner.money import budget
from batchrunner.store import forecast, holds, lanes, ledger, reads, totals, workers
from batchrunner.store.database import Database

_WITHDRAWN = "cancelled", "withdrawn"


def status_of(database: Database, names: Sequence[str]) -> StatusReport:
    today = ledger.today()
    with database.read() as connection:
        found = reads.batches_named(connection, names)
        live = [peer for peer in workers.peers(connection) if _runs(peer)]
        waits: dict[str, dict[Wait, None]] = defaultdict(dict)
        for hold in standing_holds(connection, names):
            waits[hold.scope.batch][_wait(hold)] = None
        limits = budgets.reports(connection)
        budget_of = {name: limit for limit in limits for name in limit.batches}
        return StatusReport(
            batches=[
                _batch_report(connection, b, live, list(waits[b.name]), budget_of.get(b.name))
                for b in found
            ],
            caps=[limit for limit in limits if not limit.batches],
            workers=[_worker_report(peer) for peer in live],
            today=_usage([totals.usage_since(connection, today)]),
            this_month=_usage([totals.usage_since(connection, budget.first_day("month", today))]),
        )


def standing_holds(connection: Connection, names: Sequence[str]) -> dict[Hold, list[int]]:
    """Each with the open lanes that it covers. One whose jobs are gone holds nothing."""
    now = time.time()
    standing = [row.hold for row in holds.read(connection) if row.hold.stands(now)]
    covered = defaultdict(list)
    for where in lanes.open_lanes(connection, names) if standing else ():
        for scope in Scope.around(where.lane):
            covered[scope].append(where.id)
    return {hold: ids for hold in standing if (ids := covered[replace(hold.scope, server="")])}


def by_status(
    endings: Mapping[tuple[str, str], int],
) -> tuple[Counter[str], dict[str, dict[str, int]]]:
    statuses: Counter[str] = Counter()
    reasons: dict[str, dict[str, int]] = {}
    for (status, reason), count in sorted(endings.items(), key=lambda item: -item[1]):
        statuses[status] += count
        if reason:
            reasons.setdefault(status, {})[reason] = count
    return statuses, reasons


def _batch_report(
    connection: Connection,
    batch: reads.Batch,
    live: Sequence[workers.Peer],
    waits: list[Wait],
    limit: BudgetReport | None,
) -> BatchReport:
    counts = totals.counts(connection, batch.id)
    statuses, reasons = by_status({key: n for key, n in counts.items() if key != _WITHDRAWN})
    rate = _rate(batch.name, live)
    sent = [at for peer in live if (at := peer.activity.oldest_calls.get(batch.name))]
    left = statuses["queued"] + statuses["running"]
    entered = totals.usage(connection, batch.id)
    sums = [part for part in entered if part["via"] != "reused"]
    usage = _usage(sums)
    in_all = usage.cost_usd
    if left and in_all is not None:
        to_come = forecast.cost_to_come(connection, batch.id, counts)
        in_all = None if to_come is None else in_all + to_come
    is_cut = "output_limit" in reasons.get("failed", ())
    at_providers = uploads.reports(connection, batch.id)
    return BatchReport(
        name=batch.name,
        created_at=batch.created_at,
        total=statuses.total(),
        statuses=dict(statuses),
        reasons=reasons,
        doubts=dict(totals.doubts(connection, batch.id)),
        usage=usage,
        usage_by_outcome=_usage_by("outcome", sums),
        usage_by_model=_usage_by("model", sums),
        usage_by_server=_usage_by("server", sums),
        usage_by_via=_usage_by("via", entered),
        forecast_usd=in_all,
        cut_at=totals.usual_cut(connection, batch.id) if is_cut else None,
        jobs_per_second=rate if left else 0.0,
        seconds_left=_time_left(left / rate, waits) if left and rate and not at_providers else None,
        holds=[wait.message for wait in waits],
        waits=waits,
        uploads=at_providers,
        budget=limit,
        withdrawn=counts.get(_WITHDRAWN, 0),
        workers=sum(not peer.batches or batch.name in peer.batches for peer in live),
        oldest_call_at=datetime.fromtimestamp(min(sent), UTC) if sent and left else None,
    )


def _runs(peer: workers.Peer) -> bool:
    return peer.live and not workers.is_gone(workers.this_process(), peer.process)


def _rate(batch: str, live: Sequence[workers.Peer]) -> float:
    """0 while any of its workers has yet to tell its own."""
    rates = [peer.activity.rates[batch] for peer in live if batch in peer.activity.rates]
    return sum(rates) if all(rates) else 0.0


def _time_left(seconds: float, waits: Sequence[Wait]) -> float | None:
    """None if some jobs would still be waiting by then."""
    now = datetime.now(UTC)
    ends = (wait.until for wait in waits if not wait.server)
    in_time = all(until and (until - now).total_seconds() < seconds for until in ends)
    return seconds if in_time else None


def _wait(hold: Hold) -> Wait:
    return Wait(
        kind=hold.kind,
        message=hold.message,
        until=datetime.fromtimestamp(hold.until, UTC) if hold.until else None,
        cause=hold.cause,
        advice=hold.advice,
        lifted_by=hold.lifted_by,
        server=hold.scope.server or None,
    )


def _usage_by(key: str, sums: Sequence[Mapping[str, Any]]) -> dict[str, Usage]:
    """Calls that an earlier release made name no server, nor a model once their job is deleted."""
    parts = defaultdict(list)
    for part in sums:
        parts[part[key]].append(part)
    return {name: _usage(theirs) for name, theirs in parts.items() if name}


def _usage(parts: Sequence[Mapping[str, Any]]) -> Usage:
    def total(name: str) -> Any:
        return sum(part[name] for part in parts)

    metered = total("metered_calls")
    return Usage(
        calls=total("calls"),
        input_tokens=total("input_tokens") if metered else None,
        output_tokens=total("output_tokens") if metered else None,
        cached_tokens=total("cached_tokens") if metered else None,
        cost_usd=total("cost_usd") if total("priced_calls") else None,
        assumed_usd=float(total("assumed_usd")),
        assumed_tokens=total("assumed_tokens"),
    )


def _worker_report(peer: workers.Peer) -> WorkerReport:
    return WorkerReport(
        id=peer.id,
        host=peer.process.host,
        pid=peer.process.pid,
        batches=peer.batches,
        jobs_per_second=sum(peer.activity.rates.values()),
        started_at=peer.started_at,
    )
