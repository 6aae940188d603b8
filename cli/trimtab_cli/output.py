"""Prints all command output, with control characters escaped so that terminals ignore them."""

import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import click

# Control characters but tab and newline, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Styled(NamedTuple):
    """Text and its style: a colour's name, "bold" or "dim"."""

    text: str
    style: str = ""


class Bar(NamedTuple):
    """One progress bar: `done` of `total` steps, between a label and a note."""

    label: str
    done: int
    total: int
    note: str


_STATUS_STYLES = {
    status: style
    for style, statuses in {
        "green": "running ready complete successful healthy alive eligible success done",
        "yellow": "pending blocked paused initializing ineligible draining degraded unknown "
        "disconnected queued evict waiting deploying starting",
        "red": "failed lost down unhealthy failure failing",
        "dim": "dead stop stopped canceled cancelled",
    }.items()
    for status in statuses.split()
}


def status(text: str) -> Styled:
    """A status, in the colour that its first word calls for."""
    return Styled(text, _STATUS_STYLES.get(text.partition(" ")[0].removesuffix(":"), ""))


def styled(value: object) -> Styled:
    """Convert any value to text, with control characters escaped."""
    if not isinstance(value, Styled):
        text = str(value).lower() if isinstance(value, bool) else "" if value is None else value
        value = Styled(str(text))
    return Styled(_UNSAFE.sub(lambda match: ascii(match[0])[1:-1], value.text), value.style)


def say(*parts: object, err: bool = False, end: str = "\n") -> None:
    click.echo("".join(_paint(styled(part)) for part in parts) + end, nl=False, err=err)


def warn(message: str) -> None:
    say(Styled("Warning: ", "yellow"), message, err=True)


def heading(title: str) -> None:
    say("\n", Styled(title, "bold"))


def pairs(rows: Iterable[tuple[str, object]]) -> None:
    """Print `Name = value` lines. A row whose value is None is left out."""
    for line in _align([(name, "=", value) for name, value in rows if value is not None], " "):
        say(*line)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """Print aligned columns, or the text `empty` when there are no rows."""
    body = [[cell if styled(cell).text else "-" for cell in row] for row in rows]
    if not body and empty:
        say(empty)
        return
    lines = _align([[Styled(name, "bold") for name in header], *body], "  ")
    click.echo("\n".join("".join(map(_paint, line)) for line in lines))


def section(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table under a heading, or nothing when there are no rows."""
    if body := list(rows):
        heading(title)
        table(header, body)


def print_json(value: object) -> None:
    text = json.dumps(value, indent=4, ensure_ascii=False)
    click.echo(_UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def print_text(text: str) -> None:
    """Print text that a program may read: unchanged to a pipe, escaped to a terminal."""
    if sys.stdout.isatty():
        say(text.replace("\r\n", "\n").removesuffix("\n"))
    else:
        click.echo(text.encode(errors="replace"), nl=False)


def _paint(part: Styled) -> str:
    if not part.style or not part.text:
        return part.text
    if part.style in ("bold", "dim"):
        return f"\x1b[{1 if part.style == 'bold' else 2}m{part.text}\x1b[0m"
    return click.style(part.text, fg=part.style)


def _align(rows: Sequence[Sequence[object]], gap: str) -> list[list[Styled]]:
    cells = [[_one_line(styled(cell)) for cell in row] for row in rows]
    widths = [max(_width(cell.text) for cell in column) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        line = []
        for cell, width in zip(row, widths, strict=True):
            line += [cell, Styled(" " * (width - _width(cell.text)) + gap)]
        lines.append(line[:-1])
    return lines


def _one_line(cell: Styled) -> Styled:
    return Styled(cell.text.replace("\n", "\\n").replace("\t", " "), cell.style)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(char) else 2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in text
    )
