"""The tables that several commands show."""

from collections.abc import Iterable

from trimtab_cli.api import Json
from trimtab_cli.output import Styled, pairs, section, status, table
from trimtab_cli.view import View

LIVE_STATUSES = ("pending", "running", "unknown")


def is_live(alloc: Json) -> bool:
    """Whether the allocation's tasks may still be running, whatever its desired status."""
    return alloc["ClientStatus"] in LIVE_STATUSES


def is_wanted(alloc: Json) -> bool:
    return alloc["DesiredStatus"] == "run" and is_live(alloc)


def slot_order(alloc: Json) -> tuple[str, int]:
    """Sorts `web.g[2]` before `web.g[10]`."""
    group, _, index = alloc["Name"].removesuffix("]").rpartition("[")
    return group, int(index) if index.isdecimal() else 0


def job_version(alloc: Json) -> int | None:
    version: int | None = alloc.get("JobVersion", (alloc.get("Job") or {}).get("Version"))
    return version


def print_allocs(view: View, allocs: Iterable[Json]) -> None:
    """Print the allocations that should run, in index order, and then the rest, newest first."""
    newest_first = sorted(allocs, key=lambda alloc: -alloc["CreateIndex"])
    ordered = sorted(filter(is_wanted, newest_first), key=slot_order)
    ordered += [alloc for alloc in newest_first if not is_wanted(alloc)]
    table(
        ("ID", "Node ID", "Node", "Name", "Version", "Desired", "Status", "Created", "Modified"),
        (
            (
                view.id(alloc["ID"]),
                view.id(alloc["NodeID"]),
                alloc["NodeName"],
                alloc["Name"],
                job_version(alloc),
                status(alloc["DesiredStatus"]),
                status(alloc["ClientStatus"]),
                view.time(alloc["CreateTime"]),
                view.time(alloc["ModifyTime"]),
            )
            for alloc in ordered
        ),
        empty="No allocations",
    )


def print_evals(view: View, evaluations: Iterable[Json]) -> None:
    table(
        ("ID", "Priority", "Triggered By", "Job ID", "Namespace", "Status", "Unplaced", "Created"),
        (
            (
                view.id(evaluation["ID"]),
                evaluation["Priority"],
                evaluation["TriggeredBy"],
                evaluation["JobID"],
                evaluation["Namespace"],
                status(evaluation["Status"]),
                ", ".join(evaluation.get("FailedTGAllocs") or ()),
                view.time(evaluation.get("CreateTime")),
            )
            for evaluation in evaluations
        ),
        empty="No evaluations",
    )


def print_deployments(view: View, deployments: Iterable[Json]) -> None:
    table(
        ("ID", "Job ID", "Job Version", "Status", "Description"),
        (
            (
                view.id(deployment["ID"]),
                deployment["JobID"],
                deployment["JobVersion"],
                status(deployment["Status"]),
                deployment["StatusDescription"],
            )
            for deployment in sorted(deployments, key=lambda each: -each["CreateIndex"])
        ),
        empty="No deployments",
    )


def print_deployment(view: View, deployment: Json) -> None:
    pairs(
        [
            ("ID", view.id(deployment["ID"])),
            ("Job ID", deployment["JobID"]),
            ("Job Version", deployment["JobVersion"]),
            ("Status", status(deployment["Status"])),
            ("Description", deployment["StatusDescription"]),
        ]
    )
    running = deployment["Status"] == "running"
    section(
        "Deployed",
        ("Task Group", "Desired", "Canaries", "Placed", "Healthy", "Unhealthy", "Deadline"),
        (
            (
                name,
                group["DesiredTotal"],
                _canaries(group),
                group["PlacedAllocs"],
                group["HealthyAllocs"],
                highlight_nonzero(group["UnhealthyAllocs"]),
                view.time(group.get("RequireProgressBy")) if running else "",
            )
            for name, group in sorted((deployment["TaskGroups"] or {}).items())
        ),
    )


def highlight_nonzero(number: int, colour: str = "red") -> Styled:
    """Return `number` as text, in `colour` unless it is zero."""
    return Styled(str(number), colour if number else "")


def _canaries(group: Json) -> str:
    if not group["DesiredCanaries"]:
        return ""
    return f"{group['DesiredCanaries']} ({'promoted' if group['Promoted'] else 'not promoted'})"
