"""Trying something on a snapshot of the state, off the event loop.

`why`, `plan`, capacity advice and rebalancing all work this way. The snapshot is a second `State`
that shares its records with the first, and that only its own thread touches. Taking a snapshot
costs the event loop nothing but handing over the commits since the last one.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Concatenate, ParamSpec, TypeVar

from trimtab_server.control.world import World
from trimtab_server.control.writer import Writer
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Refused, Unavailable
from trimtab_server.state.record import Record
from trimtab_server.state.transaction import (
    Change,
    ChangeSet,
    DecisionInputs,
    Transaction,
    open_transaction,
)
from trimtab_shared.model.base import SECOND

P = ParamSpec("P")
T = TypeVar("T")

# Changes not yet applied to the snapshot keep old records in memory, so it catches up after this
# many.
MOST_STEPS_BEHIND = 2_000
# Threads share the interpreter's lock, so a trial halves the event loop's speed while it runs.
# After each turn it therefore waits for the loop to be idle, but not for ever.
TURN = 6 * SECOND // 1000
LONGEST_WAIT_SECONDS = 0.003


class Trials:
    """Runs trials one at a time, on a snapshot that is built for the first."""

    def __init__(
        self,
        name: str,
        state: State,
        writer: Writer,
        world: World,
        inputs: Callable[[], DecisionInputs],
    ) -> None:
        self._name = name
        self._state = state
        self._world = world
        self._inputs = inputs
        self._snapshot: State | None = None
        self._unseen: list[Change] | None = None  # None while there is no snapshot to update
        self._far_behind = asyncio.Event()
        self._lock = asyncio.Lock()
        writer.subscribe(self._on_commit)

    async def run(
        self, trial: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Calls `trial` with a transaction that is then undone. It sees every commit so far.

        Its result may hold records, which never change, but no other part of the snapshot.
        """
        await self._lock.acquire()
        records = self._all_records() if self._unseen is None else None
        steps, self._unseen = self._unseen or [], []
        abandoned = False
        loop, turn_ends = asyncio.get_running_loop(), self._world.monotonic() + TURN

        def take_turns() -> None:
            nonlocal turn_ends
            if self._world.monotonic() > turn_ends:
                self._world.block_until_idle(loop, LONGEST_WAIT_SECONDS)
                turn_ends = self._world.monotonic() + TURN

        def checkpoint() -> None:
            take_turns()
            if abandoned:
                raise Unavailable("the request was cancelled")

        def call(txn: Transaction) -> T:
            txn.checkpoint = checkpoint
            return trial(txn, *args, **kwargs)

        work = partial(self._try, records, steps, self._inputs(), take_turns, call)
        # The thread cannot be interrupted, so the lock is held until the trial itself gives up.
        running = asyncio.ensure_future(self._world.trial(self._name, work))
        running.add_done_callback(self._release)
        try:
            return await asyncio.shield(running)
        finally:
            abandoned = True

    async def keep_up(self) -> None:
        """Updates the snapshot whenever it falls `MOST_STEPS_BEHIND` changes behind."""
        while await self._far_behind.wait():
            await self.run(lambda _: None)
            self._far_behind.clear()

    def _all_records(self) -> list[list[Record]]:
        return [list(table.values()) for table in self._state.tables.values()]

    def _try(
        self,
        records: list[list[Record]] | None,
        steps: list[Change],
        inputs: DecisionInputs,
        take_turns: Callable[[], None],
        trial: Callable[[Transaction], T],
    ) -> T:
        if records is not None or self._snapshot is None:
            self._snapshot = State()
            tables = (sorted(table, key=attrgetter("key")) for table in records or ())
            self._snapshot.load(chain.from_iterable(tables), take_turns)
        for old, new in steps:
            take_turns()
            self._snapshot.swap(old, new)
        self._snapshot.waiting_classes()
        with open_transaction(self._snapshot, inputs) as txn:
            return trial(txn)

    def _release(self, running: asyncio.Future[T]) -> None:
        if running.cancelled() or not isinstance(running.exception(), Refused | None):
            self._unseen = None  # a fault may have left the snapshot in any condition
        self._lock.release()

    def _on_commit(self, change_set: ChangeSet) -> None:
        if self._unseen is not None:
            self._unseen += change_set.steps
            if len(self._unseen) > MOST_STEPS_BEHIND:
                self._far_behind.set()
