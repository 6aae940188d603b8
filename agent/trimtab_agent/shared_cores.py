"""Keeping tasks that reserve no cores off the cores that others have reserved."""

import asyncio
import logging
import os
from collections.abc import Mapping

from trimtab_agent.core.driver import TaskError
from trimtab_agent.core.runtime import Runtime
from trimtab_agent.drivers.base import HostDriver

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5


async def keep_sharing_cores(runtime: Runtime, drivers: Mapping[str, HostDriver]) -> None:
    async with asyncio.TaskGroup() as tasks:  # so that a driver that hangs delays no other
        for name, driver in drivers.items():
            tasks.create_task(_keep_sharing(runtime, name, driver))


async def _keep_sharing(runtime: Runtime, name: str, driver: HostDriver) -> None:
    def wanted() -> tuple[int, ...]:
        # With every core reserved no CPU is left to place work on, but a cpuset cannot be empty.
        return runtime.cores.free(runtime.node.reservable_cores) or runtime.node.reservable_cores

    # If tasks have had cores, an earlier agent process may have left any cpuset behind.
    applied = () if runtime.cores.revision else tuple(sorted(os.sched_getaffinity(0)))

    def is_outdated() -> bool:
        return wanted() not in (applied, ())

    while True:
        await runtime.cores.changes.until(is_outdated)
        try:
            await driver.share_cores(cores := wanted())
            applied = cores
        except (TaskError, OSError) as error:
            log.debug("cannot set the cores of %s tasks, and will try again: %s", name, error)
            await asyncio.sleep(_RETRY_SECONDS)
