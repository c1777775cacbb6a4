"""The keys that a row may set, the values that each takes, and what is made of other keys."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import Annotated, Any, Literal, NotRequired, TypedDict, get_args, get_origin

import msgspec
from msgspec import Meta

from batchrunner.core.errors import UsageError
from batchrunner.core.job import Policy

Name = Annotated[str, Meta(min_length=1, max_length=500, pattern=r"\A[^\x00-\x1f]*\Z")]
Stop = Annotated[str, Meta(min_length=1)]
Object = dict[str, Any]


class _Message(TypedDict):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: NotRequired[str | list[Object] | None]


class _Typed(TypedDict):
    type: str


# The standard Chat Completions parameters.
PARAMETERS: dict[str, Any] = {
    "model": Name,
    "messages": Annotated[list[_Message], Meta(min_length=1)],
    "max_tokens": Annotated[int, Meta(ge=1, le=10**8)],
    "temperature": Annotated[float, Meta(ge=0)],
    "top_p": Annotated[float, Meta(ge=0, le=1)],
    "frequency_penalty": float,
    "presence_penalty": float,
    "seed": int,
    "stop": Stop | list[Stop],
    "logit_bias": dict[str, float],
    "logprobs": bool,
    "top_logprobs": int,
    "response_format": _Typed,
    "tools": list[_Typed],
    "tool_choice": str | Object,
    "parallel_tool_calls": bool,
    "reasoning_effort": str,
    "verbosity": str,
    "service_tier": str,
    "store": bool,
    "user": str,
    "safety_identifier": str,
    "prompt_cache_key": str,
    "prompt_cache_retention": str,
    "prediction": Object,
    "modalities": list[str],
    "web_search_options": Object,
}
POLICY: dict[str, Any] = {
    field.name: field.type
    for field in msgspec.structs.fields(Policy)
    if field.name != "schema"  # which only `recheck` sets
}
# What a flag or `[defaults]` may set as well as a row.
SETTINGS: dict[str, Any] = {
    **PARAMETERS,
    **{key: kind for key, kind in POLICY.items() if key != "validator"},  # set by a `schema`
    "prompt": str,
    "system": str,
    "body": Object,
    "metadata": Object,
    "endpoint": Name,
    "priority": Annotated[int, Meta(ge=-1000, le=1000)],
    "n": int,
    "stream": bool,
    "stream_options": Object,
}
ALIASES = {"custom_id": "id", "max_completion_tokens": "max_tokens"}
VENDOR_FIELDS = frozenset(
    "top_k min_p typical_p repetition_penalty repeat_penalty best_of min_tokens ignore_eos "
    "guided_json guided_regex guided_choice guided_grammar structured_outputs num_ctx num_predict "
    "n_predict chat_template_kwargs stop_token_ids mirostat safe_prompt random_seed "
    "extra_body safety_settings generation_config".split()
)
_OTHER_NAMES = {
    "max_output_tokens": "max_tokens",
    "max_new_tokens": "max_tokens",
    "stop_sequences": "stop",
    "system_prompt": "system",
}
_SECRETS = frozenset({"api_key", "base_url", "api_base"})
# Ordinary names for a column, though each is one slip from a key.
_INNOCENT = frozenset("_id check message predictions review_no steam streak streams".split())
# Keys that may well name a column of someone's own.
EVERYDAY = frozenset(
    "body checks confidence endpoint modalities model n prediction priority seed stop store "
    "stream temperature tools user verbosity".split()
)
_SHAPES = {"confidence": '{"field": "confidence", "min": 0.8}', "checks": '[{"pattern": "..."}]'}
# These are for a whole submission. A row's field of such a name is the user's own.
NOT_IN_ROWS = frozenset({"via", "reuse"})
_KEYS = ("id", *(key for key in SETTINGS if key not in NOT_IN_ROWS), *ALIASES)


@lru_cache(maxsize=4096)
def plain_name(written: str) -> str:
    """A name without the case, spaces and punctuation that vary with who typed it."""
    name = unicodedata.normalize("NFKC", written).casefold()
    return re.sub(r"\W+", "_", name).strip("_") or written


@lru_cache(maxsize=4096)
def as_key(written: str) -> str:
    return re.sub(r"[\s-]+", "_", written.strip().lower())


@lru_cache(maxsize=4096)
def key_for(written: str) -> str | None:
    """Our key for a name as people write it (`Max Tokens`), or None if it is the user's own."""
    key = as_key(written)
    if key in _KEYS:
        return ALIASES.get(key, key)
    if key in _INNOCENT:
        return None
    if key in VENDOR_FIELDS:
        raise UsageError(f'{written!r} is a vendor field: put it under "body" to send it')
    if key in _SECRETS:
        raise UsageError(f"{written!r} belongs in the config: a job can only name an endpoint")
    if meant := _OTHER_NAMES.get(key) or next((k for k in _KEYS if _near(key, k)), None):
        raise UsageError(
            f'{written!r} looks like {meant!r}: correct it, or put it under "metadata" to keep it'
        )
    return None


def checked(key: str, value: Any) -> Any:
    """`value`, if `key` can take it. Our own choices, such as `Continue`, go in any case."""
    wanted = SETTINGS[key]
    if wanted is type(value) is str:
        return value
    if key in POLICY and isinstance(value, str):
        value = value.strip().lower()
    elif key == "messages" and type(value) is list:
        value = list(map(_with_plain_role, value))
    elif type(value) is float and value.is_integer():
        value = int(value)  # as pandas writes a column of numbers that has gaps
    try:
        msgspec.convert({key: value}, _holder(key))
    except msgspec.ValidationError as error:
        advice = f"; use {', '.join(get_args(wanted))}" if get_origin(wanted) is Literal else ""
        if key in EVERYDAY:
            advice = "; if it is your own data, rename it or use --template"
        if key in _SHAPES:
            advice = f"; write it like {_SHAPES[key]}{advice}"
        cause = str(error).removesuffix(f" - at `$.{key}`").replace("`$.", "`")
        if cause.endswith("got `str`"):
            cause += f" ({value!r:.60})"
        raise UsageError(f"bad {key}: {cause[0].lower()}{cause[1:300]}{advice}") from None
    if key == "n" and value != 1:
        raise UsageError("n must be 1: for several samples of each prompt, use --repeat")
    return value


def _with_plain_role(message: Any) -> Any:
    role = message.get("role") if type(message) is dict else None
    plain = role.strip().lower() if type(role) is str else role
    return message if plain == role else message | {"role": plain}


@cache
def _holder(key: str) -> type[msgspec.Struct]:
    """msgspec compiles a Struct's types once, but a bare type on every use."""
    return msgspec.defstruct(key, [(key, SETTINGS[key])])


def _near(written: str, key: str) -> bool:
    """One slip of the hand away. Short keys have too many innocent neighbours (`score`)."""
    if written.replace("_", "") == key.replace("_", ""):
        return True
    if len(key) < 5 or abs(len(written) - len(key)) > 1 or written[-1:].isdigit():
        return False
    at = next((i for i, (a, b) in enumerate(zip(written, key, strict=False)) if a != b), None)
    if at is None:
        return len(key) > 5
    swapped = written[at : at + 2] == key[at : at + 2][::-1] and written[at + 2 :] == key[at + 2 :]
    edited = key[at + 1 :] in (written[at + 1 :], written[at:]) or written[at + 1 :] == key[at:]
    return swapped or (edited and len(key) > 5)
