"""Choosing victims for work that fits nowhere.

In order: no system job if another choice exists; the lowest priorities; the fewest groups left with
no allocation; the fewest victims. On one node, ties go to the victims that are smallest.
"""

from collections import Counter
from collections.abc import Collection, Hashable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from trimtab_server.scheduler.placement.deficit import Candidate, Deficit
from trimtab_server.scheduler.placement.fit import Fit
from trimtab_server.scheduler.placement.node_search import Prospects, least_harmful
from trimtab_server.scheduler.placement.ranking import Ranking, charge_for_scan
from trimtab_server.state.cluster import State
from trimtab_server.state.reclaimable import SYSTEM_TIER, VictimClass
from trimtab_server.state.resources import Ints, Mask
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.job import Job
from trimtab_shared.model.size import DIMENSION_COUNT

PRIORITY_GAP = 10


class Eviction(NamedTuple):
    row: int
    victims: list[Candidate]


def may_evict(spec: Job, tier: int) -> bool:
    """Whether the job outranks work of this `eviction_tier`."""
    if tier >= SYSTEM_TIER:
        return spec.type == "system" and tier - SYSTEM_TIER <= spec.priority - PRIORITY_GAP
    return tier <= spec.priority - (0 if spec.type == "system" else PRIORITY_GAP)


def fits_after_evictions(state: State, fit: Fit, among: Mask) -> Mask:
    """Returns the nodes of `among` on which the group fits, if it evicts all that it may."""
    available = state.fleet.resources.free_by_row()
    for _, totals in _evictable(state, fit.profile.spec):
        available += totals[:DIMENSION_COUNT]
    return among & _covers(available, state.fleet.resources.on_nodes(fit.size))


def most_after_evictions(state: State, rows: Ints, priorities: Ints, is_system: Mask) -> Ints:
    """Returns an upper bound on what evictions could make free on any one node of `rows`.

    The result has one bound for each resource and each of `priorities`.
    """
    by_class = state.fleet.evictable.by_class()
    amounts = [
        state.fleet.resources.free_by_row(),
        *(state.fleet.resources.on_nodes(totals[:DIMENSION_COUNT]) for _, totals in by_class),
    ]
    available = np.cumsum([amount[:, rows] for amount in amounts], axis=0).max(axis=2, initial=0)
    tiers = np.array([victims.tier for victims, _ in by_class], np.int64)
    outranked = tiers.searchsorted(priorities - PRIORITY_GAP, side="right")
    most: Ints = available[np.where(is_system, len(tiers), outranked)].T
    return most


