"""What the processes of a cgroup have used. A reading takes a few small reads, and no scan."""

import os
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
    cpu, memory = _read(cgroup, "cpu", "cpu.stat"), _read(cgroup, "memory", "memory.stat")
    if cgroup.is_v2:
        seconds = _counter(cpu, b"usage_usec") / 1e6
        throttled = _counter(cpu, b"throttled_usec") / 1e6
        used = int(_read(cgroup, "memory", "memory.current")) - _counter(memory, b"inactive_file")
    else:
        seconds = int(_read(cgroup, "cpuacct", "cpuacct.usage")) / 1e9
        throttled = _counter(cpu, b"throttled_time") / 1e9
        used = int(_read(cgroup, "memory", "memory.usage_in_bytes"))
        used -= _counter(memory, b"total_inactive_file")
    periods = _counter(cpu, b"nr_throttled")
    return CgroupUsage(seconds, max(used, 0), periods, throttled, oom_kills(cgroup))


def oom_kills(cgroup: Cgroup) -> int:
    """How many of its processes the kernel has killed for lack of memory. Raises `OSError`."""
    name = "memory.events" if cgroup.is_v2 else "memory.oom_control"
    return _counter(_read(cgroup, "memory", name), b"oom_kill")


def reached_own_limit(cgroup: Cgroup) -> bool:
    """Whether its own limit can explain an OOM kill. v1 does not tell. Raises `OSError`."""
    return not cgroup.is_v2 or _counter(_read(cgroup, "memory", "memory.events"), b"oom") > 0


def _read(cgroup: Cgroup, controller: str, name: str) -> bytes:
    """Every task is read every few seconds, and pathlib would take most of that time."""
    file = os.open(f"{cgroup.directory(controller)}/{name}", os.O_RDONLY)
    try:
        return os.read(file, 16_384)
    finally:
        os.close(file)


def _counter(lines: bytes, name: bytes) -> int:
    """The number on the line that starts with `name`, or 0 if there is none."""
    return int((b"\n" + lines).partition(b"\n%b " % name)[2].partition(b"\n")[0] or 0)
