"""The node's side of going away: having the server drain it, and doing without the server."""

import asyncio
import logging
import math
from contextlib import suppress

from trimtab_agent.core.changes import Changes, Interrupted
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.link import Link
from trimtab_shared.config import DrainOnShutdown
from trimtab_shared.link.requests import DrainSelf, Leave, Reopen, Request
from trimtab_shared.link.streams import StreamError
from trimtab_shared.model.base import SECOND

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
# How long a shutdown waits for a server that is out of reach.
SERVER_PATIENCE = 30 * SECOND
GOODBYE_SECONDS = 5.0
_CANCELLED = 409


class Deadline:
    """A time on the event loop's clock, which can only come nearer."""

    def __init__(self, duration: int) -> None:
        """As for a drain: 0 for none, negative for now."""
        self.at = _now() + duration / SECOND if duration else math.inf
        self.changes = Changes()

    @property
    def seconds_left(self) -> float:
        return self.at - _now()

    @property
    def for_drain(self) -> int:
        return 0 if self.at == math.inf else int(self.seconds_left * SECOND) or -1

    def shorten(self, seconds: float) -> None:
        self.at = min(self.at, _now() + seconds)
        self.changes.notify()


class Departure:
    def __init__(self, link: Link, supervisor: Supervisor) -> None:
        self._link = link
        self._supervisor = supervisor

    async def drain_on_notice(self, deadline: Deadline, reason: str) -> None:
        """Until the server says that the drain is over. The host goes even if it is cancelled."""
        while True:
            await self._link.changes.until(lambda: self._link.up)
            at = deadline.at
            request = DrainSelf(deadline.for_drain, reason=reason, on_notice=True)
            try:
                return await deadline.changes.unless(
                    lambda: deadline.at < at,  # noqa: B023 (it is done with before the next round)
                    self._tell(request),
                )
            except Interrupted:
                continue
            except StreamError as error:
                log.warning("asking for the drain again: %s", error)
                await asyncio.sleep(RETRY_SECONDS)

    async def reopen(self) -> None:
        self._supervisor.resume()
        while True:
            await self._link.changes.until(lambda: self._link.up)
            with suppress(StreamError):
                return await self._tell(Reopen())
            await asyncio.sleep(RETRY_SECONDS)

    async def drain_for_shutdown(self, policy: DrainOnShutdown) -> bool:
        """False if it did not end. The tasks then run on: nothing else would take their place."""
        deadline, heard = Deadline(-1 if policy.force else policy.deadline), _now()
        log.info("draining before the agent stops")
        while await self._link.changes.until(
            lambda: self._link.up, max(0, SERVER_PATIENCE - int((_now() - heard) * SECOND))
        ):
            asked, reason = _now(), "the agent is shutting down"
            request = DrainSelf(deadline.for_drain, policy.ignore_system_jobs, reason, True)
            try:
                await self._tell(request)
            except StreamError as error:
                log.warning("the drain broke off: %s", error)
                heard = heard if _now() - asked < RETRY_SECONDS else _now()
                if error.status == _CANCELLED or _now() - heard > SERVER_PATIENCE / SECOND:
                    break
                await asyncio.sleep(RETRY_SECONDS)
            else:
                return True
        log.warning("stopping without a drain: the tasks are left running")
        return False

    async def leave(self) -> None:
        try:
            await asyncio.wait_for(self._tell(Leave()), GOODBYE_SECONDS)
        except (StreamError, TimeoutError) as error:
            log.warning("could not tell the server that the node leaves: %s", error)

    async def _tell(self, request: Request) -> None:
        with self._link.open(request) as stream:
            await stream.read(object)


def _now() -> float:
    return asyncio.get_running_loop().time()
