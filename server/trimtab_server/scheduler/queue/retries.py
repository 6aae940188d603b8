"""Trying waiting work again, but only after a change that could help it.

Each class here offers jobs to the scheduler as the work queue does, in the same order: `take` does
a little work, and gives the job at `next_position` or None.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import partial

import numpy as np

from trimtab_server.scheduler.placement.fit import Fit
from trimtab_server.scheduler.placement.make_room import most_after_moves, move_prospects
from trimtab_server.scheduler.placement.move_policy import cluster_moves_allowed
from trimtab_server.scheduler.placement.placer import (
    Refusals,
    may_wait_for_moves,
    only_waits_for_moves,
)
from trimtab_server.scheduler.placement.preempt import fits_after_evictions, most_after_evictions
from trimtab_server.scheduler.placement.ranking import charge_for_scan
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.job import PlacementFailure
from trimtab_server.state.resources import Ints, Mask
from trimtab_server.state.transaction import Transaction
from trimtab_server.state.waiting import LAST_POSITION, WaitingClass, WaitingClasses, key_at


class _ClassRetry(ABC):
    """Offers a class's jobs, the oldest first, until one is refused or the class fails a test."""

    def __init__(self, refusals: Refusals) -> None:
        self._refusals = refusals
        self._turns = np.zeros(0, np.int64)  # by class: the position of its next job
        self._next = LAST_POSITION

    def next_position(self) -> int:
        return self._next

    def take(self, txn: Transaction) -> int | None:
        classes, position = txn.state.waiting_classes(), self._next
        number, key = int(self._turns.argmin()), None
        txn.effort += 5 + len(self._turns) // 500
        waiting = classes.classes.get(number)
        if waiting is None or waiting.profile.demand in self._refusals.no_place:
            self._turns[number] = LAST_POSITION
        elif (first := self._first_to_try(txn, waiting, position)) != position:
            self._turns[number] = first
        elif self._could_help(txn, _fit_of_class(txn.state, waiting.profile)):
            self._turns[number], key = waiting.first_from(position + 1), key_at(position)
        else:
            self._turns[number] = LAST_POSITION
            too_large = classes.sizes > self._most_available(txn, classes)
            self._turns[too_large[:, : len(self._turns)].any(axis=0)] = LAST_POSITION
            txn.effort += 50 + len(self._turns) // 50
        self._next = int(self._turns.min())
        return key

    def _first_to_try(self, txn: Transaction, waiting: WaitingClass, position: int) -> int:
        """Skips jobs that no longer wait, and those that have asked for moves already."""
        state, position = txn.state, waiting.first_from(position)
        first = position
        while state.holds.of(key_at(position)) and only_waits_for_moves(
            txn, state.jobs[key_at(position)]
        ):
            txn.effort += 2
            position = waiting.first_from(position + 1)
        if position != first:
            charge_for_scan(txn)
            if _fit_of_class(state, waiting.profile).with_capacity().any():
                return first  # they need no moves after all
        return position

    def _start(self, state: State) -> None:
        self._refusals.no_place.clear()
        self._turns = state.waiting_classes().first_positions.copy()
        self._next = int(self._turns.min(initial=LAST_POSITION))

    @abstractmethod
    def _could_help(self, txn: Transaction, fit: Fit) -> bool:
        """Whether a try may succeed. False only if the class is certain to be refused."""

    @abstractmethod
    def _most_available(self, txn: Transaction, classes: WaitingClasses) -> Ints:
        """Returns, for all classes at once, a size above which `_could_help` is false."""


class RetryOnFreedNodes(_ClassRetry):
    """Retries work that may now fit on a node that has changed, with or without evictions."""

    def __init__(self, refusals: Refusals) -> None:
        super().__init__(refusals)
        self._nodes: set[int] = set()
        self._mask: Mask | None = None

    def start(self, state: State, nodes: Iterable[int]) -> None:
        if self._next == LAST_POSITION:
            self._nodes.clear()
        self._nodes.update(nodes)
        self._mask = None
        self._start(state)

    def _could_help(self, txn: Transaction, fit: Fit) -> bool:
        charge_for_scan(txn)
        among = self._changed(txn.state) & fit.usable
        return bool(fits_after_evictions(txn.state, fit, among).any())

    def _most_available(self, txn: Transaction, classes: WaitingClasses) -> Ints:
        rows = (self._changed(txn.state) & txn.state.fleet.open).nonzero()[0]
        return most_after_evictions(txn.state, rows, classes.priorities, classes.is_system)

    def _changed(self, state: State) -> Mask:
        if self._mask is None or len(self._mask) != len(state.fleet):
            rows = state.fleet.rows
            self._mask = np.zeros(len(state.fleet), np.bool_)
            self._mask[[rows[key] for key in self._nodes if key in rows]] = True
        return self._mask


class RetryWithMoves(_ClassRetry):
    """Retries work for which moves may now make room, which a change on any node can cause."""

    def start(self, state: State) -> None:
        self._refusals.no_moves.clear()
        self._start(state)

    def _could_help(self, txn: Transaction, fit: Fit) -> bool:
        if not may_wait_for_moves(txn):
            self._turns[:] = LAST_POSITION
            return False
        return bool((move_prospects(txn, fit, fit.usable).least_harm < np.inf).any())

    def _most_available(self, txn: Transaction, classes: WaitingClasses) -> Ints:
        return most_after_moves(txn)


class RetryCapacityHolds:
    """Retries jobs that hold capacity while they wait for moves, so long as a move may start."""

    def __init__(self) -> None:
        self._positions: list[int] = []  # the next one last

    def start(self, state: State) -> None:
        positions = {state.queue_position(hold.job) for hold in state.holds.values()}
        self._positions = sorted(filter(None, positions), reverse=True)

    def next_position(self) -> int:
        return self._positions[-1] if self._positions else LAST_POSITION

    def take(self, txn: Transaction) -> int | None:
        txn.effort += 5 + len(txn.state.moves) // 10
        if cluster_moves_allowed(txn) > 0:
            return key_at(self._positions.pop())
        self._positions.clear()
        return None


class RetryOutdatedReasons:
    """Retries jobs whose stated reason for waiting no longer holds, as nodes have come or gone.

    They come after all other work, since this only corrects what is shown.
    """

    def __init__(self) -> None:
        self._jobs: list[int] = []

    def start(self, state: State) -> None:
        self._jobs = list(state.waiting)

    def next_position(self) -> int:
        return LAST_POSITION - bool(self._jobs)

    def take(self, txn: Transaction) -> int | None:
        state = txn.state
        txn.effort += 8
        if (job := state.jobs.get(self._jobs.pop())) is None:
            return None
        profiles = state.current(job).profiles
        for name in job.unplaced.keys() & profiles.keys():
            ask = partial(_failure_of_class, txn, profiles[name])
            if _cause(state.cached(profiles[name].demand, ask)) != _cause(job.unplaced[name]):
                return job.key
        return None


def _fit_of_class(state: State, profile: Profile) -> Fit:
    """The fit of any group of the class, ignoring the allocations that its job already has."""
    return Fit(state.fleet, profile, tuple)


def _failure_of_class(txn: Transaction, profile: Profile) -> PlacementFailure:
    txn.effort += 100
    return _fit_of_class(txn.state, profile).failure(txn.state, 1)


def _cause(failure: PlacementFailure) -> str:
    """Returns the failure's cause, for comparing.

    A lack of any resource counts as one cause, since the resource that most nodes lack changes all
    the time.
    """
    return "capacity" if failure.exhausted else failure.reason
