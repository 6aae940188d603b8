"""`trimtab alloc status`."""

from typing import Any

import click

from trimtab_cli import units
from trimtab_cli.alloc.choose import tasks_of
from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.errors import RequestRefused, ServerUnreachable
from trimtab_cli.flags import switch
from trimtab_cli.lookup import find_alloc
from trimtab_cli.output import Styled, heading, pairs, say, section, status, table
from trimtab_cli.tables import job_version, print_allocs
from trimtab_cli.view import View, with_view_flags


@command("trimtab alloc status 8ba85cef")
@click.argument("typed", metavar="[ALLOCATION]", required=False)
@switch("-short", help="Show a line for each task, without its events.")
@switch("-stats", help="Show detailed CPU and memory statistics for each task.")
@with_view_flags
def alloc_status(api: ApiClient, view: View, typed: str | None, short: bool, stats: bool) -> None:
    """List the allocations, or show one with its tasks and their events."""
    if typed is None:
        allocs = api.get("/allocations")
        if not view.dump(allocs):
            print_allocs(view, allocs)
        return
    api, alloc = find_alloc(api, typed)
    if view.dump(alloc):
        return
    _print_overview(api, view, alloc)
    _print_ports(alloc)
    states = alloc.get("TaskStates") or {}
    if short:
        section("Tasks", ("Name", "State", "Last Event", "Time"), _task_rows(view, states))
        return
    checks = usage = None
    if alloc["ClientStatus"] == "running":
        checks = if_available(api, f"/client/allocation/{alloc['ID']}/checks")
        usage = if_available(api, f"/client/allocation/{alloc['ID']}/stats")
    section(
        "Checks",
        ("Service", "Check", "Status", "Output"),
        (
            (each["Service"], each["Check"], status(each["Status"]), each["Output"].strip()[:80])
            for each in (checks or {}).values()
        ),
    )
    for task in tasks_of(alloc):
        measured = (((usage or {}).get("Tasks") or {}).get(task["Name"]) or {}).get("ResourceUsage")
        _print_task(view, alloc, task, measured or {}, stats)


def if_available(api: ApiClient, path: str, **query: object) -> Any:
    """GET `path`, or return None on an error, so that the caller can still show the rest."""
    try:
        return api.get(path, **query)
    except (RequestRefused, ServerUnreachable):
        return None


def _print_overview(api: ApiClient, view: View, alloc: Json) -> None:
    deployment = alloc.get("DeploymentStatus") or {}
    health = {True: "healthy", False: "unhealthy", None: "pending"}[deployment.get("Healthy")]
    reschedules = len((alloc.get("RescheduleTracker") or {}).get("Events") or ())
    pairs(
        [
            ("ID", alloc["ID"]),
            ("Name", alloc["Name"]),
            ("Namespace", alloc["Namespace"]),
            ("Job ID", alloc["JobID"]),
            ("Job Version", job_version(alloc)),
            ("Node ID", view.id(alloc["NodeID"])),
            ("Node Name", alloc["NodeName"]),
            ("Eval ID", view.id(alloc.get("EvalID")) or None),
            ("Client Status", status(alloc["ClientStatus"])),
            ("Client Description", alloc.get("ClientDescription") or None),
            ("Desired Status", status(alloc["DesiredStatus"])),
            ("Desired Description", alloc.get("DesiredDescription") or None),
            ("Move Reason", alloc.get("MoveReason") or None),
            ("Evicted By", _describe(api, view, alloc.get("PreemptedByAllocation"))),
            ("Evicted", ", ".join(map(view.id, alloc.get("PreemptedAllocations") or ())) or None),
            ("Replaces", _describe(api, view, alloc.get("PreviousAllocation"))),
            ("Replaced By", _describe(api, view, alloc.get("NextAllocation"))),
            ("Reschedules", reschedules or None),
            ("Next Attempt", view.time(_next_attempt(api, alloc)) or None),
            ("Deployment ID", view.id(alloc.get("DeploymentID")) or None),
            ("Deployment Health", status(health) if alloc.get("DeploymentID") else None),
            ("Canary", deployment.get("Canary") or None),
            ("Created", view.time(alloc["CreateTime"])),
            ("Modified", view.time(alloc["ModifyTime"])),
        ]
    )


