"""The config file and the environment: endpoints, prices, functions and default settings."""

import difflib
import math
import os
import re
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from batchrunner.core.endpoint import Count, Endpoint, Positive
from batchrunner.core.errors import UsageError
from batchrunner.core.money import Price
from batchrunner.core.settings import Settings, settings_from

DEFAULT_FILE = "batchrunner.toml"

_BUILT_IN = {
    "default": Endpoint(base_url_env="LLM_BASE_URL", api_key_env="LLM_API_KEY"),
    "openai": Endpoint(
        base_url="https://api.openai.com/v1",
        base_url_env="OPENAI_BASE_URL",
        api_key_env="OPENAI_API_KEY",
    ),
    "anthropic": Endpoint(
        protocol="anthropic",
        base_url="https://api.anthropic.com",
        base_url_env="ANTHROPIC_BASE_URL",
        api_key_env="ANTHROPIC_API_KEY",
    ),
    "gemini": Endpoint(
        protocol="gemini",
        base_url="https://generativelanguage.googleapis.com",
        base_url_env="GOOGLE_GEMINI_BASE_URL",
        api_key_env="GEMINI_API_KEY",
    ),
}
_OPENAI_RESPONSES = "openai-responses"  # the endpoint `openai`, in its other protocol
# These providers' own variables name the host alone, as their SDKs add the version.
_VERSIONS = {"anthropic": "/v1", "gemini": "/v1beta"}
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

Dollars = Annotated[float, Meta(ge=0, le=1e12)]
S = TypeVar("S", bound=Struct)


class FunctionEntry(Struct, frozen=True, forbid_unknown_fields=True):
    function: Annotated[str, Meta(pattern=r"^[\w.]+:[\w.]+$")]
    timeout: Positive = 60
    max_result_size: Count = 100_000  # characters


class _Caps(Struct, frozen=True, forbid_unknown_fields=True):
    max_cost_per_day: Dollars | bool | None = None
    max_cost_per_month: Dollars | bool | None = None


@dataclass(frozen=True)
class Address:
    """One server of an endpoint, with its variables looked up. Secrets stay out of its repr."""

    endpoint: Endpoint = field(repr=False)
    key: str | None = field(repr=False)
    key_source: str
    url_source: str
    key_command: list[str] = field(default_factory=list, repr=False)
    folder: Path = Path()  # the config's, where the command runs


@dataclass(frozen=True)
class Config:
    path: Path = Path(DEFAULT_FILE)
    defaults: Settings = field(default_factory=dict)
    endpoints: dict[str, Endpoint] = field(default_factory=dict)
    prices: dict[str, Price] = field(default_factory=dict)
    tools: dict[str, FunctionEntry] = field(default_factory=dict)
    checks: dict[str, FunctionEntry] = field(default_factory=dict)
    # USD for every batch and worker on a database, by the calendar in UTC. Infinity lifts one.
    caps: dict[Literal["day", "month"], float] = field(default_factory=dict)
    # An endpoint holds its first server's URL. These are the rest, by the endpoint's name.
    other_urls: dict[str, list[str]] = field(default_factory=dict)
    environ: Mapping[str, str] = field(default_factory=lambda: os.environ, repr=False)

    def default_endpoint(self) -> str:
        if "default" in self.endpoints or self._variable("LLM_BASE_URL"):
            return "default"
        for name in ("openai", "anthropic", "gemini"):
            if self._variable(self.endpoint(name).api_key_env):
                return name
        return next(iter(self.endpoints)) if len(self.endpoints) == 1 else "default"

    def default_model(self, name: str) -> str | None:
        return self.endpoint(name).model or self._variable("LLM_MODEL")

    def knows(self, name: str) -> bool:
        return name in (*self.endpoints, *_BUILT_IN, _OPENAI_RESPONSES)

    def endpoint(self, name: str) -> Endpoint:
        if not self.knows(name):
            known = ", ".join({**self.endpoints, **_BUILT_IN})
            raise UsageError(
                f"there is no endpoint {name!r}: add [endpoints.{name}] to {self.path}, "
                f"or use one of {known}"
            )
        if name == _OPENAI_RESPONSES and name not in self.endpoints:
            return msgspec.structs.replace(self.endpoint("openai"), protocol="responses")
        endpoint = self.endpoints.get(name) or _BUILT_IN[name]
        only_google_key = self._variable("GOOGLE_API_KEY") and not self._variable("GEMINI_API_KEY")
        if only_google_key and _access(endpoint) == _access(_BUILT_IN["gemini"]):
            return msgspec.structs.replace(endpoint, api_key_env="GOOGLE_API_KEY")
        return endpoint

    def base_url(self, name: str) -> str | None:
        endpoint = self.endpoint(name)
        url = (self._variable(endpoint.base_url_env) or endpoint.base_url or "").rstrip("/")
        if name in _VERSIONS and endpoint.base_url == _BUILT_IN[name].base_url:
            return url if re.search(r"/v\d\w*$", url) else url + _VERSIONS[name]
        return url or None

    def address(self, name: str) -> Address:
        """Raise UsageError, saying what to set, if the endpoint cannot be called as it stands."""
        endpoint, url = self.endpoint(name), self.base_url(name)
        from_variable = self._variable(endpoint.base_url_env) or not endpoint.base_url
        url_source = f"{endpoint.base_url_env}" if from_variable else "its base_url"
        if problem := _url_problem(url or ""):
            raise UsageError(f"{url_source} {problem}")
        optional = endpoint.api_key_env == "LLM_API_KEY"  # a local server needs none
        key = self._secret(endpoint.api_key_env, optional=optional)
        secret_headers = {h: self._secret(v) or "" for h, v in endpoint.headers_env.items()}
        endpoint = msgspec.structs.replace(
            endpoint, base_url=url, headers=endpoint.headers | secret_headers
        )
        command = _arguments(endpoint.api_key_command)
        key_source = "its api_key_command" if command else endpoint.api_key_env or "its api_key_env"
        return Address(endpoint, key, key_source, url_source, command, self.path.absolute().parent)

    def addresses(self, name: str) -> list[Address]:
        """One for each of the endpoint's servers. A URL in its variable stands for them all."""
        first = self.address(name)
        urls = [] if self._variable(first.endpoint.base_url_env) else self.other_urls.get(name, [])
        others = (msgspec.structs.replace(first.endpoint, base_url=u.rstrip("/")) for u in urls)
        return [first, *(replace(first, endpoint=endpoint) for endpoint in others)]

    def _variable(self, name: str | None) -> str | None:
        return self.environ.get(name or "", "").strip() or None

    def _secret(self, name: str | None, *, optional: bool = False) -> str | None:
        value = self._variable(name)
        if name and not value and not optional:
            raise UsageError(f"{name} is not set: set it in the worker's environment")
        if value and not (value.isascii() and value.isprintable()):
            raise UsageError(f"{name} holds a character that no key has: set it again")
        return value


