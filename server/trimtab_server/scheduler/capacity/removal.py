"""Whether a cluster is still sound without some of its nodes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from trimtab_server.scheduler.placement.allocate import Allocator, bind_ports
from trimtab_server.scheduler.placement.move_policy import rows_in_backoff
from trimtab_server.scheduler.placement.node_filters import eligibility
from trimtab_server.scheduler.placement.preferences import spread_costs
from trimtab_server.scheduler.placement.ranking import Ranking, counted
from trimtab_server.scheduler.placement.zones import zone_codes
from trimtab_server.scheduler.rebalance.projected_use import WELL_UNDER, ProjectedUse
from trimtab_server.state.changes import stop
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.size import CPU, MEMORY

# Rounding must not make an equal spread look worse.
_SAME_COST = 1 + 1e-9


class RemovalCandidate(NamedTuple):
    node: Node
    allocs: list[Allocation]  # the work that would have to move


class _Distribution(NamedTuple):
    """What a group must keep."""

    zones: int
    is_on_several_hosts: bool
    spread_costs: list[float]

    def is_kept_by(self, after: "_Distribution") -> bool:
        costs = zip(self.spread_costs, after.spread_costs, strict=True)
        return (
            after.zones >= self.zones
            and after.is_on_several_hosts >= self.is_on_several_hosts
            and all(new <= old * _SAME_COST for old, new in costs)
        )


class RemovalTest:
    """Tries removals in a transaction, which it leaves as it was."""

    def __init__(self, txn: Transaction) -> None:
        self._txn, self._state = txn, txn.state
        self._use = ProjectedUse(txn)
        self._used = self._use.before  # read now, before any trial changes the state
        self.placements = 0  # over all trials: a measure of their cost

    def passes(self, candidates: Sequence[RemovalCandidate]) -> bool:
        txn, before = self._txn, self._txn.savepoint()
        for node, _ in candidates:
            txn.update(node, eligible=False)
        removed = [self._state.fleet.rows[node.key] for node, _ in candidates]
        passes = self._can_drain(a for _, allocs in candidates for a in allocs) and all(
            self._can_lose(node, removed) for node in self._largest_nodes()
        )
        txn.roll_back(before)
        return passes

    def _can_drain(self, allocs: Iterable[Allocation]) -> bool:
        """Places them again. Groups must keep their distribution, and no node may become hot."""
        use, added = self._use, np.zeros_like(self._used)
        for profile, members in self._by_group(allocs):
            distribution = _distribution(self._state, profile)
            if (rows := self._place_again(profile, members)) is None:
                return False
            if not distribution.is_kept_by(_distribution(self._state, profile)):
                return False
            for alloc, row in zip(members, rows, strict=True):
                added[:, row] += use.measured(alloc) or (profile.size.cpu, profile.size.memory)
        # This is false for a node whose use is unknown, which only reservations can judge.
        too_hot = (self._used + added > WELL_UNDER * use.mark * use.capacity) & (added > 0)
        return not (use.mark and too_hot.any())

    def _largest_nodes(self) -> list[Node]:
        """Each class's largest open node. Among equals, that is the one with most reserved."""
        fleet = self._state.fleet
        capacity, used = fleet.resources.capacity, fleet.resources.used
        classes = fleet.column("${node.class}")
        order = np.lexsort((used[CPU], used[MEMORY], capacity[CPU], capacity[MEMORY]))[::-1]
        order = order[fleet.open[order]]
        _, firsts = np.unique(classes.codes[order], return_index=True)
        return [fleet.node(row) for row in order[firsts].tolist()]

    def _can_lose(self, node: Node, removed: list[int]) -> bool:
        """Whether its work could be replaced, as far as the removed nodes could have taken it."""
        txn, state = self._txn, self._state
        before = txn.savepoint()
        txn.update(node, eligible=False)
        allocs = (
            alloc
            for alloc in state.allocs.of(node.key).values()
            if alloc.wanted and _could_go_to(state, state.profile(alloc), removed)
        )
        placed = all(self._place_again(*group) is not None for group in self._by_group(allocs))
        txn.roll_back(before)
        return placed

    def _by_group(self, allocs: Iterable[Allocation]) -> list[tuple[Profile, list[Allocation]]]:
        """In the order in which the scheduler would take them."""
        groups: dict[Profile, list[Allocation]] = defaultdict(list)
        for alloc in allocs:
            groups[self._state.profile(alloc)].append(alloc)
        return sorted(groups.items(), key=lambda group: (-group[0].spec.priority, group[0].job))

    def _place_again(self, profile: Profile, allocs: list[Allocation]) -> list[int] | None:
        """Returns the row that each allocation goes to, or None if one has no place."""
        txn, fleet, rows = self._txn, self._state.fleet, []
        txn.checkpoint()
        ranking, allocator = Ranking(txn, profile), Allocator(txn, profile)
        in_backoff = rows_in_backoff(txn, profile, profile.job, for_drain=True)
        for alloc in allocs:
            self.placements += 1
            stop(txn, alloc, "its node is removed")
            ranking.count(fleet.rows[alloc.node], -1)
            row = ranking.best(in_backoff)
            if row is None or (ports := bind_ports(ranking.fit, row, txn.random)) is None:
                return None
            allocator.create(fleet.node(row).key, alloc.index, ports, "node-drain")
            ranking.count(row, 1)
            rows.append(row)
        return rows


def _could_go_to(state: State, profile: Profile, rows: list[int]) -> bool:
    """Whether the group's work would be replaced on one of these nodes, if its own were lost."""
    if profile.spec.is_system_or_sysbatch or profile.makes_claims:
        return False
    return bool(eligibility(state.fleet, profile).can_start[rows].any())


def _distribution(state: State, profile: Profile) -> _Distribution:
    fleet, allocs = state.fleet, state.allocs_of_group(profile.job, profile.group.name)
    rows = [fleet.rows[alloc.node] for alloc in counted(allocs.values())]
    return _Distribution(
        zones=len(np.unique(zone_codes(fleet)[rows])),
        is_on_several_hosts=len(set(rows)) > 1,
        spread_costs=spread_costs(fleet, profile, eligibility(fleet, profile).suits, rows),
    )
