"""`trimtab volume create`, `register`, `status` and `delete`."""

import click

from trimtab_cli.api import ApiClient, Json, segment
from trimtab_cli.command import command
from trimtab_cli.errors import CliError
from trimtab_cli.flags import flag, switch
from trimtab_cli.inputs import confirm
from trimtab_cli.lookup import NoMatch, find_node, only
from trimtab_cli.output import pairs, say, section, status, table
from trimtab_cli.view import View, with_view_flags

_file_argument = click.argument("file", metavar="FILE")
_id_flag = flag("-id", "typed", metavar="VOLUME", help="Update this volume.")
_type_flag = flag(
    "-type",
    metavar="host",
    type=click.Choice(["host"]),
    expose_value=False,
    help="For Nomad's scripts: every volume is a host volume.",
)


@command("trimtab volume create data.volume.hcl")
@_file_argument
@_id_flag
@switch("-detach", help="For Nomad's scripts: the volume is ready when the command returns.")
def create(api: ApiClient, file: str, typed: str | None, detach: bool) -> None:
    """Make a directory on a node, as a host volume. A FILE of - is standard input."""
    _submit(api, "create", file, typed)


@command("trimtab volume register data.volume.hcl")
@_file_argument
@_id_flag
def register(api: ApiClient, file: str, typed: str | None) -> None:
    """Offer a path that a node already has as a host volume."""
    _submit(api, "register", file, typed)


def _submit(api: ApiClient, verb: str, file: str, typed: str | None) -> None:
    from trimtab_cli.volume_files import read_volume

    volume = read_volume(file)
    if typed:
        volume["ID"] = _find(api.within(volume.get("Namespace")), typed)["ID"]
    made = api.put(f"/volume/host/{verb}", {"Volume": volume})["Volume"]
    say(f'Volume "{made["Name"]}" is ready on {made["NodeName"]}, with the ID {made["ID"]}')


@command("trimtab volume status", "trimtab volume status data")
@click.argument("typed", metavar="[VOLUME]", required=False)
@flag("-node", metavar="NODE", help="List only this node's volumes.")
@flag("-node-pool", metavar="NAME", help="List only this pool's volumes.")
@_type_flag
@with_view_flags
def volume_status(
    api: ApiClient, view: View, typed: str | None, node: str | None, node_pool: str | None
) -> None:
    """List the dynamic host volumes, or show one, by its name or ID."""
    if typed is not None:
        _show(view, api.get(f"/volume/host/{segment(_find(api, typed)['ID'])}"))
        return
    node_id = find_node(api, node)["ID"] if node else None
    volumes = api.get("/volumes", type="host", node_id=node_id, node_pool=node_pool)
    if not view.dump(volumes):
        rows = (
            (view.id(v["ID"]), v["Name"], v["Namespace"], v["NodeName"], status(v["State"]))
            for v in volumes
        )
        table(("ID", "Name", "Namespace", "Node", "State"), rows, empty="No volumes")


def _show(view: View, volume: Json) -> None:
    if view.dump(volume):
        return
    pairs(
        [
            *((key, volume[key]) for key in ("ID", "Name", "Namespace")),
            ("Plugin", volume["PluginID"] or "none: it was registered"),
            ("Node", volume["NodeName"]),
            ("Host Path", volume["HostPath"]),
            ("State", status(volume["State"])),
        ]
    )
    allocs = volume["Allocations"] or ()
    rows = [(view.id(each["ID"]), each["Name"], status(each["ClientStatus"])) for each in allocs]
    section("Allocations", ("ID", "Name", "Status"), rows)


@command("trimtab volume delete 3f25be9a")
@click.argument("typed", metavar="VOLUME")
@switch("-yes", help="Do not ask for confirmation.")
@_type_flag
def delete(api: ApiClient, typed: str, yes: bool) -> None:
    """Delete a volume that nothing uses or claims, with its files unless it was registered."""
    volume = _find(api, typed)
    if volume["PluginID"] and not yes and typed != volume["ID"]:
        confirm(f'Delete the volume "{volume["Name"]}" on {volume["NodeName"]}, with its files?')
    api.delete(f"/volume/host/{segment(volume['ID'])}")
    say(f"Volume {volume['ID']} deleted")


def _find(api: ApiClient, typed: str) -> Json:
    if not typed:
        raise CliError("The volume's ID is empty.")
    volumes = api.get("/volumes", type="host")
    matches = [each for each in volumes if each["Name"] == typed]
    matches = matches or [each for each in volumes if each["ID"].startswith(typed)]
    if not matches:
        raise NoMatch(f"No volume has the name or ID prefix {typed!r}.")
    return only("volume", typed, matches, lambda each: f"{each['ID']}  {each['NodeName']}")
