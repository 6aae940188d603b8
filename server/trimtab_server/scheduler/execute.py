"""Starting a plan's moves as budgets allow. Each is checked again, as the cluster moves on."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from trimtab_server.scheduler import moves
from trimtab_server.scheduler.allocate import bind_ports
from trimtab_server.scheduler.mobility import barred_rows, may_start, why_it_stays
from trimtab_server.scheduler.ranking import live_fit
from trimtab_server.scheduler.rebalance import PlannedMove
from trimtab_server.state.draft import Draft
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_shared.model.size import Size


class Started(NamedTuple):
    """Positions in the plan."""

    moves: dict[int, int]  # with the key of each one's `Move`
    dropped: list[int]  # they no longer make sense


def start_planned(draft: Draft, waiting: Iterable[tuple[int, PlannedMove]]) -> Started:
    """A move may overtake those that wait, if it takes no room that they are counting on."""
    state, started = draft.state, Started({}, [])
    slots = draft.settings.rebalance.max_parallel - sum(
        m.reason != "drain" for m in state.moves.values()
    )
    busy: set[Profile] = set()
    promised: dict[int, list[Size]] = defaultdict(list)
    for position, planned in waiting:
        if len(started.moves) >= slots:
            break
        source = state.allocs.get(planned.alloc.key)
        if source is None or _is_stale(draft, source, planned):
            started.dropped.append(position)
            continue
        profile = state.profile(source)
        if profile not in busy and may_start(draft, profile):
            if why_it_stays(draft, source.job, source.group):
                started.dropped.append(position)
                continue
            if key := _start(draft, source, planned, promised[planned.destination]):
                started.moves[position] = key
                continue
        busy.add(profile)
        promised[planned.destination].append(profile.size)
    return started


def _is_stale(draft: Draft, source: Allocation, planned: PlannedMove) -> bool:
    state = draft.state
    destination = state.nodes.get(planned.destination)
    return (
        not source.wanted
        or source.silent
        or source.version != planned.alloc.version
        or source.node in state.draining
        or destination is None
        or not destination.is_open
        or any(move.source == source.key for move in state.moves.of(source.job).values())
    )


def _start(draft: Draft, source: Allocation, planned: PlannedMove, promised: list[Size]) -> int:
    """The key of the move, or 0 if the destination cannot take it yet."""
    fleet, profile = draft.state.fleet, draft.state.profile(source)
    row, fit = fleet.rows[planned.destination], live_fit(draft.state, profile)
    fit.count(fleet.rows[source.node], -1)
    together = Size(*map(sum, zip(profile.size, *promised, strict=True)))
    fits = (
        fit.usable[row]
        and fit.has_room(row)
        and fit.is_within_limits(row)
        and fleet.room.holds(row, together)
        and row not in barred_rows(draft, profile, source.job)
    )
    if not fits or (ports := bind_ports(fit, row, draft.random)) is None:
        return 0
    return moves.start(
        draft, source, planned.destination, ports, planned.reason, planned.detail
    ).key
