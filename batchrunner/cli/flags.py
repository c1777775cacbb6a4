"""Flags that several commands take. Each set reaches its command as one argument."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

import batchrunner
from batchrunner.cli import values
from batchrunner.cli.command import Flag, given
from batchrunner.cli.shell import Shell

Callback = Callable[..., Any]
Decorator = Callable[[Callback], Callback]


def gathered(name: str, build: Callable[..., Any], *parameters: click.Parameter) -> Decorator:
    """Add `parameters` to a command, and pass it `name`: what `build` makes of those given."""

    def decorate(callback: Callback) -> Callback:
        @wraps(callback)
        def gather(*arguments: Any, **flags: Any) -> Any:
            ours = {str(one.name): flags.pop(str(one.name)) for one in parameters}
            return callback(*arguments, **flags, **{name: build(**given(ours))})

        vars(gather).setdefault("__click_params__", []).extend(reversed(parameters))
        return gather

    return decorate


def either(flag: str, typed: str | None, from_file: str | None) -> str | None:
    if typed is not None and from_file is not None:
        raise click.UsageError(f"Give {flag} or {flag}-file, not both.")
    return from_file if typed is None else typed


def complete_batch(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    try:
        report = ctx.ensure_object(Shell).queue.status()
    except batchrunner.BatchrunnerError:
        return []
    return [batch.name for batch in report.batches if batch.name.startswith(start)]


def batch_option(help: str, **attributes: Any) -> click.Option:
    return click.Option(
        ["--batch"], type=values.NAME, shell_complete=complete_batch, help=help, **attributes
    )


variant = click.option("--variant", help="Only this variant, such as one of several models.")


def _batches(named: tuple[str, ...] = (), batch: tuple[str, ...] = ()) -> list[str]:
    from batchrunner.api.arguments import batch_name

    # {date} is filled in once, so that a run which passes midnight exports the batch that it ran.
    return list(dict.fromkeys(map(batch_name, (*named, *batch))))


batches = gathered(
    "batches",
    _batches,
    click.Argument(
        ["named"], nargs=-1, metavar="[BATCH]...", type=values.NAME, shell_complete=complete_batch
    ),
    batch_option("Another way to name a BATCH.", multiple=True),
)


def _settings(
    model: tuple[str, ...] = (),
    endpoint: tuple[str, ...] = (),
    system: str | None = None,
    system_file: str | None = None,
    pairs: tuple[tuple[str, Any], ...] = (),
    **named: Any,
) -> dict[str, Any]:
    if len(set(endpoint)) < 2:  # there are no pairs, so a name typed twice says no more
        endpoint, model = endpoint[:1], tuple(dict.fromkeys(model))
    named |= given(
        {
            "model": _one_or_several(model),
            "endpoint": _one_or_several(endpoint),
            "system": either("--system", system, system_file),
        }
    )
    for key, value in pairs:
        if key in named:
            raise click.UsageError(f"{key} is set twice: keep one.")
        methods = batchrunner.Queue.submit, batchrunner.Queue.retry
        if any(key in inspect.signature(m).parameters for m in methods):
            raise click.UsageError(f"{key} is not a setting of a job, so --set cannot take it.")
        named[key] = value
    return named


def _one_or_several(names: tuple[str, ...]) -> str | list[str] | None:
    return names[0] if len(names) == 1 else list(names) or None


def _setting(*names: str, **attributes: Any) -> Flag:
    return Flag(names, heading="Job settings", **attributes)


settings = gathered(
    "settings",
    _settings,
    _setting(
        "--model", type=values.NAME, multiple=True, help="The model. `submit` can take several."
    ),
    _setting(
        "--endpoint",
        type=values.NAME,
        multiple=True,
        help="An endpoint, built in or from the config. `submit` can take one for each --model.",
    ),
    _setting("--system", help="The system prompt."),
    _setting("--system-file", type=values.TEXT_FILE, help="The same, from a file."),
    _setting("--schema", type=values.JSON_FILE, help="Ask for JSON in this schema, and check it."),
    _setting("--max-tokens", type=int, metavar="N", help="The output limit of each call."),
    _setting(
        "--on-length",
        type=values.choice("fail continue expand"),
        help="When an answer is cut at that limit: fail (the default), continue it, or ask again "
        "with a higher limit.",
    ),
    _setting("--temperature", type=values.NUMBER, help="The sampling temperature."),
    _setting("--priority", type=int, metavar="N", help="Jobs with a higher one run first."),
    _setting(
        "--via",
        type=values.choice("live batch"),
        help="Ask by live calls (the default), or through the provider's slower, cheaper batches.",
    ),
    _setting("--reuse", is_flag=True, help="Take a stored answer to the very same request, free."),
    _setting("--cache-prompt", is_flag=True, help="Have the provider cache the start jobs share."),
    _setting(
        "--set",
        "pairs",
        type=values.SETTING,
        multiple=True,
        help="Any other setting, such as top_p=0.9. Repeatable.",
    ),
)
