"""`trimtab node drain`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import click

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.errors import CliError, RequestRefused
from trimtab_cli.flags import Duration, Pair, flag, switch
from trimtab_cli.inputs import confirm
from trimtab_cli.lookup import choose_node
from trimtab_cli.moves import qualified
from trimtab_cli.node.status import node_argument, self_flag
from trimtab_cli.output import Bar, Styled, say
from trimtab_cli.progress import Progress
from trimtab_cli.tables import is_live, slot_order
from trimtab_cli.units import SECOND, count, span
from trimtab_shared.command_lines import command_line

_DEFAULT_DEADLINE = 3600 * SECOND
# Two values of the API's deadline that are not lengths of time.
_AT_ONCE = -1
_NEVER = 0
_EXIT_NOT_REPLACED = 2  # the exit code if the drain stopped work that has no replacement
_PURGED = "Node {} was purged, or has left, so its tasks may still run there."


@command(
    "trimtab node drain -enable -deadline=10m worker-3",
    "trimtab node drain -enable -self -yes",
    "trimtab node drain -disable worker-3",
)
@node_argument
@switch("-enable", help="Start the drain.")
@switch("-disable", help="Cancel the drain.")
@switch("-monitor", help="Follow a drain that was started earlier.")
@switch("-dry-run", help="List the restarts and outages that a drain would cause, and do nothing.")
@self_flag
@flag(
    "-deadline",
    metavar="DURATION",
    type=Duration(),
    help="Stop the allocations that remain after this long; 1h by default.",
)
@switch("-no-deadline", help="Wait without limit for allocations that cannot be moved.")
@switch("-force", help="Stop all allocations now, without waiting for replacements.")
@switch("-ignore-system", help="Leave system jobs running. Otherwise they stop last.")
@switch("-keep-ineligible", help="With -disable: keep the node ineligible.")
@switch("-detach", help="Return as soon as the drain has started.")
@flag("-m", "message", metavar="TEXT", help="A message to store with the drain.")
@flag(
    "-meta",
    metavar="KEY=VALUE",
    type=Pair(),
    multiple=True,
    help="Metadata to store with the drain. Repeatable.",
)
@switch("-yes", help="Do not ask for confirmation when NODE is an ID prefix.")
def drain(
    api: ApiClient,
    typed: str | None,
    enable: bool,
    disable: bool,
    monitor: bool,
    dry_run: bool,
    own: bool,
    deadline: int | None,
    no_deadline: bool,
    force: bool,
    ignore_system: bool,
    keep_ineligible: bool,
    detach: bool,
    message: str | None,
    meta: tuple[tuple[str, str], ...],
    yes: bool,
) -> int:
    """Move all allocations off a node, and wait until every task there has exited.

    The wait survives a restart of the server. Exits with 0 only when the drain is done, with 1 if
    it was cancelled or the node missed its heartbeats, and with 2 if it had to stop work that has
    no replacement.
    """
    deadlines = (deadline is not None) + no_deadline + force
    for is_wrong, complaint in (
        (
            (enable or dry_run) + disable + monitor != 1,
            "Give one of -enable, -disable and -monitor."
            if not dry_run
            else "-dry-run goes with neither -disable nor -monitor.",
        ),
        (dry_run and force, "-dry-run does not go with -force, which stops everything at once."),
        (deadlines > 1, "Give only one of -deadline, -no-deadline and -force."),
        ((deadlines or ignore_system) and not enable, "Those flags need -enable."),
        (deadline == 0, "-deadline must be above zero. See -force and -no-deadline."),
        (keep_ineligible and monitor, "-keep-ineligible needs -disable."),
        (detach and monitor, "Give -monitor or -detach, not both."),
    ):
        if is_wrong:
            raise click.UsageError(complaint)
    node = choose_node(api, typed, own)
    name = node["Name"]
    if monitor:
        return _follow(api, node)
    if dry_run:
        return _print_plan(api, node)
    if typed not in (None, name, node["ID"]) and not yes:
        confirm(f"{'Drain' if enable else 'Cancel the drain of'} node {name} ({node['ID']})?")
    limit = _AT_ONCE if force else _NEVER if no_deadline else deadline or _DEFAULT_DEADLINE
    note = {"message" if enable else "cancel_message": message} if message else {}
    request = {
        "NodeID": node["ID"],
        "DrainSpec": {"Deadline": limit, "IgnoreSystemJobs": ignore_system} if enable else None,
        "MarkEligible": disable and not keep_ineligible,
        "Meta": {**dict(meta), **note},
    }
    before = _allocs(api, node)
    api.put(f"/node/{node['ID']}/drain", request)
    if disable:
        say(f"Node {name} is not draining, and {'ineligible' if keep_ineligible else 'eligible'}")
        return 0
    words = {_AT_ONCE: "by force", _NEVER: "with no deadline"}
    say(f"Draining node {name} {words.get(limit, f'within {span(limit / SECOND)}')}")
    if detach:
        return 0
    if _is_down(node):
        raise CliError(f"Node {name} is {node['Status']}, so its tasks may still run there.")
    return _follow(api, node, before, ignore_system)


def _print_plan(api: ApiClient, node: Json) -> int:
    allocs = api.get(f"/node/{node['ID']}/drain/plan")["Allocations"]
    say(f"A drain would take {count(len(allocs), 'allocation')} off node {node['Name']}")
    for alloc in allocs:
        name = qualified(alloc["Namespace"], alloc["Name"])
        if stays := alloc["Stays"]:
            say(Styled(f"It would wait for {name}: {stays}", "yellow"))
            continue
        if restarts := alloc["Restarts"]:
            say(f"Moving {name} restarts {', '.join(restarts)}")
        if outages := alloc["Outages"]:
            text = f"Moving {name} leaves {', '.join(outages)} with nothing serving for a time"
            say(Styled(text, "yellow"))
    return 0


def _allocs(api: ApiClient, node: Json) -> list[Json]:
    allocs: list[Json] = api.get(f"/node/{node['ID']}/allocations") or []
    return allocs


def _follow(
    api: ApiClient, node: Json, before: list[Json] | None = None, ignore_system: bool = False
) -> int:
    name = node["Name"]
    interrupt_message = f"The drain goes on. To cancel it: trimtab node drain -disable {node['ID']}"
    leaving = {alloc["ID"] for alloc in before or () if is_live(alloc)}
    began = before is not None
    with Progress(interrupt_message, retry_seconds=math.inf) as progress, _failing_if_purged(name):
        for now in progress.watch(api, f"/node/{node['ID']}"):
            strategy = now["DrainStrategy"]
            ignore_system = strategy["IgnoreSystemJobs"] if strategy else ignore_system
            allocs = progress.with_retries(lambda: _allocs(api, node))
            allocs = [each for each in allocs if not (ignore_system and _is_system(each))]
            leaving |= {alloc["ID"] for alloc in allocs if is_live(alloc)}
            allocs = [alloc for alloc in allocs if alloc["ID"] in leaving]
            began = began or bool(strategy)
            if began:
                _report(progress, now, allocs)
                # The node was purged, and has registered again since the last poll.
                if not now.get("LastDrain"):
                    raise CliError(_PURGED.format(name))
            if failure := _failure(now, allocs):
                raise CliError(failure)
            if not strategy and not any(map(_is_stopping, allocs)):
                break
    if _last_drain(now) != "complete" or now["SchedulingEligibility"] == "eligible":
        say(f"Node {name} is not draining")
    elif down := now["LastDrain"].get("NotReplaced"):
        known = {alloc["ID"]: alloc["Name"] for alloc in _allocs(api, node)}
        down = sorted(known.get(id, id[:8]) for id in down)
        stopped = f"{count(len(down), 'allocation')} stopped with no replacement"
        say(Styled(f"Node {name} is empty, but {stopped}: {', '.join(down)}", "red"))
        say("To learn what a job lacks: trimtab why JOB")
        _print_data_left(api, node)
        return _EXIT_NOT_REPLACED
    else:
        say(Styled(f"Node {name} is drained", "green"))
        _print_data_left(api, node)
    return 0


def _print_data_left(api: ApiClient, node: Json) -> None:
    """Name the data that would be lost with the node, such as that of a stopped job."""
    if node.get("HasOrphanDisks"):
        left = f"Disks of orphans are still on {node['Name']}"
        say(Styled(left, "yellow"), f"; see `trimtab node orphans -disks {node['ID'][:8]}`")
    try:
        claims = api.get("/volumes/claims", namespace="*") or []
    except RequestRefused:  # a token that may drain need not be allowed to list claims
        return
    for claim in claims:
        if claim.get("NodeID") == node["ID"]:
            delete = command_line("volume claim delete", claim["ID"][:8], claim["Namespace"])
            slot = f"{claim['JobID']}.{claim['TaskGroupName']}[{claim['AllocIndex']}]"
            left = f"The data of {slot} ({claim['Data']}) is still on {node['Name']}"
            say(Styled(left, "yellow"), f"; to give it up, run `{delete}`")


@contextmanager
def _failing_if_purged(name: str) -> Iterator[None]:
    try:
        yield
    except RequestRefused as error:
        if error.status != 404:
            raise
        raise CliError(_PURGED.format(name)) from None


def _failure(node: Json, leaving: list[Json]) -> str | None:
    draining = bool(node["DrainStrategy"])
    if not draining and _last_drain(node) == "canceled":
        return f"The drain of node {node['Name']} was cancelled."
    unseen = any(alloc["ClientStatus"] == "lost" or is_live(alloc) for alloc in leaving)
    if _is_down(node) and (draining or unseen):
        return f"Node {node['Name']} missed its heartbeats, so its tasks may still run there."
    return None


def _report(progress: Progress, node: Json, leaving: list[Json]) -> None:
    for alloc in sorted(leaving, key=slot_order):
        if step := _step(alloc):
            progress.on_change(alloc["ID"], f"{alloc['Name']} ({alloc['ID'][:8]}) {step}")
    for blocker in node.get("DrainBlockers") or ():
        progress.on_change(blocker, Styled(f"Waiting: {blocker}", "yellow"))
    if leaving:
        gone = sum(not is_live(alloc) for alloc in leaving)
        note = f"{gone} of {count(len(leaving), 'allocation')} gone"
        progress.bars([Bar(node["Name"], gone, len(leaving), note)])


def _step(alloc: Json) -> str | None:
    if alloc["ClientStatus"] in ("lost", "unknown"):
        return f"is {alloc['ClientStatus']}"
    if not is_live(alloc):
        cause = alloc.get("DesiredDescription")
        return f"has exited: {cause}" if cause else "has exited"
    if _is_stopping(alloc):
        return "is stopping"
    if replacement := alloc.get("NextAllocation"):
        return f"waits for its replacement {replacement[:8]} to be healthy"
    return None


def _last_drain(node: Json) -> str:
    return str((node.get("LastDrain") or {}).get("Status"))


def _is_down(node: Json) -> bool:
    return node["Status"] in ("down", "disconnected")


def _is_stopping(alloc: Json) -> bool:
    return is_live(alloc) and alloc["DesiredStatus"] != "run"


def _is_system(alloc: Json) -> bool:
    return (alloc.get("Job") or {}).get("Type") == "system"
