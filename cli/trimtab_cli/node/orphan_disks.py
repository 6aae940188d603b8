"""`trimtab node orphans -disks` and `-delete-disk`."""

import click

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.errors import CliError
from trimtab_cli.output import say, section
from trimtab_cli.units import count
from trimtab_cli.view import View

SHORT_ID = 8


def show(api: ApiClient, view: View, nodes: list[Json]) -> None:
    disks = _disks_of(api, nodes)
    if view.dump(disks):
        return
    total = f"{count(len(disks), 'disk')} of ended orphans; -delete-disk=ID deletes one"
    say(total if disks else "No disks of ended orphans")
    rows = ((view.id(d["ID"]), d["Name"], d["NodeName"], d["Path"]) for d in disks)
    section("Disks", ("ID", "Name", "Node", "Path"), rows)


def delete(api: ApiClient, nodes: list[Json], prefix: str) -> None:
    if len(prefix) < SHORT_ID:  # a slip must not match some other disk
        raise click.UsageError(f"-delete-disk needs at least {SHORT_ID} characters of an ID.")
    found = [disk for disk in _disks_of(api, nodes) if disk["ID"].startswith(prefix)]
    if len(found) != 1:
        raise CliError(
            f"{len(found) or 'No'} disks of ended orphans match {prefix!r}: "
            "see `trimtab node orphans -disks`"
        )
    (disk,) = found
    api.delete(f"/node/{disk['NodeID']}/orphans/disks/{disk['ID']}")
    say(f"Deleted {disk['Path']} on {disk['NodeName']}")


def _disks_of(api: ApiClient, nodes: list[Json]) -> list[Json]:
    return [
        {**disk, "NodeID": node["ID"], "NodeName": node["Name"]}
        for node in nodes
        for disk in api.get(f"/node/{node['ID']}/orphans/disks")
    ]
