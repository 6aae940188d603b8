"""`trimtab top`."""

import shutil
import sys
import time
from collections.abc import Callable, Sequence

import click

from trimtab_cli.api import ApiClient, Json
from trimtab_cli.command import command
from trimtab_cli.flags import flag, switch
from trimtab_cli.moves import qualified
from trimtab_cli.output import Styled, say, table
from trimtab_cli.progress import Progress
from trimtab_cli.units import bar, count
from trimtab_cli.view import View, with_view_flags

_REFRESH_SECONDS = 2
_BAR_WIDTH = 10
_UNKNOWN = Styled("unknown", "dim")
_FIELDS = {"cpu": "CPU", "memory": "MemoryMB"}
_GROUP_HEADER = ("Job", "Group", "Allocs", "CPU MHz", "Of Reserved", "Memory MB", "Of Reserved")
_NODE_HEADER = ("Node", "DC", "CPU Used", "Reserved", "Memory Used", "Reserved", "Pressure", "Hot")


@command("trimtab top", "trimtab top -nodes", "trimtab top -sort=memory -once")
@switch("-nodes", help="List nodes instead of jobs' groups.")
@flag(
    "-sort",
    metavar="cpu|memory",
    type=click.Choice(list(_FIELDS)),
    default="cpu",
    show_default=True,
    help="Put those that use the most of this first.",
)
@switch("-once", help="Print the list and return. A pipe, -json and -t do so too.")
@with_view_flags
def top(api: ApiClient, view: View, nodes: bool, sort: str, once: bool) -> None:
    """Show the CPU and memory in use beside what is reserved, live until Ctrl-C."""
    field = _FIELDS[sort]

    def amount(item: Json) -> float:
        if item[field] is None:
            return -1
        return float(item[field] / (item[f"Capacity{field}"] if nodes else 1))

    def read() -> list[Json]:
        return sorted(api.get("/use/nodes" if nodes else "/use/jobs"), key=amount, reverse=True)

    def show(items: Sequence[Json]) -> None:
        if nodes:
            table(_NODE_HEADER, map(_node_row, items), "No node is ready")
        else:
            table(_GROUP_HEADER, map(_group_row, items), "Nothing is running")

    if view.dump(items := read()):
        return
    if once or not sys.stdout.isatty():
        show(items)
    else:
        _keep_showing(items, read, show)


def _keep_showing(
    items: list[Json], read: Callable[[], list[Json]], show: Callable[[Sequence[Json]], None]
) -> None:
    progress = Progress("")
    try:
        while True:
            fit = max(shutil.get_terminal_size().lines - 3, 1)
            click.clear()
            show(items[:fit])
            if len(items) > fit:
                say(Styled(f"{count(len(items) - fit, 'more row')}; -once lists them all", "dim"))
            time.sleep(_REFRESH_SECONDS)
            items = progress.with_retries(read)
    except KeyboardInterrupt:
        say()


def _group_row(group: Json) -> list[object]:
    measured, unknown = group["Measured"], group["Unknown"]
    row: list[object] = [qualified(group["Namespace"], group["JobID"]), group["Group"]]
    row.append(f"{measured} of {measured + unknown}" if unknown else measured)
    for field in _FIELDS.values():
        used, reserved = group[field], group[f"Reserved{field}"]
        if used is None:
            row += [_UNKNOWN, ""]
        else:
            share = bar(used, reserved, _BAR_WIDTH) if reserved else ""
            row += [f"{used:.0f}/{reserved:.0f}", Styled(share, "yellow" * (used > reserved))]
    return row


def _node_row(node: Json) -> list[object]:
    row: list[object] = [node["Name"], node["Datacenter"]]
    for field in _FIELDS.values():
        used, capacity = node[field], node[f"Capacity{field}"]
        row.append(_UNKNOWN if used is None else bar(used, capacity, _BAR_WIDTH))
        row.append(f"{node[f'Reserved{field}'] / capacity:.0%}")
    waits = (f"{name} {share:.0f}%" for name, share in node["Pressure"].items() if share >= 1)
    return [*row, ", ".join(waits), Styled("hot" * node["Hot"], "red")]
