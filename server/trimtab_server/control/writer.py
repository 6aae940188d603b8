"""The one writer. Every change is a command on its queue, and is on disk before anyone sees it."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from trimtab_server.control.alarms import Alarms
from trimtab_server.control.clock import StepDetector, shift_deadlines
from trimtab_server.control.world import World
from trimtab_server.scheduler.schedule import schedule
from trimtab_server.state.cluster import State
from trimtab_server.state.codec import encode_plan
from trimtab_server.state.draft import Draft, Moment, Plan, drafting
from trimtab_server.state.errors import Refused, Unavailable
from trimtab_server.store import Store, StoreAway, StoreError
from trimtab_shared.model.base import SECOND

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)

# Called after each commit, with the state already changed. It must not block.
Listener = Callable[[Plan], None]

RETRY_SECONDS = 1.0
# Alarms are wall-clock times, and that clock may be stepped while we sleep.
CLOCK_CHECK_SECONDS = 5.0
# Bounds how long one batch keeps the event loop from heartbeats and reads.
BATCH_STEPS = 5_000


class _Queued(NamedTuple):
    command: Callable[[Draft], Any]
    future: asyncio.Future[Any]


class Writer:
    def __init__(
        self, state: State, store: Store, world: World, moment: Callable[[], Moment]
    ) -> None:
        self._state = state
        self._store = store
        self._world = world
        self._moment = moment
        self._queue: list[_Queued] = []
        self._alarms = Alarms()
        self._work = asyncio.Event()
        self._listeners: list[Listener] = []
        self._stopped = False
        self.failure = ""  # why the last commit failed; empty when it did not

    def submit(
        self, command: Callable[Concatenate[Draft, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """Queue a command. Its result comes when it, and the scheduling after it, are durable."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if self._stopped:
            future.set_exception(Unavailable("the server is stopping"))
        else:
            self._queue.append(_Queued(lambda draft: command(draft, *args, **kwargs), future))
            self._work.set()
        return future

    async def insist(
        self, command: Callable[Concatenate[Draft, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """`submit`, for the server's own loops, which outwait a store that is failing."""
        while True:
            try:
                return await self.submit(command, *args, **kwargs)
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Returns the function that ends the subscription."""
        self._listeners.append(listener)
        return partial(self._listeners.remove, listener)

    async def run(self) -> None:
        clock = StepDetector(self._world, self._state.header.time)
        self._wake_all()  # alarms are not stored
        batch: list[_Queued] = []
        try:
            while True:
                await self._until_work(clock)
                batch, self._queue = self._queue, []
                await self._commit(batch, clock)
        finally:
            self._stopped = True
            _fail([*batch, *self._queue], Unavailable("the server is stopping"))

    def _wake_all(self) -> None:
        """One look at everything sets every alarm anew."""
        self._alarms.set(dict.fromkeys([*self._state.jobs, *self._state.draining], 0))

    async def _until_work(self, clock: StepDetector) -> None:
        await asyncio.sleep(0)  # a batch with nothing to store must still let others run
        while not self._queue and (wait := self._alarms.wait(self._world.now())) > 0:
            self._work.clear()
            nap = min(wait / SECOND, CLOCK_CHECK_SECONDS)
            timer = asyncio.get_running_loop().call_later(nap, self._work.set)
            await self._work.wait()
            timer.cancel()
            if clock.step():
                return

    async def _commit(self, batch: list[_Queued], clock: StepDetector) -> None:
        moment = self._moment()
        if step := clock.step():
            self._wake_all()
        due = self._alarms.take(moment.now)
        try:
            with drafting(self._state, moment) as draft:
                if step:
                    shift_deadlines(draft, step)
                answers = self._run_commands(draft, batch)
                schedule(draft, due, on_error=_log_scheduling_error)
                plan = draft.plan()
            if plan.steps:
                await self._world.store(partial(self._store.commit, *encode_plan(plan)))
                self.failure = ""
        except Exception as error:
            if str(error) != self.failure:
                log.error("commit failed: %s", error, exc_info=not isinstance(error, StoreError))
            self.failure = str(error)
            self._alarms.set(dict.fromkeys(due, moment.now + int(RETRY_SECONDS * SECOND)))
            fate = "may or may not have been" if isinstance(error, StoreAway) else "was not"
            _fail(batch, Unavailable(f"the change {fate} stored: {error}"))
            return
        if step:
            log.warning("the clock jumped by %+.0f s: deadlines were moved along", step / SECOND)
            clock.accept(step)
        plan.apply(self._state)
        self._alarms.set(plan.wakes)
        if plan.steps:
            self._publish(plan)
        for queued, answer in zip(batch, answers, strict=True):
            if not queued.future.done():
                answer()

    def _run_commands(self, draft: Draft, batch: list[_Queued]) -> list[Callable[[], None]]:
        """Runs as many as fit in one batch, and puts the rest back at the head of the queue."""
        answers: list[Callable[[], None]] = []
        for command, future in batch:
            if len(draft.steps) > BATCH_STEPS:
                break
            before = draft.savepoint()
            try:
                answers.append(partial(future.set_result, command(draft)))
            except Exception as error:
                draft.roll_back(before)
                if not isinstance(error, Refused):
                    log.exception("a command failed")
                answers.append(partial(future.set_exception, error))
        self._queue[:0] = batch[len(answers) :]
        del batch[len(answers) :]
        return answers

    def _publish(self, plan: Plan) -> None:
        for listener in list(self._listeners):
            try:
                listener(plan)
            except Exception:
                log.exception("a listener failed")


def _fail(batch: list[_Queued], error: Exception) -> None:
    for _, future in batch:
        if not future.done():
            future.set_exception(error)


def _log_scheduling_error(name: str, error: Exception) -> None:
    log.error("could not schedule %s; it will be tried again", name, exc_info=error)
