"""Stored judgements, reused answers, providers' batches, shared prefixes and lasting holds.

It adds and never rewrites the large tables, and the views only gain columns, so a user's own view
over them still stands.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

# Subqueries, not a join on sums, so that a query pays only for the columns and rows it reads.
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
        ORDER BY c.seq DESC LIMIT 1) AS reused_from
FROM batchrunner_jobs j
JOIN batchrunner_batches b ON b.id = j.batch_id
LEFT JOIN batchrunner_lanes l ON l.id = j.lane_id
LEFT JOIN batchrunner_queue q ON q.job_id = j.id
LEFT JOIN batchrunner_endings e ON e.job_id = j.id
"""

CALLS = """
SELECT
    job_id, seq, attempt, late, endpoint, model, kind, outcome, finish_reason, http_status,
    request_id, text, reasoning, extra, error, max_tokens, input_tokens, output_tokens,
    cached_tokens, reasoning_tokens, cost_usd, started_at, duration_ms,
    coalesce(via, 'live') AS via, server, reused_from
FROM batchrunner_calls
"""


def upgrade() -> None:
    _holds()
    _calls()
    _prefixes()
    _uploads()
    _samples()
    _verdicts()
    _reuse()
    _ledger()
    _replace_view("results", RESULTS)
    _replace_view("calls", CALLS)


def _holds() -> None:
    _add("batchrunner_lanes", sa.Column("hold_notes", sa.Text))


def _calls() -> None:
    _add("batchrunner_lanes", sa.Column("via", sa.Text, nullable=False, server_default="live"))
    _add(
        "batchrunner_calls",
        sa.Column("via", sa.Text),
        sa.Column("server", sa.Text),
        sa.Column("judgement", sa.Text),
    )


