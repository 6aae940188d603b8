"""A picture of who runs where, on which rebalance tries its moves.

It shares nothing mutable with the state, so it can be worked on by another thread.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from trimtab_server.scheduler.clearing import Tenant
from trimtab_server.scheduler.cost import GroupCost
from trimtab_server.scheduler.fit import Fit, Peer
from trimtab_server.scheduler.mobility import barred_rows, why_it_stays
from trimtab_server.scheduler.ranking import counts_as_copy
from trimtab_server.state.draft import Draft
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.room import MEMORY, Mask, Room
from trimtab_shared.model.allocation import BoundPort

# `Draft.wakes` gets, under this key, the time when a backoff that holds a move back ends.
REBALANCE = 0
# Views are dropped when they cover more nodes than this between them: about 60 MiB.
CACHED_ROWS = 1_000_000


@dataclass(eq=False)
class Group:
    profile: Profile
    copies: list[Allocation]  # without the sources of moves in flight
    stays: str  # why none of them may move; empty if they may
    barred: list[int]
    # Each copy moves once at most: those that have, here or in fact, and the rows where they are.
    moved: dict[int, int] = field(default_factory=dict)


class View:
    """One group's fit and cost on the layout, and where its copies may be taken from."""

    def __init__(self, layout: "Layout", group: Group) -> None:
        fleet, profile = layout.fleet, group.profile
        self.fit = Fit(fleet, profile, lambda: layout.peers(profile.job))
        rows = [layout.row_of(group, alloc) for alloc in group.copies]
        self.cost = GroupCost(fleet, profile, self.fit.suits, rows, layout.load, layout.binpack)
        self.movable: dict[int, list[Allocation]] = defaultdict(list)
        self.has_movable = np.zeros(len(fleet), np.bool_)
        self.has_rested = np.zeros(len(fleet), np.bool_)
        self._rested_by = layout.rested_by
        for alloc, row in zip(group.copies, rows, strict=True):
            if alloc.key not in group.moved and alloc.node not in layout.leaving:
                self.movable[row].append(alloc)
        for row in self.movable:
            self.recount(row)

    def recount(self, row: int) -> None:
        here = self.movable[row]
        if len(here) > 1:  # the one to move is the last: the longest at rest, the highest index
            here.sort(key=lambda alloc: (-alloc.moved_at, alloc.index))
        self.has_movable[row] = bool(here)
        self.has_rested[row] = bool(here) and here[-1].moved_at <= self._rested_by


