"""Tasks that a driver is running for this agent, of which the agent has no record."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum, auto

from trimtab_agent.core.admission import LiveAlloc
from trimtab_agent.core.changes import Changes, Interrupted
from trimtab_agent.core.driver import Driver, Run, TaskKey
from trimtab_shared.model.allocation import AllocReport, Reservation
from trimtab_shared.model.base import SECOND

KILL_TIMEOUT = 5 * SECOND  # the job's kill_timeout was lost with the record


class _Phase(IntEnum):
    """The phase of an unrecorded allocation. It only moves down this list, and may skip phases."""

    FOUND = auto()  # the server may yet assign it, so even runs that have exited are kept
    UNASSIGNED = auto()  # no server will ask how its tasks exited, so it ends when they have
    STOPPING = auto()
    ENDED = auto()


class UnrecordedAlloc:
    """An allocation that a driver has runs for, and that the agent has no record of.

    Its tasks are left running until the server assigns it again, or has it stopped.
    """

    def __init__(self, reservation: Reservation, listener: Callable[[], None]) -> None:
        self.reservation = reservation
        self._phase = _Phase.FOUND
        self._listener = listener
        self._runs: dict[TaskKey, Driver] = {}
        self._changes = Changes()

    @property
    def ended(self) -> bool:
        return self._phase is _Phase.ENDED

    def add(self, driver: Driver, run: Run) -> None:
        self._runs[run.key] = driver

    def for_admission(self) -> LiveAlloc:
        return LiveAlloc(self.reservation, stopping=self._phase is _Phase.STOPPING)

    def report(self) -> AllocReport | None:
        """Return None until the allocation has ended, since the server knows more about it."""
        if not self.ended:
            return None
        return AllocReport(self.reservation.id, "complete", "All tasks have ended")

    def stop(self) -> None:
        self._advance(_Phase.STOPPING)

    def mark_unassigned(self) -> None:
        """Record that the allocation is not in the server's complete list of assignments."""
        self._advance(_Phase.UNASSIGNED)

    def _advance(self, phase: _Phase) -> None:
        self._phase = max(self._phase, phase)
        self._changes.notify()

    async def run(self) -> None:
        with suppress(Interrupted):
            await self._changes.unless(lambda: self._phase is _Phase.STOPPING, self._until_exited())
        while self._runs:
            runs, self._runs = self._runs, {}
            await asyncio.gather(*(_end(driver, key) for key, driver in runs.items()))
        self._advance(_Phase.ENDED)
        self._listener()

    async def _until_exited(self) -> None:
        await self._changes.until(lambda: self._phase >= _Phase.UNASSIGNED)
        seen: set[TaskKey] = set()
        while unseen := [key for key in self._runs if key not in seen]:
            seen.add(key := unseen[0])
            await self._runs[key].wait(key)


async def _end(driver: Driver, key: TaskKey) -> None:
    await driver.stop(key, "", KILL_TIMEOUT)
    await driver.remove(key)