def _prefixes() -> None:
    op.create_table(
        "batchrunner_prefixes",
        sa.Column("id", serial, primary_key=True),
        sa.Column("batch_id", sa.BigInteger, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Index("batchrunner_prefixes_digest", "batch_id", "digest"),
        sqlite_autoincrement=True,
    )
    _add("batchrunner_jobs", sa.Column("prefix_id", sa.BigInteger))


def _verdicts() -> None:
    names = ("prior_status", "prior_reason", "prior_detail", "corrected_from")
    _add("batchrunner_endings", *(sa.Column(name, sa.Text) for name in names))


def _reuse() -> None:
    """A key needs the server's URL, so the calls that are there get theirs on first use."""
    key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    _add(
        "batchrunner_calls",
        sa.Column("request_key", key),
        sa.Column("reused_from", sa.Text),
        sa.Column("verdict", sa.Text),
        sa.Column("verdict_at", sa.Double),
    )
    _add("batchrunner_queue", sa.Column("request_key", key))
    for table, name, columns, given in (
        ("batchrunner_calls", "key", ["request_key", "job_id"], "request_key"),
        ("batchrunner_calls", "verdict", ["request_key", "verdict_at"], "verdict"),
        ("batchrunner_queue", "buying", ["request_key"], "request_key"),
    ):
        where = sa.text(f"{given} IS NOT NULL")
        op.create_index(
            f"{table}_{name}", table, columns, sqlite_where=where, postgresql_where=where
        )
    _add("batchrunner_lanes", sa.Column("unkeyed_through", sa.BigInteger))
    op.execute("""
        UPDATE batchrunner_lanes SET unkeyed_through =
            (SELECT b.last_position FROM batchrunner_batches b WHERE b.id = batch_id)
    """)


def _ledger() -> None:
    """Total the calls afresh, by day and model. What they do not explain stays, with neither."""
    op.execute("CREATE TEMPORARY TABLE batchrunner_before AS SELECT * FROM batchrunner_ledger")
    op.drop_table("batchrunner_ledger")
    op.create_table(
        "batchrunner_ledger",
        sa.Column("batch_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("worker_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("day", sa.Text, primary_key=True, server_default=""),
        sa.Column("model", sa.Text, primary_key=True, server_default=""),
        sa.Column("server", sa.Text, primary_key=True, server_default=""),
        sa.Column("via", sa.Text, primary_key=True, server_default="live"),
        sa.Column("outcome", sa.Text, primary_key=True),
        sa.Column("calls", sa.BigInteger, nullable=False),
        sa.Column("metered_calls", sa.BigInteger, nullable=False),
        sa.Column("priced_calls", sa.BigInteger, nullable=False),
        sa.Column("input_tokens", sa.BigInteger, nullable=False),
        sa.Column("output_tokens", sa.BigInteger, nullable=False),
        sa.Column("cost_usd", sa.Double, nullable=False),
        sa.Column("assumed_tokens", sa.BigInteger, nullable=False),
        sa.Column("assumed_usd", sa.Double, nullable=False),
        sa.Column("cached_tokens", sa.BigInteger, nullable=False, server_default="0"),
        sa.Index("batchrunner_ledger_day", "day"),
    )
    day = "substr(c.started_at, 1, 10)"
    if op.get_bind().dialect.name == "postgresql":
        day = "to_char(c.started_at AT TIME ZONE 'UTC', 'YYYY-MM-DD')"
    sums = (
        "calls, metered_calls, priced_calls, input_tokens, output_tokens, cost_usd, "
        "assumed_tokens, assumed_usd"
    )
    op.execute(f"""
        INSERT INTO batchrunner_ledger
            (batch_id, worker_id, day, model, outcome, {sums}, cached_tokens)
        SELECT j.batch_id, 0, {day}, c.model, c.outcome,
            count(*), count(c.output_tokens), count(c.cost_usd),
            coalesce(sum(c.input_tokens), 0), coalesce(sum(c.output_tokens), 0),
            coalesce(sum(c.cost_usd), 0), 0, 0, coalesce(sum(c.cached_tokens), 0)
        FROM batchrunner_calls c JOIN batchrunner_jobs j ON j.id = c.job_id
        GROUP BY 1, 3, 4, 5
    """)
    names = sums.split(", ")
    op.execute(f"""
        INSERT INTO batchrunner_ledger (batch_id, worker_id, outcome, {sums})
        SELECT batch_id, 0, outcome, {", ".join(f"sum({name})" for name in names)} FROM (
            SELECT batch_id, outcome, {sums} FROM batchrunner_before UNION ALL
            SELECT batch_id, outcome, -{", -".join(names)} FROM batchrunner_ledger
        ) AS difference
        GROUP BY batch_id, outcome
        HAVING sum(calls) > 0 OR sum(assumed_tokens) > 0
    """)
    op.drop_table("batchrunner_before")


def _uploads() -> None:
    _add("batchrunner_lanes", sa.Column("upload_cap", sa.Integer))
    is_open = sa.text("stage <> 'closed'")
    op.create_table(
        "batchrunner_uploads",
        sa.Column("id", serial, primary_key=True),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("batch_id", sa.BigInteger, nullable=False),
        sa.Column("lane_id", sa.BigInteger, nullable=False),
        sa.Column("lane", sa.Text, nullable=False),
        sa.Column("worker_id", sa.BigInteger, nullable=False),
        sa.Column("stage", sa.Text, nullable=False),
        sa.Column("overdue", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("notes", sa.Text, nullable=False),
        sa.Index("batchrunner_uploads_token", "token", unique=True),
        sa.Index("batchrunner_uploads_open", "id", sqlite_where=is_open, postgresql_where=is_open),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "batchrunner_lines",
        sa.Column("job_id", serial, primary_key=True, autoincrement=False),
        sa.Column("upload_id", sa.BigInteger, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("sent", sa.Text, nullable=False),
        sa.Column("reserved_usd", sa.Double),
        sa.Column("reserved_tokens", sa.BigInteger),
        sa.Index("batchrunner_lines_upload", "upload_id", "number"),
    )


def _samples() -> None:
    _add("batchrunner_jobs", sa.Column("sampled", sa.Boolean))


def _add(table: str, *columns: sa.Column[Any]) -> None:
    for column in columns:
        op.add_column(table, column)


def _replace_view(name: str, query: str) -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")  # keeps grants and dependents
    else:
        op.execute(f"DROP VIEW {name}")
        op.execute(f"CREATE VIEW {name} AS {query}")
