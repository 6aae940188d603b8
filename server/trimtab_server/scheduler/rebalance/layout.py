"""Where each allocation runs, in a form on which moves can be tried and undone quickly."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from trimtab_server.scheduler.placement.cost import GroupCost
from trimtab_server.scheduler.placement.deficit import Candidate
from trimtab_server.scheduler.placement.fit import Fit, JobPeer
from trimtab_server.scheduler.placement.move_policy import rows_in_backoff, why_it_stays
from trimtab_server.scheduler.placement.ranking import counted
from trimtab_server.scheduler.placement.storage import rows_without_volumes
from trimtab_server.scheduler.rebalance.projected_use import ProjectedUse, left_hot_node
from trimtab_server.state.cluster import GroupAllocations
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.resources import Floats, Mask, ResourceTable
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.allocation import BoundPort
from trimtab_shared.model.size import CPU, MEMORY

# The key of the timer that is set for the end of a backoff that holds a move back.
_BACKOFF_TIMER = 0
# Views are dropped when they cover more nodes than this between them: about 12 MiB.
CACHED_ROWS = 300_000


@dataclass(eq=False, slots=True)
class GroupLayout:
    profile: Profile
    allocs: list[Allocation]  # without the sources of moves in flight
    homes: list[int]  # the row of each, before any planned move
    stays: str  # why none of them may move; empty if they may
    excluded_rows: list[int]
    last_moved: int  # the latest time at which one of them has moved
    # By allocation key, the destination row of each move that is planned or in flight. An
    # allocation moves once at most.
    moved: dict[int, int] = field(default_factory=dict)
    # The `Layout.revision` at which no move could improve its distribution, even to a full node.
    well_distributed_at: object = None

    def rows(self) -> list[int]:
        if not self.moved:
            return self.homes
        pairs = zip(self.allocs, self.homes, strict=True)
        return [self.moved.get(alloc.key, home) for alloc, home in pairs]

    def unmoved(self) -> list[tuple[Allocation, int]]:
        """Returns each allocation that has no move planned or in flight, with its row."""
        pairs = zip(self.allocs, self.homes, strict=True)
        return [pair for pair in pairs if pair[0].key not in self.moved]


class LayoutCache:
    """The groups of the last layout, so that the next reads only those that have changed."""

    def __init__(self) -> None:
        self.groups: dict[tuple[int, str], tuple[GroupAllocations, int, GroupLayout]] = {}


class GroupView:
    """One group's fit and cost on the layout, and the nodes from which it may be moved."""

    def __init__(self, layout: "Layout", group: GroupLayout) -> None:
        fleet, profile = layout.fleet, group.profile
        self.fit = Fit(fleet, profile, lambda: layout.peers(profile.job))
        self.cost = GroupCost(
            fleet, profile, self.fit.suits, group.rows(), layout.load, layout.binpack
        )
        self._group = group
        self._by_row: dict[int, list[Allocation]] = defaultdict(list)
        for alloc, row in zip(group.allocs, group.homes, strict=True):
            self._by_row[row].append(alloc)
        self.has_movable = np.zeros(len(fleet), np.bool_)
        self.has_movable[[row for _, row in group.unmoved() if row not in layout.leaving]] = True

    @cached_property
    def has_left_hot_node(self) -> bool:
        return any(map(left_hot_node, self._group.allocs))

    def next_to_move(self, row: int) -> Allocation | None:
        """Returns the allocation to move off `row`, or None if there is none left.

        It is the one that moved longest ago and, among those, the one with the highest index.
        """
        unmoved = (alloc for alloc in self._by_row[row] if alloc.key not in self._group.moved)
        return min(unmoved, key=lambda alloc: (alloc.moved_at, -alloc.index), default=None)


