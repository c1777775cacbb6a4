"""The user's own functions: importing them, and calling them where they can stall nobody."""

import asyncio
import concurrent.futures
import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from batchrunner.config import Config, Function
from batchrunner.core.errors import UsageError
from batchrunner.core.text import one_line


class FunctionFailed(Exception):
    """The function raised, or ran out of time."""


def load(config: Config, table: str) -> tuple[Callable[..., Any], Function]:
    """The function that a config table such as `tools.lookup` names."""
    section, _, name = table.partition(".")
    entry = (config.tools if section == "tools" else config.checks).get(name)
    if entry is None:
        raise UsageError(
            f'unknown {section[:-1]} {name!r}: add [{table}] with function = "module:name" '
            f"to {config.path}"
        )
    folder = str(config.path.resolve().parent)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    module, _, attribute = entry.function.partition(":")
    try:
        function = functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"cannot import {entry.function} for [{table}] in {config.path}: {describe(error)}"
        ) from None
    if not callable(function):
        raise UsageError(f"{entry.function}, for [{table}] in {config.path}, is not a function")
    return function, entry


async def call(function: Callable[..., Any], timeout: float, /, *args: Any, **kwargs: Any) -> Any:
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


def describe(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {error}", 1000)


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
