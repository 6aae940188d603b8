"""`trimtab rebalance`."""

from collections import Counter

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.errors import CliError
from trimtab_cli.flags import flag, switch
from trimtab_cli.lookup import find_job
from trimtab_cli.moves import print_moves, qualified
from trimtab_cli.output import Bar, Styled, say, section, status
from trimtab_cli.progress import Progress
from trimtab_cli.units import bar, count
from trimtab_cli.view import View, with_view_flags

_ROUTE = "/operator/rebalance"
_MAX_NODES = 40
_BAR_WIDTH = 10


@command("trimtab rebalance -dry-run", "trimtab rebalance -job=web")
@switch("-dry-run", help="Show the moves, and make none.")
@flag("-job", "typed", metavar="ID", help="Move only this job's allocations.")
@switch("-detach", help="Start the moves and return. -json and -t do so too.")
@with_view_flags
def rebalance(api: ApiClient, view: View, dry_run: bool, typed: str | None, detach: bool) -> int:
    """Move allocations to nodes where they are better placed, without downtime.

    Exits with 1 if a move failed, or the pass ended before all planned moves were made.
    """
    job_id = ""
    if typed is not None:
        api, job = find_job(api, typed)
        job_id = job["ID"]
    plan = api.post(_ROUTE, {"DryRun": dry_run, "JobID": job_id})
    if view.dump(plan):
        return 0
    _print_plan(plan, view.verbose)
    # The plan leaves out moves that had begun already.
    if not plan["Moves"] and (dry_run or not api.get(_ROUTE)["Running"]):
        return 0
    say()
    if dry_run:
        say("Nothing was moved. Leave out -dry-run to make these moves.")
    return 0 if dry_run or detach else _follow(api)


def _print_plan(plan: Json, all_nodes: bool) -> None:
    moves = plan["Moves"] or ()
    say(f"{count(len(moves), 'move')} planned" if moves else "Nothing to move")
    print_moves("Moves", moves)
    nodes = sorted(plan["Nodes"] or (), key=lambda node: (node["Datacenter"], node["Name"]))
    shown = nodes
    if len(nodes) > _MAX_NODES and not all_nodes:
        touched = {move[end] for move in moves for end in ("Source", "Destination")}
        shown = [node for node in nodes if node["Name"] in touched or node.get("Hot")]
    times = ("Before", "After") if moves else ("Before",)
    measured = any(node.get("UsedCPUBefore") is not None for node in nodes)
    section(
        "Load, before → after" if moves else "Load",
        ("Node", "DC", "Allocs", "CPU", "Memory", *("CPU Used", "Memory Used") * measured),
        ((*_load(node, times), *_use(node, times) * measured) for node in shown),
    )
    if len(shown) < len(nodes):
        say(f"{count(len(nodes) - len(shown), 'node')} with no change; -verbose lists them")
    section(
        "Not moved",
        ("Job", "Group", "Count", "Why"),
        (
            (qualified(stay["Namespace"], stay["JobID"]), stay["Group"], stay["Count"], stay["Why"])
            for stay in plan["Stays"] or ()
        ),
    )


def _load(node: Json, times: tuple[str, ...]) -> tuple[object, ...]:
    return (
        Styled(f"{node['Name']} (hot)", "red") if node.get("Hot") else node["Name"],
        node["Datacenter"],
        " → ".join(str(node[f"Allocations{time}"]) for time in times),
        *(
            " → ".join(bar(node[f"{kind}{time}"], 1, _BAR_WIDTH) for time in times)
            for kind in ("CPU", "Memory")
        ),
    )


def _use(node: Json, times: tuple[str, ...]) -> tuple[str, ...]:
    if node.get("UsedCPUBefore") is None:
        return "unknown", "unknown"
    return tuple(
        " → ".join(f"{node[f'Used{kind}{time}']:.0%}" for time in times)
        for kind in ("CPU", "Memory")
    )


def _follow(api: ApiClient) -> int:
    with Progress("Stopped monitoring. The moves continue.") as progress:
        started = None
        for state in progress.watch(api, _ROUTE):
            started = started or state["Started"]
            if not started or state["Started"] != started:
                raise CliError(
                    "The server restarted, or began another pass. Moves under way go on; "
                    "'trimtab rebalance -dry-run' shows what is left."
                )
            _report(progress, state)
            if not state["Running"]:
                break
    statuses = [move["Status"] for move in state["Moves"]]
    done = statuses.count("done")
    # A cancelled move that is not the last was superseded by a newer plan, and is no failure.
    if "failed" in statuses or statuses[-1:] == ["cancelled"]:
        raise CliError(
            f"{done} of {count(len(statuses), 'move')} made. The other allocations were not moved."
        )
    say(Styled(f"Rebalanced in {count(done, 'move')}", "green"))
    return 0


def _report(progress: Progress, state: Json) -> None:
    for number, move in enumerate(state["Moves"]):
        if move["Status"] != "planned":
            route = f"{move['Name']}: {move['Source']} → {move['Destination']}: "
            progress.on_change(number, route, status(move["Status"]))
    if state["Paused"]:
        progress.on_change("paused", Styled(f"Waiting: {state['Paused']}", "yellow"))
    tally = Counter(move["Status"] for move in state["Moves"])
    done, total = tally["done"], tally.total() - tally["cancelled"]
    progress.bars([Bar("Rebalance", done, total, f"{done} of {total} moved")])
