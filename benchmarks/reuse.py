"""Reusing stored answers, alone and beside a million other jobs."""

from statistics import median

from tests.support.project import COMMAND

SMALL, LARGE = 5_000, 1_000_000


def reuse(rig):
    for engine in ("SQLite", "Postgres"):
        db = rig.database(engine)
        rig.submit(db, SMALL, batch="bought")
        yield f"{engine}: run {SMALL:,}, bought", _rate([rig.run(db, "bought")])
        for others in (0, LARGE):
            _add_answered_jobs(rig, db, others)
            submits, runs = [], []
            for n in range(3):
                submits.append(rig.submit(db, SMALL, "short", f"{others}-{n}", "--reuse"))
                runs.append(rig.run(db, f"{others}-{n}"))
            yield f"{engine}: submit --reuse beside {others:,} other jobs", _rate(submits)
            yield f"{engine}: run, all reused, beside {others:,} other jobs", _rate(runs)
        ((reused,),) = rig.sql(db, "select count(*) from calls where via = 'reused'")
        assert reused == 6 * SMALL
        check = 'checks=[{"pattern": "."}]'
        timing = rig.time(COMMAND, "recheck", "bought", "--db", db, "--set", check)
        yield f"{engine}: recheck {SMALL:,} by a pattern", _rate([timing])


def _rate(timings):
    return f"{SMALL / median(timing.seconds for timing in timings):,.0f} jobs/s"


def _add_answered_jobs(rig, db, count):
    """Copies of the first job, each with a key of its own. Running them would take minutes."""
    key = "substr(md5(n::text), 1, 20)" if "://" in db else "lower(hex(randomblob(10)))"
    ((last,),) = rig.sql(db, "select max(id) from batchrunner_jobs")
    numbers = f"with recursive s(n) as (select 1 union all select n + 1 from s where n < {count})"
    job = "batch_id, lane_id, variant, attempt, inherits_from, fingerprint, submitted_at, policy"
    call = "seq, attempt, late, endpoint, model, kind, outcome, usage_missing, started_at, text"
    for statement in (
        f"insert into batchrunner_jobs (position, custom_id, request, {job}) {numbers} "
        f"select -n, 'other ' || n, request, {job} from s, batchrunner_jobs where id = 1",
        f"insert into batchrunner_calls (job_id, request_key, {call}) {numbers} "
        f"select {last} + n, {key}, {call} from s, batchrunner_calls where job_id = 1",
    ):
        if count:
            rig.sql(db, statement)
