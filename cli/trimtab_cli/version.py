"""`trimtab version`."""

import click

from trimtab_cli.command import command
from trimtab_cli.flags import switch
from trimtab_cli.output import print_json
from trimtab_shared import __version__


@command("trimtab version", connects=False)
@switch("-json", "as_json", help="Print JSON.")
def version(as_json: bool) -> None:
    """Print trimtab's version."""
    if as_json:
        print_json({"Version": __version__})
    else:
        click.echo(f"trimtab v{__version__}")
