"""Computes capacity advice on demand, on a snapshot, using a bounded share of the time."""

import asyncio
import logging
from contextlib import suppress

from trimtab_server.control.trials import Trials
from trimtab_server.scheduler.capacity.assess import assess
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


class CapacityAdvisor:
    def __init__(self, state: State, trials: Trials) -> None:
        self._state = state
        self._trials = trials
        self._last: Capacity | None = None
        self._last_at = 0.0
        self._wanted = asyncio.Event()
        self._done = asyncio.Condition()

    async def read(self, timeout_seconds: float) -> Capacity:
        """Returns advice for the current state or, after the timeout, the latest recent advice.

        Raises `Unavailable` if there is none.
        """
        index = self._state.index

        def is_fresh() -> bool:
            last = self._younger_than(FRESH_SECONDS)
            return last is not None and last.index >= index

        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds), self._done:
                while not is_fresh():
                    self._wanted.set()
                    await self._done.wait()
        if (last := self._younger_than(USABLE_SECONDS)) is None:
            raise Unavailable("capacity is still being worked out: ask again in a moment")
        return last

    async def run(self) -> None:
        while await self._wanted.wait():
            started = _now()
            try:
                self._last = await self._trials.run(assess)
                self._last_at, pause = _now(), (_now() - started) * PAUSE_RATIO
            except Exception:
                log.exception("could not work out capacity")
                self._last, pause = None, LONGEST_PAUSE_SECONDS
            self._wanted.clear()
            async with self._done:
                self._done.notify_all()
            await asyncio.sleep(min(pause, LONGEST_PAUSE_SECONDS))

    def _younger_than(self, seconds: float) -> Capacity | None:
        return self._last if _now() - self._last_at < seconds else None


def _now() -> float:
    return asyncio.get_running_loop().time()
