"""The scheduler's entry point: it acts on a transaction's changes and on timers, in slices."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from trimtab_server.scheduler.placement.failures import end_suspension_if_due
from trimtab_server.scheduler.placement.make_room import RETRY_TIMER
from trimtab_server.scheduler.placement.placer import Refusals
from trimtab_server.scheduler.queue.retries import (
    RetryCapacityHolds,
    RetryOnFreedNodes,
    RetryOutdatedReasons,
    RetryWithMoves,
)
from trimtab_server.scheduler.queue.triggers import Triggers
from trimtab_server.scheduler.queue.work_queue import WorkQueue
from trimtab_server.scheduler.reconcile.drain import advance_drain
from trimtab_server.scheduler.reconcile.filling import EmptySlots, SlotsLeft, fill
from trimtab_server.scheduler.reconcile.group import RefusedUpdates
from trimtab_server.scheduler.reconcile.job import effort_to_read, reconcile
from trimtab_server.state.cluster import State
from trimtab_server.state.transaction import EffortSpent, Transaction
from trimtab_server.state.waiting import LAST_POSITION
from trimtab_shared.model.base import SECOND

RETRY_AFTER_ERROR = 10 * SECOND
# A job that is visited more often than this in a second waits for the next second, so that a bug
# cannot keep the scheduler busy for ever.
MOST_VISITS = 50
# In a larger cluster, changes of health alone are collected for a moment before they are scheduled.
PROMPT_UP_TO_ALLOCATIONS = 1_000
DELAY_PER_ALLOCATION = SECOND // 100_000
LONGEST_DELAY = 2 * SECOND
# With a long queue, a search for moves is followed by a pause that limits searching to about a
# twentieth of the time.
PAUSE_PER_EFFORT = 40 * SECOND // 1_000_000
SHORTEST_PAUSE, LONGEST_PAUSE = SECOND // 10, 30 * SECOND
# While no more jobs wait than this, all are tried after each change, so their figures are exact.
SHORT_QUEUE = 50
TRIAL_SLICE = 50_000  # the effort after which a trial checks whether it has done too much


class SchedulerLimits(NamedTuple):
    slice_effort: float = 2_500  # for each commit
    short_queue: int = SHORT_QUEUE


class _Visit(NamedTuple):
    """What the reconciliation of one job carries over from one slice to the next."""

    refused_updates: RefusedUpdates
    freed_since: set[int]  # nodes on which capacity was freed after those updates were refused


class _Source(Protocol):
    def next_position(self) -> int: ...
    def take(self, txn: Transaction) -> int | None: ...


def schedule(
    txn: Transaction, keys: Iterable[int] = (), since: int = 0, most_effort: float = math.inf
) -> bool:
    """For a trial: schedule these jobs and drains, and all that the steps from `since` on affect.

    Returns whether it came to the end within `most_effort`.
    """
    scheduler, end = Scheduler(txn.state, SchedulerLimits(TRIAL_SLICE)), txn.effort + most_effort
    scheduler.run(txn, keys, since)
    while scheduler.has_work and txn.effort < end:
        scheduler.run(txn, since=len(txn.steps))
    return not scheduler.has_work


class Scheduler:
    """Runs the queues of jobs and drains, one slice for each commit.

    The queues are not stored, so call `look_at_everything` on a new scheduler first.
    """

    def __init__(
        self,
        state: State,
        limits: SchedulerLimits,
        on_error: Callable[[str, Exception], None] | None = None,
    ) -> None:
        """With `on_error`, a job that raises is rolled back and retried, and blocks no other."""
        self._state = state
        self._limits = limits
        self._on_error = on_error
        self._refusals = Refusals()
        self._queue = WorkQueue()
        self._on_freed_nodes = RetryOnFreedNodes(self._refusals)
        self._with_moves = RetryWithMoves(self._refusals)
        self._capacity_holds = RetryCapacityHolds()
        self._outdated_reasons = RetryOutdatedReasons()
        self._sources: list[_Source] = [
            self._queue,
            self._on_freed_nodes,
            self._capacity_holds,
            self._with_moves,
            self._outdated_reasons,
        ]
        self._nodes_changed = False  # since the outdated reasons were last looked for
        self._effort_on_moves = 0  # since `_with_moves` last started
        self._moves_started_at = 0
        self._visits: Counter[int] = Counter()
        self._visits_since = 0
        self._unfinished: dict[int, _Visit] = {}  # by job
        self._empty_slots: dict[int, EmptySlots] = {}  # by job

    @property
    def has_work(self) -> bool:
        paused = self._state.scheduler.pause_eval_broker
        return not paused and any(each.next_position() < LAST_POSITION for each in self._sources)

    def look_at_everything(self) -> None:
        """Queue every job and drain. For a start, or when timers or a slice may have been lost."""
        self._queue.clear()
        self._unfinished.clear()
        self._empty_slots.clear()
        self._queue.add(self._state.jobs)
        self._queue.add(self._state.draining | self._state.suspended)
        self._on_freed_nodes.start(self._state, ())
        self._with_moves.start(self._state)

    def run(self, txn: Transaction, keys: Iterable[int] = (), since: int = 0) -> None:
        """Queue these keys and all that the steps from `since` on concern, and run one slice."""
        if not self.has_work or abs(txn.now - self._visits_since) >= SECOND:
            self._visits, self._visits_since = Counter(), txn.now
        # Classify the jobs that the last commit left waiting now, or a long queue would be
        # classified all at once when capacity is first freed.
        self._state.waiting_classes()
        keys = list(keys)
        self._queue.add(keys)
        self._react(txn, Triggers(self._state, txn.steps[since:]))
        if RETRY_TIMER in keys:
            self._retry_waiting_work(txn)
        end = txn.effort + self._limits.slice_effort
        while not self._state.scheduler.pause_eval_broker and txn.effort < end:
            source = min(self._sources, key=lambda each: each.next_position())
            if source.next_position() == LAST_POSITION:
                break
            txn.checkpoint()
            before = txn.effort
            if (key := source.take(txn)) is not None:
                self._visit(txn, key, end)
            if source is self._with_moves:
                self._effort_on_moves += txn.effort - before

    def _visit(self, txn: Transaction, key: int, end: float) -> None:
        state = self._state
        self._queue.discard(key)
        visit = self._unfinished.pop(key, None) or _Visit(set(), set())
        empty = self._empty_slots.pop(key, None)
        self._visits[key] += 1
        if self._visits[key] > MOST_VISITS:
            txn.due(key, txn.now + SECOND)
            return
        before, job = txn.savepoint(), state.jobs.get(key)
        try:
            if empty is not None and empty.job is job:
                # A longer slice, since each ranks the nodes again.
                fill(txn, empty, self._refusals, end - txn.effort + self._limits.slice_effort)
            else:
                self._reconcile(txn, key, visit, end)
        except EffortSpent as spent:
            if isinstance(spent, SlotsLeft):
                self._empty_slots[key] = spent.empty
            self._visits[key] -= 1
            self._queue.add([key])
            if visit.refused_updates:
                self._unfinished[key] = visit
        except Exception as error:
            if self._on_error is None:
                raise
            txn.roll_back(before)
            txn.due(key, txn.now + RETRY_AFTER_ERROR)
            name = f"job {job.id}" if job else f"node {state.nodes[key].name}"
            self._on_error(name, error)
        finally:
            txn.effort_limit = math.inf
        triggers = Triggers(state, txn.steps[before.steps :], author=key)
        if key not in self._unfinished:
            triggers.freed |= visit.freed_since
        self._react(txn, triggers)

    def _reconcile(self, txn: Transaction, key: int, visit: _Visit, end: float) -> None:
        state = self._state
        job = state.jobs.get(key)
        reading = effort_to_read(state, job) if job else 30 + 2 * len(state.allocs.of(key))
        txn.effort += reading
        # A large job gets a longer slice, or it would spend most of each on being read again.
        txn.effort_limit = max(end, txn.effort) + reading
        if job is not None:
            reconcile(txn, job, self._refusals, visit.refused_updates)
        elif key in state.nodes:
            end_suspension_if_due(txn, state.nodes[key])
            advance_drain(txn, state.nodes[key])

    def _react(self, txn: Transaction, triggers: Triggers) -> None:
        state = self._state
        size = len(state.allocs)
        delay = 0 if size <= PROMPT_UP_TO_ALLOCATIONS else size * DELAY_PER_ALLOCATION
        delay = min(delay, LONGEST_DELAY)
        self._queue.add(triggers.now)
        for key in triggers.now.intersection(self._empty_slots):
            del self._empty_slots[key]
        self._queue.add(key for key in triggers.soon if txn.due(key, txn.now + delay))
        for visit in self._unfinished.values():
            visit.freed_since.update(triggers.freed)
        if triggers.freed and state.waiting:
            self._on_freed_nodes.start(state, triggers.freed)
            self._queue.add(_waiting_for_these_nodes(state, triggers.freed))
        if triggers.move_ended:
            self._capacity_holds.start(state)
        self._nodes_changed |= triggers.nodes_changed and bool(state.waiting)
        could_help = triggers.freed or triggers.move_ended or triggers.more_is_movable
        if could_help and (state.waiting or self._refusals.no_moves):
            pause = min(self._effort_on_moves * PAUSE_PER_EFFORT, LONGEST_PAUSE)
            if len(state.waiting) > self._limits.short_queue:
                delay = max(delay, pause, SHORTEST_PAUSE)
            if txn.due(RETRY_TIMER, txn.now + delay):
                self._retry_waiting_work(txn)
            elif triggers.freed and abs(txn.now - self._moves_started_at) >= pause:
                # Work that needs moves gets its turn before lower priorities take the capacity.
                self._retry_with_moves(txn)

    def _retry_with_moves(self, txn: Transaction) -> None:
        self._effort_on_moves, self._moves_started_at = 0, txn.now
        self._with_moves.start(self._state)

    def _retry_waiting_work(self, txn: Transaction) -> None:
        """Starts the retries that cannot be confined to the nodes that have changed."""
        state = self._state
        if len(state.waiting) <= self._limits.short_queue:
            self._nodes_changed = False
            self._refusals.no_moves.clear()
            self._queue.add(state.waiting)
        elif self._with_moves.next_position() < LAST_POSITION:
            txn.due(RETRY_TIMER, txn.now + LONGEST_DELAY)  # let the last classes have a turn
        else:
            self._retry_with_moves(txn)
            self._capacity_holds.start(state)
            if self._nodes_changed:
                self._nodes_changed = False
                self._outdated_reasons.start(state)


def _waiting_for_these_nodes(state: State, nodes: set[int]) -> set[int]:
    """Returns the waiting jobs with a hold, a claim or an allocation to replace on these nodes.

    They may need less there than their class asks for, and the node need not be eligible.
    """
    jobs = {hold.job for hold in state.holds.values() if hold.node in nodes}
    for node in nodes:
        jobs.update(c.job for c in state.claims.on_node(node) if c.job in state.waiting)
        for alloc in state.allocs.of(node).values():
            waits = alloc.job in state.waiting and alloc.desired == "run"
            if waits and (alloc.ended or alloc.version != state.jobs[alloc.job].version):
                jobs.add(alloc.job)
    return jobs
