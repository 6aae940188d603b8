"""Moves that even the load, and leave every group's distribution as good as it was.

What a move gains depends only on the allocation's size and on its two nodes. So allocations that
are alike are pooled, the arrays name each pool's best source, and only then is a group looked at.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from heapq import heapify, heappop, heappush

import numpy as np

from trimtab_server.scheduler.placement.cost import added_load
from trimtab_server.scheduler.placement.fit import Fit
from trimtab_server.scheduler.placement.zones import zone_codes
from trimtab_server.scheduler.rebalance.layout import GroupLayout, Layout
from trimtab_server.scheduler.rebalance.search import CostChange, MoveSearch, TrialMove
from trimtab_server.state.profile import Profile
from trimtab_server.state.resources import Floats

ROUNDING = 1e-6
# A pool makes its move if that gains at least this share of the best gain last seen in another
# pool.
GOOD_ENOUGH = 0.9
# A group whose distribution forbids this many promising moves in a row is left for the next round.
MOST_FAILURES = 12


def even_load(search: MoveSearch, groups: list[GroupLayout], enough: float) -> None:
    """Adds moves that even the load, until none gains or the search has `enough` moves."""
    before = -1
    while before < len(search.moves) < enough and search.layout.outliers.any():
        before = len(search.moves)
        pools, failures = _pools(search.layout, groups), Counter[GroupLayout]()
        best = [(-gain, index) for index, pool in enumerate(pools) if (gain := pool.best_gain())]
        heapify(best)
        while best and len(search.moves) < enough:
            _, index = heappop(best)
            if gain := pools[index].best_gain():
                if not best or gain >= GOOD_ENOUGH * -best[0][0]:
                    pools[index].make_best_move(search, failures)
                heappush(best, (-gain, index))


class _Pool:
    """Allocations of one size that could go to the same nodes."""

    def __init__(
        self,
        layout: Layout,
        profile: Profile,
        full_datacenters: tuple[int, ...],
        groups_on: dict[int, list[GroupLayout]],
    ) -> None:
        self._layout = layout
        self._fit = Fit(layout.fleet, profile, tuple)
        self._full_datacenters = full_datacenters
        self._groups_on = groups_on
        self._sources = np.array(list(groups_on), np.int64)
        self._exhausted = np.zeros(len(groups_on), np.bool_)
        self._gains: Floats = np.zeros(0)  # by source

    def best_gain(self) -> float:
        """The most that a move could gain as things stand, or 0."""
        layout, cpu, memory = self._layout, self._fit.size.cpu, self._fit.size.memory
        layout.checkpoint()
        allowed = self._fit.with_capacity()
        for code in self._full_datacenters:
            allowed &= zone_codes(layout.fleet) != code
        destinations = allowed.nonzero()[0]
        added = added_load(cpu, memory, layout.load.loads(destinations))
        # The source or the destination must be an outlier.
        least_added = np.where(
            layout.outliers[self._sources],
            added.min(initial=np.inf),
            added[layout.outliers[destinations]].min(initial=np.inf),
        )
        self._gains = -added_load(-cpu, -memory, layout.load.loads(self._sources)) - least_added
        self._gains[self._exhausted] = 0
        gain = float(self._gains.max())
        return gain if gain > ROUNDING else 0

    def make_best_move(self, search: MoveSearch, failures: Counter[GroupLayout]) -> None:
        """Makes the best move by the gains that `best_gain` last computed.

        Allocations that turn out not to gain leave the pool.
        """
        while self._gains[index := int(self._gains.argmax())] > ROUNDING:
            source = self._sources.item(index)
            groups = self._groups_on[source]
            # Moves of different groups can run at the same time.
            groups.sort(key=lambda group: -len(group.moved))
            while groups:
                group = groups[-1]
                if failures[group] < MOST_FAILURES and (move := _gain(search, group, source)):
                    search.make(move)
                    del failures[group]
                    if not self._layout.view(group).has_movable[source]:
                        groups.pop()
                    self._exhausted[index] = not groups
                    return
                failures[groups.pop()] += 1
            self._exhausted[index], self._gains[index] = True, 0


def _gain(search: MoveSearch, group: GroupLayout, source: int) -> TrialMove | None:
    layout = search.layout
    alloc = layout.view(group).next_to_move(source)
    if alloc is None or alloc.moved_at > layout.cooled_down_by:
        return None
    among = layout.fleet.open if layout.outliers[source] else layout.outliers
    move = search.best_for(group, alloc, among)
    return move if move and move.change < CostChange(load_imbalance=-ROUNDING) else None


def _pools(layout: Layout, groups: list[GroupLayout]) -> list[_Pool]:
    datacenter_of = zone_codes(layout.fleet).tolist()
    is_open = layout.fleet.open.tolist()
    profiles: dict[Hashable, Profile] = {}
    members: dict[Hashable, dict[tuple[int, ...], dict[int, list[GroupLayout]]]] = {}
    for group in groups:
        layout.checkpoint()
        profile = group.profile
        # The cost of load leaves out the CPU of reserved cores, so it cannot judge their moves.
        if profile.spec.runs_to_completion or profile.size.cores:
            continue
        key = profile.size, profile.requirements
        if (pools := members.get(key)) is None:
            profiles[key], pools = profile, members.setdefault(key, defaultdict(dict))
        counts = Counter([datacenter_of[row] for row in group.rows()])
        # A move to a datacenter that has as many as its own would make the group less even.
        full = {
            own: tuple(sorted([c for c, n in counts.items() if c != own and n >= counts[own]]))
            for own in counts
        }
        ready = (row for alloc, row in group.unmoved() if alloc.moved_at <= layout.cooled_down_by)
        for row in dict.fromkeys(ready):
            if is_open[row]:
                pools[full[datacenter_of[row]]].setdefault(row, []).append(group)
    return [
        _Pool(layout, profiles[key], full_datacenters, groups_on)
        for key, pools in members.items()
        for full_datacenters, groups_on in pools.items()
    ]
