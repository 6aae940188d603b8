"""`trimtab alloc exec`."""

import sys

import click

from trimtab_cli.alloc.choose import (
    alloc_argument,
    choose_alloc,
    choose_task,
    task_flag,
    with_job_flags,
)
from trimtab_cli.api import ApiClient
from trimtab_cli.command import command
from trimtab_cli.errors import CliError
from trimtab_cli.flags import flag, switch
from trimtab_cli.view import Function


def with_terminal_flags(function: Function) -> Function:
    stdin = switch(
        "-i", "send_input", default=True, help="Forward standard input; -i=false turns this off."
    )
    tty = switch(
        "-t", "tty", default=None, help="Allocate a terminal; the default when run from one."
    )
    escape = flag(
        "-e",
        "escape",
        metavar="CHARACTER",
        default="~",
        help="The escape character; '~' by default, or 'none'. On a terminal, type it and a dot at "
        "the start of a line to disconnect.",
    )
    return stdin(tty(escape(function)))


@command(
    "trimtab alloc exec 8ba85cef /bin/sh",
    "trimtab alloc exec -task=db -job shop psql -c 'select 1'",
    flags_first=True,
)
@alloc_argument
@click.argument("words", metavar="COMMAND...", nargs=-1, required=True)
@task_flag
@with_job_flags
@with_terminal_flags
def exec_command(
    api: ApiClient,
    typed: str,
    words: tuple[str, ...],
    task: str | None,
    by_job: bool,
    group: str | None,
    send_input: bool,
    tty: bool | None,
    escape: str,
) -> int:
    """Run a command inside a task, and exit with its exit code.

    Flags go before the allocation: all that follows it belongs to the command.
    """
    words = words[1:] if words[0] == "--" else words
    if not words:
        raise click.UsageError("Name the command to run.")
    api, alloc = choose_alloc(api, typed, by_job, group)
    return run_in_task(api, alloc["ID"], choose_task(alloc, task), words, send_input, tty, escape)


def run_in_task(
    api: ApiClient,
    alloc_id: str,
    task: str,
    words: tuple[str, ...],
    send_input: bool,
    tty: bool | None,
    escape: str,
) -> int:
    from trimtab_cli.alloc.exec_session import ExecSession

    if escape != "none" and len(escape.encode()) != 1:
        raise click.UsageError("-e takes one ASCII character, or 'none'.")
    if tty is None:
        tty = send_input and sys.stdin.isatty() and sys.stdout.isatty()
    if tty and not (send_input and sys.stdin.isatty()):
        raise CliError("-t needs a terminal on standard input, and -i.")
    session = ExecSession(api, alloc_id, task, words, tty)
    return session.run(send_input, b"" if escape == "none" or not tty else escape.encode())
