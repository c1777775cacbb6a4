"""Holding the database up against the provider's log."""

from collections import Counter
from datetime import datetime

_ANSWERED = """
    select results.custom_id, count(*) from results join calls on calls.job_id = results.job_id
    where calls.output_tokens is not null group by 1
"""


def audit(project, model, workers):
    """Return the figures, and a line for each check that failed."""
    results = project.sql("select custom_id, status, output, finished_at from results")
    stored = project.sql("select request_id, late from calls where request_id is not null")
    workers = {worker.key: worker for worker in workers}
    refused_at = {job: _seconds(at) for job, status, _, at in results if status == "refused"}
    after_refusal = [sale for sale in model.log if sale.at > refused_at.get(sale.job, sale.at)]
    cut = sum(sale.cut for sale in model.log)
    in_flight = cut + sum(worker.in_flight_at_faults for worker in workers.values())
    twice = _bought_twice(model.log)

    problems = [*_wrong_endings(results, model), *_lost_calls(stored, model, workers)]
    problems += [
        f"{sale.job} was sent again after its refusal was stored"
        for sale in after_refusal
        # A worker can freeze between deciding to send and sending, which nothing can fence.
        if not any(
            a < refused_at[sale.job] and b < sale.at for a, b in workers[sale.worker].freezes
        )
        or sale.id in {id for id, late in stored if not late}
    ]
    if twice > in_flight:
        problems.append(f"{twice} calls were bought twice, with {in_flight} in flight at faults")
    return {
        "jobs": len(results),
        "jobs refused": len(refused_at),
        "calls sold": len(model.log),
        "calls cut mid-stream": cut,
        "calls stored late": sum(late for _, late in stored),
        "calls in flight at the faults": in_flight,
        "calls bought twice": twice,
        "refusals sent again by a waking worker": len(after_refusal),
    }, problems


def audit_uploads(project, model, provider):
    """No fault excuses a line that is bought twice or not stored, or a file that is left."""
    results = project.sql("select custom_id, status, output, finished_at from results")
    sold = Counter(sale.job for sale in model.log)
    stored = Counter(dict(project.sql(_ANSWERED)))
    twice = _bought_twice(model.log)

    problems = list(_wrong_endings(results, model))
    problems += [
        f"{job} was sold {sold[job]} lines, and has {stored[job]} stored"
        for job in model.answers
        if sold[job] != stored[job]
    ]
    problems += [f"{twice} lines were bought twice"] * bool(twice)
    problems += [f"{len(provider.seen)} calls went live"] * bool(provider.seen)
    problems += [f"{name} was left at the provider" for name, _ in provider.files.values()]
    problems += [f"{provider.count('cancel')} uploads were cancelled"] * bool(
        provider.count("cancel")
    )
    return {
        "jobs": len(results),
        "jobs refused": sum(status == "refused" for _, status, *_ in results),
        "uploads": len(provider.batches),
        "lines sold": len(model.log),
        "lines bought twice": twice,
    }, problems


def _wrong_endings(results, model):
    if sorted(job for job, *_ in results) != sorted(model.answers):
        yield "the results are not one row for each job"
    for job, status, output, _ in results:
        answer = model.answers[job]
        if (status, output) != ("succeeded" if answer else "refused", answer):
            yield f"{job} is {status} with {output!r}, and should have {answer!r}"


def _lost_calls(stored, model, workers):
    """A call is stored exactly once, unless its own worker was struck while it was in flight."""
    times = Counter(id for id, _ in stored)
    yield from (f"call {id} is stored {count} times" for id, count in times.items() if count > 1)
    for key, lost in Counter(sale.worker for sale in model.log if sale.id not in times).items():
        if lost > (allowed := workers[key].in_flight_at_faults):
            yield f"{key} lost {lost} calls, with {allowed} in flight at its faults"


def _bought_twice(log):
    """The calls that asked for text which an earlier call had already written."""
    written, count = Counter(), 0
    for sale in log:
        count += sale.start < written[sale.job]
        written[sale.job] = max(written[sale.job], sale.end)
    return count


def _seconds(time):
    return (datetime.fromisoformat(time) if isinstance(time, str) else time).timestamp()