def load_config(path: str | os.PathLike[str] | None = None) -> Config:
    named = path or os.environ.get("BATCHRUNNER_CONFIG")
    file = Path(named or DEFAULT_FILE).expanduser()
    if not named and not file.exists():
        return Config()
    try:
        text = file.read_text("utf-8-sig")
        return _Parser(file, text).config(tomllib.loads(text))
    except OSError as error:
        raise UsageError(f"{file}: cannot read the config: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file}: the config is not UTF-8: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{file}: the config is not valid TOML: {error}") from None


class _Parser:
    def __init__(self, file: Path, text: str) -> None:
        self._file = file
        self._lines = text.split("\n")

    def config(self, document: dict[str, Any]) -> Config:
        self._only(document, ("defaults", "endpoints", "prices", "tools", "checks", "budget"))
        defaults = self._table(document, "defaults")
        for key, value in defaults.items():
            try:
                settings_from({key: value})
            except UsageError as error:
                raise self._error(str(error), "defaults", key) from None
        other_urls = self._take_other_urls(self._table(document, "endpoints"))
        endpoints = self._each(document, "endpoints", Endpoint)
        for name, endpoint in endpoints.items():
            self._vet_endpoint(name, endpoint)
        known = {**endpoints, **_BUILT_IN}
        if defaults.get("endpoint", "default") not in (*known, _OPENAI_RESPONSES):
            advice = f"no [endpoints.NAME] has that name; use one of {', '.join(known)}"
            raise self._error(advice, "defaults", "endpoint")
        return Config(
            self._file,
            settings_from(defaults),
            endpoints,
            self._each(document, "prices", Price),
            self._each(document, "tools", FunctionEntry),
            self._each(document, "checks", FunctionEntry),
            self._caps(self._table(document, "budget")),
            other_urls,
        )

    def _caps(self, table: dict[str, Any]) -> dict[Literal["day", "month"], float]:
        self._convert(table, _Caps, "budget")
        caps: dict[Literal["day", "month"], float] = {}
        for period in ("day", "month"):
            if (usd := table.get(key := f"max_cost_per_{period}")) is True:
                raise self._error("give an amount in USD, or false to lift it", "budget", key)
            if usd is not None:
                caps[period] = math.inf if usd is False else float(usd)
        return caps

    def _take_other_urls(self, tables: dict[str, Any]) -> dict[str, list[str]]:
        """Leave each endpoint that lists several servers with the first."""
        others = {}
        for name in tables:
            table, place = self._table(tables, "endpoints", name), ("endpoints", name, "base_url")
            if not isinstance(urls := table.get("base_url"), list):
                continue
            for number, url in enumerate(urls or [""], 1):
                if problem := _url_problem(str(url)):
                    raise self._error(f"URL {number} {problem}", *place)
            if len({url.rstrip("/") for url in urls}) < len(urls):
                raise self._error("it names a server twice: list each once", *place)
            table["base_url"], *others[name] = urls
        return others

    def _each(self, document: dict[str, Any], section: str, kind: type[S]) -> dict[str, S]:
        parsed = {}
        tables = self._table(document, section)
        for name in tables:
            table = self._table(tables, section, name)
            if section != "prices" and not re.fullmatch(r"[\w.-]{1,64}", name):
                raise self._error("name it with letters, digits, _ and -", section, name)
            if section == "endpoints" and name in _BUILT_IN:
                table = _over_built_in(_BUILT_IN[name], table)
            elif section == "endpoints" and name == _OPENAI_RESPONSES:
                responses = msgspec.structs.replace(_BUILT_IN["openai"], protocol="responses")
                table = _over_built_in(responses, table)
            parsed[name] = self._convert(table, kind, section, name)
        return parsed

    def _convert(self, table: dict[str, Any], kind: type[S], *place: str) -> S:
        self._only(table, kind.__struct_fields__, *place)
        try:
            return msgspec.convert(table, kind)
        except msgspec.ValidationError as error:
            cause, _, path = str(error).partition(" - at `$.")
            keys = re.findall(r"^\w+", path)
            raise self._error(f"{cause}; see docs/configuration.md", *place, *keys) from None

    def _vet_endpoint(self, name: str, endpoint: Endpoint) -> None:
        place = ("endpoints", name)
        if not endpoint.base_url and not endpoint.base_url_env:
            raise self._error("add base_url or base_url_env", *place)
        if endpoint.base_url and (problem := _url_problem(endpoint.base_url)):
            raise self._error(f"it {problem}", *place, "base_url")
        if endpoint.api_key_command is not None:
            if endpoint.api_key_env:
                raise self._error("keep either it or api_key_env", *place, "api_key_command")
            if not _arguments(endpoint.api_key_command):
                advice = 'write a program and its arguments, as ["gcloud", "auth", "..."]'
                raise self._error(advice, *place, "api_key_command")
        variables = [("api_key_env", endpoint.api_key_env), ("base_url_env", endpoint.base_url_env)]
        for key, variable in variables + [
            ("headers_env", v) for v in endpoint.headers_env.values()
        ]:
            if variable is not None and not _names_a_variable(variable):
                raise self._error("give the variable's name, not its value", *place, key)
        for header, value in (endpoint.headers | endpoint.headers_env).items():
            if not _HEADER_NAME.fullmatch(header) or not value.isprintable():
                raise self._error(f"{header!r} is not a valid header", *place, "headers")

    def _table(self, parent: dict[str, Any], *keys: str) -> dict[str, Any]:
        table = parent.get(keys[-1], {})
        if not isinstance(table, dict):
            shape = f"[{keys[0]}]" if keys[0] in ("defaults", "budget") else f"[{keys[0]}.NAME]"
            raise self._error(f"write it as a table, under {shape}", *keys)
        return table

    def _only(self, table: dict[str, Any], known: tuple[str, ...], *place: str) -> None:
        for key in table:
            if key not in known:
                near = difflib.get_close_matches(key.lower(), known, n=1)
                advice = f"did you mean {near[0]}?" if near else f"use {', '.join(known)}"
                raise self._error(f"unknown key; {advice}", *place, key)

    def _error(self, message: str, *keys: str) -> UsageError:
        # tomllib keeps no positions, so find each key in turn.
        line = 0
        for key in keys:
            pattern = re.compile(rf"""^[^#]*(?<![\w-]){re.escape(key)}["']?\s*[.=\]]""")
            later = range(line, len(self._lines))
            line = next((at for at in later if pattern.match(self._lines[at])), line)
        return UsageError(f"{self._file}:{line + 1}: {'.'.join(keys)}: {message}")


