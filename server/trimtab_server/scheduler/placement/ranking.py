"""The best node for a group's next allocation: score all once, then only those that change."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from trimtab_server.scheduler.placement.cost import GroupCost
from trimtab_server.scheduler.placement.fit import Fit, JobPeer
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.transaction import Transaction


def is_counted(alloc: Allocation) -> bool:
    """Whether the allocation counts toward its group's distribution and distinct hosts.

    One on a node that is down stops counting once it has a replacement.
    """
    return alloc.wanted and not (alloc.next and alloc.unreachable)


def counted(allocs: Iterable[Allocation]) -> list[Allocation]:
    """Filters by `is_counted`.

    For speed, it skips that call for running and pending allocations.
    """
    return [
        alloc
        for alloc in allocs
        if alloc.desired == "run" and (alloc.status in ("running", "pending") or is_counted(alloc))
    ]


def live_fit(state: State, profile: Profile) -> Fit:
    """The group's fit on the cluster as it is."""

    def peers() -> Iterator[JobPeer]:
        rows = state.fleet.rows
        yield from (
            JobPeer(a.group, rows[a.node]) for a in counted(state.allocs_of_job(profile.job))
        )
        yield from (JobPeer(h.group, rows[h.node]) for h in state.holds.of(profile.job).values())

    return Fit(state.fleet, profile, peers)


def charge_for_scan(txn: Transaction) -> None:
    """Count the effort of one array operation over all nodes."""
    txn.effort += 60 + len(txn.state.fleet) // 30


class Ranking:
    def __init__(self, txn: Transaction, profile: Profile) -> None:
        state, name = txn.state, profile.group.name
        self._txn = txn
        self.fit = live_fit(state, profile)
        rows, allocs = state.fleet.rows, state.allocs_of_group(profile.job, name)
        leaving = {move.source for move in state.moves.of(profile.job).values()}
        placed = [rows[a.node] for a in counted(allocs.values()) if a.key not in leaving]
        placed += [rows[h.node] for h in state.holds.of(profile.job).values() if h.group == name]
        binpack = state.scheduler.scheduler_algorithm == "binpack"
        self.cost = GroupCost(
            state.fleet, profile, self.fit.suits, placed, state.fleet.resources, binpack
        )
        txn.effort += 200 + len(allocs) // 4
        self.rescore_all()

    def rescore_all(self) -> None:
        charge_for_scan(self._txn)
        self._scores = self.cost.scores(self.fit.with_capacity())

    def rescore(self, row: int) -> None:
        fits = self.fit.usable[row] and self.fit.has_capacity(row)
        self._scores[row] = self.cost.score(row) if fits else np.inf

    def count(self, row: int, change: int, *, distinct: bool = True) -> None:
        """Records that an allocation of the group was added to a node (1) or removed (-1).

        If `distinct` is false, the counts for `distinct_hosts` and `distinct_property` stay as they
        are.
        """
        if distinct:
            self.fit.count(row, change)
        self.cost.count(row, change)
        self.rescore(row)

    def admits(self, row: int) -> bool:
        return bool(self._scores[row] < np.inf) and self.fit.is_distinct(row)

    def best(self, excluded: Collection[int] = ()) -> int | None:
        """Returns the row of the cheapest node that fits and is not in `excluded`, or None."""
        self._txn.effort += 5 + len(self._scores) // 700
        scores = self._scores
        if excluded or self.fit.distinct:
            scores = np.where(self.fit.distinct_nodes(), scores, np.inf)
            scores[list(excluded)] = np.inf
        return self.cost.cheapest(scores)
