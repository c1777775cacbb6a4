"""The user's own functions: importing them, and calling them where they can stall nobody."""

import asyncio
import concurrent.futures
import functools
import hashlib
import importlib
import inspect
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from batchrunner.config import Config, FunctionEntry
from batchrunner.core.errors import UsageError
from batchrunner.core.text import one_line

_folder_of: dict[str, Path] = {}  # the modules that came from beside a config
_imported: dict[str, bytes] = {}  # their source, as it was then


class FunctionFailed(Exception):
    """The function raised, or ran out of time."""


def load(config: Config, table: str) -> tuple[Callable[..., Any], FunctionEntry]:
    """The function that a config table such as `tools.lookup` names."""
    section, _, name = table.partition(".")
    entry = (config.tools if section == "tools" else config.checks).get(name)
    if entry is None:
        raise UsageError(
            f'unknown {section[:-1]} {name!r}: add [{table}] with function = "module:name" '
            f"to {config.path}"
        )
    module, _, attribute = entry.function.partition(":")
    folder = config.path.resolve().parent
    try:
        function = functools.reduce(getattr, attribute.split("."), _import(module, folder))
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"cannot import {entry.function} for [{table}] in {config.path}: {describe(error)}"
        ) from None
    if not callable(function):
        raise UsageError(f"{entry.function}, for [{table}] in {config.path}, is not a function")
    return function, entry


async def call(function: Callable[..., Any], timeout: float, /, *args: Any, **kwargs: Any) -> Any:
    """Call a sync or async function off the worker's loop, or raise FunctionFailed."""
    bound = functools.partial(function, *args, **kwargs)
    try:
        async with asyncio.timeout(timeout):
            value, error = await asyncio.wrap_future(_on_thread(bound))
            if inspect.iscoroutine(value):
                running = asyncio.run_coroutine_threadsafe(_caught(value), _users_loop())
                value, error = await asyncio.wrap_future(running)
    except TimeoutError:
        raise FunctionFailed(f"timed out after {timeout:g} s") from None
    if error:
        raise FunctionFailed(describe(error)) from error
    return value


def version_of(entry: FunctionEntry) -> str:
    """A digest of a loaded function's entry and source file, which tells when it was mended."""
    source = _source(entry.function.partition(":")[0])
    return hashlib.blake2b(repr(entry).encode() + source, digest_size=8).hexdigest()


def describe(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {error}", 1000)


def _import(name: str, folder: Path) -> ModuleType:
    """A module beside the config is that file as it is now, whatever was imported before."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # for what a function imports when it is called
    # First only for now: a `csv.py` there must not stand in for one that we import later.
    sys.path.insert(0, str(folder))
    try:
        return _import_beside(name, folder)
    finally:
        sys.path.remove(str(folder))


def _import_beside(name: str, folder: Path) -> ModuleType:
    importlib.invalidate_caches()  # a notebook may have written the file a moment ago
    top = name.partition(".")[0]
    beside = PathFinder.find_spec(top, [str(folder)])
    if not (beside and beside.origin):
        return importlib.import_module(name)
    was_edited = name in sys.modules and _imported.get(name) not in (None, _source(name))
    if was_edited or _folder_of.get(top, folder) != folder:  # or another config has such a module
        for stale in [key for key in list(sys.modules) if key.partition(".")[0] == top]:
            del sys.modules[stale]
    loaded = getattr(importlib.import_module(top), "__file__", None)
    if not loaded or os.path.realpath(loaded) != os.path.realpath(beside.origin):
        raise ImportError(f"another module is already named {top!r}; rename {beside.origin}")
    _folder_of[top] = folder
    module = importlib.import_module(name)
    _imported[name] = _source(name)
    return module


def _source(module: str) -> bytes:
    with suppress(OSError, KeyError, AttributeError):  # not every module has a file
        return Path(sys.modules[module].__file__ or "").read_bytes()
    return b""


_Caught = tuple[Any, BaseException | None]


def _on_thread(function: Callable[[], Any]) -> "concurrent.futures.Future[_Caught]":
    """A thread to each call, not a pool: one that hangs then takes no other's place."""
    future: concurrent.futures.Future[_Caught] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result((function(), None))
        except BaseException as error:
            future.set_result((None, error))

    threading.Thread(target=run, name="batchrunner-function", daemon=True).start()
    return future


async def _caught(coroutine: Coroutine[Any, Any, Any]) -> _Caught:
    try:
        return await coroutine, None
    except BaseException as error:
        return None, error


@functools.cache
def _users_loop() -> asyncio.AbstractEventLoop:
    """Async functions share one loop, so they can share clients; it is not the worker's own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="batchrunner-functions", daemon=True).start()
    return loop