def _access(endpoint: Endpoint) -> tuple[str | None, ...]:
    return endpoint.base_url, endpoint.base_url_env, endpoint.api_key_env


def _over_built_in(built_in: Endpoint, table: dict[str, Any]) -> dict[str, Any]:
    """A table that names no URL tunes the built-in endpoint; one that does gets no key from it."""
    if "base_url" in table or "base_url_env" in table:
        return {"protocol": built_in.protocol} | table
    if "api_key_command" in table:
        built_in = msgspec.structs.replace(built_in, api_key_env=None)
    return msgspec.structs.asdict(built_in) | table


def _arguments(command: str | list[str] | None) -> list[str]:
    try:
        return shlex.split(command) if isinstance(command, str) else command or []
    except ValueError:
        return []


def _names_a_variable(text: str) -> bool:
    """Some keys are valid names too, and a message that the variable is unset would show them."""
    like_a_key = len(text) >= 32 and re.search("[a-z]", text) and re.search(r"\d", text)
    return bool(_VARIABLE.fullmatch(text)) and not like_a_key


def _url_problem(url: str) -> str | None:
    example = "such as http://127.0.0.1:8080/v1"
    if not url:
        return f"is not set: set it to the server's URL, {example}"
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        return f"is not an http or https URL: write one {example}"
    if parts.path.rstrip("/").endswith("/chat/completions"):
        return "goes too far: leave /chat/completions off its end"
    if parts.username or parts.password or parts.query:
        return "holds a user or a query: move those to the endpoint's headers_env or query"
    return None