class Layout:
    def __init__(self, draft: Draft, only_job: int | None = None) -> None:
        state, settings = draft.state, draft.settings.rebalance
        self.fleet = state.fleet.copy()
        self.binpack = state.scheduler.scheduler_algorithm == "binpack"
        self.tolerance = settings.tolerance
        self.rested_by = draft.now - settings.cooldown
        self.leaving = state.draining | state.down
        self.only_job = only_job
        self.groups: list[Group] = []
        self._by_job: dict[int, list[Group]] = defaultdict(list)
        self._views: dict[Group, View] = {}
        self._outliers: Mask | None = None
        sources = {move.source for move in state.moves.values()}
        arriving = {move.copy for move in state.moves.values()}
        self._not_load = [
            Tenant(a, state.profile(a))
            for a in map(state.allocs.get, sources)
            if a and a.takes_room
        ]
        for job in sorted(state.jobs):
            for name, allocs in sorted(state.groups(job).items()):
                copies = [a for a in allocs.values() if counts_as_copy(a) and a.key not in sources]
                if not copies:
                    continue
                profile = state.profile(copies[0])
                if profile.spec.runs_to_completion:
                    self._not_load += [Tenant(alloc, state.profile(alloc)) for alloc in copies]
                stays = why_it_stays(draft, job, name, REBALANCE)
                group = Group(profile, copies, stays, list(barred_rows(draft, profile, REBALANCE)))
                if state.moves.of(job):
                    group.moved = {
                        a.key: self.fleet.rows[a.node] for a in copies if a.key in arriving
                    }
                self.groups.append(group)
                self._by_job[job].append(group)
        self.retry_at = draft.wakes.get(REBALANCE)

    @cached_property
    def load(self) -> Room:
        """The room as line 6 sees it: without batch work, which will soon be gone."""
        load = Room(self.fleet.room.capacity, self.fleet.room.used.copy(), [])
        for alloc, profile in self._not_load:
            load.give(self.fleet.rows[alloc.node], profile.size)
        return load

    def chosen(self) -> list[Group]:
        """The groups that this pass is about."""
        groups = self.groups if self.only_job is None else self._by_job[self.only_job]
        return [group for group in groups if not group.profile.spec.runs_everywhere]

    def row_of(self, group: Group, alloc: Allocation) -> int:
        return group.moved.get(alloc.key, self.fleet.rows[alloc.node])

    def peers(self, job: int) -> Iterator[Peer]:
        for group in self._by_job[job]:
            name = group.profile.group.name
            yield from (Peer(name, self.row_of(group, alloc)) for alloc in group.copies)

    def view(self, group: Group) -> View:
        """Good until the next move, or the next call."""
        if group not in self._views:
            if len(self._views) * len(self.fleet) > CACHED_ROWS:
                del self._views[min(self._views, key=lambda cached: len(cached.copies))]
            self._views[group] = View(self, group)
        return self._views[group]

    def outliers(self) -> Mask:
        """The nodes whose CPU or memory load is further from the mean than the tolerance."""
        if self._outliers is None:
            open_ = self.fleet.open
            used, capacity = self.load.used[: MEMORY + 1], self.load.capacity[: MEMORY + 1]
            mean = (used @ open_ / np.maximum(capacity @ open_, 1))[:, np.newaxis]
            fair = mean * capacity
            self._outliers = open_ & (abs(used - fair) > self.tolerance * fair + 1e-6).any(axis=0)
        return self._outliers

    def tenants(self, row: int) -> list[tuple[Group, Allocation]]:
        """Those on a node that may move."""
        return [(group, a) for group, a in self._residents.get(row, ()) if a.key not in group.moved]

    def move(self, group: Group, alloc: Allocation, destination: int) -> None:
        view, source = self.view(group), self.fleet.rows[alloc.node]
        group.moved[alloc.key] = destination
        view.movable[source].remove(alloc)
        self._shift(group, source, alloc.ports, destination, view.fit.static_ports(destination))
        view.recount(source)

    def undo(self, group: Group, alloc: Allocation) -> None:
        view, source = self.view(group), self.fleet.rows[alloc.node]
        destination = group.moved.pop(alloc.key)
        view.movable[source].append(alloc)
        self._shift(group, destination, view.fit.static_ports(destination), source, alloc.ports)
        view.recount(source)

    @cached_property
    def _residents(self) -> dict[int, list[tuple[Group, Allocation]]]:
        residents = defaultdict(list)
        for group in self.chosen():
            for alloc in () if group.stays else group.copies:
                residents[self.fleet.rows[alloc.node]].append((group, alloc))
        return residents

    def _shift(
        self,
        group: Group,
        off: int,
        freed: tuple[BoundPort, ...],
        to: int,
        taken: tuple[BoundPort, ...],
    ) -> None:
        view, profile = self._views[group], group.profile
        self.fleet.room.give(off, profile.size, freed)
        self.fleet.room.take(to, profile.size, taken)
        if not profile.spec.runs_to_completion:
            self.load.give(off, profile.size)
            self.load.take(to, profile.size)
        self._outliers = None
        for row, change in ((off, -1), (to, 1)):
            view.fit.count(row, change)
            view.cost.count(row, change)
        for sibling in (
            self._by_job[profile.job] if any(lim.job_wide for lim in view.fit.limits) else ()
        ):
            if sibling is not group:
                self._views.pop(sibling, None)
