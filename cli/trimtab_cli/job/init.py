"""`trimtab job init`."""

import re
import shlex
from pathlib import Path

import click

from trimtab_cli.command import command
from trimtab_cli.errors import CliError
from trimtab_cli.flags import switch
from trimtab_cli.output import say

_EXAMPLE = Path(__file__).with_name("example.nomad.hcl")


@command("trimtab job init", "trimtab job init -short web.nomad.hcl", connects=False)
@click.argument("path", metavar="[FILE]", default=_EXAMPLE.name, type=click.Path(readable=False))
@switch("-short", help="Leave out the comments.")
def init(path: str, short: bool) -> None:
    """Write a job file to start from, by default example.nomad.hcl."""
    text = _EXAMPLE.read_text(encoding="utf-8").replace(_EXAMPLE.name, shlex.quote(path))
    if short:
        text = re.sub(r"(?m)^ *#.*\n", "", text).lstrip()
    try:
        with Path(path).open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise CliError(f"{path} exists already, and was left as it is.") from None
    except OSError as error:
        raise CliError(f"Cannot write {path}: {error.strerror}.") from None
    say(f"Wrote {path}. Next: trimtab job run {shlex.quote(path)}")
