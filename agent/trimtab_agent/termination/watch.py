"""Following a cloud's notices. It is level-triggered, so it needs no memory over a restart."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress

import aiohttp

from trimtab_agent.core.changes import cancel
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.link import Link
from trimtab_agent.termination.aws import Aws
from trimtab_agent.termination.azure import Azure
from trimtab_agent.termination.cloud import Cloud, CloudError, Notice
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
# The server forces the drain at its deadline. This much later we stop the tasks ourselves.
GRACE_SECONDS = 2.0
# How long a node with no tasks waits to tell the server that it is leaving.
IDLE_SECONDS = 10.0
# Tasks that have not exited by now are on a broken engine, which must not keep the host for days.
STOPPING_SECONDS = 900.0
LAST_LOOK_SECONDS = 2.0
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
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by notice
        self._let_go: dict[str, tuple[Notice, asyncio.Event]] = {}
        self._problem = ""
        self._look_now = asyncio.Event()
        self._looked = asyncio.Event()

    async def run(self) -> None:
        """Until cancelled."""
        async with aiohttp.ClientSession() as http:
            cloud = CLOUDS[self._provider](http, self._settings)
            try:
                while True:
                    self._look_now.clear()
                    try:
                        await self._look(cloud)
                    except Exception:
                        log.exception("watching for termination hit a fault")
                    self._looked.set()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(self._settings.poll_interval / SECOND):
                            await self._look_now.wait()
            finally:
                await cancel(*self._tasks.values())

    async def wait_for_notices(self, *, leaving: bool) -> bool:
        """For a shutdown, which may be the first sign of a notice. False if none was waited for.

        If it may be a mere restart, a notice that holds the host is left to the next process.
        """
        self._looked.clear()
        self._look_now.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._looked.wait(), LAST_LOOK_SECONDS)
        events = [e for notice, e in self._let_go.values() if leaving or not notice.holds_host]
        for event in events:
            await event.wait()
        return bool(events and self._let_go)

    async def _look(self, cloud: Cloud) -> None:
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
                notice, let_go = self._let_go.pop(id)
                log.info("the notice is over: %s", notice.reason)
                let_go.set()
        for id in wanted - self._tasks.keys():
            if id == _NO_NOTICE:
                self._tasks[id] = _spawn(self._departure.reopen())
            else:
                self._let_go[id] = notices[id], asyncio.Event()
                self._tasks[id] = _spawn(self._follow(cloud, *self._let_go[id]))

    async def _follow(self, cloud: Cloud, notice: Notice, let_go: asyncio.Event) -> None:
        deadline, emptied = Deadline(self._settings.deadline), asyncio.Event()

        def hurry(seconds: float) -> None:
            """Part of the time is kept for the tasks to exit in."""
            longest_stop = self._supervisor.runtime.settings.max_kill_timeout / SECOND
            deadline.shorten(seconds - min(max(seconds, 0) / 3, longest_stop + 2 * GRACE_SECONDS))

        if notice.seconds is not None:
            hurry(notice.seconds)
        log.warning("this host is going away, as %s says: %s", self._provider, notice.reason)
        draining = _spawn(self._departure.drain_on_notice(deadline, notice.reason))
        holding = [_spawn(cloud.hold(notice, emptied, hurry))] if notice.holds_host else []
        try:
            await self._until_drained(draining, deadline)
            # Orphans too, and all that a server which is out of reach could not move.
            stopping = self._supervisor.stop_all()
            try:
                await asyncio.wait_for(stopping, STOPPING_SECONDS)
            except TimeoutError:
                log.error("some tasks do not exit: the host is left to the cloud's own timeout")
                return
            log.info("every task has exited")
            emptied.set()
            if holding:
                await asyncio.wait(holding, timeout=IDLE_SECONDS)
            let_go.set()
            await asyncio.wait([draining, *holding])
        finally:
            let_go.set()
            await cancel(draining, *holding)

    async def _until_drained(self, draining: asyncio.Task[None], deadline: Deadline) -> None:
        idle = 0.0
        while deadline.seconds_left > -GRACE_SECONDS and idle < IDLE_SECONDS:
            if (await asyncio.wait([draining], timeout=_TICK_SECONDS))[0]:
                return
            idle = 0 if self._link.up or self._supervisor.running() else idle + _TICK_SECONDS


def _spawn(work: Coroutine[None, None, None]) -> asyncio.Task[None]:
    """A fault here is logged. It must not end the agent."""

    def check(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("following a notice of termination failed", exc_info=error)

    task = asyncio.create_task(work)
    task.add_done_callback(check)
    return task
