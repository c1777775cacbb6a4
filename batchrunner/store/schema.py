"""The tables, all private, and the two public views.

A job has a row in `queue` while it is queued or running, and one in `endings` afterwards: never
both. The busy tables have no foreign keys, whose per-row checks cost Postgres more than the
writes themselves; job ids are never reused, and `deleting.delete` removes a job's rows together.
"""

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Table, Text

from batchrunner.store.sql import Id, Json, Time

REVISION = "0003"
VERSION_TABLE = "batchrunner_version"
BACK_OF_THE_QUEUE = 2**40  # added to a rank

metadata = sa.MetaData()

_Key = Text().with_variant(Text(collation="C"), "postgresql")  # of a request; bytes compare fastest


def _partial(name: str, *columns: str, where: str) -> sa.Index:
    """migrations/env.py adds Postgres's word for it: naming that dialect imports it, slowly."""
    return sa.Index(name, *columns, sqlite_where=sa.text(where))


batches = Table(
    "batchrunner_batches",
    metadata,
    Column("id", Id, primary_key=True),
    Column("name", Text, nullable=False),
    Column("last_position", BigInteger, nullable=False),
    Column("columns", Text, nullable=False),  # metadata keys in order, which jsonb would lose
    Column("created_at", Time, nullable=False),
    Column("frame", Text),  # of a DataFrame: the types of its index and of its ids
    Column("seen_at", Time),  # when one submit last held all of its jobs but the withdrawn
    sa.Index("batchrunner_batches_name", "name", unique=True),
    sqlite_autoincrement=True,
)

