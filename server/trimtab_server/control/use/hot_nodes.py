"""Smooths each node's samples, and decides which nodes are hot."""

import math
from collections.abc import Mapping

from trimtab_server.control.use.measured import NodeUse
from trimtab_server.state.cluster import State
from trimtab_server.state.use import SmoothedUse, Used
from trimtab_shared.model.settings import RebalanceSettings

# The time constant of the moving averages, as a share of `hot_for`.
SMOOTHING = 1 / 5
# Time below the mark cancels this many times as much time above it. So one low sample does not
# start the wait anew, and spikes add up only if they fill over three quarters of the time.
COOLING_RATE = 3
# A host's own use of CPU is left out for this long after its boot, or a new node would get no work.
BOOT_SECONDS = 300


class HotTimer:
    """How long one node has been above the mark."""

    __slots__ = ("_above_for", "expired")

    def __init__(self) -> None:
        self._above_for = 0
        self.expired = False  # it has reached `hot_for`, and has not run down to zero since

    def advance(self, share: float, elapsed: int, settings: RebalanceSettings) -> None:
        if 0 < settings.hot < share:
            self._above_for = min(self._above_for + elapsed, settings.hot_for)
            self.expired |= self._above_for >= settings.hot_for
        else:
            self._above_for = max(self._above_for - COOLING_RATE * elapsed, 0)
            self.expired &= self._above_for > 0


def weight_of_sample(elapsed: int, settings: RebalanceSettings) -> float:
    return -math.expm1(-elapsed / (SMOOTHING * settings.hot_for or 1))


def smoothed(
    state: State,
    earlier: Mapping[int, SmoothedUse],
    node: int,
    latest: NodeUse,
    allocs: Mapping[int, tuple[float, float]],
    weight: float,
    uptime_seconds: int,
) -> SmoothedUse:
    """Moves the node's `earlier` averages toward its `latest` use, of which `allocs` is a part."""
    before, capacity = earlier.get(node), latest.capacity
    known = before.allocs if before else {}
    averages = {}
    cpu_sum = memory_sum = 0.0
    other_cpu, other_memory = latest.share.cpu * capacity.cpu, latest.share.memory * capacity.memory
    for key, (cpu, memory) in allocs.items():
        other_cpu -= cpu
        other_memory -= memory
        if old := known.get(key) or _of_predecessor(state, earlier, key):
            cpu, memory = old[0] + weight * (cpu - old[0]), old[1] + weight * (memory - old[1])
        averages[key] = cpu, memory
        cpu_sum += cpu
        memory_sum += memory
    cpu, memory = max(other_cpu, 0), max(other_memory, 0)
    if uptime_seconds < BOOT_SECONDS:
        cpu = 0
    if before:
        cpu = before.other.cpu + weight * (cpu - before.other.cpu)
        memory = before.other.memory + weight * (memory - before.other.memory)
    share = Used((cpu + cpu_sum) / capacity.cpu, (memory + memory_sum) / capacity.memory)
    return SmoothedUse(averages, Used(cpu, memory), share)


def _of_predecessor(
    state: State, earlier: Mapping[int, SmoothedUse], key: int
) -> tuple[float, float] | None:
    """A replacement starts from the use of what it replaces, as it has yet to warm up."""
    previous = state.allocs.find(state.allocs[key].previous)
    use = earlier.get(previous.node) if previous else None
    return use.allocs.get(previous.key) if use and previous else None
