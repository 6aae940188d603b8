"""Transactions. They change the state in place, so nothing is copied, and are always undone."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import force_setattr, replace

from trimtab_server.state.cluster import State
from trimtab_server.state.record import R, Record
from trimtab_server.state.records.allocation import Move, MoveOutcome
from trimtab_server.state.records.history import HistoryNote
from trimtab_server.state.use import UseSnapshot
from trimtab_shared.model.settings import ControlSettings

# A record before and after; None on one side where it is new or deleted.
Change = tuple[Record | None, Record | None]
T = TypeVar("T")

# Work is counted, not timed, so that decisions can be replayed. A unit of effort is one or two
# microseconds. This is the effort of changing one record, including undoing, storing, applying and
# publishing the change.
STEP_EFFORT = 15


class EffortSpent(Exception):
    """The commit has reached its limit of effort. The changes made so far are kept."""


class DecisionInputs(NamedTuple):
    """All that a decision may depend on beside the state."""

    now: int
    seed: int
    settings: ControlSettings = ControlSettings()
    # After a server start or a stall, agents have until this time to report on their allocations.
    # No deadline that depends on such a report expires before it.
    grace_until: int = 0
    awaits_agents: bool = False  # a node that was ready at the server's start has not reconnected
    use: UseSnapshot = UseSnapshot()


class EndedMove(NamedTuple):
    move: Move
    outcome: MoveOutcome


class Savepoint(NamedTuple):
    steps: int
    ended_moves: int
    notes: int


@dataclass(frozen=True)
class ChangeSet:
    steps: list[Change]
    ended_moves: list[EndedMove]
    timers: dict[int, int]  # the key of a job or node -> when to look at it again

    @cached_property
    def changes(self) -> list[Change]:
        """The net effect of the steps, one change for each record."""
        return net_changes(self.steps)

    def apply(self, state: State) -> None:
        for old, new in self.steps:
            state.swap(old, new)


class Transaction:
    def __init__(self, state: State, inputs: DecisionInputs) -> None:
        self.state = state
        self.now = inputs.now
        self.settings = inputs.settings
        self.awaits_agents = inputs.awaits_agents
        self.use = inputs.use
        self.index = state.index + 1
        self.random = Random(inputs.seed)
        self.steps: list[Change] = []
        self.ended_moves: list[EndedMove] = []
        self.notes: list[HistoryNote] = []  # see `history.record_decision`
        self.timers: dict[int, int] = {}
        # Called between pieces of long work. In a trial it may wait, or raise to end the trial.
        self.checkpoint: Callable[[], None] = lambda: None
        self.effort = 0
        self.effort_limit = math.inf  # for `within_effort`
        self._grace_until = inputs.grace_until
        self._next_key = state.header.next_key

    def new_key(self) -> int:
        self._next_key += 1
        return self._next_key - 1

    def new_id(self) -> str:
        h = self.random.randbytes(16).hex()
        return f"{h[:8]}-{h[8:12]}-{h[12:16]}-{h[16:20]}-{h[20:]}"

    def add(self, record: R) -> R:
        """Add a newly built record, with a key from `new_key`. Its indexes are set in place."""
        force_setattr(record, "create_index", self.index)
        force_setattr(record, "modify_index", self.index)
        self._step(None, record)
        return record

    def update(self, record: R, **fields: Any) -> R:
        """Update the current record with this key, even if `record` is an outdated value of it."""
        old: R = self.state.tables[type(record)][record.key]
        new = replace(old, modify_index=self.index, **fields)
        self._step(old, new)
        return new

    def delete(self, record: Record) -> None:
        self._step(self.state.tables[type(record)][record.key], None)

    def due(self, key: int, time: int) -> bool:
        """Whether `time` has come. If not, sets a timer to schedule the job or node then."""
        if time > self.now:
            self.timers[key] = min(time, self.timers.get(key, time))
        return time <= self.now

    def overdue(self, key: int, time: int) -> bool:
        """Like `due`, for a deadline that an agent's report could meet: allows the grace period."""
        return self.due(key, max(time, self._grace_until))

    def within_effort(self, items: Iterable[T]) -> Iterator[T]:
        """Yields `items`, and raises `EffortSpent` between two of them once the limit is reached.

        It raises only after an item has changed something, so that starting over makes progress.
        """
        steps = len(self.steps)
        for item in items:
            if self.effort >= self.effort_limit and len(self.steps) > steps:
                raise EffortSpent
            yield item

    def savepoint(self) -> Savepoint:
        return Savepoint(len(self.steps), len(self.ended_moves), len(self.notes))

    def roll_back(self, to: Savepoint) -> None:
        for old, new in reversed(self.steps[to.steps :]):
            self.state.swap(new, old)
        del self.steps[to.steps :]
        del self.ended_moves[to.ended_moves :]
        del self.notes[to.notes :]

    def plan(self) -> ChangeSet:
        """End the transaction's work, and return its changes for storing and applying."""
        if self.steps:
            self.update(self.state.header, next_key=self._next_key, time=self.now)
        return ChangeSet(list(self.steps), list(self.ended_moves), dict(self.timers))

    def _step(self, old: Record | None, new: Record | None) -> None:
        self.state.swap(old, new)
        self.steps.append((old, new))
        self.effort += STEP_EFFORT


@contextmanager
def open_transaction(state: State, inputs: DecisionInputs) -> Iterator[Transaction]:
    """Yields a transaction, and rolls it back when the block ends.

    The state shows its changes until then, so never await inside the block.
    """
    txn = Transaction(state, inputs)
    try:
        yield txn
    finally:
        txn.roll_back(Savepoint(0, 0, 0))


def net_changes(steps: list[Change]) -> list[Change]:
    """One change for each record, from its first value to its last."""
    net: dict[int, Change] = {}
    for step in steps:
        old, new = step
        record = new or old
        assert record is not None
        first = net.get(record.key)
        net[record.key] = step if first is None else (first[0], new)
    return [change for change in net.values() if change[0] is not change[1]]