def _next_attempt(api: ApiClient, alloc: Json) -> str | None:
    if not alloc.get("FollowupEvalID") or alloc.get("NextAllocation"):
        return None
    return (if_available(api, f"/evaluation/{alloc['FollowupEvalID']}") or {}).get("WaitUntil")


def _describe(api: ApiClient, view: View, alloc_id: str | None) -> str | None:
    if not alloc_id:
        return None
    other = if_available(api, f"/allocation/{alloc_id}")
    return view.id(alloc_id) + (f" ({other['Name']} on {other['NodeName']})" if other else "")


def _print_ports(alloc: Json) -> None:
    section(
        "Addresses",
        ("Label", "Address", "Mapped To"),
        (
            (
                port["Label"],
                units.host_port(port["HostIP"], port["Value"]),
                port["To"] if port.get("To", 0) > 0 else "",
            )
            for port in alloc["AllocatedResources"]["Shared"].get("Ports") or ()
        ),
    )


def _task_rows(view: View, states: Json) -> list[tuple[object, ...]]:
    return [
        (name, _state(state), event.get("Type"), view.time(event.get("Time")))
        for name, state in states.items()
        for event in (state.get("Events") or [{}])[-1:]
    ]


def _state(state: Json) -> Styled:
    return Styled("dead (failed)", "red") if state.get("Failed") else status(state["State"])


def _print_task(view: View, alloc: Json, task: Json, measured: Json, all_stats: bool) -> None:
    state = (alloc.get("TaskStates") or {}).get(task["Name"]) or {"State": "pending"}
    given = alloc["AllocatedResources"]["Tasks"][task["Name"]]
    cpu, memory = f"{given['Cpu']['CpuShares']} MHz", f"{given['Memory']['MemoryMB']} MiB"
    if limit := given["Memory"].get("MemoryMaxMB"):
        memory += f", at most {limit} MiB"
    if measured:
        cpu = f"{measured['CpuStats']['TotalTicks']:.0f} of {cpu}"
        used = measured["MemoryStats"].get("RSS") or measured["MemoryStats"].get("Usage") or 0
        memory = f"{units.size(used)} of {memory}"
    lifecycle = task.get("Lifecycle") or {}
    role = lifecycle.get("Hook", "") + (" sidecar" if lifecycle.get("Sidecar") else "")
    heading(f'Task "{task["Name"]}"' + (f" ({role})" if role else ""))
    pairs(
        [
            ("State", _state(state)),
            ("Driver", task["Driver"]),
            ("Image", (task.get("Config") or {}).get("image")),
            ("CPU", cpu),
            ("Memory", memory),
            *(_details(measured) if all_stats else ()),
            ("Started", view.time(state.get("StartedAt")) or None),
            ("Finished", view.time(state.get("FinishedAt")) or None),
            ("Restarts", state.get("Restarts", 0)),
        ]
    )
    if events := state.get("Events"):
        say()
        table(
            ("Time", "Event", "Description"),
            (
                (view.time(each["Time"]), each["Type"], each["DisplayMessage"])
                for each in events[::-1]
            ),
        )


def _details(measured: Json) -> list[tuple[str, object]]:
    rows: list[tuple[str, object]] = []
    for title, key, show in (
        ("CPU", "CpuStats", "{:.4g}".format),
        ("Memory", "MemoryStats", units.size),
    ):
        stats = measured.get(key) or {}
        for name in stats.get("Measured") or ():
            rows.append((f"{title} {name}", show(stats.get(name.replace(" ", ""), 0))))
    return rows
