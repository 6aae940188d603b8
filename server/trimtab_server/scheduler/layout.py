"""A picture of who runs where, on which rebalance tries its moves.

It shares nothing mutable with the state, so it can be worked on by another thread.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

import numpy as np

from trimtab_server.scheduler.clearing import Tenant
from trimtab_server.scheduler.cost import GroupCost
from trimtab_server.scheduler.fit import Fit, Peer
from trimtab_server.scheduler.mobility import barred_rows, why_it_stays
from trimtab_server.scheduler.ranking import counted_copies
from trimtab_server.state.draft import Draft
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.room import MEMORY, Floats, Ints, Mask, Room
from trimtab_shared.model.allocation import BoundPort

# `Draft.wakes` gets, under this key, the time when a backoff that holds a move back ends.
REBALANCE = 0
# Views are dropped when they cover more nodes than this between them: about 60 MiB.
CACHED_ROWS = 1_000_000


@dataclass(eq=False)
class Group:
    profile: Profile
    copies: list[Allocation]  # without the sources of moves in flight
    homes: Ints  # the row of each copy, before any planned move
    stays: str  # why none of them may move; empty if they may
    barred: list[int]
    # Each copy moves once at most: those that have, here or in fact, and the rows where they are.
    moved: dict[int, int] = field(default_factory=dict)

    @cached_property
    def moved_at(self) -> Ints:
        return np.fromiter(map(attrgetter("moved_at"), self.copies), np.int64, len(self.copies))

    def rows(self) -> Ints:
        if not self.moved:
            return self.homes
        pairs = zip(self.copies, self.homes.tolist(), strict=True)
        return np.array([self.moved.get(alloc.key, home) for alloc, home in pairs], np.int64)

    def unmoved(self) -> Mask:
        if not self.moved:
            return np.ones(len(self.copies), np.bool_)
        return np.array([alloc.key not in self.moved for alloc in self.copies], np.bool_)

    def movable_on(self, row: int) -> list[Allocation]:
        """The one to move comes first: the longest at rest, and then the highest index."""
        here = (self.copies[position] for position in np.flatnonzero(self.homes == row).tolist())
        unmoved = (alloc for alloc in here if alloc.key not in self.moved)
        return sorted(unmoved, key=lambda alloc: (alloc.moved_at, -alloc.index))


class View:
    """One group's fit and cost on the layout, and where its copies may be taken from."""

    def __init__(self, layout: "Layout", group: Group) -> None:
        fleet, profile, rows = layout.fleet, group.profile, group.rows().tolist()
        self.fit = Fit(fleet, profile, lambda: layout.peers(profile.job))
        self.cost = GroupCost(fleet, profile, self.fit.suits, rows, layout.load, layout.binpack)
        self.has_movable = np.zeros(len(fleet), np.bool_)
        self.has_rested = np.zeros(len(fleet), np.bool_)
        self._group = group
        self._rested_by = layout.rested_by
        movable = group.unmoved() & ~layout.leaving[group.homes]
        self.has_movable[group.homes[movable]] = True
        self.has_rested[group.homes[movable & (group.moved_at <= layout.rested_by)]] = True

    def recount(self, row: int) -> None:
        here = self._group.movable_on(row)
        self.has_movable[row] = bool(here)
        self.has_rested[row] = bool(here) and here[0].moved_at <= self._rested_by


