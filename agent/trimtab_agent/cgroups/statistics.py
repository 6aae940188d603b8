"""What the processes of a cgroup have used. A reading takes a few small reads, and no scan."""

from pathlib import Path
from typing import NamedTuple

from trimtab_agent.cgroups.hierarchy import Cgroup


class CgroupUsage(NamedTuple):
    """The CPU figures and `oom_kills` count from the cgroup's creation."""

    cpu_seconds: float
    memory_bytes: int  # without the inactive file cache, as `docker stats` counts it
    throttled_periods: int
    throttled_seconds: float
    oom_kills: int


def read_usage(cgroup: Cgroup) -> CgroupUsage:
    """Raises `OSError` if the cgroup has been removed, or does not account for memory."""
    cpu = _counters(cgroup.file("cpu", "cpu.stat"))
    memory = _counters(cgroup.file("memory", "memory.stat"))
    if cgroup.is_v2:
        seconds = cpu["usage_usec"] / 1e6
        throttled = cpu.get("throttled_usec", 0) / 1e6
        used = _number(cgroup.file("memory", "memory.current")) - memory["inactive_file"]
    else:
        seconds = _number(cgroup.file("cpuacct", "cpuacct.usage")) / 1e9
        throttled = cpu.get("throttled_time", 0) / 1e9
        used = _number(cgroup.file("memory", "memory.usage_in_bytes"))
        used -= memory["total_inactive_file"]
    periods = cpu.get("nr_throttled", 0)
    return CgroupUsage(seconds, max(used, 0), periods, throttled, oom_kills(cgroup))


def oom_kills(cgroup: Cgroup) -> int:
    """How many of its processes the kernel has killed for lack of memory. Raises `OSError`."""
    name = "memory.events" if cgroup.is_v2 else "memory.oom_control"
    return _counters(cgroup.file("memory", name)).get("oom_kill", 0)


def _number(path: Path) -> int:
    return int(path.read_bytes())


def _counters(path: Path) -> dict[str, int]:
    words = path.read_bytes().decode().split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))
