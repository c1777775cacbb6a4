"""One history for each job, origins, holds and sends as rows, and budgets that stay with a batch.

The views only gain columns, so a user's own view over them still stands. No stored ending changes.
"""

import hashlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import context, op

revision = "0003"
down_revision = "0002"

serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
time = sa.Text().with_variant(sa.DateTime(timezone=True), "postgresql")

_PAGE = 1000
_REQUEST = """coalesce(
    (SELECT p.text FROM batchrunner_prefixes p WHERE p.id = j.prefix_id) || j.request, j.request)"""

RESULTS = """
SELECT
    j.id AS job_id,
    b.name AS batch,
    j.custom_id AS custom_id,
    j.variant AS variant,
    j."position" AS "position",
    coalesce(e.status, CASE WHEN q.worker_id IS NULL THEN 'queued' ELSE 'running' END) AS status,
    e.reason AS reason,
    e.detail AS detail,
    (SELECT c.finish_reason FROM batchrunner_calls c WHERE c.job_id = j.id AND NOT c.late
        ORDER BY c.seq DESC LIMIT 1) AS finish_reason,
    e.output AS output,
    e.partial_output AS partial_output,
    e.reasoning AS reasoning,
    coalesce(e.doubts, '[]') AS doubts,
    l.endpoint AS endpoint,
    l.model AS model,
    coalesce((SELECT p.text FROM batchrunner_prefixes p WHERE p.id = j.prefix_id) || j.request,
        j.request) AS request,
    coalesce(j.metadata, '{}') AS metadata,
    (SELECT count(*) FROM batchrunner_calls c WHERE c.job_id = j.id) AS call_count,
    (SELECT count(*) FROM batchrunner_calls c WHERE c.job_id = j.id AND c.kind = 'continuation'
        AND NOT c.late AND c.outcome NOT IN ('busy', 'blocked')) AS continuation_count,
    (SELECT CAST(sum(c.input_tokens) AS BIGINT) FROM batchrunner_calls c
        WHERE c.job_id = j.id) AS input_tokens,
    (SELECT CAST(sum(c.output_tokens) AS BIGINT) FROM batchrunner_calls c
        WHERE c.job_id = j.id) AS output_tokens,
    (SELECT CAST(sum(c.cached_tokens) AS BIGINT) FROM batchrunner_calls c
        WHERE c.job_id = j.id) AS cached_tokens,
    (SELECT CAST(sum(c.reasoning_tokens) AS BIGINT) FROM batchrunner_calls c
        WHERE c.job_id = j.id) AS reasoning_tokens,
    (SELECT count(*) FROM batchrunner_calls c
        WHERE c.job_id = j.id AND c.usage_missing) = 0 AS usage_complete,
    (SELECT sum(c.cost_usd) FROM batchrunner_calls c WHERE c.job_id = j.id) AS cost_usd,
    j.submitted_at AS submitted_at,
    e.finished_at AS finished_at,
    (SELECT c.reused_from FROM batchrunner_calls c WHERE c.job_id = j.id AND NOT c.late
        AND c.attempt >= j.inherits_from AND c.reused_from IS NOT NULL
        ORDER BY c.seq DESC LIMIT 1) AS reused_from,
    e.confidence AS confidence
FROM batchrunner_jobs j
JOIN batchrunner_batches b ON b.id = j.batch_id
LEFT JOIN batchrunner_lanes l ON l.id = j.lane_id
LEFT JOIN batchrunner_queue q ON q.job_id = j.id
LEFT JOIN batchrunner_endings e ON e.job_id = j.id
"""


def upgrade() -> None:
    _history()
    _first_format()
    _holds()
    _money()
    _origins()
    _escalations()
    if _is_postgres():
        op.execute(f"CREATE OR REPLACE VIEW results AS {RESULTS}")  # keeps grants and dependents
    else:
        op.execute("DROP VIEW results")
        op.execute(f"CREATE VIEW results AS {RESULTS}")


