"""Write docs/commands.md from the commands' own help: `python -m scripts.reference`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

from batchrunner.cli import cli

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"

_OPENING = """\
<!-- Made from the commands' help by `python -m scripts.reference`. Edit the help, not this. -->
# Commands

`-h` shows the flags that most people need, and `--help` shows them all, with examples.
[Operations](operations.md#in-a-script) explains exit statuses, durations and output."""

Sections = dict[str, list[str]]  # a line for each flag, by its heading in the help


def page() -> str:
    contexts = list(_contexts(click.Context(cli, info_name="batchrunner")))
    flags = {_name(context): _sections(context) for context in contexts}
    blocks = [_OPENING]
    for context in contexts:
        blocks += _introduction(context)
        blocks += _flags(_name(context), flags)
    return "\n\n".join(blocks) + "\n"


def _contexts(context: click.Context) -> Iterator[click.Context]:
    if not (context.parent and isinstance(context.command, click.Group)):
        yield context
    for name, command in getattr(context.command, "commands", {}).items():
        yield from _contexts(click.Context(command, context, name))


def _name(context: click.Context) -> str:
    return context.command_path.removeprefix("batchrunner ")


def _introduction(context: click.Context) -> Iterator[str]:
    _, *arguments = context.command.collect_usage_pieces(context)
    yield f"## {_name(context)}"
    yield f"`{' '.join([context.command_path, *arguments])}`"
    for paragraph in inspect.cleandoc(context.command.help or "").split("\n\n"):
        is_verbatim = paragraph.startswith("\b")
        yield f"```{paragraph[1:]}\n```" if is_verbatim else _prose(paragraph)


def _sections(context: click.Context) -> Sections:
    sections: Sections = {}
    for parameter in context.command.params:
        if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
            heading = getattr(parameter, "heading", "")
            sections.setdefault(heading, []).append(f"- `{record[0]}`: {_prose(record[1])}")
    return sections


def _flags(name: str, flags: dict[str, Sections]) -> Iterator[str]:
    """Flags that share a heading are listed once, with the command that has the fewest."""
    for heading, lines in flags[name].items():
        takers = (other for other in flags if heading in flags[other])
        home = min(takers, key=lambda other: len(flags[other][heading])) if heading else name
        if home != name:
            lines = [line for line in lines if line not in flags[home][heading]]
            if home != "batchrunner":
                yield f"{heading}: as for [`{home}`](#{home}){', and:' if lines else '.'}"
        elif heading:
            yield f"{heading}:"
        if lines:
            yield "\n".join(lines)


def _prose(text: str) -> str:
    """One line, with its flags as code."""
    return re.sub(r"`(.*?)`|(--\w[\w-]*)", r"`\1\2`", " ".join(text.split()))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
