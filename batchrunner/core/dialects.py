"""How requests differ from one kind of server to the next. Replies are read alike on all."""

from typing import Literal

from msgspec import Struct

Dialect = Literal[
    "generic",
    "openai",
    "azure",
    "vertex",
    "vllm",
    "sglang",
    "llamacpp",
    "ollama",
    "openrouter",
    "deepseek",
    "mistral",
    "groq",
]
Schemas = Literal["enforced", "if_strict", "rejected"]


class Habits(Struct, frozen=True, kw_only=True):
    # How it is recognised.
    hosts: str | None = None  # a pattern for the end of the host's name
    owner: str | None = None  # `owned_by` in `GET /models`
    # Whose prices apply, by their name in genai-prices.
    seller: str | None = None
    self_hosted: bool = False
    prices_tiers: bool = True  # whether `service_tier` changes them
    # What it takes.
    key_header: str | None = None  # in place of `Authorization: Bearer`
    names: dict[str, str] = {}  # its own names for Chat's parameters
    stream_options: bool = True
    schemas: Schemas = "enforced"
    schema_alone: bool = False  # never in a stream, nor beside tools
    wants_reasoning: bool = False  # on every assistant turn of a request with tools
    model_in_path: bool = False  # of a call in Anthropic's protocol
    hangs_up: bool = False  # after each stream, though it offers to keep the connection
    # How it goes on from a prefill.
    prefills: bool = False  # so surely that prefill is used unasked
    prefill_fields: dict[str, bool] = {}  # in the body
    prefill_marks: dict[str, bool] = {}  # on the last message
    echoes_prefill: Literal["never", "always", "unless_streamed"] = "never"
    resumes_json: bool = False  # others start a new document under a JSON format


# OpenAI's newer models reject the old name; Ollama silently ignores the new one.
NEW_LIMIT_NAME = {"max_tokens": "max_completion_tokens"}
_OPEN_TURN = {"continue_final_message": True, "add_generation_prompt": False}

DIALECTS: dict[Dialect, Habits] = {
    "generic": Habits(),
    "openai": Habits(
        hosts=r"api\.openai\.com", seller="openai", names=NEW_LIMIT_NAME, schemas="if_strict"
    ),
    "azure": Habits(
        hosts=r"(openai|cognitiveservices|services\.ai|api\.cognitive)\.(azure|microsoft)"
        r"\.(com|us|cn)",
        seller="azure",
        key_header="api-key",
        names=NEW_LIMIT_NAME,
        schemas="if_strict",
    ),
    "vertex": Habits(
        hosts=r"([\w-]+-)?aiplatform\.(\w+\.rep\.)?googleapis\.com",
        seller="google",
        model_in_path=True,
    ),
    "vllm": Habits(owner="vllm", self_hosted=True, prefills=True, prefill_fields=_OPEN_TURN),
    "sglang": Habits(
        owner="sglang",
        self_hosted=True,
        prefills=True,
        prefill_fields={"continue_final_message": True},
    ),
    "llamacpp": Habits(
        owner="llamacpp",
        self_hosted=True,
        hangs_up=True,
        prefills=True,
        prefill_fields=_OPEN_TURN,
        echoes_prefill="unless_streamed",
        resumes_json=True,
    ),
    "ollama": Habits(owner="library", self_hosted=True),
    "openrouter": Habits(hosts=r"openrouter\.ai", seller="openrouter"),
    "deepseek": Habits(
        hosts=r"api\.deepseek\.com",
        seller="deepseek",
        schemas="rejected",
        wants_reasoning=True,
        prefill_marks={"prefix": True},
    ),
    "mistral": Habits(
        hosts=r"(api|codestral)\.mistral\.ai",
        seller="mistral",
        names={"seed": "random_seed"},
        stream_options=False,
        prefill_marks={"prefix": True},
        echoes_prefill="always",
    ),
    "groq": Habits(
        hosts=r"api\.groq\.com",
        seller="groq",
        prices_tiers=False,
        schemas="if_strict",
        schema_alone=True,
    ),
}
