"""The best node for a group's next allocation: score all once, then only those that change."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from trimtab_server.scheduler.placement.cost import GroupCost
from trimtab_server.scheduler.placement.fit import Fit, JobPeer
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.resources import Floats, Mask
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


def _hot_rows(txn: Transaction) -> Mask | None:
    fleet, hot = txn.state.fleet, txn.use.hot

    def mask() -> Mask:
        rows = np.zeros(len(fleet), np.bool_)
        rows[[fleet.rows[key] for key in hot if key in fleet.rows]] = True
        return rows

    return fleet.cached(("hot", hot), mask) if hot else None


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
        # Hot nodes have no score, so that they cost nothing until no other node fits.
        self._hot = _hot_rows(txn)
        self._scored = self.fit.usable if self._hot is None else self.fit.usable & ~self._hot
        txn.effort += 200 + len(allocs) // 4
        self.rescore_all()

    def rescore_all(self) -> None:
        charge_for_scan(self._txn)
        self._scores = self.cost.scores(self.fit.with_capacity() & self._scored)

    def rescore(self, row: int) -> None:
        fits = self._scored[row] and self.fit.has_capacity(row)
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

    def is_hot(self, row: int) -> bool:
        return self._hot is not None and bool(self._hot[row])

    def admits(self, row: int) -> bool:
        fit = self.fit
        if self.is_hot(row):
            return bool(fit.usable[row]) and fit.has_capacity(row) and fit.is_distinct(row)
        return bool(self._scores[row] < np.inf) and fit.is_distinct(row)

    def best(self, excluded: Collection[int] = ()) -> int | None:
        """Returns the row of the cheapest node that fits and is not in `excluded`, or None."""
        self._txn.effort += 5 + len(self._scores) // 700
        row = self._cheapest(self._scores, excluded)
        if row is None and self._hot is not None:
            charge_for_scan(self._txn)
            return self._cheapest(self.cost.scores(self.fit.with_capacity() & self._hot), excluded)
        return row

    def _cheapest(self, scores: Floats, excluded: Collection[int]) -> int | None:
        if excluded or self.fit.distinct:
            scores = np.where(self.fit.distinct_nodes(), scores, np.inf)
            scores[list(excluded)] = np.inf
        return self.cost.cheapest(scores)
