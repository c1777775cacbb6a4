"""Running an answer's checks and its confidence rule, where a slow one can stall nobody."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from batchrunner.answer import checks, scores
from batchrunner.core.call import Call
from batchrunner.core.events import Judgement
from batchrunner.core.job import Check, Confidence, Job
from batchrunner.core.steps import Judge
from batchrunner.core.text import one_line, storable
from batchrunner.functions import models, user_code
from batchrunner.functions.schema_checker import CheckerFailed, SchemaChecker
from batchrunner.functions.toolbox import Toolbox
from batchrunner.functions.user_code import FunctionFailed

TIMEOUT = 5.0  # of a pattern or a schema

_PATTERN_ON_LOOP = 0.002
# What a slip in the user's code raises. Any other exception is the check's way of saying no.
_SLIPS = (NameError, ImportError, AttributeError, TypeError)


class _Broken(Exception):
    """The check could not say whether the answer passes."""


class Judging:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._schemas = SchemaChecker(TIMEOUT)

    async def judge(self, job: Job, calls: Sequence[Call], step: Judge) -> Judgement:
        try:
            for check in step.checks:
                if miss := await self._miss(check, job, step):
                    return Judgement(miss=_kept(miss))
        except _Broken as error:
            return Judgement(miss=_kept(str(error)), broken=True)
        if step.confidence is None:
            return Judgement()
        score, why_none = await self._score(step.confidence, job, calls, step.text)
        no_score = _kept(why_none) if score is None else None
        return Judgement(score=score, no_score=no_score)

    async def close(self) -> None:
        await self._schemas.close()

    async def _miss(self, check: Check, job: Job, step: Judge) -> str | None:
        text = step.text
        if check.pattern is not None:
            return await _pattern_miss(check.pattern, text)
        if check.function is None:
            return await self._schema_miss(check.json_schema or {}, text)
        try:
            if self._toolbox.is_model(check.function):
                schema = step.checks[0].json_schema
                return await self._toolbox.objection(check.function, checks.bare(text), schema)
            passed = await self._toolbox.ask(check.function, text, job.row)
            return None if passed else f"{check.function} returned {passed!r}"
        except FunctionFailed as error:
            if error.__cause__ is None or isinstance(error.__cause__, _SLIPS):  # None: a timeout
                raise _Broken(f"{check.function}: {error}") from None
            return f"{check.function}: {error}"
        except Exception as error:  # it returned what is neither true nor false
            raise _Broken(f"{check.function}: {error}") from None

    async def _schema_miss(self, schema: dict[str, Any], text: str) -> str | None:
        try:
            miss = await self._schemas.miss(schema, text)
        except CheckerFailed as error:
            raise _Broken(str(error)) from None
        # Pydantic's own types, such as `HttpUrl`, are not worth holding a batch for.
        if not miss and (model := models.described_by(schema, plain=True)):
            return models.objection(model, checks.bare(text))
        return miss

    async def _score(
        self, rule: Confidence, job: Job, calls: Sequence[Call], text: str
    ) -> tuple[float | None, str]:
        """The score, and what to say if there is none."""
        if rule.logprob:
            if not (tokens := scores.tokens_of(calls)):
                return None, "the server sent no log-probabilities"
            lacking = f"no scored token is part of {rule.field or 'the answer'}"
            return scores.likelihood(rule.field, text, tokens), lacking
        if rule.function is None:
            assert rule.field is not None
            return scores.stated(rule.field, text), f"the answer has no number at {rule.field}"
        try:
            value = await self._toolbox.ask(rule.function, text, job.row)
        except FunctionFailed as error:
            return None, f"{rule.function}: {error}"
        return scores.as_score(value), f"{rule.function} returned no number"


async def _pattern_miss(pattern: str, text: str) -> str | None:
    """A pattern can backtrack for years on an unlucky answer, so a slow one leaves the loop."""
    try:
        return checks.pattern_miss(pattern, text, _PATTERN_ON_LOOP)
    except TimeoutError:
        search = partial(checks.pattern_miss, pattern, text, TIMEOUT)
    try:
        how: str | None = await user_code.call(search, 2 * TIMEOUT)
    except FunctionFailed:
        raise _Broken(f"matching took over {TIMEOUT:g} s; simplify {pattern}") from None
    return how


def _kept(message: str) -> str:
    return storable(one_line(message, checks.MAX_MISS))
