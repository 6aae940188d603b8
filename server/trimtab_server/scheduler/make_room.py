"""Finding the fewest moves after which work that fits nowhere would fit."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from trimtab_server.scheduler.clearing import Clearing, Tenant, search
from trimtab_server.scheduler.mobility import barred_rows, why_it_stays
from trimtab_server.scheduler.ranking import Ranking
from trimtab_server.state.draft import Draft
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.room import Floats

SETS_TRIED = 40  # on one node


class Hop(NamedTuple):
    tenant: Tenant
    destination: int


class Way(NamedTuple):
    row: int
    hops: list[Hop]  # none, where moves that are already in flight will do


class RoomMaker:
    def __init__(self, draft: Draft, ranking: Ranking) -> None:
        self._draft = draft
        self._state = draft.state
        self._ranking = ranking
        self._profile = ranking.fit.profile
        self._movable: dict[Profile, bool] = {}

    def find(
        self, only: int | None, but: Collection[int], replaced: Allocation | None = None
    ) -> Way | None:
        """`replaced` stops only when the moves are over, so none of them can have its room."""
        solve = partial(self._solve, replaced)
        if only is not None:
            return solved[1] if (solved := solve(only)) else None
        return search(self._ranking, self._prices, solve, but)

    @cached_property
    def _prices(self) -> Floats:
        fleet = self._state.fleet
        prices = np.full(len(fleet), np.inf)
        free = np.maximum(fleet.room.capacity - fleet.room.used, 0)[:, fleet.open].sum(axis=1)
        # Moves free nothing overall, but those in flight are counted on both of their nodes.
        if self._state.moves or (free >= self._profile.size).all():
            for row in np.flatnonzero(self._ranking.fit.large_enough()).tolist():
                fewest = self._clearing(row).fewest()
                prices[row] = np.inf if fewest is None else fewest
        return prices

    def _clearing(self, row: int) -> Clearing:
        state = self._state
        tenants, leaving = [], []
        for alloc in state.allocs.of(state.fleet.node(row).key).values():
            if alloc.takes_room and not alloc.silent:
                tenant, moves = Tenant(alloc, state.profile(alloc)), state.moves.of(alloc.job)
                if moves and any(move.source == alloc.key for move in moves.values()):
                    leaving.append(tenant)
                elif self._may_move(tenant.profile) and not any(
                    m.copy == alloc.key for m in moves.values()
                ):
                    tenants.append(tenant)
        return Clearing(self._ranking.fit, row, tenants, leaving)

    def _may_move(self, other: Profile) -> bool:
        if other not in self._movable:
            own = self._profile
            self._movable[other] = (
                (own.spec.type == "system" or other.spec.priority <= own.spec.priority)
                and (other.job, other.group.name) != (own.job, own.group.name)
                and other.mobility != "never"
                and bool(
                    (self._state.fleet.open & self._state.fleet.room.holding(other.size)).any()
                )
                and not why_it_stays(self._draft, other.job, other.group.name, wake=own.job)
            )
        return self._movable[other]

    def _solve(self, replaced: Allocation | None, row: int) -> tuple[float, Way] | None:
        rankings: dict[Profile, Ranking] = {}
        clearing = self._clearing(row)
        with self._still_running(replaced):
            for tenants in islice(clearing.sets(), SETS_TRIED):
                if (hops := self._destinations(row, tenants, rankings)) is not None:
                    return len(hops), Way(row, hops)
        return None

    @contextmanager
    def _still_running(self, alloc: Allocation | None) -> Iterator[None]:
        before = self._draft.savepoint()
        if alloc is not None:
            self._draft.update(alloc, keeps_room=True)
        yield
        self._draft.roll_back(before)

    def _destinations(
        self, row: int, tenants: list[Tenant], rankings: dict[Profile, Ranking]
    ) -> list[Hop] | None:
        """A place for each, all at once; the largest choose first. The room is left as found."""
        room, hops = self._state.fleet.room, list[Hop]()
        for tenant in sorted(tenants, key=lambda tenant: tenant.profile.size, reverse=True):
            profile = tenant.profile
            if profile not in rankings:
                rankings[profile] = Ranking(self._state, profile)
            ranking = rankings[profile]
            ranking.rescore_all()
            ranking.count(row, -1)
            destination = ranking.best({row, *barred_rows(self._draft, profile, self._profile.job)})
            ranking.count(row if destination is None else destination, 1)
            if destination is None:
                break
            room.take(destination, profile.size, ranking.fit.static_ports(destination))
            hops.append(Hop(tenant, destination))
        for (_, profile), destination in hops:
            room.give(destination, profile.size, rankings[profile].fit.static_ports(destination))
            rankings[profile].count(destination, -1)
            rankings[profile].count(row, 1)
        return hops if len(hops) == len(tenants) else None
