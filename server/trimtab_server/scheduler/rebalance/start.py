"""Starting a plan's moves as budgets allow. Each is checked again against the current state."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from trimtab_server.scheduler.placement import moves
from trimtab_server.scheduler.placement.allocate import bind_ports
from trimtab_server.scheduler.placement.move_policy import (
    cluster_moves_allowed,
    may_start,
    rows_in_backoff,
    why_it_stays,
)
from trimtab_server.scheduler.placement.ranking import live_fit
from trimtab_server.scheduler.placement.storage import rows_without_volumes
from trimtab_server.scheduler.rebalance.plan import PlannedMove
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.size import Size

# How far down the plan to look for moves that can overtake those that wait.
LOOK_AHEAD = 500


class Started(NamedTuple):
    """The result of `start_planned`. Moves are named by their positions in the plan."""

    moves: dict[int, int]  # a started move's position -> the key of its `Move`
    dropped: list[int]  # moves that no longer make sense


def start_planned(txn: Transaction, waiting: Iterable[tuple[int, PlannedMove]]) -> Started:
    """Starts as many of the `waiting` moves as the budgets allow.

    A move may overtake those that wait, if it takes no capacity that they are counting on.
    """
    state, started = txn.state, Started({}, [])
    allowed = cluster_moves_allowed(txn)
    busy: set[Profile] = set()
    promised: dict[int, list[Size]] = defaultdict(list)
    for position, planned in islice(waiting, LOOK_AHEAD + 2 * max(allowed, 0)):
        txn.effort += 10
        if len(started.moves) >= allowed:
            break
        source = state.allocs.get(planned.alloc.key)
        if source is None or _is_stale(txn, source, planned):
            started.dropped.append(position)
            continue
        profile = state.profile(source)
        if profile not in busy and may_start(txn, profile):
            if why_it_stays(txn, source.job, source.group):
                started.dropped.append(position)
                continue
            if key := _start(txn, source, planned, promised[planned.destination]):
                started.moves[position] = key
                continue
        busy.add(profile)
        promised[planned.destination].append(profile.size)
    return started


def _is_stale(txn: Transaction, source: Allocation, planned: PlannedMove) -> bool:
    state = txn.state
    destination = state.nodes.get(planned.destination)
    return (
        not source.wanted
        or source.unreachable
        or source.version != planned.alloc.version
        or source.node in state.draining
        or destination is None
        or not destination.is_open
        or state.fleet.rows[destination.key]
        in rows_without_volumes(state, state.profile(source), source.index, source)
        or (planned.destination in txn.use.hot and planned.reason != "constraint")
        or (planned.reason == "hot" and source.node not in txn.use.hot)
        or any(move.source == source.key for move in state.moves.of(source.job).values())
    )


def _start(txn: Transaction, source: Allocation, planned: PlannedMove, promised: list[Size]) -> int:
    """The key of the move, or 0 if the destination cannot take it yet."""
    fleet, profile = txn.state.fleet, txn.state.profile(source)
    row, fit = fleet.rows[planned.destination], live_fit(txn.state, profile)
    fit.count(fleet.rows[source.node], -1)
    together = Size(*map(sum, zip(profile.size, *promised, strict=True)))
    fits = (
        fit.usable[row]
        and fit.has_capacity(row)
        and fit.is_distinct(row)
        and all(
            need <= max(free, 0)
            for need, free in zip(
                together.on_node(fleet.resources.core_mhz(row)),
                fleet.resources.free(row),
                strict=True,
            )
        )
        and row not in rows_in_backoff(txn, profile, source.job)
    )
    if not fits or (ports := bind_ports(fit, row, txn.random)) is None:
        return 0
    return moves.start(txn, source, planned.destination, ports, planned.reason, planned.detail).key