class Layout:
    def __init__(self, draft: Draft, only_job: int | None = None) -> None:
        state, settings = draft.state, draft.settings.rebalance
        self.fleet = state.fleet.copy()
        self.binpack = state.scheduler.scheduler_algorithm == "binpack"
        self.tolerance = settings.tolerance
        self.rested_by = draft.now - settings.cooldown
        self.leaving = np.zeros(len(self.fleet), np.bool_)
        self.leaving[[self.fleet.rows[key] for key in state.draining | state.down]] = True
        self.only_job = only_job
        self.groups: list[Group] = []
        self._by_job: dict[int, list[Group]] = defaultdict(list)
        self._views: dict[Group, View] = {}
        self._not_load: list[Tenant] = []
        for job in sorted(state.jobs):
            for name in sorted(state.groups(job)):
                self._add_group(draft, job, name)
        self.retry_at = draft.wakes.get(REBALANCE)

    def _add_group(self, draft: Draft, job: int, name: str) -> None:
        state, rows = draft.state, self.fleet.rows
        allocs = state.copies(job, name)
        copies = counted_copies(allocs.values())
        moves = [move for move in state.moves.of(job).values() if move.group == name]
        if sources := {move.source for move in moves}:
            copies = [alloc for alloc in copies if alloc.key not in sources]
            leaving = (allocs[key] for key in sources if key in allocs)
            self._not_load += [Tenant(a, state.profile(a)) for a in leaving if a.takes_room]
        if not copies:
            return
        profile = state.profile(copies[0])
        if profile.spec.runs_to_completion:
            self._not_load += [Tenant(alloc, state.profile(alloc)) for alloc in copies]
        group = Group(
            profile,
            copies,
            homes=np.array([rows[alloc.node] for alloc in copies], np.int64),
            stays=why_it_stays(draft, job, name, REBALANCE),
            barred=list(barred_rows(draft, profile, REBALANCE)),
            moved={m.copy: rows[allocs[m.copy].node] for m in moves if m.copy in allocs},
        )
        self.groups.append(group)
        self._by_job[job].append(group)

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

    def peers(self, job: int) -> Iterator[Peer]:
        for group in self._by_job[job]:
            name = group.profile.group.name
            yield from (Peer(name, row) for row in group.rows().tolist())

    def view(self, group: Group) -> View:
        """Good until the next move, or the next call."""
        if group not in self._views:
            if len(self._views) * len(self.fleet) > CACHED_ROWS:
                del self._views[min(self._views, key=lambda cached: len(cached.copies))]
            self._views[group] = View(self, group)
        return self._views[group]

    @cached_property
    def outliers(self) -> Mask:
        """The nodes whose CPU or memory load is further from the mean than the tolerance."""
        return self._are_outliers(slice(None))

    @cached_property
    def _mean(self) -> Floats:
        open_ = self.fleet.open
        used, capacity = self.load.used[: MEMORY + 1], self.load.capacity[: MEMORY + 1]
        mean: Floats = used @ open_ / np.maximum(capacity @ open_, 1)
        return mean[:, np.newaxis]

    def _are_outliers(self, rows: slice | list[int]) -> Mask:
        fair = self._mean * self.load.capacity[: MEMORY + 1, rows]
        distance = abs(self.load.used[: MEMORY + 1, rows] - fair)
        cpu, memory = distance > self.tolerance * fair + 1e-6
        far: Mask = (cpu | memory) & self.fleet.open[rows]
        return far

    def tenants(self, row: int) -> list[tuple[Group, Allocation]]:
        """Those on a node that may move."""
        return [(group, a) for group, a in self._residents.get(row, ()) if a.key not in group.moved]

    def move(self, group: Group, alloc: Allocation, destination: int) -> None:
        view, source = self.view(group), self.fleet.rows[alloc.node]
        group.moved[alloc.key] = destination
        self._shift(group, source, alloc.ports, destination, view.fit.static_ports(destination))
        view.recount(source)

    def undo(self, group: Group, alloc: Allocation) -> None:
        view, source = self.view(group), self.fleet.rows[alloc.node]
        destination = group.moved.pop(alloc.key)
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
        if "outliers" in vars(self):
            if self.fleet.open[off] and self.fleet.open[to]:  # then the mean is as it was
                self.outliers[[off, to]] = self._are_outliers([off, to])
            else:
                del self.outliers, self._mean
        for row, change in ((off, -1), (to, 1)):
            view.fit.count(row, change)
            view.cost.count(row, change)
        for sibling in (
            self._by_job[profile.job] if any(lim.job_wide for lim in view.fit.limits) else ()
        ):
            if sibling is not group:
                self._views.pop(sibling, None)
