"""Telling apart cuts that a reply alone does not: this takes the request and earlier calls."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from batchrunner.answer.doubts import stopped_at_limit, unread_prompt
from batchrunner.answer.wordings import LAST_TRIES
from batchrunner.core.call import NATURAL, PASSED, Call, Reply
from batchrunner.core.conversation import conversation
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Request
from batchrunner.core.text import THINKING_MARKERS, own_words, split_thinking

_NO_PREFILL = re.compile(
    r"prefill|continue_final_message|add_generation_prompt|ending with a model turn"
    r"|(?:last|final) (?:message|role)|must end with a user|prefix",
    re.IGNORECASE,
)
# Fields of our own adding that a call can do without, by the words with which one is rejected.
_FIELDS = {
    "stream_options": re.compile(r"stream_options|include_usage"),
    "max_tokens": re.compile(r"[Uu]se .?max_completion_tokens"),
}
_INSTRUCTION_TOKENS = 100
_RESENDING = ("prefill", "prompt")  # the methods that send the text so far
_RECENT_CHAINS = 16


def reread(call: Call, earlier: Sequence[Call], traits: Traits, request: Request) -> Reply:
    """The call's reply, in the light of what was asked."""
    reply = call.reply
    if reply.outcome == "rejected":
        if call.method == "prefill" and _NO_PREFILL.search(reply.error or ""):
            return replace(reply, cause="prefill")
        # If it is rejected again for that field, then the job itself sends it.
        if (field := _unwanted(reply)) and not (earlier and _unwanted(earlier[-1].reply) == field):
            return replace(reply, cause="field")
    elif reply.outcome in PASSED and (error := _never_fitted(request, reply, traits)):
        return replace(reply, outcome="context_full", error=error)
    elif call.method in _RESENDING and reply.outcome in PASSED and _input_shrank(call, earlier):
        error = "the server dropped part of the conversation to make it fit"
        return replace(reply, outcome="context_full", error=error)
    elif reply.outcome == "output_limit" and _at_window(call, traits.context_window):
        error = f"input and output reached {traits.context_window:,} tokens"
        return replace(reply, outcome="context_full", error=error)
    elif reply.outcome == "tool_use" and stopped_at_limit(call) and _ends_inside_a_tool_call(reply):
        return replace(reply, outcome="output_limit")
    elif reply.outcome in PASSED and not reply.cause and _mentions(call, earlier, traits, request):
        return replace(reply, cause="mentions")
    return reply


def learn(traits: Traits, call: Call) -> Traits:
    """What one job's call teaches about the server and the model, for all the others."""
    missed = call.reply.cause == "missed"
    ends_a_chain = call.wording in LAST_TRIES if missed else call.reply.outcome in NATURAL
    if call.method == "prompt" and ends_a_chain:
        share = traits.failed_chains
        return replace(traits, failed_chains=share + (missed - share) / _RECENT_CHAINS)
    if call.reply.cause == "field" and (field := _unwanted(call.reply)):
        return replace(traits, unwanted=traits.unwanted | {field})
    return replace(traits, method="prompt") if call.reply.cause == "prefill" else traits


def _mentions(call: Call, earlier: Sequence[Call], traits: Traits, request: Request) -> bool:
    """Whether a marker of reasoning in the text may be the answer's subject."""
    if split_thinking(call.reply.text)[1] == call.reply.text:
        return False
    if traits.reasons_apart or any(one.reply.reasoning for one in (*earlier, call)):
        return True
    said = [one.text for one in conversation(request) if one.role != "assistant"]
    prompt = "".join([*said, *request.get("turns", ())])
    return any(marker in prompt for pair in THINKING_MARKERS.items() for marker in pair)


def _unwanted(reply: Reply) -> str | None:
    words = own_words(reply.error or "")
    return next((field for field, named in _FIELDS.items() if named.search(words)), None)


def _never_fitted(request: Request, reply: Reply, traits: Traits) -> str | None:
    window = traits.context_window
    if window and (least := unread_prompt(request, reply)) > window:
        return (
            f"the server read {reply.input_tokens:,} tokens of a prompt that has at least "
            f"{least:,}, to fit it into {window:,}"
        )
    return None


def _ends_inside_a_tool_call(reply: Reply) -> bool:
    # One cut right after its name looks like a call with no arguments.
    return not reply.arguments_parse or reply.tool_calls[-1].arguments == "{}"


def _at_window(call: Call, window: int | None) -> bool:
    used = (call.reply.input_tokens or 0) + (call.reply.output_tokens or 0)
    return window is not None and used >= window - 1  # some servers keep one token spare


def _input_shrank(call: Call, earlier: Sequence[Call]) -> bool:
    now = call.reply.input_tokens
    if not now:
        return False
    for before in reversed(earlier):
        cut = before.reply.outcome == "output_limit" and before.method != "token"
        if cut and before.reply.input_tokens:
            # The earlier anchor is no longer quoted, and may have been the costlier one.
            slack = len(before.anchor.encode())
            if before.method == "prompt" and (
                call.method == "prefill" or call.wording != before.wording
            ):
                slack += _INSTRUCTION_TOKENS
            if now < before.reply.input_tokens - slack:
                return True
        if before.method is None and before.reply.text:
            break
    return False
