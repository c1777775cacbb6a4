"""Bytes to Reply: the part that all protocols share, and the order in which signals count."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

import msgspec

from batchrunner.core.call import NATURAL, Cause, Outcome, Reply, ToolCall
from batchrunner.core.text import is_json, lenient_json, one_line, storable, storable_json
from batchrunner.protocols.faults import (
    FINISH_WORDS,
    NO_FINISH,
    REQUEST_CAPS,
    Fault,
    fault_in,
    meaning,
)
from batchrunner.protocols.streams import EventSplitter, opens_a_stream
from batchrunner.protocols.usage import Tokens

MAX_REPLY_BYTES = 128 * 2**20
_USUAL_TIERS = (None, "", "auto", "default", "standard", "on_demand")

T = TypeVar("T")

# What reading JSON of the wrong shape can raise.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_ANY = msgspec.json.Decoder()


def decode(decoder: msgspec.json.Decoder[T], data: bytes) -> T:
    try:
        return decoder.decode(data)
    except msgspec.ValidationError:
        raise
    except ValueError:
        # A lone surrogate must not cost the user a paid answer.
        value: T = msgspec.convert(lenient_json(data), decoder.type)
        return value


def as_json(value: Any) -> str:
    return _as_storable_json(value).decode()


class Reader(ABC):
    """Reads one response. A protocol fills in the attributes; `finish` weighs them."""

    OUTCOMES: ClassVar[Mapping[str, Outcome]] = FINISH_WORDS  # any other word is unknown

    # Defaults live on the class, so that a reply pays only for what it sets.
    configured: Mapping[str, Outcome] = {}  # the endpoint's own finish words, in lower case
    finish_reason: str | None = None
    explanation = ""  # what the provider says of its finish reason
    stop_matched = False
    refused = False
    closed = False  # the protocol's closing event came, or a whole document
    fault: Fault | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    token: str | None = None  # with which the provider can resume a cut answer
    other_progress = 0  # output that is neither text nor reasoning, such as tool arguments
    abandoned = False  # nothing more is worth reading
    _size = 0
    _logprobs: bytearray | None = None

    def __init__(self, status: int, *, streamed: bool) -> None:
        self.status = status
        self.streamed = streamed
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.extra: dict[str, Any] = {}
        self._events = EventSplitter() if streamed else None
        self._body: list[bytes] = []

    @abstractmethod
    def read_event(self, data: bytes) -> None:
        """Take in one event of a stream."""

    @abstractmethod
    def read_document(self, data: bytes) -> None:
        """Take in a whole 2xx body. Raise ValueError if it is not this protocol."""

    @abstractmethod
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The tool calls so far, whole or not."""

    @abstractmethod
    def native(self) -> dict[str, Any] | None:
        """The turn as it must go back, under the protocol's name: a retry may use another."""

    def goes_back(self) -> bool:
        """Whether a later call needs this turn in its own form, though it calls no tool."""
        return False

    def read_finish_reason(self, reason: str | None) -> None:
        """Gateways add a `stop` of their own after the real reason, so a bad one stands."""
        settled = self.finish_reason and self.outcome_of(self.finish_reason) not in NATURAL
        if not settled and reason not in NO_FINISH:
            self.finish_reason = reason

    def read_model(self, model: str | None) -> None:
        if model:
            self.extra["model"] = model

    def read_tier(self, tier: Any) -> None:
        if tier not in _USUAL_TIERS:
            self.extra["service_tier"] = str(tier).lower()

    def read_usage(self, tokens: Tokens) -> None:
        """Running totals, which replace earlier ones."""
        if not tokens.input and not tokens.output:
            return  # zeros stand in for "not counted" on Ollama and some gateways
        self.input_tokens, self.output_tokens, self.cached_tokens, self.reasoning_tokens, _ = tokens
        self.read_count("cache_write_tokens", tokens.written)

    def read_count(self, name: str, given: Any) -> None:
        """Of something that is billed beside the usual tokens."""
        if given and (count := _count(given)):
            self.extra[name] = count

    def read_logprobs(self, tokens: list[dict[str, Any]] | None) -> None:
        """They are kept as JSON, which takes a sixth of the memory."""
        if tokens:
            if self._logprobs is None:
                self._logprobs = bytearray()
            self._logprobs += b"," + _as_storable_json([*map(_scored, tokens)])[1:-1]

    def cite(self, citations: list[Any] | None) -> None:
        if citations:
            self.extra.setdefault("citations", []).extend(citations)

    def read_error(self, error: Any) -> None:
        self.fault = fault_in(error)

    def outcome_of(self, finish_reason: str) -> Outcome:
        # Gemini's compatible endpoint adds a suffix: "content_filter: PROHIBITED_CONTENT".
        word = finish_reason.lower()
        known = self.OUTCOMES.get(word.partition(":")[0], "unknown_finish")
        return self.configured.get(word, known)

    @property
    def progress(self) -> int:
        """Grows with real output only, so that keep-alive filler cannot defeat a timeout."""
        return len(self.text) + len(self.reasoning) + self.other_progress

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self.abandoned:
            return
        if self._size > MAX_REPLY_BYTES:
            self._abandon(f"the reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB")
        elif self._events is None:
            self._gather(chunk)
        else:
            for data in self._events.feed(chunk):
                try:
                    self.read_event(data)
                except _MALFORMED:
                    # Past its finish reason an answer is whole, and only its usage can be lost.
                    if not self.finish_reason and not self.fault and not data.isspace():
                        self._abandon(f"an event is not in this protocol: {_excerpt(data)}")
                        break

    def cut_off(self, why: str) -> None:
        """Give up on a stream that will not end. What it wrote is kept, and is not whole."""
        self.abandoned = True
        if not self.finish_reason:
            self.fault = Fault(why, ("runaway",))

    def finish(self, broken: str | None = None) -> Reply:
        """The reply. `broken` says how the connection failed, if it did."""
        self._read_rest(broken)
        try:
            tool_calls = self.tool_calls()
            native = storable_json(self.native()) if tool_calls or self.goes_back() else None
            extra = storable_json(self.extra) if self.extra else None
        except RecursionError:
            tool_calls, native, extra = (), None, None
            self._abandon("the reply is nested too deeply")
        if scores := self._logprobs:
            array = b"".join((b"[", memoryview(scores)[1:], b"]"))
            extra = (extra or {}) | {"logprobs": msgspec.Raw(array)}
        outcome, cause = self._outcome(tool_calls)
        reply = Reply(
            outcome,
            storable("".join(self.text)),
            self.finish_reason and storable(self.finish_reason),
            storable("".join(self.reasoning)) if self.reasoning else "",
            tool_calls and tuple(_storable_call(call) for call in tool_calls),
            self.status,
            _count(self.input_tokens),
            _count(self.output_tokens),
            _count(self.cached_tokens),
            _count(self.reasoning_tokens),
            _price(self.cost_usd),
            extra,
            native,
            cause=cause,
        )
        if outcome == "output_limit" and self.token:
            reply.token = storable(self.token)
        if fault := self.fault:
            reply.error = storable(fault.message) or None
            reply.error_code = storable(fault.codes[0]) if fault.codes else None
            reply.retry_after = fault.retry_after
        elif outcome == "dropped":
            reply.error = broken or "the reply ended before its finish reason"
        elif self.explanation and outcome not in NATURAL:
            reply.error = storable(one_line(self.explanation, 2000))
        elif self.refused and self.outcome_of(self.finish_reason or "") != "refused":
            reply.error = "the reply is marked as a refusal"  # its finish reason says otherwise
        return reply

    def _gather(self, chunk: bytes) -> None:
        """Keep a document's bytes for the end, unless they turn out to be a mislabelled stream."""
        if not self._body and not (chunk := chunk.lstrip()):
            return
        self._body.append(chunk)
        at_start = len(self._body) < 10 and self._body[0][:1] != b"{"
        if at_start and self.status < 300 and opens_a_stream(so_far := b"".join(self._body)):
            self.streamed, self._events, self._body = True, EventSplitter(), []
            self.feed(so_far)

    def _read_rest(self, broken: str | None) -> None:
        if self.abandoned:
            return
        if self._events is not None and len(whole := self._events.unfinished()) == self._size:
            self.streamed, self._events, self._body = False, None, [whole]  # a mislabelled document
        if self._events is not None:
            last = self._events.unfinished()
            if last == b"[DONE]" or (last and is_json(last.decode("utf-8", "replace"))):
                self.feed(b"\n\n")
        elif self.status >= 300:
            self._read_error_body(b"".join(self._body))
        elif body := b"".join(self._body).strip():
            try:
                self.read_document(body)
                self.closed = True
            except _MALFORMED:
                cut = body.startswith(b"{") and not is_json(body.decode("utf-8", "replace"))
                if not broken and not cut and not self.finish_reason:
                    self._abandon(f"the body is not in this protocol: {_excerpt(body)}")
        if self.status >= 300 and self.fault is None:
            self.fault = Fault()

    def _read_error_body(self, body: bytes) -> None:
        try:
            document = decode(_ANY, body)
            document = document[0] if isinstance(document, list) else document
            error = document.get("error")
            self.read_error(error if isinstance(error, dict) else {"message": error, **document})
        except _MALFORMED:
            self.fault = Fault(_excerpt(body))

    def _outcome(self, tool_calls: tuple[ToolCall, ...]) -> tuple[Outcome, Cause | None]:
        said = self.outcome_of(self.finish_reason) if self.finish_reason else None
        refused = self.refused or said == "refused"
        if self.fault:
            if self.abandoned:
                return "refused" if refused else "server_error", None
            outcome, cause = meaning(self.fault, self.status, began=self.progress > 0)
            if refused and outcome != "blocked":
                return "refused", None
            if said in ("output_limit", "context_full") and outcome in ("server_error", "rejected"):
                return said, None  # the error only restates the cut
            return outcome, cause
        if said == "blocked":
            return said, "key"
        if refused:
            return "refused", None
        if said is None:
            return "unknown_finish" if self.closed else "dropped", None
        if said in ("finished", "stop_sequence", "tool_use"):
            if tool_calls:
                return "tool_use", None
            if said == "tool_use":
                return "unknown_finish", None
            if self.stop_matched:
                return "stop_sequence", None
        elif str(self.finish_reason).lower() in REQUEST_CAPS and (
            said == "output_limit" or self.token
        ):
            return "output_limit", "request_cap"
        return said, None

    def _abandon(self, why: str) -> None:
        self.abandoned = True
        self.fault = Fault(why, ("not_the_protocol",))


def _excerpt(data: bytes) -> str:
    return one_line(data[:2000].decode("utf-8", "replace"), 200)


def _as_storable_json(value: Any) -> bytes:
    with suppress(UnicodeEncodeError):
        if b"\\u0000" not in (encoded := msgspec.json.encode(value)):
            return encoded
    return msgspec.json.encode(storable_json(value))


def _scored(token: dict[str, Any]) -> dict[str, Any]:
    scored = {"token": token.get("token"), "logprob": token.get("logprob")}
    if others := token.get("top_logprobs"):
        scored["top_logprobs"] = [_scored(other) for other in others]
    return scored


def _storable_call(call: ToolCall) -> ToolCall:
    arguments = "{}" if call.arguments.strip() == "null" else storable(call.arguments)
    return ToolCall(storable(call.id), storable(call.name), arguments)


def _count(tokens: object) -> int | None:
    """Nonsense is dropped here: one value that overflows a column would fail a whole group."""
    return int(tokens) if isinstance(tokens, int | float) and 0 <= tokens < 2**31 else None


def _price(cost: object) -> float | None:
    return float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e9 else None
