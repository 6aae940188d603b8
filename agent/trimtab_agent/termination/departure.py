"""The requests with which a node has itself drained, becomes eligible again, or leaves."""

import asyncio
import logging
import math
from contextlib import suppress

from trimtab_agent.core.changes import Changes, Interrupted
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.link import Link
from trimtab_agent.termination.cloud import Notice
from trimtab_shared.config import DrainOnShutdown
from trimtab_shared.link.requests import DrainSelf, Leave, Reopen, Request
from trimtab_shared.link.streams import StreamError
from trimtab_shared.model.base import SECOND

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
# How long a shutdown waits for an unreachable server.
SERVER_TIMEOUT = 30 * SECOND
LEAVE_TIMEOUT_SECONDS = 5.0
_CANCELLED = 409


class Deadline:
    """A time on the event loop's clock, which can only be moved earlier."""

    def __init__(self, duration: int) -> None:
        """`duration` is in nanoseconds, as for a drain: 0 for no deadline, negative for now."""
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

    async def drain_on_notice(self, deadline: Deadline, notice: Notice) -> None:
        """Request a drain, and return when the server reports that it has ended.

        The request is repeated if it fails or an operator cancels the drain, since the host will be
        stopped regardless. It is also repeated when the deadline moves.
        """
        while True:
            await self._link.changes.until(lambda: self._link.up)
            at = deadline.at
            request = DrainSelf(
                deadline.for_drain,
                reason=notice.reason,
                on_notice=True,
                terminates=notice.terminates,
            )
            try:
                return await deadline.changes.unless(
                    lambda: deadline.at < at,  # noqa: B023 (not used after this iteration)
                    self._request(request),
                )
            except Interrupted:
                continue
            except StreamError as error:
                log.warning("the drain request failed, and will be retried: %s", error)
                await asyncio.sleep(RETRY_SECONDS)

    async def reopen(self) -> None:
        """Accept allocations again, and tell the server that no termination notice is active."""
        self._supervisor.resume()
        while True:
            await self._link.changes.until(lambda: self._link.up)
            with suppress(StreamError):
                return await self._request(Reopen())
            await asyncio.sleep(RETRY_SECONDS)

    async def drain_for_shutdown(self, policy: DrainOnShutdown) -> bool:
        """Drain the node, and return whether the drain completed.

        If it did not, the tasks are left running, since nothing would replace them.
        """
        deadline, last_contact = Deadline(-1 if policy.force else policy.deadline), _now()
        log.info("draining before the agent stops")
        while await self._link.changes.until(
            lambda: self._link.up, max(0, SERVER_TIMEOUT - int((_now() - last_contact) * SECOND))
        ):
            asked, reason = _now(), "the agent is shutting down"
            request = DrainSelf(deadline.for_drain, policy.ignore_system_jobs, reason, True)
            try:
                await self._request(request)
            except StreamError as error:
                log.warning("the drain was interrupted: %s", error)
                last_contact = last_contact if _now() - asked < RETRY_SECONDS else _now()
                if error.status == _CANCELLED or _now() - last_contact > SERVER_TIMEOUT / SECOND:
                    break
                await asyncio.sleep(RETRY_SECONDS)
            else:
                return True
        log.warning("stopping without a drain: the tasks are left running")
        return False

    async def leave(self) -> None:
        try:
            await asyncio.wait_for(self._request(Leave()), LEAVE_TIMEOUT_SECONDS)
        except (StreamError, TimeoutError) as error:
            log.warning("could not tell the server that the node leaves: %s", error)

    async def _request(self, request: Request) -> None:
        with self._link.open(request) as stream:
            await stream.read(object)


def _now() -> float:
    return asyncio.get_running_loop().time()
