"""`trimtab node status`."""

import time
from collections import Counter

import click

from trimtab_cli import units
from trimtab_cli.alloc.status import if_available
from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.flags import switch
from trimtab_cli.lookup import choose_node
from trimtab_cli.output import Styled, heading, pairs, say, section, status, table
from trimtab_cli.tables import is_live, print_allocs
from trimtab_cli.view import Pagination, View, with_page_flags, with_view_flags

node_argument = click.argument("typed", metavar="[NODE]", required=False)
self_flag = switch("-self", "own", help="The node of the agent at -address.")

_MIB = 2**20


@command("trimtab node status", "trimtab node status worker-3")
@node_argument
@self_flag
@switch("-short", help="Show only the node's basic information.")
@switch("-stats", help="Show the use of each of the host's cores and disks.")
@switch("-allocs", "with_allocs", help="In the list, count each node's running allocations.")
@switch("-os", "with_os", help="In the list, show each node's operating system.")
@switch("-quiet", help="List only the IDs.")
@with_page_flags
@with_view_flags
def node_status(
    api: ApiClient,
    view: View,
    page: Pagination,
    typed: str | None,
    own: bool,
    short: bool,
    stats: bool,
    with_allocs: bool,
    with_os: bool,
    quiet: bool,
) -> None:
    """List the nodes, or show one with its load and allocations. NODE is a name or an ID."""
    if typed is None and not own:
        nodes = page.read(api, "/nodes", os=with_os)
        if quiet:
            for node in nodes:
                say(node["ID"])
        elif not view.dump(nodes):
            _print_nodes(api, view, nodes, with_allocs, with_os)
        return
    node = choose_node(api, typed, own)
    if view.dump(node):
        return
    _print_overview(node)
    if short:
        return
    allocs = api.get(f"/node/{node['ID']}/allocations")
    ready = node["Status"] == "ready"
    host = if_available(api, "/client/stats", node_id=node["ID"]) if ready else None
    _print_load(node, allocs, host)
    if stats and host:
        _print_host(host)
    print_orphans(view, node)
    section(
        "Events",
        ("Time", "Subsystem", "Message"),
        (
            (view.time(event["Timestamp"]), event["Subsystem"], event["Message"])
            for event in (node.get("Events") or [])[::-1]
        ),
    )
    heading("Allocations")
    print_allocs(view, allocs)
    for title in ("Attributes", "Meta") if view.verbose else ():
        if node.get(title):
            heading(title)
            pairs(sorted(node[title].items()))


def print_orphans(view: View, node: Json) -> None:
    section(
        f"Orphans on {node['Name']}",
        ("ID", "Name", "CPU", "Memory"),
        (
            (view.id(each["ID"]), each["Name"], f"{each['CPU']} MHz", f"{each['MemoryMB']} MiB")
            for each in node.get("Orphans") or ()
        ),
    )


def _print_nodes(
    api: ApiClient, view: View, nodes: list[Json], with_allocs: bool, with_os: bool
) -> None:
    nodes = sorted(nodes, key=lambda node: (node["Datacenter"], node["Name"]))
    columns: dict[str, list[object]] = {
        "ID": [view.id(node["ID"]) for node in nodes],
        "Node Pool": [node.get("NodePool") for node in nodes],
        "DC": [node["Datacenter"] for node in nodes],
        "Name": [node["Name"] for node in nodes],
        "Class": [node["NodeClass"] for node in nodes],
    }
    if with_os:
        columns["OS"] = [(node.get("Attributes") or {}).get("os.name") for node in nodes]
    if view.verbose:
        columns["Address"] = [node["Address"] for node in nodes]
        columns["Version"] = [node["Version"] for node in nodes]
    columns["Drain"] = [Styled("true", "yellow") if node["Drain"] else False for node in nodes]
    columns["Eligibility"] = [status(node["SchedulingEligibility"]) for node in nodes]
    columns["Status"] = [status(node["Status"]) for node in nodes]
    if with_allocs:
        allocs = api.get("/allocations", namespace="*", task_states="false")
        running = Counter(each["NodeID"] for each in allocs if each["ClientStatus"] == "running")
        columns["Running Allocs"] = [running[node["ID"]] for node in nodes]
    table(list(columns), zip(*columns.values(), strict=True), empty="No nodes")


def _print_overview(node: Json) -> None:
    drivers = [
        name if driver["Healthy"] else f"{name} (unhealthy: {driver['HealthDescription']})"
        for name, driver in sorted((node.get("Drivers") or {}).items())
        if driver["Detected"]
    ]
    pairs(
        [
            ("ID", node["ID"]),
            ("Name", node["Name"]),
            ("Node Pool", node.get("NodePool")),
            ("Class", node["NodeClass"] or None),
            ("DC", node["Datacenter"]),
            ("Status", status(node["Status"])),
            ("Eligibility", status(node["SchedulingEligibility"])),
            ("Drain", _drain(node.get("DrainStrategy"))),
            *(("Drain Waits For", blocker) for blocker in node.get("DrainBlockers") or ()),
            ("Drivers", ", ".join(drivers) or "none"),
            ("Host Volumes", ", ".join(sorted(node.get("HostVolumes") or ())) or None),
        ]
    )


def _drain(strategy: Json | None) -> object:
    if not strategy:
        return False
    deadline = units.epoch_seconds(strategy.get("ForceDeadline"))
    until = f"deadline {units.relative(deadline, time.time())}" if deadline else "no deadline"
    return Styled(f"true; {'forced' if strategy['Deadline'] < 0 else until}", "yellow")


def _print_load(node: Json, allocs: list[Json], host: Json | None) -> None:
    total, reserved = node["NodeResources"], node.get("ReservedResources") or {}
    rows = []
    for title, kind, field, used_field, unit in (
        ("CPU", "Cpu", "CpuShares", "CPU", "MHz"),
        ("Memory", "Memory", "MemoryMB", "MemoryMB", "MiB"),
        ("Disk", "Disk", "DiskMB", "DiskMB", "MiB"),
    ):
        capacity = total[kind][field] - (reserved.get(kind) or {}).get(field, 0)
        used = sum(alloc["Resources"][used_field] for alloc in allocs if is_live(alloc))
        used += sum(orphan.get(used_field, 0) for orphan in node.get("Orphans") or ())
        rows.append(
            (f"{title} allocated", units.bar(used, capacity), f"{used} of {capacity} {unit}")
        )
    if host:
        used, capacity = round(host.get("CPUTicksConsumed", 0)), total["Cpu"]["CpuShares"]
        rows.append(("CPU in use", units.bar(used, capacity), f"{used} of {capacity} MHz"))
        used, capacity = host["Memory"]["Used"] // _MIB, host["Memory"]["Total"] // _MIB
        rows.append(("Memory in use", units.bar(used, capacity), f"{used} of {capacity} MiB"))
    section("Load", ("Resource", "Share", "Amount"), rows)


def _print_host(host: Json) -> None:
    cores = [
        (core["CPU"], units.bar(100 - core["Idle"], 100), "") for core in host.get("CPU") or ()
    ]
    disks = [
        (
            disk["Mountpoint"],
            units.bar(disk["Used"], disk["Size"]),
            f"{units.size(disk['Used'])} of {units.size(disk['Size'])}",
        )
        for disk in host.get("DiskStats") or ()
    ]
    section(
        f"Host, up for {units.span(host['Uptime'])}", ("Device", "Share", "Amount"), cores + disks
    )
