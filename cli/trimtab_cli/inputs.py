"""What a command reads from its user: files, standard input and answers."""

import sys
from pathlib import Path

import click

from trimtab_cli.errors import CliError
from trimtab_cli.output import styled
from trimtab_shared.limited_files import read_limited


def read_bytes(path: str) -> bytes:
    """A file's content; `-` is standard input."""
    try:
        return read_limited(sys.stdin.buffer if path == "-" else Path(path))
    except OSError as error:
        raise CliError(f"Cannot read {file_name(path)}: {error.strerror}.") from None


def read_text(path: str) -> str:
    try:
        return read_bytes(path).decode()
    except UnicodeDecodeError as error:
        raise CliError(f"{file_name(path)} is not UTF-8 text: see byte {error.start}.") from None


def file_name(path: str) -> str:
    return "<stdin>" if path == "-" else path


def confirm(question: str) -> None:
    """Ask a yes-or-no question, and raise CliError unless the answer is yes."""
    click.echo(f"{styled(question).text} [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline()
    if not answer:
        click.echo(err=True)
        raise CliError("No answer on standard input. Pass -yes to skip the question.")
    if answer.strip().lower() not in ("y", "yes"):
        raise CliError("Cancelled.")
