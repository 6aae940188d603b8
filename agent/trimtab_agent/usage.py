"""Samples the use of the host and its tasks, for heartbeats, statistics and metrics."""

import asyncio
import logging
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from trimtab_agent.core.driver import TaskError, TaskKey, Usage
from trimtab_agent.core.task import TaskContext
from trimtab_shared.link.samples import HostUsage, NodeSample, OomKill, TaskSample
from trimtab_shared.model.base import MINUTE, SECOND
from trimtab_shared.model.node import NodeInfo

log = logging.getLogger(__name__)

# CPU use is the difference between two readings, which are at least this far apart.
SHORTEST_INTERVAL = SECOND // 4
PEAK_OF_SAMPLES = 4
OOM_KILL_REPEATED_FOR = 5 * MINUTE
# A driver whose runtime hangs must not delay the samples of other drivers' tasks.
DRIVER_SECONDS = 2
TASKS_PER_TURN = 25
_PRESSURE = Path("/proc/pressure")


class TaskMeter:
    """Turns the counters of one run of a task into samples."""

    def __init__(self, run: int) -> None:
        self.run = run
        self.oom_kills = 0  # that the latest reading has added
        self._last: tuple[Usage, int] | None = None
        self._memory: deque[float] = deque(maxlen=PEAK_OF_SAMPLES)

    def started_at(self, time: int) -> None:
        """Its counters were zero then, so that even its first reading gives a sample."""
        self._last = Usage(0, 0), time

    def sample(self, task: str, usage: Usage, time: int, core_mhz: float) -> TaskSample | None:
        before, since = self._last or (usage, time)
        self.oom_kills = 0
        if self._last and time - since < SHORTEST_INTERVAL:
            return None
        self._last, self.oom_kills = (usage, time), usage.oom_kills - before.oom_kills
        self._memory.append(memory := usage.memory_bytes / (1 << 20))
        if not (seconds := (time - since) / SECOND):
            return None
        cores = max(usage.cpu_seconds - before.cpu_seconds, 0) / seconds
        throttled = max(usage.throttled_seconds - before.throttled_seconds, 0) / seconds
        return TaskSample(task, cores * core_mhz, memory, max(self._memory), min(throttled, 1))


