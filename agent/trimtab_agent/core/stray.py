"""Tasks that a driver is running for this agent, of which the agent has no record."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from trimtab_agent.core.admission import Occupant
from trimtab_agent.core.changes import Changes, Interrupted
from trimtab_agent.core.driver import Driver, Run, TaskKey
from trimtab_shared.model.allocation import AllocReport, Reservation
from trimtab_shared.model.base import SECOND

KILL_TIMEOUT = 5 * SECOND  # the job's own was lost with the record


class Stray:
    """It is left alone until the server assigns it again, or disowns it."""

    def __init__(self, reservation: Reservation, listener: Callable[[], None]) -> None:
        self.reservation = reservation
        self.ended = False
        self._listener = listener
        self._runs: dict[TaskKey, Driver] = {}
        self._leaving = False
        self._unclaimed = False
        self._changes = Changes()

    def add(self, driver: Driver, run: Run) -> None:
        self._runs[run.key] = driver

    def occupant(self) -> Occupant:
        return Occupant(self.reservation, leaving=self._leaving)

    def report(self) -> AllocReport | None:
        """Until it ends, the server knows better than we do."""
        if not self.ended:
            return None
        return AllocReport(self.reservation.id, "complete", "All tasks have ended")

    def stop(self) -> None:
        self._leaving = True
        self._changes.notify()

    def unclaimed(self) -> None:
        """No server will ask how its tasks exited, so it ends when they have."""
        self._unclaimed = True
        self._changes.notify()

    async def run(self) -> None:
        with suppress(Interrupted):
            await self._changes.unless(lambda: self._leaving, self._until_exited())
        while self._runs:
            runs, self._runs = self._runs, {}
            await asyncio.gather(*(_end(driver, key) for key, driver in runs.items()))
        self.ended = True
        self._listener()

    async def _until_exited(self) -> None:
        await self._changes.until(lambda: self._unclaimed)
        seen: set[TaskKey] = set()
        while unseen := [key for key in self._runs if key not in seen]:
            seen.add(key := unseen[0])
            await self._runs[key].wait(key)


async def _end(driver: Driver, key: TaskKey) -> None:
    await driver.stop(key, "", KILL_TIMEOUT)
    await driver.remove(key)
