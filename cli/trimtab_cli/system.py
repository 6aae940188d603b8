"""`trimtab system`."""

from trimtab_cli.api import ApiClient
from trimtab_cli.command import command
from trimtab_cli.output import say


@command("trimtab system gc")
def gc(api: ApiClient) -> None:
    """Garbage-collect finished jobs, allocations and evaluations, and nodes that are down."""
    api.put("/system/gc")
    say("Garbage collected")
