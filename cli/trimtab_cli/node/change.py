"""`trimtab node eligibility`, `meta`, `orphans` and `purge`."""

import click

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.flags import Pair, flag, switch
from trimtab_cli.inputs import confirm
from trimtab_cli.lookup import choose_node, find_node
from trimtab_cli.node import orphan_disks
from trimtab_cli.node.status import node_argument, print_orphans, self_flag
from trimtab_cli.output import heading, pairs, say
from trimtab_cli.units import count
from trimtab_cli.view import View, with_view_flags

_node_id_flag = flag(
    "-node-id", "typed", metavar="NODE", help="A name or an ID; by default, the agent at -address."
)


@command("trimtab node eligibility -disable worker-3")
@node_argument
@switch("-enable", help="Allow new allocations on the node.")
@switch("-disable", help="Place no new allocations there. Existing ones keep running.")
@self_flag
def eligibility(api: ApiClient, typed: str | None, enable: bool, disable: bool, own: bool) -> None:
    """Set whether a node is eligible for new allocations."""
    if enable == disable:
        raise click.UsageError("Give either -enable or -disable.")
    node = choose_node(api, typed, own)
    state = "eligible" if enable else "ineligible"
    api.put(f"/node/{node['ID']}/eligibility", {"NodeID": node["ID"], "Eligibility": state})
    say(f"Node {node['Name']} is {state} for new work")


@command("trimtab node meta apply -node-id=worker-3 -unset=canary rack=r2")
@click.argument("values", metavar="[KEY=VALUE]...", nargs=-1, type=Pair())
@_node_id_flag
@flag("-unset", metavar="KEY,...", multiple=True, help="Remove these keys.")
def meta_apply(
    api: ApiClient, values: tuple[tuple[str, str], ...], typed: str | None, unset: tuple[str, ...]
) -> None:
    """Change a node's meta. Allocations whose constraints no longer match are moved away."""
    removed = [key.strip() for keys in unset for key in keys.split(",") if key.strip()]
    meta = {**dict.fromkeys(removed), **dict(values)}
    if not meta:
        raise click.UsageError("Give a KEY=VALUE or -unset.")
    node = choose_node(api, typed, typed is None)
    api.post("/client/metadata", {"NodeID": node["ID"], "Meta": meta})
    say(f"Changed {count(len(meta), 'meta key')} of node {node['Name']}")


@command("trimtab node meta read -node-id=worker-3")
@_node_id_flag
@with_view_flags
def meta_read(api: ApiClient, view: View, typed: str | None) -> None:
    """Show a node's meta, and which of it was set at run time."""
    node = choose_node(api, typed, typed is None)
    meta = api.get("/client/metadata", node_id=node["ID"])
    if view.dump(meta):
        return
    say(f"Node {node['Name']} has {count(len(meta['Meta'] or ()), 'meta key')}")
    for title, key in (
        ("All", "Meta"),
        ("Set at run time", "Dynamic"),
        ("From its config", "Static"),
    ):
        if entries := sorted((meta.get(key) or {}).items()):
            heading(title)
            pairs((name, "(unset)" if value is None else value) for name, value in entries)


@command(
    "trimtab node orphans",
    "trimtab node orphans -stop worker-3",
    "trimtab node orphans -delete-disk=3f25be9a worker-3",
)
@node_argument
@switch("-stop", help="Stop the orphans. Their sticky disks are kept.")
@switch("-disks", help="List the sticky disks of orphans that have ended.")
@flag("-delete-disk", metavar="ID", help="Delete one of those disks, with its data.")
@self_flag
@with_view_flags
def orphans(
    api: ApiClient,
    view: View,
    typed: str | None,
    stop: bool,
    own: bool,
    disks: bool,
    delete_disk: str | None,
) -> None:
    """List running allocations that the server has no record of, on one node or on all.

    Agents keep their tasks when the server is wiped or restored. These orphans use capacity
    until they are stopped.
    """
    if stop + disks + (delete_disk is not None) > 1:
        raise click.UsageError("Give only one of -stop, -disks and -delete-disk.")
    nodes: list[Json]
    if typed is None and not own:
        nodes = [api.get(f"/node/{stub['ID']}") for stub in api.get("/nodes")]
    else:
        nodes = [choose_node(api, typed, own)]
    if disks or delete_disk is not None:
        # A node that was asked for by name gives an error if it is down.
        reachable = [node for node in nodes if typed or own or node["Status"] == "ready"]
        if delete_disk is None:
            orphan_disks.show(api, view, reachable)
        else:
            orphan_disks.delete(api, reachable, delete_disk)
        return
    nodes = [node for node in nodes if node.get("Orphans")]
    found = [
        {**orphan, "NodeID": node["ID"], "NodeName": node["Name"]}
        for node in nodes
        for orphan in node["Orphans"]
    ]
    if stop:
        for node in nodes:
            api.delete(f"/node/{node['ID']}/orphans")
    if view.dump(found):
        return
    total = f"{count(len(found), 'orphan')} on {count(len(nodes), 'node')}"
    say("No orphans" if not found else f"Stopping {total}" if stop else f"{total}; -stop ends them")
    for node in nodes:
        print_orphans(view, node)


@command("trimtab node purge worker-3")
@click.argument("typed", metavar="NODE")
@switch("-yes", help="Do not ask for confirmation when the node is not down.")
def purge(api: ApiClient, typed: str, yes: bool) -> None:
    """Remove a node that is permanently gone, and replace its allocations at once."""
    node = find_node(api, typed)
    if node["Status"] != "down" and not yes:
        confirm(f"Node {node['Name']} is {node['Status']}, and may still run work. Purge it?")
    api.put(f"/node/{node['ID']}/purge")
    say(f"Node {node['Name']} purged")
