"""The one writer. Every change is a command on its queue, and is on disk before anyone sees it."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from trimtab_server.control.attribution import attributed, log_note
from trimtab_server.control.clock import StepDetector, shift_deadlines
from trimtab_server.control.timers import Timers
from trimtab_server.control.world import World
from trimtab_server.scheduler.schedule import Scheduler, SchedulerLimits
from trimtab_server.state.cluster import State
from trimtab_server.state.codec import encode_changes
from trimtab_server.state.errors import Refused, Unavailable
from trimtab_server.state.history import store_notes
from trimtab_server.state.transaction import (
    ChangeSet,
    DecisionInputs,
    Transaction,
    open_transaction,
)
from trimtab_server.store import Store, StoreError, StoreUnavailable
from trimtab_shared.model.base import SECOND

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)

# Called after each commit, with the state already changed. It must not block.
CommitCallback = Callable[[ChangeSet], None]

RETRY_SECONDS = 1.0
# Timers are wall-clock times, and that clock may be stepped while we sleep.
CLOCK_CHECK_SECONDS = 5.0
# With the scheduler's slice, this bounds how long a commit keeps the event loop from other work.
COMMANDS_EFFORT = 3_000
COMMAND_EFFORT = 30  # the effort of one command, in addition to that of its changes


class _Queued(NamedTuple):
    command: Callable[[Transaction], Any]
    future: asyncio.Future[Any]


class Writer:
    def __init__(
        self,
        state: State,
        store: Store,
        world: World,
        inputs: Callable[[], DecisionInputs],
        limits: SchedulerLimits,
    ) -> None:
        self._state = state
        self._store = store
        self._world = world
        self._inputs = inputs
        self._queue: deque[_Queued] = deque()
        self._scheduler = Scheduler(state, limits, _log_scheduling_error)
        self._timers = Timers()
        self._work = asyncio.Event()
        self._callbacks: list[CommitCallback] = []
        self._stopped = False
        self._decided_in = 0.0  # the seconds that the last commit's decisions kept the event loop
        self.failure = ""  # why the last commit failed; empty when it did not
        self.effort = 0  # summed over all commits so far: see `Transaction.effort`

    @property
    def is_behind(self) -> bool:
        """Whether jobs await their turn to be scheduled."""
        return self._scheduler.has_work

    def submit(
        self,
        command: Callable[Concatenate[Transaction, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> asyncio.Future[T]:
        """Queue a command. Its result comes when it is durable.

        The scheduling that it calls for is in the same commit, unless other work is ahead of it.
        """
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if self._stopped:
            future.set_exception(Unavailable("the server is stopping"))
        else:
            bound = attributed(lambda txn: command(txn, *args, **kwargs))
            self._queue.append(_Queued(bound, future))
            self._work.set()
        return future

    async def submit_with_retry(
        self,
        command: Callable[Concatenate[Transaction, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Like `submit`, but retries until the store works. For the server's own loops."""
        while True:
            try:
                return await self.submit(command, *args, **kwargs)
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)

    def subscribe(self, callback: CommitCallback) -> Callable[[], None]:
        """Calls `callback` after each commit. Returns the function that ends the subscription."""
        self._callbacks.append(callback)
        return partial(self._callbacks.remove, callback)

    async def run(self) -> None:
        clock = StepDetector(self._world, self._state.header.time)
        self._scheduler.look_at_everything()  # the scheduler's queue and the timers are not stored
        batch: list[_Queued] = []
        try:
            while True:
                await self._until_work(clock)
                await self._commit(batch, clock)
                batch.clear()
        finally:
            self._stopped = True
            _fail([*batch, *self._queue], Unavailable("the server is stopping"))

    async def _until_work(self, clock: StepDetector) -> None:
        # Requests that came during a slice are answered before the next, in as much time as it had.
        await self._world.until_idle(self._decided_in)
        if self.failure:
            if not self._queue:
                await self._sleep(RETRY_SECONDS)
            return
        while not (self._queue or self._scheduler.has_work):
            if (wait := self._timers.wait(self._world.now())) <= 0:
                return
            await self._sleep(min(wait / SECOND, CLOCK_CHECK_SECONDS))
            if clock.step():
                return

    async def _sleep(self, seconds: float) -> None:
        """Sleeps for `seconds`, or until a command is submitted."""
        self._work.clear()
        timer = asyncio.get_running_loop().call_later(seconds, self._work.set)
        await self._work.wait()
        timer.cancel()

    async def _commit(self, batch: list[_Queued], clock: StepDetector) -> None:
        """Runs some commands, which it moves to `batch`, and then one slice of scheduling."""
        inputs, started = self._inputs(), self._world.monotonic()
        if step := clock.step():
            self._scheduler.look_at_everything()  # which sets every timer anew
        try:
            with open_transaction(self._state, inputs) as txn:
                if step:
                    shift_deadlines(txn, step)
                answers = self._run_commands(txn, batch)
                self._scheduler.run(txn, self._timers.take(inputs.now))
                if self.failure:  # only a write can show that the store works again
                    txn.update(self._state.header)
                history = store_notes(txn)
                change_set = txn.plan()
                self.effort += txn.effort
            self._decided_in = (self._world.monotonic() - started) / SECOND
            if change_set.steps:
                await self._world.store(partial(self._store.commit, *encode_changes(change_set)))
                self.failure = ""
        except Exception as error:
            if str(error) != self.failure:
                log.error("commit failed: %s", error, exc_info=not isinstance(error, StoreError))
            self.failure = str(error) or type(error).__name__
            self._scheduler.look_at_everything()
            outcome = (
                "may or may not have been" if isinstance(error, StoreUnavailable) else "was not"
            )
            _fail(batch, Unavailable(f"the change {outcome} stored: {error}"))
            return
        if step:
            log.warning("the clock jumped by %+.0f s: deadlines were moved along", step / SECOND)
            clock.accept(step)
        change_set.apply(self._state)
        self._timers.set(change_set.timers)
        for entry in history:
            log_note(entry.note)
        if change_set.steps:
            self._publish(change_set)
        for queued, answer in zip(batch, answers, strict=True):
            if not queued.future.done():
                answer()

    def _run_commands(self, txn: Transaction, batch: list[_Queued]) -> list[Callable[[], None]]:
        """Returns, for each command that it has run, the function that hands over its result."""
        answers: list[Callable[[], None]] = []
        end = txn.effort + COMMANDS_EFFORT
        while self._queue and txn.effort < end:
            batch.append(self._queue.popleft())
            command, future = batch[-1]
            txn.effort += COMMAND_EFFORT
            before = txn.savepoint()
            try:
                answers.append(partial(future.set_result, command(txn)))
            except Exception as error:
                txn.roll_back(before)
                if not isinstance(error, Refused):
                    log.exception("a command failed")
                answers.append(partial(future.set_exception, error))
        return answers

    def _publish(self, change_set: ChangeSet) -> None:
        for callback in list(self._callbacks):
            try:
                callback(change_set)
            except Exception:
                log.exception("a commit callback failed")


def _fail(batch: list[_Queued], error: Exception) -> None:
    for _, future in batch:
        if not future.done():
            future.set_exception(error)


def _log_scheduling_error(name: str, error: Exception) -> None:
    log.error("could not schedule %s; it will be tried again", name, exc_info=error)
