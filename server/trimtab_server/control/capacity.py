"""Computes capacity advice on demand, on a snapshot, using a bounded share of the time."""

import asyncio
import logging
from contextlib import suppress
from typing import NamedTuple

from trimtab_server.control.trials import Trials
from trimtab_server.scheduler.capacity.assess import ALL_NODES, NO_NODES, RemovalScope, assess
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Unavailable
from trimtab_shared.model.capacity import Capacity

log = logging.getLogger(__name__)

# After each second of computing, pause for this many.
PAUSE_RATIO = 9
LONGEST_PAUSE_SECONDS = 60.0
# Backoffs end without a commit, so even an answer for an unchanged state expires.
FRESH_SECONDS = 60.0
USABLE_SECONDS = 300.0


class _Answer(NamedTuple):
    capacity: Capacity
    at: float


class CapacityAdvisor:
    def __init__(self, state: State, trials: Trials) -> None:
        self._state = state
        self._trials = trials
        self._answers: dict[RemovalScope, _Answer] = {}
        self._wanted: asyncio.Queue[RemovalScope] = asyncio.Queue()
        self._queued: set[RemovalScope] = set()
        self._done = asyncio.Condition()
        self._paused_until = 0.0

    async def read(self, timeout_seconds: float, scope: RemovalScope = ALL_NODES) -> Capacity:
        """Returns advice for the current state or, after the timeout, the latest recent advice.

        Raises `Unavailable` if there is none.
        """
        index, deadline = self._state.index, _now() + timeout_seconds
        if scope != ALL_NODES and not any(scope.has(n.info) for n in self._state.nodes.values()):
            scope = NO_NODES  # so that callers cannot fill the queue with names

        def is_fresh() -> bool:
            last = self._younger_than(scope, FRESH_SECONDS)
            return last is not None and last.index >= index

        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline), self._done:
                while not is_fresh():
                    if scope not in self._queued:
                        self._queued.add(scope)
                        self._wanted.put_nowait(scope)
                    if self._paused_until > deadline and self._younger_than(scope, USABLE_SECONDS):
                        break  # no new answer can come in time
                    await self._done.wait()
        if (last := self._younger_than(scope, USABLE_SECONDS)) is None:
            raise Unavailable("capacity is still being worked out: ask again in a moment")
        return last

    async def run(self) -> None:
        while True:
            scope = await self._wanted.get()
            started = _now()
            try:
                capacity = await self._trials.run(assess, scope)
                self._answers[scope] = _Answer(capacity, _now())
                pause = (_now() - started) * PAUSE_RATIO
            except Exception:
                log.exception("could not work out capacity")
                self._answers.clear()
                pause = LONGEST_PAUSE_SECONDS
            self._queued.remove(scope)
            for old in [s for s in self._answers if not self._younger_than(s, USABLE_SECONDS)]:
                del self._answers[old]
            self._paused_until = _now() + min(pause, LONGEST_PAUSE_SECONDS)
            async with self._done:
                self._done.notify_all()
            await asyncio.sleep(self._paused_until - _now())

    def _younger_than(self, scope: RemovalScope, seconds: float) -> Capacity | None:
        answer = self._answers.get(scope)
        return answer.capacity if answer and _now() - answer.at < seconds else None


def _now() -> float:
    return asyncio.get_running_loop().time()
