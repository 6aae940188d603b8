"""The current resource usage of the host and its tasks."""

import asyncio
import shutil
import time
from contextlib import suppress
from pathlib import Path

import psutil

from trimtab_agent.core.allocation import AllocRunner
from trimtab_agent.core.driver import TaskError
from trimtab_agent.core.task import TaskContext
from trimtab_shared.link.requests import HostUsage, TaskUsage
from trimtab_shared.model.node import NodeInfo

# CPU usage is the difference between two readings this far apart, taken on request.
SAMPLE_SECONDS = 0.25


async def host_usage(node: NodeInfo, alloc_dir: Path) -> HostUsage:
    busy = await asyncio.to_thread(psutil.cpu_percent, SAMPLE_SECONDS, percpu=True)
    memory, disk = psutil.virtual_memory(), shutil.disk_usage(alloc_dir)
    return HostUsage(
        cpu_percent=tuple(busy),
        cpu_mhz=_mhz(sum(busy), node),
        memory_total=memory.total,
        memory_available=memory.available,
        disk_total=disk.total,
        disk_available=disk.free,
        uptime_seconds=int(time.time() - psutil.boot_time()),
    )


async def alloc_usage(runner: AllocRunner, node: NodeInfo) -> dict[str, TaskUsage]:
    """Return the usage of each running task, by the task's name."""
    usage = await asyncio.gather(*(_task_usage(task, node) for task in runner.tasks.values()))
    return {name: used for name, used in zip(runner.tasks, usage, strict=True) if used}


async def _task_usage(task: TaskContext, node: NodeInfo) -> TaskUsage | None:
    with suppress(TaskError):
        before, since = await task.usage(), time.monotonic()
        await asyncio.sleep(SAMPLE_SECONDS)
        after = await task.usage()
        percent = 100 * max(after.cpu_seconds - before.cpu_seconds, 0) / (time.monotonic() - since)
        return TaskUsage(percent, _mhz(percent, node), after.memory_bytes)
    return None


def _mhz(percent_of_a_core: float, node: NodeInfo) -> float:
    return percent_of_a_core / 100 * node.cpu / node.cores
