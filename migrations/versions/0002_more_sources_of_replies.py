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
    e.finished_at AS finished_at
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
    coalesce(via, 'live') AS via, server
FROM batchrunner_calls
"""


def upgrade() -> None:
    _holds()
    _calls()
    _prefixes()
    _verdicts()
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


def _add(table: str, *columns: sa.Column[Any]) -> None:
    for column in columns:
        op.add_column(table, column)


def _replace_view(name: str, query: str) -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")  # keeps grants and dependents
    else:
        op.execute(f"DROP VIEW {name}")
        op.execute(f"CREATE VIEW {name} AS {query}")
