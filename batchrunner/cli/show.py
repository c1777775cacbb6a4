"""`show`: one job, call by call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from batchrunner.cli import flags, layout, values
from batchrunner.cli.command import Command
from batchrunner.cli.layout import STATUSES, Cell, Line, Span, indented, joined, table
from batchrunner.cli.shell import Shell

if TYPE_CHECKING:
    from batchrunner import CallReport, JobReport, Result

_EXCERPT = 1000
_WHOLE = ("finished", "stop_sequence", "tool_use", "paused")


@click.command(
    cls=Command,
    short_help="Show one job, call by call.",
    params=[flags.batch_option("Its batch, if several have this id.")],
    examples="""
        batchrunner show a1
        batchrunner show a1 --batch reviews --full
    """,
)
@click.argument("id", type=values.NAME)
@click.option("--variant", help="Its variant, if it was repeated or sent to several models.")
@click.option("--full", is_flag=True, help="Shorten nothing, and add each call's own text.")
@click.option("--json", is_flag=True, help="Print the job and its calls as JSON.")
@click.pass_obj
def show(
    shell: Shell, id: str, batch: str | None, variant: str | None, full: bool, json: bool
) -> None:
    """Show a job's request, its calls, its answer with the seams marked, and why it stopped."""
    job = shell.queue.job(id, batch=batch, variant=variant)
    if json:
        shell.console.json(job)
    else:
        shell.console.data(_lines(job, None if full else _EXCERPT))


def _lines(job: JobReport, width: int | None) -> Iterator[Line]:
    result = job.result
    yield from table(_facts(result, width))
    yield from _section("Request", _request(result["request"], width))
    yield from _section("Calls", _calls(job.calls, width))
    if result["reasoning"]:
        yield from _section("Reasoning", [Span(_excerpt(result["reasoning"], width), "dim")])
    if job.pieces:
        title = "Answer" if result["status"] == "succeeded" else "Partial output"
        pieces = f", in {len(job.pieces)} pieces" if len(job.pieces) > 1 else ""
        text = [cell for piece in job.pieces for cell in (Span("⟦seam⟧", "seam"), Span(piece))]
        yield from _section(title + pieces, [text[1:]])
    if result["detail"]:
        yield ""
        yield Span("Why it stopped", "bold")
        yield f"  {result['detail']}"


def _section(title: str, lines: Sequence[Line]) -> list[Line]:
    return ["", Span(title, "bold"), *indented(lines)] if lines else []


def _facts(result: Result, width: int | None) -> Iterator[list[Cell]]:
    status, reason, ended = result["status"], result["reason"], result["finished_at"]
    used = layout.tokens(result["input_tokens"], result["output_tokens"])
    gap = "" if result["usage_complete"] else "some calls reported none"
    facts: dict[str, Cell] = {
        "job": Span(result["custom_id"], "bold"),
        "variant": result["variant"],
        "batch": result["batch"],
        "status": Span(f"{status}, {reason}" if reason else status, STATUSES[status]),
        "doubts": ", ".join(result["doubts"]),
        "model": f"{result['model']}, on endpoint {result['endpoint']}",
        "usage": "; ".join(filter(None, [used, layout.money(result["cost_usd"]), gap])),
        "reused from": result["reused_from"] or "",
        "ended": f"{ended:%Y-%m-%d %H:%M:%S} UTC" if ended else "",
        "metadata": _excerpt(result["metadata"], width and 200) if result["metadata"] else "",
    }
    return ([Span(name, "dim"), value] for name, value in facts.items() if value)


def _request(request: dict[str, Any], width: int | None) -> list[Line]:
    from batchrunner.api.terms import conversation

    settings = [pair for pair in request.items() if pair[0] not in ("model", "messages", "native")]
    return [
        [Span(f"{name}: ", "dim"), _excerpt(value, width)]
        for name, value in [*conversation(request), *settings]
    ]


def _calls(calls: Sequence[CallReport], width: int | None) -> list[Line]:
    if not calls:
        return []
    retried = calls[-1].attempt > 1
    rows: list[list[Cell]] = [
        [
            str(call.seq),
            str(call.attempt) if retried else "",
            call.kind
            + (f" by {call.method}" if call.method else "")
            + " (late)" * call.late
            + " (missed)" * call.missed,
            Span(call.outcome, "good" if call.outcome in _WHOLE else "doubt"),
            call.finish_reason or "",
            "" if call.http_status in (None, 200) else str(call.http_status),
            *(
                "" if number is None else f"{number:,}"
                for number in (call.input_tokens, call.output_tokens, call.max_tokens)
            ),
            layout.money(call.cost_usd),
            "" if call.duration_ms is None else f"{call.duration_ms / 1000:,.2f}s",
        ]
        for call in calls
    ]
    titles = "#,attempt,kind,outcome,finish,HTTP,in,out,limit,cost,time".split(",")
    head, *body = table(rows, head=titles, right=[0, 1, *range(5, len(titles))])
    lines = [head]
    for call, line in zip(calls, body, strict=True):
        lines += [line, *indented(_evidence(call, width), "     ")]
    return lines


def _evidence(call: CallReport, width: int | None) -> Iterator[Line]:
    notes = [("reused from", call.reused_from), ("error", call.error)]
    for tool in call.tools:
        notes.append(("tool", f"{tool.name} {tool.arguments}"))
        notes.append(("tool error" if tool.is_error else "tool result", tool.result))
    if call.error or not width:
        notes.append(("request id", call.request_id))
    if not width:
        notes += [("model", call.model), ("reasoning", call.reasoning), ("text", call.text)]
    for name, text in notes:
        if text:
            yield joined([Span(f"{name}:", "dim"), _excerpt(text, width)], " ")


def _excerpt(value: Any, width: int | None) -> str:
    import json

    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if width is None or len(text) <= width:
        return text
    return f"{text[:width]}... [{len(text) - width:,} more characters with --full]"