class Sampler:
    def __init__(
        self,
        tasks: Callable[[], Iterable[TaskContext]],
        node: Callable[[], NodeInfo],
        alloc_dir: Path,
        interval: Callable[[], int],
    ) -> None:
        self._tasks = tasks
        self._node = node
        self._alloc_dir = alloc_dir
        self._interval = interval
        self._meters: dict[TaskKey, TaskMeter] = {}
        self._kills: list[OomKill] = []  # that cgroups have counted
        self._latest: NodeSample | None = None
        self._sampled_at = 0
        self._round_began = 0  # the last one that has ended, on the wall clock as tasks' starts are
        self._round_ended = asyncio.Event()
        self._wanted = asyncio.Event()

    @property
    def latest(self) -> NodeSample | None:
        """None before the first sample, and when sampling has fallen behind."""
        age = time.monotonic_ns() - self._sampled_at
        return self._latest if age <= 2 * self._interval() + DRIVER_SECONDS * SECOND else None

    async def including(self, tasks: Iterable[TaskContext]) -> NodeSample | None:
        """Like `latest`, but waits for the first round, and for one that is late enough to measure
        those of `tasks` that have only just started. That round is brought forward.
        """
        newest = max((task.state.started_at for task in tasks if task.has_process), default=0)
        for _ in range(2):  # the round that is under way may be too early
            if self._round_began < newest + SHORTEST_INTERVAL:
                self.wake()
                await self._round_ended.wait()
        return self.latest

    def wake(self) -> None:
        """Brings the next round forward."""
        self._wanted.set()

    async def run(self) -> None:
        psutil.cpu_percent(percpu=True)  # each call measures since the previous one
        while True:
            await asyncio.sleep(SHORTEST_INTERVAL / SECOND)
            self._wanted.clear()
            began = time.time_ns()
            try:
                await self.sample()
            except Exception:
                log.exception("cannot sample the use of the host and its tasks")
            self._round_began = began
            self._round_ended.set()
            self._round_ended.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout((self._interval() - SHORTEST_INTERVAL) / SECOND):
                    await self._wanted.wait()

    async def sample(self) -> None:
        node, tasks = self._node(), list(self._tasks())
        core_mhz = node.cpu / node.cores
        by_driver: dict[str, list[TaskContext]] = {}
        for task in tasks:
            if task.has_process:
                by_driver.setdefault(task.task.driver, []).append(task)
        live = {task.key for each in by_driver.values() for task in each}
        self._meters = {key: meter for key, meter in self._meters.items() if key in live}
        allocations: dict[str, tuple[TaskSample, ...]] = {}
        for of_driver in by_driver.values():
            with suppress(TimeoutError):
                async with asyncio.timeout(DRIVER_SECONDS):
                    for count, task in enumerate(of_driver, 1):
                        if sample := await self._sample_task(task, core_mhz):
                            alloc = task.key.alloc
                            allocations[alloc] = (*allocations.get(alloc, ()), sample)
                        if count % TASKS_PER_TURN == 0:
                            await asyncio.sleep(0)
        host = host_usage(core_mhz, self._alloc_dir)
        self._latest = NodeSample(host, allocations, self._recent_kills(tasks))
        self._sampled_at = time.monotonic_ns()

    async def _sample_task(self, task: TaskContext, core_mhz: float) -> TaskSample | None:
        run = task.record.run
        try:
            usage = await task.usage()
        except TaskError:
            return None
        now, meter = time.monotonic_ns(), self._meters.get(task.key)
        if meter is None or meter.run != run:
            meter = self._meters[task.key] = TaskMeter(run)
            # An older run was adopted, and its mean since the start says little about the present.
            if 0 <= (age := time.time_ns() - task.state.started_at) <= 2 * self._interval():
                meter.started_at(now - age)
        sample = meter.sample(task.name, usage, now, core_mhz)
        if meter.oom_kills > 0:
            self._kills.append(OomKill(*task.key, time.time_ns()))
        return sample

    def _recent_kills(self, tasks: Iterable[TaskContext]) -> tuple[OomKill, ...]:
        """A kill that ends a task takes its cgroup with it, so it is known only from the exit."""
        now, interval = time.time_ns(), self._interval()
        self._kills = [kill for kill in self._kills if now - kill.time < 2 * OOM_KILL_REPEATED_FOR]
        exits = [
            ended
            for task in tasks
            for ended in _oom_exits(task)
            if not any(_is_same_kill(ended, counted, interval) for counted in self._kills)
        ]
        return tuple(k for k in (*self._kills, *exits) if now - k.time < OOM_KILL_REPEATED_FOR)


def _oom_exits(task: TaskContext) -> Iterator[OomKill]:
    for event in task.state.events:
        if event.type == "Terminated" and event.details.get("oom_killed") == "true":
            yield OomKill(*task.key, event.time)


def _is_same_kill(one: OomKill, other: OomKill, interval: int) -> bool:
    same_task = (one.alloc, one.task) == (other.alloc, other.task)
    return same_task and abs(one.time - other.time) <= interval


def host_usage(core_mhz: float, alloc_dir: Path) -> HostUsage:
    busy = psutil.cpu_percent(percpu=True)
    memory, disk = psutil.virtual_memory(), shutil.disk_usage(alloc_dir)
    return HostUsage(
        cpu_percent=tuple(busy),
        cpu_mhz=sum(busy) / 100 * core_mhz,
        memory_total=memory.total,
        memory_available=memory.available,
        disk_total=disk.total,
        disk_available=disk.free,
        uptime_seconds=int(time.time() - psutil.boot_time()),
        pressure=dict(_pressure()),
    )


def _pressure() -> Iterator[tuple[str, float]]:
    for resource in ("cpu", "memory", "io"):
        with suppress(OSError):  # the kernel may be built or booted without it
            some = (_PRESSURE / resource).read_text().split()[1]  # "avg10=0.25"
            yield resource, float(some.partition("=")[2])
