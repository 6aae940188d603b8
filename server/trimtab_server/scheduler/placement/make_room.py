"""Finding the fewest moves after which work that fits nowhere would fit."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from trimtab_server.scheduler.placement.deficit import Candidate, Deficit
from trimtab_server.scheduler.placement.fit import Fit
from trimtab_server.scheduler.placement.move_policy import rows_in_backoff, why_it_stays
from trimtab_server.scheduler.placement.node_search import Prospects, least_harmful
from trimtab_server.scheduler.placement.ranking import Ranking, charge_for_scan
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.resources import Ints, Mask
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.size import CPU, DIMENSION_COUNT, MEMORY

# The key of the timer after which waiting work tries again to make room. It is no record's key.
RETRY_TIMER = -1
SETS_TRIED = 40  # on one node
SEARCH_EFFORT = 3_500  # for one allocation, over all nodes


class Relocation(NamedTuple):
    candidate: Candidate
    destination: int


class RoomPlan(NamedTuple):
    row: int
    relocations: list[Relocation]  # empty if the moves already in flight free enough


class _Movable(NamedTuple):
    """Totals over the allocations that fit on some other node.

    Each array's first index is the resource.
    """

    total: Ints  # on each node, with those that are leaving already
    leaving: Ints  # on each node
    largest: Ints  # on each node
    receivable: Ints  # the free capacity of all the nodes that could take one of them


def move_prospects(txn: Transaction, fit: Fit, among: Mask) -> Prospects:
    """Estimates the fewest moves that could free each node of `among`, by resources alone."""
    state, spec = txn.state, fit.profile.spec
    priority = np.inf if spec.type == "system" else spec.priority
    movable = state.cached(("movable", priority), partial(_movable, txn, priority))
    charge_for_scan(txn)
    size = state.fleet.resources.on_nodes(fit.size)
    lack = np.where(size > 0, size - state.fleet.resources.free_by_row(), 0)
    to_move = np.maximum(lack - movable.leaving, 0)
    possible = among & ((lack <= movable.total) & (to_move <= movable.receivable)).all(axis=0)
    share = (to_move / np.maximum(movable.largest, 1)).max(axis=0, initial=0)
    return Prospects(np.where(possible, np.ceil(share), np.inf), np.zeros(len(among)))


def most_after_moves(txn: Transaction) -> Ints:
    """Returns, for each resource, an upper bound on what moves could make free on any one node."""
    movable = txn.state.cached(("movable", np.inf), partial(_movable, txn, np.inf))
    available = txn.state.fleet.resources.free_by_row() + movable.total
    most: Ints = available.max(axis=1, initial=0, keepdims=True)
    return most


class RoomMaker:
    def __init__(self, txn: Transaction, ranking: Ranking) -> None:
        self._txn = txn
        self._state = txn.state
        self._ranking = ranking
        self._profile = ranking.fit.profile
        self._movable: dict[Profile, bool] = {}
        self._give_up_at = 0

    def find(
        self, only: int | None, excluded: Collection[int], replaced: Allocation | None = None
    ) -> RoomPlan | None:
        """Returns the moves that free a node for one allocation, or None if it finds none.

        The node is the row `only` if that is given, and else the best usable row not in `excluded`.
        `replaced` stops only when the moves are over, so none of them can have its capacity.
        """
        txn, fit = self._txn, self._ranking.fit
        self._give_up_at = txn.effort + SEARCH_EFFORT
        solve = partial(self._solve, replaced)
        if only is not None:
            return solved[1] if (solved := solve(only)) else None
        prospects = move_prospects(txn, fit, fit.usable)
        return least_harmful(txn, self._ranking, prospects, solve, excluded, SEARCH_EFFORT)

    def _deficit(self, row: int) -> Deficit:
        state = self._state
        candidates, leaving = [], []
        allocs = state.allocs.of(state.fleet.node(row).key).values()
        self._txn.effort += 20 + 4 * len(allocs)
        for alloc in allocs:
            if alloc.reserves_resources and not alloc.unreachable:
                candidate = Candidate(alloc, state.profile(alloc))
                moves = state.moves.of(alloc.job).values()
                if alloc.awaits_dependents or any(move.source == alloc.key for move in moves):
                    leaving.append(candidate)
                elif self._may_move(candidate.profile) and all(
                    m.replacement != alloc.key for m in moves
                ):
                    candidates.append(candidate)
        return Deficit(self._ranking.fit, row, candidates, leaving)

    def _may_move(self, other: Profile) -> bool:
        if other not in self._movable:
            state, own = self._state, self._profile
            self._txn.effort += 10 + len(state.allocs_of_group(other.job, other.group.name)) // 2
            self._movable[other] = (
                (own.spec.type == "system" or other.spec.priority <= own.spec.priority)
                and (other.job, other.group.name) != (own.job, own.group.name)
                and other.mobility != "never"
                and bool(_fit_somewhere(state, np.array(other.size)[:, np.newaxis])[0])
                and not why_it_stays(self._txn, other.job, other.group.name, RETRY_TIMER)
            )
        return self._movable[other]

    def _solve(self, replaced: Allocation | None, row: int) -> tuple[float, RoomPlan] | None:
        rankings: dict[Profile, Ranking] = {}
        deficit, solution = self._deficit(row), None
        with self._still_running(replaced):
            for candidates in islice(deficit.sets(), SETS_TRIED):
                if (relocations := self._destinations(row, candidates, rankings)) is not None:
                    solution = len(relocations), RoomPlan(row, relocations)
                if solution or self._txn.effort > self._give_up_at:
                    break
        self._txn.effort += 4 * deficit.sets_examined
        return solution

    @contextmanager
    def _still_running(self, alloc: Allocation | None) -> Iterator[None]:
        before = self._txn.savepoint()
        if alloc is not None:
            self._txn.update(alloc, keeps_reservation=True)
        yield
        self._txn.roll_back(before)

    def _destinations(
        self, row: int, candidates: list[Candidate], rankings: dict[Profile, Ranking]
    ) -> list[Relocation] | None:
        """Finds destinations that fit all the candidates together, or returns None.

        The largest candidates choose first. Nothing stays reserved afterwards.
        """
        resources, found = self._state.fleet.resources, list[Relocation]()
        reserved = []
        try:
            for candidate in sorted(candidates, key=lambda each: each.profile.size, reverse=True):
                profile = candidate.profile
                if (ranking := rankings.get(profile)) is None:
                    ranking = rankings[profile] = Ranking(self._txn, profile)
                else:
                    ranking.rescore_all()
                ranking.count(row, -1)
                destination = ranking.best({row, *rows_in_backoff(self._txn, profile, RETRY_TIMER)})
                ranking.count(row if destination is None else destination, 1)
                if destination is None:
                    return None
                reserved.append(ranking.fit.static_ports(destination))
                resources.reserve(destination, profile.size, reserved[-1])
                found.append(Relocation(candidate, destination))
            return found
        finally:
            for ((_, profile), destination), ports in zip(found, reserved, strict=True):
                ranking = rankings[profile]
                resources.release(destination, profile.size, ports)
                ranking.count(destination, -1)
                ranking.count(row, 1)


def _movable(txn: Transaction, priority: float) -> _Movable:
    state, fleet = txn.state, txn.state.fleet
    rows, counts, sizes = fleet.movable.up_to(priority)
    txn.effort += 100 + len(fleet) // 10 + len(rows) // 10 + 3 * len(state.moves)
    can_go = _fit_somewhere(state, sizes)
    rows, counts, sizes = rows[can_go], counts[can_go], sizes[:, can_go]
    total, leaving, largest = np.zeros((3, DIMENSION_COUNT, len(fleet)), np.int64)
    for move in state.moves.values():
        if (source := state.allocs.get(move.source)) and source.reserves_resources:
            leaving[:, fleet.rows[source.node]] += state.profile(source).size
    for dimension in range(DIMENSION_COUNT):
        np.add.at(total[dimension], rows, sizes[dimension] * counts)
        np.maximum.at(largest[dimension], rows, sizes[dimension])
    total, leaving, largest = map(fleet.resources.on_nodes, (total, leaving, largest))
    free = np.maximum(fleet.resources.free_by_row(), 0)
    smallest = sizes.min(axis=1, initial=np.iinfo(np.int64).max, keepdims=True)
    receivers = fleet.open & (free >= smallest).all(axis=0)
    return _Movable(
        total + leaving, leaving, largest, free[:, receivers].sum(axis=1, keepdims=True)
    )


def _fit_somewhere(state: State, sizes: Ints) -> Mask:
    """For each column of `sizes`, whether some open node has the CPU and the memory for it."""

    def by_free_cpu() -> tuple[Ints, Ints]:
        free = np.maximum(state.fleet.resources.free_by_row()[:, state.fleet.open], 0)
        order = free[CPU].argsort()
        cpu, memory = free[CPU][order], free[MEMORY][order]
        # For each amount of CPU, the most memory on any node with at least that much. The final -1
        # is for an amount that no node has.
        return cpu, np.append(np.maximum.accumulate(memory[::-1])[::-1], -1)

    cpu, most_memory = state.cached("free capacity", by_free_cpu)
    mask: Mask = most_memory[cpu.searchsorted(sizes[CPU])] >= sizes[MEMORY]
    return mask
