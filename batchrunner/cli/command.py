"""What every command shares: the common flags, examples in its help, and how it is cut short."""

import inspect
import re
import signal
import sys
from collections.abc import Mapping
from typing import Any

import click

from batchrunner.cli import values
from batchrunner.cli.console import disconnect
from batchrunner.cli.shell import Shell

_COMMON = "Common options"
_COLUMN = 24  # of flags in the help, alike in every section
# Where a command's help is longer than a screen, `-h` lists only these.
_USUAL = """--batch --template --system --model --schema --max-tokens --on-length --from --split
--sync --sample --dry-run --run --output --max-cost --reason --id --status
--truth --field --agreement --db""".split()
_ALSO = {"run": ["--concurrency", "--watch", "--max-time"], "export": ["--format", "--expand-json"]}
_SCREEN = 24  # lines


class Flag(click.Option):
    """An option that `--help` lists under a heading."""

    def __init__(self, *names: Any, heading: str, **attributes: Any) -> None:
        super().__init__(*names, **attributes)
        self.heading = heading


class _Common(click.Command):
    def __init__(self, *arguments: Any, examples: str, **attributes: Any) -> None:
        super().__init__(*arguments, **attributes)
        self.examples = inspect.cleandoc(examples).splitlines()
        for parameter in self.params:
            if parameter.type is click.STRING:
                parameter.type = values.TEXT
        self.params += _common_flags()

    def brief_help(self, ctx: click.Context) -> str:
        if len((whole := self.get_help(ctx)).splitlines()) <= _SCREEN:
            return whole
        formatter = ctx.make_formatter()
        self.format_usage(ctx, formatter)
        formatter.write_text(self.get_short_help_str(limit=200))
        if isinstance(self, click.Group):
            self.format_commands(ctx, formatter)
        else:
            usual = _USUAL + _ALSO.get(self.name or "", [])
            options = [one for one in self.params if one.opts[-1] in usual]
            records = filter(None, (option.get_help_record(ctx) for option in options))
            formatter.write_paragraph()
            with formatter.indentation():
                formatter.write_dl(
                    [
                        (flag, re.split(r"(?<=\w)[.:] ", said)[0].rstrip("."))
                        for flag, said in records
                    ]
                )
        formatter.write_paragraph()
        formatter.write_text(f"`{ctx.command_path} --help` has every option, and examples.")
        return formatter.getvalue().rstrip()

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                usual = _COMMON if parameter.is_eager else "Options"
                sections.setdefault(getattr(parameter, "heading", usual), []).append(record)
        if isinstance(self, click.Group):
            self.format_commands(ctx, formatter)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl([(f"{a:<{_COLUMN}}", b) for a, b in records], col_max=_COLUMN)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write("".join(f"  {line}\n" for line in self.examples))


class Command(_Common):
    def invoke(self, ctx: click.Context) -> Any:
        from batchrunner.cli.logs import show_logs

        shell: Shell = ctx.obj
        show_logs(shell.console)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            disconnect(sys.stdout)
            ctx.exit(128 + signal.SIGPIPE)
        except (KeyboardInterrupt, click.Abort):
            shell.console.live([])
            line = "Interrupted, perhaps partway. It is safe to run this again."
            shell.console.alert("interrupted", [line])
            ctx.exit(128 + signal.SIGINT)
        finally:
            shell.close()


class Group(_Common, click.Group):
    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were typed, so that the defaults of the others stay the API's."""
    return {
        name: value
        for name, value in flags.items()
        if value is not None and value is not False and value != ()
    }


def prints_json(ctx: click.Context, _flag: click.Parameter, asked: bool) -> bool:
    """The callback of a flag that prints JSON, in a command that loads the user's functions."""
    if asked:
        ctx.ensure_object(Shell).console.reserve_stdout()
    return asked


def _common_flags() -> list[Flag]:
    def flag(*names: str, **attributes: Any) -> Flag:
        return Flag(names, heading=_COMMON, expose_value=False, callback=_remember, **attributes)

    return [
        flag(
            "--db",
            type=values.PATH,
            metavar="PATH|URL",
            help="The database. By default BATCHRUNNER_DB, or batchrunner.db.",
        ),
        flag(
            "--config",
            type=values.PATH,
            help="The config. By default BATCHRUNNER_CONFIG, or batchrunner.toml.",
        ),
        flag("--log-format", type=values.choice("text json"), help="The form of standard error."),
        flag("-q", "--quiet", is_flag=True, help="Say nothing unless something needs a person."),
        flag("-v", "--verbose", is_flag=True, help="Also log each call that goes wrong."),
        Flag(
            ["-h"],
            heading=_COMMON,
            is_flag=True,
            is_eager=True,
            expose_value=False,
            callback=_help_briefly,
            help="Show only what most people need.",
        ),
    ]


def _help_briefly(ctx: click.Context, _flag: click.Parameter, asked: bool) -> None:
    if asked and isinstance(ctx.command, _Common):
        click.echo(ctx.command.brief_help(ctx))
        ctx.exit()


def _remember(ctx: click.Context, flag: click.Parameter, value: Any) -> None:
    """Each level of the command line takes these flags, and the last one given wins."""
    if value:
        shell = ctx.ensure_object(Shell)
        setattr(shell if flag.name in ("db", "config") else shell.console, str(flag.name), value)
