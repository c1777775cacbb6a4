"""The first schema."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0001"
down_revision = None

serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
json = JSONB().with_variant(sa.Text(), "sqlite")
time = sa.DateTime(timezone=True).with_variant(sa.Text(), "sqlite")

# Subqueries, not a join on sums, so that a query pays only for the columns and rows it reads.
RESULTS = """
CREATE VIEW results AS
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
    j.request AS request,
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
    e.finished_at AS finished_at
FROM batchrunner_jobs j
JOIN batchrunner_batches b ON b.id = j.batch_id
LEFT JOIN batchrunner_lanes l ON l.id = j.lane_id
LEFT JOIN batchrunner_queue q ON q.job_id = j.id
LEFT JOIN batchrunner_endings e ON e.job_id = j.id
"""

CALLS = """
CREATE VIEW calls AS
SELECT
    job_id, seq, attempt, late, endpoint, model, kind, outcome, finish_reason, http_status,
    request_id, text, reasoning, extra, error, max_tokens, input_tokens, output_tokens,
    cached_tokens, reasoning_tokens, cost_usd, started_at, duration_ms
FROM batchrunner_calls
"""


def _partial(name: str, *columns: str, where: str) -> sa.Index:
    return sa.Index(name, *columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def upgrade() -> None:
    op.create_table(
        "batchrunner_batches",
        sa.Column("id", serial, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("last_position", sa.BigInteger, nullable=False),
        sa.Column("columns", sa.Text, nullable=False),
        sa.Column("created_at", time, nullable=False),
        sa.Index("batchrunner_batches_name", "name", unique=True),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "batchrunner_lanes",
        sa.Column("id", serial, primary_key=True),
        sa.Column("batch_id", sa.BigInteger, nullable=False),
        sa.Column("endpoint", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("functions", sa.Text, nullable=False),
        sa.Column("limited", sa.Boolean, nullable=False),
        sa.Column("hold", sa.Text),
        sa.Index("batchrunner_lanes_batch", "batch_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "batchrunner_jobs",
        sa.Column("id", serial, primary_key=True),
        sa.Column("batch_id", sa.BigInteger, nullable=False),
        sa.Column("lane_id", sa.BigInteger, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("custom_id", sa.Text, nullable=False),
        sa.Column("variant", sa.Text, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("inherits_from", sa.Integer, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("submitted_at", time, nullable=False),
        sa.Column("policy", sa.Text, nullable=False),
        sa.Column("metadata", json),
        sa.Column("request", sa.Text, nullable=False),
        sa.Index("batchrunner_jobs_identity", "batch_id", "custom_id", "variant", unique=True),
        sa.Index("batchrunner_jobs_position", "batch_id", "position", unique=True),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "batchrunner_queue",
        sa.Column("job_id", serial, primary_key=True, autoincrement=False),
        sa.Column("lane_id", sa.BigInteger, nullable=False),
        sa.Column("rank", sa.BigInteger, nullable=False),
        sa.Column("not_before", sa.Double, nullable=False),
        sa.Column("worker_id", sa.BigInteger),
        sa.Column("orphaned", sa.Boolean, nullable=False),
        sa.Column("reserved_usd", sa.Double),
        sa.Column("reserved_tokens", sa.BigInteger),
        _partial("batchrunner_queue_waiting", "lane_id", "rank", where="worker_id IS NULL"),
        _partial(
            "batchrunner_queue_running", "worker_id", "lane_id", where="worker_id IS NOT NULL"
        ),
        _partial("batchrunner_queue_reserved", "lane_id", where="reserved_tokens IS NOT NULL"),
    )
    op.create_table(
        "batchrunner_endings",
        sa.Column("job_id", serial, primary_key=True, autoincrement=False),
        sa.Column("batch_id", sa.BigInteger, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("finished_at", time, nullable=False),
        sa.Column("doubts", json),
        sa.Column("detail", sa.Text),
        sa.Column("output", sa.Text),
        sa.Column("partial_output", sa.Text),
        sa.Column("reasoning", sa.Text),
        sa.CheckConstraint(
            "(status = 'succeeded') = (output IS NOT NULL)", name="batchrunner_output_is_whole"
        ),
        sa.Index("batchrunner_endings_reason", "batch_id", "status", "reason", "job_id"),
        _partial("batchrunner_endings_doubted", "batch_id", where="doubts IS NOT NULL"),
    )
    op.create_table(
        "batchrunner_calls",
        sa.Column("job_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("late", sa.Boolean, nullable=False),
        sa.Column("endpoint", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("finish_reason", sa.Text),
        sa.Column("http_status", sa.Integer),
        sa.Column("request_id", sa.Text),
        sa.Column("max_tokens", sa.BigInteger),
        sa.Column("input_tokens", sa.BigInteger),
        sa.Column("output_tokens", sa.BigInteger),
        sa.Column("cached_tokens", sa.BigInteger),
        sa.Column("reasoning_tokens", sa.BigInteger),
        sa.Column("usage_missing", sa.Boolean, nullable=False),
        sa.Column("cost_usd", sa.Double),
        sa.Column("started_at", time, nullable=False),
        sa.Column("duration_ms", sa.BigInteger),
        sa.Column("error", sa.Text),
        sa.Column("notes", sa.Text),
        sa.Column("tool_results", sa.Text),
        sa.Column("extra", json),
        sa.Column("text", sa.Text),
        sa.Column("reasoning", sa.Text),
    )
    op.create_table(
        "batchrunner_ledger",
        sa.Column("batch_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("worker_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("outcome", sa.Text, primary_key=True),
        sa.Column("calls", sa.BigInteger, nullable=False),
        sa.Column("metered_calls", sa.BigInteger, nullable=False),
        sa.Column("priced_calls", sa.BigInteger, nullable=False),
        sa.Column("input_tokens", sa.BigInteger, nullable=False),
        sa.Column("output_tokens", sa.BigInteger, nullable=False),
        sa.Column("cost_usd", sa.Double, nullable=False),
        sa.Column("assumed_tokens", sa.BigInteger, nullable=False),
        sa.Column("assumed_usd", sa.Double, nullable=False),
    )
    op.create_table(
        "batchrunner_workers",
        sa.Column("id", serial, primary_key=True),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("pid", sa.Integer, nullable=False),
        sa.Column("process", sa.Text, nullable=False),
        sa.Column("batches", sa.Text, nullable=False),
        sa.Column("lease", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("commits", sa.BigInteger, nullable=False),
        sa.Column("activity", sa.Text, nullable=False),
        sa.Column("started_at", time, nullable=False),
        sqlite_autoincrement=True,
    )
    op.execute(RESULTS)
    op.execute(CALLS)
    if op.get_bind().dialect.name == "postgresql":
        # Every job leaves dead rows in the queue, and claims must step over them until a vacuum.
        op.execute(
            "ALTER TABLE batchrunner_queue SET "
            "(autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000)"
        )