class Layout:
    """The placement of all groups. It never changes the state, and is valid until that changes."""

    def __init__(
        self, txn: Transaction, only_job: int | None = None, cache: LayoutCache | None = None
    ) -> None:
        state, settings = txn.state, txn.settings.rebalance
        self.checkpoint = txn.checkpoint
        self.fleet = state.fleet.copy()
        self.binpack = state.scheduler.scheduler_algorithm == "binpack"
        self.revision = state.fleet.revision, self.binpack
        self.tolerance = settings.tolerance
        # An allocation that moved after this time is not moved for load.
        self.cooled_down_by = txn.now - settings.cooldown
        self.leaving = {self.fleet.rows[key] for key in state.draining | state.down}
        self.only_job = only_job
        self.use = ProjectedUse(txn)
        # The groups whose distribution would improve by a move that measured use rules out.
        self.held_by_use: set[GroupLayout] = set()
        self.groups: list[GroupLayout] = []
        self.groups_read = 0  # those that were not in the cache
        self._by_job: dict[int, list[GroupLayout]] = defaultdict(list)
        self._planned_ports: dict[int, tuple[BoundPort, ...]] = {}  # by allocation
        self._views: dict[GroupLayout, GroupView] = {}
        sources = (state.allocs.get(move.source) for move in state.moves.values())
        self._departing = [
            Candidate(a, state.profile(a)) for a in sources if a and a.reserves_resources
        ]
        self._read_groups(txn, cache or LayoutCache())
        self.retry_at = txn.timers.get(_BACKOFF_TIMER)

    def _read_groups(self, txn: Transaction, cache: LayoutCache) -> None:
        state = txn.state
        known, cache.groups = cache.groups, {}
        changing = {each.owner for each in (*state.moves.values(), *state.backoffs.values())}
        # Whether a service may move depends on its dependents too.
        listed = (state.services.get(service, ()) for service in state.dependents.readers)
        changing.update(state.allocs[key].job for keys in listed for key in keys)
        for job in sorted(state.jobs):
            txn.checkpoint()
            for name, allocs in sorted(state.groups(job).items()):
                entry = None if job in changing else known.get((job, name))
                if entry and entry[2].profile.makes_claims and not state.claims.of(job):
                    entry = None  # whether its storage is shared depends on the nodes
                if entry and entry[0] is allocs and entry[1] == allocs.revision:
                    group = entry[2]
                    group.moved.clear()
                elif read := self._read_group(txn, job, name):
                    group = read
                else:
                    continue
                if job not in changing:
                    cache.groups[job, name] = allocs, allocs.revision, group
                self.groups.append(group)
                self._by_job[job].append(group)

    def _read_group(self, txn: Transaction, job: int, name: str) -> GroupLayout | None:
        self.groups_read += 1
        state, rows = txn.state, self.fleet.rows
        every = state.allocs_of_group(job, name)
        allocs = counted(every.values())
        moves = [move for move in state.moves.of(job).values() if move.group == name]
        if moves:
            sources = {move.source for move in moves}
            allocs = [alloc for alloc in allocs if alloc.key not in sources]
        if not allocs:
            return None
        profile = state.profile(allocs[0])
        excluded = rows_in_backoff(txn, profile, _BACKOFF_TIMER)
        for alloc in allocs if profile.makes_claims else ():
            excluded |= rows_without_volumes(state, profile, alloc.index, alloc)
        return GroupLayout(
            profile,
            allocs,
            homes=[rows[alloc.node] for alloc in allocs],
            stays=why_it_stays(txn, job, name, _BACKOFF_TIMER),
            excluded_rows=list(excluded),
            last_moved=max([alloc.moved_at for alloc in allocs]),
            moved={
                m.replacement: rows[every[m.replacement].node]
                for m in moves
                if m.replacement in every
            },
        )

    @cached_property
    def load(self) -> ResourceTable:
        """The reservations that `load_imbalance` counts.

        Batch work and the sources of moves are left out, since they will soon be gone.
        """
        load = ResourceTable(self.fleet.resources.capacity, self.fleet.resources.used.copy(), [])
        for alloc, profile in self._departing:
            load.release(self.fleet.rows[alloc.node], profile.size)
        for group in self.groups:
            for row in group.homes if group.profile.spec.runs_to_completion else ():
                load.release(row, group.profile.size)
        return load

    def chosen(self) -> list[GroupLayout]:
        """The groups that this pass is about."""
        groups = self.groups if self.only_job is None else self._by_job[self.only_job]
        return [group for group in groups if not group.profile.spec.is_system_or_sysbatch]

    def peers(self, job: int) -> Iterator[JobPeer]:
        for group in self._by_job[job]:
            name = group.profile.group.name
            yield from (JobPeer(name, row) for row in group.rows())

    def has_siblings(self, group: GroupLayout) -> bool:
        return len(self._by_job[group.profile.job]) > 1

    def view(self, group: GroupLayout) -> GroupView:
        """The group's view, which is valid until the next move or the next call."""
        if (view := self._views.pop(group, None)) is None:
            if len(self._views) > 200 + CACHED_ROWS // (len(self.fleet) + 1_000):
                del self._views[next(iter(self._views))]  # the least recently used
            view = GroupView(self, group)
        self._views[group] = view
        return view

    @cached_property
    def outliers(self) -> Mask:
        """The nodes whose CPU or memory load is further from the mean than the tolerance."""
        return self._are_outliers(slice(None))

    @cached_property
    def _mean(self) -> Floats:
        open_ = self.fleet.open
        used, capacity = self.load.used, self.load.capacity
        mean: Floats = used @ open_ / np.maximum(capacity @ open_, 1)
        return mean[:, np.newaxis]

    def _are_outliers(self, rows: slice | list[int]) -> Mask:
        fair = self._mean * self.load.capacity[:, rows]
        distance = abs(self.load.used[:, rows] - fair)
        beyond = distance > self.tolerance * fair + 1e-6
        far: Mask = (beyond[CPU] | beyond[MEMORY]) & self.fleet.open[rows]
        return far

    def movable_on(self, row: int) -> list[tuple[GroupLayout, Allocation]]:
        return [(g, alloc) for g, alloc in self._by_row.get(row, ()) if alloc.key not in g.moved]

    def move(self, group: GroupLayout, alloc: Allocation, destination: int) -> None:
        view, source = self.view(group), self.fleet.rows[alloc.node]
        group.moved[alloc.key] = destination
        ports = self._planned_ports[alloc.key] = view.fit.static_ports(destination)
        self._shift(group, source, alloc.ports, destination, ports)
        self.use.shift(alloc, source, destination)
        view.has_movable[source] = view.next_to_move(source) is not None

    def undo(self, group: GroupLayout, alloc: Allocation) -> None:
        view, source = self.view(group), self.fleet.rows[alloc.node]
        destination = group.moved.pop(alloc.key)
        self._shift(group, destination, self._planned_ports.pop(alloc.key), source, alloc.ports)
        self.use.shift(alloc, destination, source)
        view.has_movable[source] = True

    @cached_property
    def _by_row(self) -> dict[int, list[tuple[GroupLayout, Allocation]]]:
        by_row = defaultdict(list)
        for group in self.chosen():
            for alloc, row in () if group.stays else zip(group.allocs, group.homes, strict=True):
                by_row[row].append((group, alloc))
        return by_row

    def _shift(
        self,
        group: GroupLayout,
        source: int,
        freed: tuple[BoundPort, ...],
        destination: int,
        taken: tuple[BoundPort, ...],
    ) -> None:
        view, profile = self._views[group], group.profile
        self.fleet.resources.release(source, profile.size, freed)
        self.fleet.resources.reserve(destination, profile.size, taken)
        if not profile.spec.runs_to_completion:
            self.load.release(source, profile.size)
            self.load.reserve(destination, profile.size)
        if "outliers" in vars(self):
            if self.fleet.open[source] and self.fleet.open[destination]:  # the mean is as it was
                self.outliers[[source, destination]] = self._are_outliers([source, destination])
            else:
                del self.outliers, self._mean
        for row, change in ((source, -1), (destination, 1)):
            view.fit.count(row, change)
            view.cost.count(row, change)
        if any(distinct.job_wide for distinct in view.fit.distinct):
            for sibling in self._by_job[profile.job]:
                if sibling is not group:
                    self._views.pop(sibling, None)
