"""A job: its request, and the policy that says what to do about each way a call can end."""

from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct

# The Chat Completions form, with the limit always named `max_tokens` and vendor fields under
# `body`. A line from another protocol's batch file is kept whole under `native`, beside
# `protocol` and the few Chat keys that decisions read. The user's later turns of a scripted
# conversation are a list of texts under `turns`, which no protocol ever sees.
Request = dict[str, Any]

MAX_COLUMNS = 2000  # of a row of input

Status = Literal["queued", "running", "succeeded", "failed", "refused", "review", "cancelled"]
OnLength = Literal["fail", "continue", "expand"]
Via = Literal["live", "batch"]
Doubt = Literal[
    "looks_refused",
    "repeats_itself",
    "shows_reasoning",
    "stop_at_limit",
    "looks_unfinished",
    "unverified_seam",
    "broken_seam",
    "low_confidence",
    "prompt_cut",
]
# `answer.reasons.REASONS` says what each one means.
Reason = Literal[
    "finished",
    "stop_sequence",
    "tool_use",
    "approved",
    "refused",
    "marked_refused",
    "cancelled",
    "withdrawn",
    Doubt,
    "output_limit",
    "continuation_limit",
    "context_full",
    "dropped",
    "busy",
    "server_error",
    "worker_lost",
    "unanswered",
    "rejected",
    "turn_limit",
    "internal_error",
    "no_progress",
    "unknown_finish",
    "empty",
    "unexpected_tool_use",
    "check_failed",
    "discarded",
]

Bound = Annotated[int, Meta(ge=0, le=1000)]


class Check(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    json_schema: dict[str, Any] | None = None
    pattern: str | None = None
    function: str | None = None

    def __post_init__(self) -> None:
        if (self.json_schema, self.pattern, self.function).count(None) != 2:
            raise ValueError("give each check exactly one of json_schema, pattern and function")


class Confidence(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    min: float | None = None
    field: str | None = None  # which holds the score; with `logprob`, whose tokens are scored
    logprob: bool = False
    function: str | None = None

    def __post_init__(self) -> None:
        if (self.field is not None or self.logprob) == (self.function is not None):
            raise ValueError("give confidence a field, logprob or both; or else a function")


class Policy(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    on_length: OnLength = "fail"
    max_continuations: Bound = 8
    max_expansions: Annotated[int, Meta(ge=0, le=20)] = 2
    max_retries: Bound = 3
    max_turns: Bound = 10
    on_busy: Literal["wait", "fail"] = "wait"
    review_on: tuple[Doubt, ...] = get_args(Doubt)
    use_tools: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    confidence: Confidence | None = None
    on_check_failed: Literal["fail", "reask"] = "fail"
    max_reasks: Bound = 2
    via: Via = "live"
    reuse: bool = False
    cache_prompt: bool = False
    schema: dict[str, Any] | None = None  # from `recheck`: checked in place of the request's own
    validator: str | None = None  # `module:Class`, a Pydantic model with validators of its own

    @property
    def reasks(self) -> int:
        return self.max_reasks if self.on_check_failed == "reask" else 0

    @property
    def is_judged_by_a_function(self) -> bool:
        return any(judge and judge.function for judge in (*self.checks, self.confidence))

    def functions(self) -> list[str]:
        """The config tables, such as `tools.lookup`, that a worker needs for this policy."""
        judges = (*self.checks, self.confidence)
        return sorted(
            {f"tools.{name}" for name in self.use_tools}
            | {f"checks.{judge.function}" for judge in judges if judge and judge.function}
            | ({f"checks.{self.validator}"} if self.validator else set())
        )


class Job(Struct, gc=False):
    request: Request
    policy: Policy = Policy()
    attempt: int = 1
    row: dict[str, Any] | None = None  # the input's fields, read only for a user's function


class Lane(Struct, frozen=True, cache_hash=True):
    """Jobs that a worker can claim, or must leave, as one: it need not read them to tell."""

    batch: str
    endpoint: str
    model: str
    priority: int = 0
    functions: str = ""  # `Policy.functions`, joined by commas
    limited: bool = True  # whether its jobs set an output limit, which a budget needs
    via: Via = "live"


def stop_sequences(request: Request) -> list[str]:
    stop = request.get("stop") or []
    return [stop] if isinstance(stop, str) else stop


def offers_tools(request: Request) -> bool:
    # A stored prompt, an earlier response or a cache may hold tools that we cannot see.
    keys = "tools functions mcp_servers prompt previous_response_id cachedContent".split()
    parts = (request, request.get("body", {}), request.get("native", {}))
    return any(part.get(key) for part in parts for key in keys)


def wants_json(request: Request) -> bool:
    form = request.get("response_format")
    return form is not None and form.get("type") in ("json_object", "json_schema")