class Evictor:
    def __init__(self, txn: Transaction, ranking: Ranking) -> None:
        self._txn = txn
        self._state = txn.state
        self._ranking = ranking
        self._spec = ranking.fit.profile.spec

    def find(self, only: int | None, excluded: Collection[int]) -> Eviction | None:
        """Returns the least harmful eviction that frees a node for one allocation, or None.

        The node is the row `only` if that is given, and else the best usable row not in `excluded`.
        """
        if not _evictable(self._state, self._spec):
            return None
        if only is not None:
            return solved[1] if (solved := self._solve(only)) else None
        fit = self._ranking.fit
        charge_for_scan(self._txn)
        rows = fits_after_evictions(self._state, fit, fit.usable).nonzero()[0]
        if not len(rows):
            return None
        prospects = self._prospects(rows)
        return least_harmful(self._txn, self._ranking, prospects, self._solve, excluded)

    def _prospects(self, rows: Ints) -> Prospects:
        """Estimates the harm on each node, from the lowest tiers whose eviction frees enough."""
        fit, nodes = self._ranking.fit, len(self._state.fleet)
        prospects = Prospects(np.full(nodes, np.inf), np.zeros(nodes))
        free = self._state.fleet.resources.free_by_row()[:, rows]
        need = self._state.fleet.resources.on_nodes(fit.size)
        need = need[:, rows] if fit.size.cores else need
        lack = np.maximum(need - free, 0)
        evictable = np.zeros((DIMENSION_COUNT + 1, len(rows)), np.int64)
        of_larger_groups = free.copy()
        unsolved = np.ones(len(rows), np.bool_)
        for victims, totals in _evictable(self._state, self._spec):
            charge_for_scan(self._txn)
            here = totals[:, rows]
            evictable += here
            if not victims.single:
                of_larger_groups += here[:DIMENSION_COUNT]
            solved = unsolved & _covers(free + evictable[:DIMENSION_COUNT], need)
            empties_a_group = ~_covers(of_larger_groups, need)
            share = (lack / np.maximum(evictable[:DIMENSION_COUNT], 1)).max(axis=0)
            prospects.least_harm[rows[solved]] = _harm(victims.tier, empties_a_group[solved], 1)
            victims_expected = np.ceil(share * evictable[DIMENSION_COUNT] - 1e-9)[solved]
            prospects.expected[rows[solved]] = np.maximum(victims_expected - 1, 0)
            unsolved &= ~solved
            if not unsolved.any():
                break
        return prospects

    def _lowest_tier(self, row: int) -> tuple[int, Deficit] | None:
        """The lowest tier that, with those below it, frees enough."""
        state = self._state
        allocs = state.allocs.of(state.fleet.node(row).key).values()
        self._txn.effort += 5 + len(allocs)
        candidates = [
            (tier, Candidate(alloc, profile))
            for alloc in allocs
            if may_evict(self._spec, tier := state.eviction_tier(alloc.job))
            and alloc.wanted
            and not (profile := state.profile(alloc)).stateful
        ]
        for highest in sorted({tier for tier, _ in candidates}):
            pool = [candidate for tier, candidate in candidates if tier <= highest]
            self._txn.effort += 15 + 3 * len(pool)
            deficit = Deficit(self._ranking.fit, row, pool)
            if deficit.fewest() is not None:
                return highest, deficit
        return None

    def _solve(self, row: int) -> tuple[float, Eviction] | None:
        found = self._lowest_tier(row)
        if found is None:
            return None
        tier, deficit = found
        best: tuple[tuple[int, ...], list[Candidate]] | None = None
        here = Counter([(alloc.job, alloc.group) for alloc, _ in deficit.candidates])
        live = {group: self._live_allocations(*group, count + 1) for group, count in here.items()}
        only_singles = all(count <= 1 for count in live.values())

        def kind(victim: Candidate) -> Hashable:
            """A key for interchangeable victims.

            The group matters only if several could empty it.
            """
            group = victim.alloc.job, victim.alloc.group
            risk = group if 1 < live[group] <= here[group] else live[group] <= 1
            return victim.profile.size, self._state.eviction_tier(victim.alloc.job), risk

        for victims in deficit.sets(kind):
            lost = Counter([(victim.alloc.job, victim.alloc.group) for victim in victims])
            harm = (
                sum(count >= live[group] for group, count in lost.items()),
                len(victims),
                sum(self._state.eviction_tier(victim.alloc.job) for victim in victims),
                sum(victim.profile.size.cpu + victim.profile.size.memory for victim in victims),
            )
            if best is None or harm < best[0]:
                best = harm, victims
                if only_singles or not harm[0]:  # no larger set can empty fewer groups
                    deficit.largest_set = len(victims)
        assert best is not None
        self._txn.effort += 10 * deficit.sets_examined
        return _harm(tier, best[0][0], len(best[1])), Eviction(row, best[1])

    def _live_allocations(self, job: int, group: str, at_most: int) -> int:
        """Counts the group's live allocations, up to `at_most`, as a group may be large."""
        allocs = self._state.allocs_of_group(job, group).values()
        return len(list(islice((a for a in allocs if a.wanted and not a.unreachable), at_most)))


def _evictable(state: State, spec: Job) -> list[tuple[VictimClass, Ints]]:
    if not state.scheduler.preempts(spec.type):
        return []
    return [
        (victims, state.fleet.resources.on_nodes(totals))
        for victims, totals in state.fleet.evictable.by_class()
        if may_evict(spec, victims.tier)
    ]


def _covers(available: Ints, needs: Ints) -> Mask:
    mask = np.ones(available.shape[1], np.bool_)
    for need, line in zip(needs, available, strict=True):
        if need.any():
            mask &= line >= need
    return mask


def _harm(tier: int, groups_emptied: Any, victims: int) -> Any:
    """Returns one number that sorts as the tuple of the three arguments would.

    `groups_emptied` may be an array.
    """
    return float(tier << 32) + groups_emptied * float(1 << 16) + victims