lanes = Table(
    "batchrunner_lanes",
    metadata,
    Column("id", Id, primary_key=True),
    Column("batch_id", BigInteger, nullable=False),
    Column("endpoint", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("functions", Text, nullable=False),
    Column("limited", Boolean, nullable=False),
    Column("via", Text, nullable=False, server_default="live"),
    Column("upload_cap", Integer),  # the most lines in its next upload, after one that failed
    sa.Index("batchrunner_lanes_batch", "batch_id"),
    sqlite_autoincrement=True,
)

jobs = Table(
    "batchrunner_jobs",
    metadata,
    Column("id", Id, primary_key=True),
    Column("batch_id", BigInteger, nullable=False),
    Column("lane_id", BigInteger, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("custom_id", Text, nullable=False),
    Column("variant", Text, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("inherits_from", Integer, nullable=False),  # the first attempt whose calls still count
    Column("fingerprint", Text, nullable=False),  # of the request as submitted, not as retried
    Column("submitted_at", Time, nullable=False),
    Column("policy", Text, nullable=False),
    Column("metadata", Json),
    Column("request", Text, nullable=False),  # text, since jsonb reorders keys
    Column("prefix_id", BigInteger),  # if set, `request` is only what follows that prefix
    Column("recipe", Text),  # a digest of the templates and settings that made its row a request
    Column("source_id", BigInteger),  # `core.origin.Origin`: the job whose answer gave its row
    Column("parts", Text),  # the rest of that `Origin`
    Column("parent", Text),  # that of the last of its `parts`, to find its fellows by
    Column("label", Text),  # its row's place in a DataFrame's index, as JSON
    Column("seen_at", Time),  # when its row was last submitted again; see also the batch's
    _partial("batchrunner_jobs_parent", "batch_id", "parent", where="parent IS NOT NULL"),
    sa.Index("batchrunner_jobs_identity", "batch_id", "custom_id", "variant", unique=True),
    sa.Index("batchrunner_jobs_position", "batch_id", "position", unique=True),
    sqlite_autoincrement=True,
)

# The opening that many requests of a batch share, such as a long system prompt, stored once.
prefixes = Table(
    "batchrunner_prefixes",
    metadata,
    Column("id", Id, primary_key=True),
    Column("batch_id", BigInteger, nullable=False),
    Column("digest", Text, nullable=False),
    Column("text", Text, nullable=False),
    sa.Index("batchrunner_prefixes_digest", "batch_id", "digest"),
    sqlite_autoincrement=True,
)

_prefix = sa.select(prefixes.c.text).where(prefixes.c.id == jobs.c.prefix_id).scalar_subquery()
whole_request = sa.func.coalesce(_prefix + jobs.c.request, jobs.c.request).label("request")


queue = Table(
    "batchrunner_queue",
    metadata,
    Column("job_id", Id, primary_key=True, autoincrement=False),
    Column("lane_id", BigInteger, nullable=False),
    Column("rank", BigInteger, nullable=False),  # the order within a lane
    Column("not_before", Double, nullable=False),
    Column("worker_id", BigInteger),
    Column("orphaned", Boolean, nullable=False),  # its worker died, and no call says so yet
    Column("request_key", _Key),  # what it is buying, which equal jobs that reuse wait for
    Column("start", BigInteger),  # the same for jobs whose prompts share a long start
    _partial("batchrunner_queue_waiting", "lane_id", "rank", where="worker_id IS NULL"),
    _partial("batchrunner_queue_running", "worker_id", "lane_id", where="worker_id IS NOT NULL"),
    _partial("batchrunner_queue_buying", "request_key", where="request_key IS NOT NULL"),
)

endings = Table(
    "batchrunner_endings",
    metadata,
    Column("job_id", Id, primary_key=True, autoincrement=False),
    Column("batch_id", BigInteger, nullable=False),
    Column("status", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("finished_at", Time, nullable=False),
    Column("doubts", Json),
    Column("detail", Text),
    Column("output", Text),
    Column("partial_output", Text),
    Column("reasoning", Text),
    Column("confidence", Double),
    sa.CheckConstraint(
        "(status = 'succeeded') = (output IS NOT NULL)", name="batchrunner_output_is_whole"
    ),
    sa.Index("batchrunner_endings_reason", "batch_id", "status", "reason", "job_id"),
    _partial("batchrunner_endings_doubted", "batch_id", where="doubts IS NOT NULL"),
)

calls = Table(
    "batchrunner_calls",
    metadata,
    Column("job_id", BigInteger, primary_key=True, autoincrement=False),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("attempt", Integer, nullable=False),
    Column("late", Boolean, nullable=False),
    Column("endpoint", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("finish_reason", Text),
    Column("http_status", Integer),
    Column("request_id", Text),
    Column("max_tokens", BigInteger),
    Column("input_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    Column("cached_tokens", BigInteger),
    Column("reasoning_tokens", BigInteger),
    Column("usage_missing", Boolean, nullable=False),
    Column("cost_usd", Double),
    Column("started_at", Time, nullable=False),
    Column("duration_ms", BigInteger),
    Column("error", Text),
    Column("notes", Text),  # what decisions need beyond the public columns: `events.Notes`
    Column("extra", Json),
    Column("text", Text),
    Column("reasoning", Text),
    Column("via", Text),  # NULL is live
    Column("server", Text),
    Column("request_key", _Key),  # set if the reply could serve an equal request
    Column("reused_from", Text),
    Column("verdict", Text),  # `core.call.Mark`, which outlasts the job's attempt
    Column("verdict_at", Double),
    _partial("batchrunner_calls_key", "request_key", "job_id", where="request_key IS NOT NULL"),
    _partial("batchrunner_calls_verdict", "request_key", "verdict_at", where="verdict IS NOT NULL"),
)

# The rest of a job's history.
events = Table(
    "batchrunner_events",
    metadata,
    Column("job_id", BigInteger, primary_key=True, autoincrement=False),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("after_call", Integer, nullable=False),  # the `seq` of the job's latest call then, or 0
    Column("attempt", Integer, nullable=False),
    Column("at", Time, nullable=False),
    Column("body", Text, nullable=False),  # `core.events.Occurrence`
)

# Running totals of `calls`, so that `status` and budgets read a few rows. Each worker has rows of
# its own and so never waits for another. They outlast their jobs, since a cap must not forget.
# A send is entered before it leaves, under the outcome `out`, as assumed at its worst case. That
# row's `worker_id` is its holder's: minus its id, for an upload.
ledger = Table(
    "batchrunner_ledger",
    metadata,
    Column("batch_id", BigInteger, primary_key=True, autoincrement=False),
    Column("worker_id", BigInteger, primary_key=True, autoincrement=False),
    Column("day", Text, primary_key=True, server_default=""),  # 2026-12-31, in UTC
    Column("model", Text, primary_key=True, server_default=""),
    Column("server", Text, primary_key=True, server_default=""),
    Column("via", Text, primary_key=True, server_default="live"),
    Column("outcome", Text, primary_key=True),
    Column("calls", BigInteger, nullable=False),
    Column("metered_calls", BigInteger, nullable=False),  # those that reported usage
    Column("priced_calls", BigInteger, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cost_usd", Double, nullable=False),
    Column("assumed_tokens", BigInteger, nullable=False),  # reserved by calls that reported none
    Column("assumed_usd", Double, nullable=False),
    Column("cached_tokens", BigInteger, nullable=False, server_default="0"),
    Column("run_id", BigInteger),  # the same for all the workers of one `run`
    Column("dearest_usd", Double, nullable=False, server_default="0"),  # of calls with hosted tools
    Column("dearest_tokens", BigInteger, nullable=False, server_default="0"),
    _partial("batchrunner_ledger_out", "worker_id", where="outcome = 'out'"),
    sa.Index("batchrunner_ledger_day", "day"),
)

workers = Table(
    "batchrunner_workers",
    metadata,
    Column("id", Id, primary_key=True),
    Column("host", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("process", Text, nullable=False),  # `core.process.Process`
    Column("batches", Text, nullable=False),  # the names that it covers; none means all
    Column("lease", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("commits", BigInteger, nullable=False),  # shows whether a commit in doubt went through
    Column("activity", Text, nullable=False),  # `core.process.Activity`
    Column("started_at", Time, nullable=False),
    sqlite_autoincrement=True,
)

# A provider's batch. It holds its jobs as a worker does: their `queue.worker_id` is minus its id.
uploads = Table(
    "batchrunner_uploads",
    metadata,
    Column("id", Id, primary_key=True),
    Column("token", Text, nullable=False),  # random, to know it by at the provider
    Column("batch_id", BigInteger, nullable=False),
    Column("lane_id", BigInteger, nullable=False),
    Column("lane", Text, nullable=False),  # `core.job.Lane`, since it may outlive a deleted batch
    Column("worker_id", BigInteger, nullable=False),  # the latest to have it
    Column("stage", Text, nullable=False),
    Column("overdue", Boolean, nullable=False),  # what it has not answered is to go live
    Column("created_at", Double, nullable=False),
    Column("notes", Text, nullable=False),  # `core.upload.Notes`
    sa.Index("batchrunner_uploads_token", "token", unique=True),
    _partial("batchrunner_uploads_open", "id", where="stage <> 'closed'"),
    sqlite_autoincrement=True,
)

# What each line of an upload asked for. The row goes in the transaction that stores its call.
lines = Table(
    "batchrunner_lines",
    metadata,
    Column("job_id", Id, primary_key=True, autoincrement=False),
    Column("upload_id", BigInteger, nullable=False),
    Column("number", Integer, nullable=False),  # in the file, from 1; 0 once its job begins afresh
    Column("sent", Text, nullable=False),  # `core.upload.Sent`
    sa.Index("batchrunner_lines_upload", "upload_id", "number"),
)

# One draw of `escalate` over a batch's jobs.
escalations = Table(
    "batchrunner_escalations",
    metadata,
    Column("id", Id, primary_key=True),
    Column("batch_id", BigInteger, nullable=False),
    Column("notes", Text, nullable=False),  # `store.escalations.Draw`
    sqlite_autoincrement=True,
)

# A job as its latest escalation found it. Its lots are stored before any call, and never redrawn.
candidates = Table(
    "batchrunner_candidates",
    metadata,
    Column("job_id", Id, primary_key=True, autoincrement=False),
    Column("escalation_id", BigInteger, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("model", Text, nullable=False),
    Column("confidence", Double),
    Column("answer", Text),  # a digest; NULL if it had no whole one
    Column("tiebreak", Double, nullable=False),
    Column("lot", Double, nullable=False),  # the lowest are the sample
    Column("why", Text),  # it goes to the large model; NULL if it keeps its answer
    sa.Index("batchrunner_candidates_escalation", "escalation_id", "job_id"),
)

# Why jobs are not being sent. A row outlasts its hold, until a person lifts it by deleting it.
holds = Table(
    "batchrunner_holds",
    metadata,
    Column("batch_id", BigInteger, primary_key=True, autoincrement=False),
    Column("scope", Text, primary_key=True),  # `core.hold.Scope`
    Column("kind", Text, primary_key=True),
    Column("worker_id", BigInteger, nullable=False),  # the latest to find it
    Column("until", Double),
    Column("notes", Text, nullable=False),  # the whole `core.hold.Hold`, but for a later `until`
)

# The limits that bind every worker. By name, so that one can be there before its batch is.
budgets = Table(
    "batchrunner_budgets",
    metadata,
    Column("scope", Text, primary_key=True),  # batch, day or month
    Column("batch", Text, primary_key=True),  # empty for a cap
    Column("shared", Text, nullable=False),  # the same for batches that have one budget together
    Column("usd", Double),
    Column("tokens", BigInteger),
)

# The migrations define the view; this only lets queries name its columns.
results = sa.table(
    "results",
    sa.column("job_id", BigInteger),
    *(sa.column(name, Text) for name in ("batch", "custom_id", "variant")),
    sa.column("position", BigInteger),
    *(
        sa.column(name, Text)
        for name in "status reason detail finish_reason output partial_output reasoning".split()
    ),
    sa.column("doubts", Json),
    *(sa.column(name, Text) for name in ("endpoint", "model", "request")),
    sa.column("metadata", Json),
    *(
        sa.column(name, BigInteger)
        for name in "call_count continuation_count input_tokens output_tokens cached_tokens "
        "reasoning_tokens".split()
    ),
    sa.column("usage_complete", Boolean),
    sa.column("cost_usd", Double),
    sa.column("submitted_at", Time),
    sa.column("finished_at", Time),
    sa.column("reused_from", Text),
    sa.column("confidence", Double),
)
