"""Choosing victims for work that fits nowhere.

In order: no system job if another choice exists; the lowest priorities; the fewest groups left with
no copy; the fewest victims. On one node, ties go to the victims that are smallest.
"""

from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trimtab_server.scheduler.clearing import Clearing, Tenant, search
from trimtab_server.scheduler.ranking import Ranking
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.room import Floats
from trimtab_shared.model.job import Job

PRIORITY_GAP = 10


class Eviction(NamedTuple):
    row: int
    victims: list[Tenant]


def outranks(job: Job, victim: Job) -> bool:
    if victim.type == "system":
        return job.type == "system" and victim.priority <= job.priority - PRIORITY_GAP
    return victim.priority <= job.priority - (0 if job.type == "system" else PRIORITY_GAP)


class Evictor:
    def __init__(self, state: State, ranking: Ranking) -> None:
        self._state = state
        self._ranking = ranking
        self._job = ranking.fit.profile.spec
        self._copies: dict[tuple[int, str], int] = {}

    def find(self, only: int | None, but: Collection[int]) -> Eviction | None:
        if not self._state.scheduler.preempts(self._job.type) or not self._outranked:
            return None
        if only is None:
            eviction = search(self._ranking, self._prices, self._solve, but)
        else:
            eviction = solved[1] if (solved := self._solve(only)) else None
        for victim in eviction.victims if eviction else ():
            self._copies.pop((victim.alloc.job, victim.alloc.group), None)
        return eviction

    @cached_property
    def _outranked(self) -> dict[int, int]:
        """The tier of each job that may be evicted. Its priority is that of its current version."""
        specs = ((job.key, self._state.current(job).spec) for job in self._state.jobs.values())
        return {
            key: spec.priority + (1 << 16) * (spec.type == "system")
            for key, spec in specs
            if outranks(self._job, spec)
        }

    @cached_property
    def _prices(self) -> Floats:
        prices = np.full(len(self._state.fleet), np.inf)
        for row in np.flatnonzero(self._ranking.fit.large_enough()).tolist():
            if found := self._lowest_tier(row):
                tier, _, fewest = found
                prices[row] = _price(tier, 0, fewest)
        return prices

    def _lowest_tier(self, row: int) -> tuple[int, Clearing, int] | None:
        """The lowest tier that, with those below it, frees enough."""
        state, tiers = self._state, self._outranked
        allocs = state.allocs.of(state.fleet.node(row).key).values()
        tenants = [Tenant(a, state.profile(a)) for a in allocs if a.job in tiers and a.wanted]
        tenants = [tenant for tenant in tenants if not tenant.profile.stateful]
        for tier in sorted({tiers[tenant.alloc.job] for tenant in tenants}):
            pool = [tenant for tenant in tenants if tiers[tenant.alloc.job] <= tier]
            clearing = Clearing(self._ranking.fit, row, pool)
            if (fewest := clearing.fewest()) is not None:
                return tier, clearing, fewest
        return None

    def _solve(self, row: int) -> tuple[float, Eviction] | None:
        found = self._lowest_tier(row)
        if found is None:
            return None
        tier, clearing, _ = found
        best: tuple[tuple[int, ...], list[Tenant]] | None = None
        for victims in clearing.sets():
            if best and not best[0][0] and len(victims) > len(best[1]):
                break  # sets only grow from here, and the best one empties no group
            harm = (
                self._emptied(victims),
                len(victims),
                sum(self._outranked[victim.alloc.job] for victim in victims),
                sum(_bulk(victim.profile) for victim in victims),
            )
            if best is None or harm < best[0]:
                best = harm, victims
        assert best is not None
        return _price(tier, best[0][0], len(best[1])), Eviction(row, best[1])

    def _emptied(self, victims: list[Tenant]) -> int:
        lost = Counter((victim.alloc.job, victim.alloc.group) for victim in victims)
        for group in lost.keys() - self._copies.keys():
            copies = self._state.copies(*group).values()
            self._copies[group] = sum(alloc.wanted and not alloc.silent for alloc in copies)
        return sum(count >= self._copies[group] for group, count in lost.items())


def _price(tier: int, emptied: int, victims: int) -> float:
    return float((tier << 32) + (emptied << 16) + victims)


def _bulk(profile: Profile) -> int:
    return profile.size.cpu + profile.size.memory
