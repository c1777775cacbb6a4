"""A person's verdicts on answers. Each is an event, and meets the job's checks like an answer."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace

import msgspec

from batchrunner.answer.history import has_verdict, replay
from batchrunner.answer.verdicts import DECIDED, Kind, Verdict, obstacle, stamp
from batchrunner.api.judges import Judges
from batchrunner.api.scope import Scope
from batchrunner.config import Config
from batchrunner.core.errors import CheckFailed, UsageError
from batchrunner.core.text import storable
from batchrunner.functions.toolbox import Toolbox
from batchrunner.store import history, reads
from batchrunner.store.database import Database
from batchrunner.store.history import Record

__all__ = ["Kind", "Reviewer", "Verdict", "obstacle", "pass_verdict", "stamp"]

_OVERRULE = "Correct it, or approve it all the same with --overrule."


class Reviewer:
    def __init__(self, database: Database, config: Config, *, overrule: bool) -> None:
        self.misses: dict[int, str] = {}  # by job: the failed checks that stopped an approval
        self._database = database
        self._judges = Judges(Toolbox(config))
        self._overrule = overrule

    def weigh(self, wanted: Mapping[int, Verdict]) -> list[Record]:
        """The jobs that can take their verdicts, each with that among its new events."""
        # Before the results, so that a change between the two reads stops the write.
        with self._database.read() as connection:
            records = history.read(connection, wanted)
        judged = {record.id for record in records if has_verdict(record.history)}
        free = {
            job_id
            for result in reads.results_of(self._database, list(wanted))
            if not obstacle(
                result, wanted[job_id := result["job_id"]], has_verdict=job_id in judged
            )
        }
        records = [record for record in records if record.id in free]
        for record in records:
            record.new = [_for(record, wanted[record.id])]
        self._judges.judge(records)
        return [record for record in records if self._passes(record)]

    def store(self, records: list[Record]) -> set[int]:
        """Return the jobs that took their verdicts: one that has changed meanwhile does not."""
        with self._database.write() as connection:
            return {record.id for record in history.write_if_unchanged(connection, records)}

    def close(self) -> None:
        self._judges.close()

    def _passes(self, record: Record) -> bool:
        verdict, state = record.new[0], replay(record.job, [*record.history, *record.new])
        assert isinstance(verdict, Verdict)
        if state.approval is not verdict or not (miss := state.judgement and state.judgement.miss):
            return True
        # To approve a job that is known to have failed a check is to overrule that already.
        knowingly = verdict.text is None and record.ending and record.ending.status == "failed"
        if self._overrule or knowingly:
            verdict.miss = miss
        else:
            self.misses[record.id] = miss
        return record.id not in self.misses


def pass_verdict(scope: Scope, config: Config, verdict: Verdict, *, overrule: bool = False) -> int:
    """Pass one verdict on the jobs in scope that can take it. Return how many did.

    A failed job is taken, and a correction undone, only where an id names that job alone.
    """
    if verdict.text is not None and not verdict.text.strip():
        raise UsageError("The corrected text is empty: discard the answer instead.")
    named = _named(scope)
    pages = scope.pages(reasons=DECIDED) if verdict.kind == "undo" else scope.pages(["review"])
    others: Iterator[int] = (i for _, page in pages for i in page if i not in named)
    chosen = [*named, *others]
    if len(chosen) > 1 and (verdict.text is not None or verdict.turn):
        raise UsageError(
            "A corrected text or a turn is for one job: name its id, and its --variant."
        )
    count = 0
    with closing(Reviewer(scope.database, config, overrule=overrule)) as reviewer:
        for page in reads.pages_by_size(scope.database, chosen):
            records = reviewer.weigh(dict.fromkeys(page, verdict))
            if verdict.kind == "undo":
                records = [one for one in records if one.id in named or not _is_corrected(one)]
            count += len(reviewer.store(records))
    if misses := list(reviewer.misses.values()):
        what = (
            "The answer fails"
            if len(chosen) == 1
            else f"{count:,} were approved, but not {len(misses):,} that fail"
        )
        raise CheckFailed(f"{what} a check: {misses[0]}. {_OVERRULE}", misses[0])
    return count


def _for(record: Record, verdict: Verdict) -> Verdict:
    """A correction is of one answer, by default the last, and waives no other turn's doubt."""
    turn, text = verdict.turn, verdict.text and storable(verdict.text)
    if turn is not None or text:
        reached = len(replay(record.job, record.history).earlier) + 1
        if not 1 <= (turn := reached if turn is None else turn) <= reached:
            raise UsageError(f"There is no answer to turn {turn}: it got to turn {reached}.")
    is_conversation = "turns" in record.job.request
    return msgspec.structs.replace(
        verdict, text=text, turn=turn if is_conversation else None, seen=None
    )


def _is_corrected(record: Record) -> bool:
    state = replay(record.job, record.history)
    originals = [state.corrected_from, *(answer.corrected_from for answer in state.earlier)]
    return any(text is not None for text in originals)


def _named(scope: Scope) -> set[int]:
    found = (
        [job_id for _, page in replace(scope, ids=[custom_id]).pages() for job_id in page]
        for custom_id in scope.ids
    )
    return {job_ids[0] for job_ids in found if len(job_ids) == 1}
