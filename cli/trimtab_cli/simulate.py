"""`trimtab simulate`."""

import re
import resource
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trimtab_cli.command import command
from trimtab_cli.errors import CliError
from trimtab_cli.flags import F, Pair, flag, switch
from trimtab_cli.output import say

if TYPE_CHECKING:
    from trimtab_agent.simulate import SimulatedFleet

_SPARE_FILES = 64
_ADDRESS = re.compile(r"([\w.-]+|\[[\w:.%]+\]):[0-9]{1,5}")
_SIZE = re.compile(r"([1-9][0-9]{0,8}):([1-9][0-9]{0,8})")


def _count(name: str, metavar: str, default: int, help: str) -> Callable[[F], F]:
    return flag(
        name, metavar=metavar, type=click.IntRange(1), default=default, show_default=True, help=help
    )


@command(
    "trimtab simulate -servers=127.0.0.1 -nodes=1000 -datacenters=3 -meta=rack=r1,r2",
    connects=False,
)
@flag("-servers", metavar="HOST[:PORT],...", default="127.0.0.1", help="The servers' rpc address.")
@_count("-nodes", "N", 10, "How many nodes.")
@_count("-cpu", "MHZ", 16_000, "Each node's CPU.")
@_count("-memory", "MB", 32_768, "Each node's memory.")
@flag(
    "-shapes",
    metavar="MHZ:MB,...",
    default="",
    help="CPU and memory that the nodes take in turn, in place of -cpu and -memory.",
)
@_count("-datacenters", "N", 1, "Spread the nodes over dc1 to dcN.")
@flag(
    "-meta",
    metavar="KEY=V1,V2...",
    type=Pair(),
    multiple=True,
    help="A meta key, whose values the nodes take in turn. Repeatable.",
)
@switch("-passive", help="Only send heartbeats: allocations stay pending.")
@flag(
    "-use",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Replay tasks' use from a CSV file, which may be gzipped. Its columns are job, "
    "cpu_percent and memory_percent, the last two as percentages of what a task reserves.",
)
@_count("-use-step", "SECONDS", 300, "How long each of a job's rows in -use lasts.")
@flag("-region", metavar="NAME", default="global", help="The servers' region.")
@flag("-join-token", metavar="SECRET", default="", help="The servers' join_token.")
def simulate(
    servers: str,
    cpu: int,
    memory: int,
    shapes: str,
    meta: tuple[tuple[str, str], ...],
    use: Path | None,
    use_step: int,
    **rest: Any,
) -> None:
    """Join simulated nodes to a cluster, until Ctrl-C.

    They report their allocations as running, but run nothing. The scheduler places real jobs on
    them, so use a cluster that is meant for tests. Each SIGUSR1 completes the batch allocation
    that has run longest. With -use, a job that the file does not name gets the rows of other jobs.
    """
    import uvloop

    from trimtab_agent.replayed_use import ReplayedUse, read_series
    from trimtab_agent.simulate import SimulatedFleet
    from trimtab_shared.config.kinds import with_port
    from trimtab_shared.config.root import Ports

    addresses = [with_port(each.strip(), Ports().rpc) for each in servers.split(",")]
    if not all(_ADDRESS.fullmatch(address) for address in addresses):
        raise click.UsageError(f"-servers takes HOST or HOST:PORT, not {servers!r}.")
    values = {key: listed.split(",") for key, listed in meta}
    sizes = [_parse_size(each) for each in shapes.split(",")] if shapes else [(cpu, memory)]
    try:
        replayed = ReplayedUse(read_series(use), use_step) if use else None
    except (OSError, ValueError) as error:
        raise CliError(f"Cannot replay {use}: {error}") from None
    fleet = SimulatedFleet(servers=addresses, shapes=sizes, meta=values, use=replayed, **rest)
    _allow_open_files(fleet.nodes + _SPARE_FILES)
    uvloop.run(_run(fleet))


def _parse_size(text: str) -> tuple[int, int]:
    if not (match := _SIZE.fullmatch(text.strip())):
        raise click.UsageError(f"-shapes takes MHZ:MB, such as 8000:16384, not {text!r}.")
    return int(match[1]), int(match[2])


def _allow_open_files(needed: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and hard < needed:
        raise CliError(f"That takes {needed} open files, and `ulimit -Hn` allows {hard}.")
    if soft != resource.RLIM_INFINITY and soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


async def _run(fleet: "SimulatedFleet") -> None:
    """Prints a line whenever the numbers have changed, at most once a second."""
    import asyncio
    import signal

    from trimtab_agent.simulate import Simulation

    simulation = Simulation(fleet)
    running = asyncio.create_task(simulation.run())
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, simulation.end_batch_run)
    printed = ""
    while not (await asyncio.wait([running], timeout=1))[0]:
        line = f"{simulation.connected} of {fleet.nodes} nodes connected"
        line += f", {simulation.running} allocations running"
        if simulation.connected < fleet.nodes and simulation.problem:
            line += f" ({simulation.problem})"
        if line != printed:
            say(printed := line)
    if not running.cancelled():
        running.result()
