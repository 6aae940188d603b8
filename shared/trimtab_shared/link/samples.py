"""Measured use, as an agent sends it with its heartbeats."""

from typing import Annotated

import msgspec

from trimtab_shared.model.node import NodeInfo

# The bounds keep NaN and infinity, which would spoil every sum, from being decoded.
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)]
Whole = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class HostUsage(msgspec.Struct, frozen=True):
    cpu_percent: tuple[Amount, ...]  # for each core
    cpu_mhz: Amount
    memory_total: Whole
    memory_available: Whole
    disk_total: Whole
    disk_available: Whole
    uptime_seconds: int
    # By "cpu", "memory" and "io": the percentage of the last 10 s in which some process waited for
    # it. Empty where the kernel does not say.
    pressure: dict[str, Amount] = {}


class TaskUsage(msgspec.Struct, frozen=True):
    """A task's use in the units of Nomad's statistics."""

    cpu_percent: float  # of one core
    cpu_mhz: float
    memory_bytes: int


class TaskSample(msgspec.Struct, frozen=True, array_like=True, gc=False):
    task: str
    cpu: Amount  # MHz, on average since the previous sample
    memory: Amount  # MB
    memory_peak: Amount  # the most in the last few samples, since the server may skip some
    throttled: Amount = 0.0  # the share of that time in which a CPU limit held the task back

    def usage(self, node: NodeInfo) -> TaskUsage:
        percent = 100 * self.cpu * node.cores / (node.cpu or 1)
        return TaskUsage(percent, self.cpu, round(self.memory * (1 << 20)))


class OomKill(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The kernel has killed a process of a task for lack of memory."""

    alloc: str
    task: str
    time: Whole


class NodeSample(msgspec.Struct, frozen=True):
    host: HostUsage
    # By allocation ID. A task that does not run, or could not be measured, is left out.
    allocations: dict[str, tuple[TaskSample, ...]] = {}
    # Each is repeated for some minutes, so that a lost heartbeat does not lose it.
    oom_kills: tuple[OomKill, ...] = ()