def _history() -> None:
    """What calls and endings held of tools, checks, retries, cancels and verdicts, as events."""
    op.create_table(
        "batchrunner_events",
        sa.Column("job_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("after_call", sa.Integer, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("at", time, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    quoted = "to_json({})::text" if _is_postgres() else "json_quote({})"
    last_call = "coalesce((SELECT max(c.seq) FROM batchrunner_calls c WHERE c.job_id = j.id {}), 0)"
    ended = f"""j.id, {last_call.format("")}, j.attempt, e.finished_at
        FROM batchrunner_endings e JOIN batchrunner_jobs j ON j.id = e.job_id"""
    judged_in = f"CAST({_field('judgement', 'attempt')} AS INTEGER)"
    overruled = f"""(SELECT {_field("c.judgement", "miss")} FROM batchrunner_calls c
        WHERE c.job_id = j.id AND NOT c.late ORDER BY c.seq DESC LIMIT 1)"""
    _run(f"""
        INSERT INTO batchrunner_events (job_id, seq, after_call, attempt, at, body)
        SELECT job_id, row_number() OVER (PARTITION BY job_id ORDER BY after_call, attempt, step),
            after_call, attempt, at, body
        FROM (
            SELECT 1 AS step, '{{"type":"tools","results":' || tool_results || '}}' AS body,
                job_id, seq AS after_call, attempt, started_at AS at
                FROM batchrunner_calls WHERE tool_results IS NOT NULL
            UNION ALL SELECT 0, '{{"type":"retry","keeps":"pieces"}}', j.id,
                {last_call.format("AND c.attempt < j.attempt")}, j.attempt, j.submitted_at
                FROM batchrunner_jobs j WHERE j.inherits_from < j.attempt
            UNION ALL SELECT 2, '{{"type":"judgement",' || substr(judgement, 2),
                job_id, seq, {judged_in}, started_at
                FROM batchrunner_calls WHERE judgement IS NOT NULL
            UNION ALL SELECT 3, '{{"type":"given_up","reason":"'
                || coalesce(e.prior_reason, e.reason) || '"}}', {ended}
                WHERE e.reason IN ('cancelled', 'internal_error')
                OR e.prior_reason = 'internal_error'
            UNION ALL SELECT 4, '{{"type":"verdict","kind":"discard"}}', {ended}
                WHERE e.reason = 'discarded'
            UNION ALL SELECT 4, '{{"type":"verdict","kind":"approve","text":'
                || {quoted.format("e.output")} || ',"miss":'
                || coalesce({quoted.format(overruled)}, 'null') || '}}', {ended}
                WHERE e.reason = 'approved'
            UNION ALL SELECT 5, '{{"type":"judgement"}}', {ended}
                WHERE e.reason = 'approved'
                AND (e.corrected_from IS NOT NULL OR e.prior_reason IS NULL)
        ) AS happened
    """)
    _add("batchrunner_endings", sa.Column("confidence", sa.Double))
    _run(f"""
        UPDATE batchrunner_endings SET confidence = (
            SELECT CAST({_field("c.judgement", "score")} AS DOUBLE PRECISION)
            FROM batchrunner_calls c
            WHERE c.job_id = batchrunner_endings.job_id AND NOT c.late ORDER BY c.seq DESC LIMIT 1)
        WHERE corrected_from IS NULL AND job_id IN
            (SELECT job_id FROM batchrunner_calls WHERE {_field("judgement", "score")} IS NOT NULL)
    """)
    _drop("batchrunner_calls", "tool_results", "judgement")
    _drop("batchrunner_endings", "prior_status", "prior_reason", "prior_detail", "corrected_from")


def _first_format() -> None:
    """Format 0001 stored neither the order of a schema's properties, nor keys for reuse."""
    unordered = f"""SELECT j.id, j.fingerprint, {_REQUEST}, j.position <= l.unkeyed_through
        FROM batchrunner_jobs j JOIN batchrunner_lanes l ON l.id = j.lane_id
        WHERE j.fingerprint NOT LIKE '%.%' AND {_REQUEST} LIKE '%"properties"%'"""
    for page in _pages(unordered):
        ordered = [{"id": job_id, "new": _with_order(*rest)} for job_id, *rest in page]
        _run("UPDATE batchrunner_jobs SET fingerprint = :new WHERE id = :id", ordered)
    _key_first_calls()
    _drop("batchrunner_lanes", "unkeyed_through")


def _with_order(fingerprint: str, text: str, is_old: bool | None) -> str:
    def orders(value: Any) -> Iterator[list[str]]:
        if isinstance(value, dict):
            if isinstance(properties := value.get("properties"), dict) and len(properties) > 1:
                yield list(properties)
            value = [value[key] for key in sorted(value)]
        for item in value if isinstance(value, list) else ():
            yield from orders(item)

    request, (asked, handling) = msgspec.json.decode(text), fingerprint.split()
    # A schema that a retry added was never submitted. Confidence adds `logprobs` after the digest.
    submitted = request, {key: value for key, value in request.items() if key != "logprobs"}
    found = list(orders(request)) if is_old or asked in map(_digest, submitted) else []
    return f"{asked}.{_digest(found)[:12]} {handling}" if found else fingerprint


def _digest(value: Any) -> str:
    return hashlib.blake2b(msgspec.json.encode(value, order="sorted"), digest_size=10).hexdigest()


def _key_first_calls() -> None:
    """Those that asked just what their job does. Their server is the one that is configured now."""
    old = """FROM batchrunner_jobs j JOIN batchrunner_lanes l ON l.id = j.lane_id
        JOIN batchrunner_calls c ON c.job_id = j.id
        LEFT JOIN batchrunner_endings e ON e.job_id = j.id
        WHERE j.position <= l.unkeyed_through AND c.request_key IS NULL AND c.server IS NULL
        AND c.attempt = j.attempt AND NOT c.late AND c.kind IN ('first', 'expansion')
        AND j.policy NOT LIKE '%"use_tools"%' AND c.endpoint = l.endpoint AND c.model = l.model"""
    if not (endpoints := _run(f"SELECT DISTINCT l.endpoint {old}").scalars().all()):
        return
    # The form of a key is fixed, as keys are stored.
    from batchrunner.config import load_config
    from batchrunner.core.steps import Send
    from batchrunner.protocols.request_key import request_keys, server_of

    config = load_config(context.config.attributes.get("config"))
    servers = {
        name: server_of(config.endpoint(name), url)
        for name in endpoints
        if config.knows(name) and (url := config.base_url(name))
    }
    is_last = "c.seq = (SELECT max(seq) FROM batchrunner_calls WHERE job_id = j.id)"
    for page in _pages(f"""SELECT j.id, c.seq, l.endpoint, {_REQUEST}, j.variant, c.max_tokens,
        e.reason, CASE WHEN {is_last} THEN e.output END {old}"""):
        keyed = []
        for job_id, seq, endpoint, request, variant, limit, reason, output in page:
            if server := servers.get(endpoint):
                (key,) = request_keys(
                    [server], json.loads(request), Send(max_tokens=limit), variant
                )
                kind = {"approved": "approve", "discarded": "discard"}.get(reason)
                mark = kind and json.dumps({"kind": kind, "at": 1.0, "text": output})
                keyed.append(
                    {"id": job_id, "seq": seq, "key": key, "mark": mark, "at": mark and 1.0}
                )
        if keyed:
            _run(
                "UPDATE batchrunner_calls SET request_key = :key, verdict = :mark, "
                "verdict_at = :at WHERE job_id = :id AND seq = :seq",
                keyed,
            )


def _holds() -> None:
    """Each lane's hold becomes a row. Its advice stays in the prose of its cause."""
    table = op.create_table(
        "batchrunner_holds",
        sa.Column("batch_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("scope", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("worker_id", sa.BigInteger, nullable=False),
        sa.Column("until", sa.Double),
        sa.Column("notes", sa.Text, nullable=False),
    )
    _add(
        "batchrunner_queue",
        sa.Column("start", sa.BigInteger),
    )
    rows = {}
    for batch_id, batch, endpoint, model, cause, notes in _run("""
        SELECT b.id, b.name, l.endpoint, l.model, l.hold, l.hold_notes FROM batchrunner_lanes l
        JOIN batchrunner_batches b ON b.id = l.batch_id
        WHERE l.hold IS NOT NULL AND l.id IN (SELECT lane_id FROM batchrunner_queue)"""):
        scope = {"batch": batch, "endpoint": endpoint, "model": model}
        hold = json.loads(notes or '{"kind": "blocked"}') | {"cause": cause, "scope": scope}
        if hold["kind"] in ("budget", "config"):
            hold["lifted_by"] = hold["kind"]
        key = batch_id, msgspec.json.encode(scope).decode(), hold["kind"]
        rows[key] = (*key, 0, hold.get("until"), json.dumps(hold))
    op.bulk_insert(table, [dict(zip(table.c.keys(), row, strict=True)) for row in rows.values()])
    _drop("batchrunner_lanes", "hold", "hold_notes")


def _money() -> None:
    """Reservations move to the ledger. Those of workers, who cannot go on, are now assumed."""
    op.create_table(
        "batchrunner_budgets",
        sa.Column("scope", sa.Text, primary_key=True),
        sa.Column("batch", sa.Text, primary_key=True),
        sa.Column("shared", sa.Text, nullable=False),
        sa.Column("usd", sa.Double),
        sa.Column("tokens", sa.BigInteger),
    )
    _add(
        "batchrunner_ledger",
        sa.Column("run_id", sa.BigInteger),
        sa.Column("dearest_usd", sa.Double, nullable=False, server_default="0"),
        sa.Column("dearest_tokens", sa.BigInteger, nullable=False, server_default="0"),
    )
    _partial("batchrunner_ledger", "out", ["worker_id"], "outcome = 'out'")
    _run(f"""
        INSERT INTO batchrunner_ledger (batch_id, worker_id, day, model, server, via, outcome,
            calls, metered_calls, priced_calls, input_tokens, output_tokens, cost_usd,
            assumed_tokens, assumed_usd)
        SELECT batch_id, holder, day, model, '', via, 'out', 0, 0, 0, 0, 0, 0, sum(tokens), sum(usd)
        FROM (
            SELECT l.batch_id, 0 AS holder, '{datetime.now(UTC).date()}' AS day, l.model, l.via,
                q.reserved_tokens AS tokens, q.reserved_usd AS usd
                FROM batchrunner_queue q JOIN batchrunner_lanes l ON l.id = q.lane_id
                WHERE l.via = 'live' AND (q.orphaned OR q.worker_id > 0)
            UNION ALL SELECT u.batch_id, -u.id, '', {_field("u.lane", "model")}, 'batch',
                n.reserved_tokens, n.reserved_usd
                FROM batchrunner_lines n JOIN batchrunner_uploads u ON u.id = n.upload_id
        ) AS reserved
        WHERE tokens IS NOT NULL GROUP BY batch_id, holder, day, model, via
    """)
    op.drop_index("batchrunner_queue_reserved")
    for table in ("batchrunner_queue", "batchrunner_lines"):
        _drop(table, "reserved_usd", "reserved_tokens")


def _origins() -> None:
    """A job made by `--from` never recorded its source, and gets it when its step next runs."""
    _add("batchrunner_batches", sa.Column("seen_at", time), sa.Column("frame", sa.Text))
    _add(
        "batchrunner_jobs",
        sa.Column("recipe", sa.Text),
        sa.Column("source_id", sa.BigInteger),
        sa.Column("parts", sa.Text),
        sa.Column("parent", sa.Text),
        sa.Column("label", sa.Text),
        sa.Column("seen_at", time),
    )
    _partial("batchrunner_jobs", "parent", ["batch_id", "parent"], "parent IS NOT NULL")
    _drop("batchrunner_jobs", "sampled")


def _escalations() -> None:
    op.create_table(
        "batchrunner_escalations",
        sa.Column("id", serial, primary_key=True),
        sa.Column("batch_id", sa.BigInteger, nullable=False),
        sa.Column("notes", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "batchrunner_candidates",
        sa.Column("job_id", serial, primary_key=True, autoincrement=False),
        sa.Column("escalation_id", sa.BigInteger, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("confidence", sa.Double),
        sa.Column("answer", sa.Text),
        sa.Column("tiebreak", sa.Double, nullable=False),
        sa.Column("lot", sa.Double, nullable=False),
        sa.Column("why", sa.Text),
        sa.Index("batchrunner_candidates_escalation", "escalation_id", "job_id"),
    )


def _is_postgres() -> bool:
    return op.get_bind().dialect.name == "postgresql"


def _field(column: str, name: str) -> str:
    """Of a text column that holds JSON."""
    return (
        f"({column}::json ->> '{name}')"
        if _is_postgres()
        else f"json_extract({column}, '$.{name}')"
    )


def _run(statement: str, rows: list[dict[str, Any]] | None = None) -> Any:
    """A colon names a parameter only where `rows` are given."""
    return op.get_bind().execute(
        sa.text(statement if rows else statement.replace(":", r"\:")), rows
    )


def _pages(query: str) -> Iterator[Any]:
    """The rows of a query that ends in a WHERE on the jobs `j`, for a few jobs at a time."""
    last = _run("SELECT max(id) FROM batchrunner_jobs").scalar() or 0
    for start in range(0, last, _PAGE):
        if rows := _run(f"{query} AND j.id > {start} AND j.id <= {start + _PAGE}").all():
            yield rows


def _add(table: str, *columns: sa.Column[Any]) -> None:
    for column in columns:
        op.add_column(table, column)


def _drop(table: str, *names: str) -> None:
    for name in names:
        op.drop_column(table, name)


def _partial(table: str, name: str, columns: list[str], condition: str) -> None:
    where = sa.text(condition)
    op.create_index(f"{table}_{name}", table, columns, sqlite_where=where, postgresql_where=where)
