"""Prints the man page, trimtab(1), made from the command line's own help."""

import inspect
from collections.abc import Iterator

import click
from reference import all_commands

from trimtab_cli.main import cli
from trimtab_shared import __version__

OPENING = rf""".TH TRIMTAB 1 "" "trimtab {__version__}" "User Commands"
.nh
.ad l
.SH NAME
trimtab \- run containers on a fleet of hosts, and keep them well placed
.SH SYNOPSIS
.B trimtab
.I COMMAND
.RI [ FLAGS "] [" ARGUMENTS ]
.SH DESCRIPTION
One program is the server, the agent and the command line.
A flag is written \-flag or \-\-flag, with its value after a space or "=".
An ID may be shortened to a prefix.
.SH GENERAL FLAGS
Every command that talks to a server takes these.
If a TRIMTAB_ variable is not set, the NOMAD_ variable of the same name is used."""
CLOSING = """.SH SEE ALSO
The manual, which begins with /usr/share/doc/trimtab/README.md."""


def man_page() -> str:
    contexts = list(all_commands(click.Context(cli, info_name="trimtab", **cli.context_settings)))
    general = next(ctx for ctx in contexts if ctx.command_path == "trimtab why")
    lines = [OPENING, *_flags(general, general=True), ".SH COMMANDS"]
    short_forms = [".SH SHORT FORMS"]
    names: dict[click.Command, str] = {}
    for ctx in contexts:
        if (name := names.setdefault(ctx.command, ctx.command_path)) == ctx.command_path:
            lines += _command(ctx)
        else:
            short_forms += [".TP", _bold(ctx.command_path), _text(name)]
    return "\n".join([*lines, *short_forms, CLOSING, ""])


def _command(ctx: click.Context) -> Iterator[str]:
    command = ctx.command
    yield ".SS"
    yield _text(" ".join([ctx.command_path, *command.collect_usage_pieces(ctx)]))
    for number, paragraph in enumerate(inspect.cleandoc(command.help or "").split("\n\n")):
        if number:
            yield ".PP"
        # To click, a backspace means that the paragraph's lines stay as they are.
        is_literal, lines = paragraph.startswith("\b"), paragraph.lstrip("\b\n").splitlines()
        yield from _literal(lines) if is_literal else map(_text, lines)
    yield from _flags(ctx, general=False)
    if examples := (command.epilog or "").splitlines()[1:]:
        yield from (".PP", *_literal(examples))


def _flags(ctx: click.Context, *, general: bool) -> Iterator[str]:
    shared = getattr(ctx.command, "general_flags", ())
    for option in ctx.command.params:
        is_shown = isinstance(option, click.Option) and (option in shared) == general
        if is_shown and (record := option.get_help_record(ctx)):
            yield from (".TP", _bold(record[0]), _text(record[1]))


def _literal(lines: list[str]) -> list[str]:
    return [".nf", *map(_text, lines), ".fi"]


def _bold(text: str) -> str:
    return rf"\fB{_text(text)}\fR"


def _text(line: str) -> str:
    """Escapes a line, so that none of it is taken for markup and it can be copied as it is."""
    escapes = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "^": r"\(ha"}
    return r"\&" + line.translate(str.maketrans(escapes))


if __name__ == "__main__":
    print(man_page(), end="")
