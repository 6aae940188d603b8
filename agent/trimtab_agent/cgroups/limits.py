"""The CPU and memory limits of this process's cgroups, under cgroup v1 or v2."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class CgroupLimits(NamedTuple):
    cores: float = math.inf
    memory: float = math.inf  # bytes


def own_limits(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> CgroupLimits:
    """Return the lowest limits among this process's cgroups and all their ancestors."""
    cores = memory = math.inf
    for group in _groups(membership, root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            memory = min([memory, *_numbers(group / name)])
        quota = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2:
            cores = min(cores, quota[0] / quota[1])
    return CgroupLimits(cores, memory)


def _groups(membership: Path, root: Path) -> Iterator[Path]:
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if {"", "cpu", "memory"} & set(controllers.split(",")):
                own = PurePosixPath(path.lstrip("/"))
                yield from (root / controllers / group for group in (own, *own.parents))


def _numbers(path: Path) -> list[int]:
    """Read the numbers in a file. "max" and -1 both mean no limit, and are left out."""
    try:
        return [int(word) for word in path.read_text().split() if word.isdecimal()]
    except OSError:
        return []
