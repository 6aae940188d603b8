"""The best node for the next copy of a group: score all once, then only those that change."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from trimtab_server.scheduler.cost import GroupCost
from trimtab_server.scheduler.fit import Fit, Peer
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation


def counts_as_copy(alloc: Allocation) -> bool:
    """One on a silent node has left its slot once it has a successor."""
    return alloc.wanted and not (alloc.next and alloc.silent)


def counted_copies(allocs: Iterable[Allocation]) -> list[Allocation]:
    """Those that `counts_as_copy`, with no call for the many that simply run."""
    return [
        alloc
        for alloc in allocs
        if alloc.desired == "run" and (alloc.status == "running" or counts_as_copy(alloc))
    ]


def live_fit(state: State, profile: Profile) -> Fit:
    def peers() -> Iterator[Peer]:
        rows = state.fleet.rows
        copies = counted_copies(state.allocs_of_job(profile.job))
        yield from (Peer(alloc.group, rows[alloc.node]) for alloc in copies)
        yield from (Peer(c.group, rows[c.node]) for c in state.claims.of(profile.job).values())

    return Fit(state.fleet, profile, peers)


class Ranking:
    def __init__(self, state: State, profile: Profile) -> None:
        self.fit = live_fit(state, profile)
        name, rows = profile.group.name, state.fleet.rows
        leaving = {move.source for move in state.moves.of(profile.job).values()}
        copies = counted_copies(state.copies(profile.job, name).values())
        placed = [rows[alloc.node] for alloc in copies if alloc.key not in leaving]
        placed += [rows[c.node] for c in state.claims.of(profile.job).values() if c.group == name]
        binpack = state.scheduler.scheduler_algorithm == "binpack"
        self.cost = GroupCost(
            state.fleet, profile, self.fit.suits, placed, state.fleet.room, binpack
        )
        self.rescore_all()

    def rescore_all(self) -> None:
        self._scores = self.cost.scores(self.fit.with_room())

    def rescore(self, row: int) -> None:
        fits = self.fit.usable[row] and self.fit.has_room(row)
        self._scores[row] = self.cost.score(row) if fits else np.inf

    def count(self, row: int, change: int, *, limited: bool = True) -> None:
        """A copy has come (1) or gone (-1). Without `limited`, the limits do not notice."""
        if limited:
            self.fit.count(row, change)
        self.cost.count(row, change)
        self.rescore(row)

    def admits(self, row: int) -> bool:
        return bool(self._scores[row] < np.inf) and self.fit.is_within_limits(row)

    def best(self, but: Collection[int] = ()) -> int | None:
        scores = self._scores
        if but or self.fit.limits:
            scores = np.where(self.fit.within_limits(), scores, np.inf)
            scores[list(but)] = np.inf
        return self.cost.cheapest(scores)
