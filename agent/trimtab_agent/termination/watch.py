"""Polls a cloud for termination notices, and drains the node when there is one.

Each poll acts on the notices that are active now, so no state has to survive an agent's restart.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress

import aiohttp

from trimtab_agent.cloud.metadata import CloudError
from trimtab_agent.core.changes import cancel
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.link import Link
from trimtab_agent.termination.aws import Aws
from trimtab_agent.termination.azure import Azure
from trimtab_agent.termination.cloud import Cloud, Notice
from trimtab_agent.termination.departure import Deadline, Departure
from trimtab_agent.termination.gce import Gce
from trimtab_shared.config import TerminationWatch
from trimtab_shared.model.base import SECOND

log = logging.getLogger(__name__)

CLOUDS: dict[str, Callable[[aiohttp.ClientSession, TerminationWatch], Cloud]] = {
    "aws": Aws,
    "gce": Gce,
    "azure": Azure,
}
# The server forces the drain at its deadline. This much later, the agent stops the tasks itself.
GRACE_SECONDS = 2.0
# How long a node with no tasks waits for the server, or for the cloud to accept its approval.
IDLE_SECONDS = 10.0
# The longest wait for tasks to stop. Beyond it the driver is taken to be broken, which must not
# delay the host's termination for days.
STOPPING_SECONDS = 900.0
FINAL_POLL_SECONDS = 2.0
_TICK_SECONDS = 0.25
_NO_NOTICE = ""


class TerminationWatcher:
    def __init__(
        self,
        provider: str,
        settings: TerminationWatch,
        link: Link,
        supervisor: Supervisor,
        identified: Callable[[str], None],
    ) -> None:
        self._provider = provider
        self._settings = settings
        self._link = link
        self._supervisor = supervisor
        self._departure = Departure(link, supervisor)
        self._identified = identified
        self._known = False  # whether `identified` has been called
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by notice ID
        self._active: dict[str, tuple[Notice, asyncio.Event]] = {}
        self._problem = ""
        self._poll_now = asyncio.Event()
        self._polled = asyncio.Event()

    async def run(self) -> None:
        """Poll until cancelled."""
        async with aiohttp.ClientSession() as http:
            cloud = CLOUDS[self._provider](http, self._settings)
            try:
                while True:
                    self._poll_now.clear()
                    try:
                        await self._poll(cloud)
                    except Exception:
                        log.exception("unexpected error while polling for termination notices")
                    self._polled.set()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(self._settings.poll_interval / SECOND):
                            await self._poll_now.wait()
            finally:
                await cancel(*self._tasks.values())

    async def wait_for_notices(self, *, leaving: bool) -> bool:
        """At shutdown, poll once more and wait until the active notices have been handled.

        The shutdown may be the first sign of a notice. Returns whether any was waited for. Unless
        the node is `leaving`, this may be only a restart, so a notice for which the cloud awaits
        approval is left to the next agent process.
        """
        self._polled.clear()
        self._poll_now.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._polled.wait(), FINAL_POLL_SECONDS)
        events = [e for notice, e in self._active.values() if leaving or not notice.awaits_approval]
        for event in events:
            await event.wait()
        return bool(events and self._active)

    async def _poll(self, cloud: Cloud) -> None:
        try:
            if not self._known:
                self._identified(await cloud.instance_id())
                self._known = True
            notices = {notice.id: notice for notice in await cloud.notices()}
        except CloudError as error:
            if str(error) != self._problem:
                log.warning("cannot watch for termination, and will keep trying: %s", error)
            self._problem = str(error)
            return
        self._problem = ""
        wanted = notices.keys() or {_NO_NOTICE}
        for id in self._tasks.keys() - wanted:
            await cancel(self._tasks.pop(id))
            if id != _NO_NOTICE:
                notice, handled = self._active.pop(id)
                log.info("the termination notice has ended: %s", notice.reason)
                handled.set()
        for id in wanted - self._tasks.keys():
            if id == _NO_NOTICE:
                self._tasks[id] = _spawn(self._departure.reopen())
            else:
                self._active[id] = notices[id], asyncio.Event()
                self._tasks[id] = _spawn(self._handle(cloud, *self._active[id]))

    async def _handle(self, cloud: Cloud, notice: Notice, handled: asyncio.Event) -> None:
        deadline, drained = Deadline(self._settings.deadline), asyncio.Event()

        def limit_time(seconds: float) -> None:
            """Fit the drain into `seconds`, less some time for the tasks to exit."""
            live = (one for one in self._supervisor.runners() if not one.ended)
            timeouts = (task.kill_timeout for one in live for task in one.tasks.values())
            longest_stop = max(timeouts, default=0) / SECOND
            deadline.shorten(seconds - min(max(seconds, 0) / 3, longest_stop + 2 * GRACE_SECONDS))

        if notice.seconds is not None:
            limit_time(notice.seconds)
        log.warning("termination notice from %s: %s", self._provider, notice.reason)
        draining = _spawn(self._departure.drain_on_notice(deadline, notice))
        delaying = (
            [_spawn(cloud.delay_termination(notice, drained, limit_time))]
            if notice.awaits_approval
            else []
        )
        try:
            await self._until_drained(draining, deadline)
            # This also stops orphans, and whatever an unreachable server could not migrate.
            stopping = self._supervisor.stop_all()
            try:
                await asyncio.wait_for(stopping, STOPPING_SECONDS)
            except TimeoutError:
                log.error("some tasks did not exit, so the host stays until the cloud's timeout")
                return
            log.info("every task has exited")
            drained.set()
            if delaying:
                await asyncio.wait(delaying, timeout=IDLE_SECONDS)
            handled.set()
            await asyncio.wait([draining, *delaying])
        finally:
            handled.set()
            await cancel(draining, *delaying)

    async def _until_drained(self, draining: asyncio.Task[None], deadline: Deadline) -> None:
        idle = 0.0
        while deadline.seconds_left > -GRACE_SECONDS and idle < IDLE_SECONDS:
            if (await asyncio.wait([draining], timeout=_TICK_SECONDS))[0]:
                return
            idle = 0 if self._link.up or self._supervisor.running() else idle + _TICK_SECONDS


def _spawn(work: Coroutine[None, None, None]) -> asyncio.Task[None]:
    """Start a background task. An exception in it is logged, and does not stop the agent."""

    def check(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("handling a termination notice failed", exc_info=error)

    task = asyncio.create_task(work)
    task.add_done_callback(check)
    return task
