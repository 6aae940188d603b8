"""The cgroups that the agent makes for process tasks, one for each task under a common parent."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from trimtab_agent.cgroups.hierarchy import UNIFIED, Cgroup, CgroupMount

log = logging.getLogger(__name__)

_V1_CONTROLLERS = ("memory", "cpu", "cpuacct", "cpuset", "pids")
_V2_CONTROLLERS = ("memory", "cpu", "cpuset", "pids")
_KILL_TIMEOUT_SECONDS = 10  # a process that is blocked on a failed disk cannot be killed


class TaskLimits(NamedTuple):
    cpu_mhz: int  # its share of the CPU while that is contended
    memory_mb: int  # what it has reserved
    memory_limit_mb: int  # 0 for no limit


class TaskCgroups:
    """The parent of the tasks' cgroups. Its methods raise `OSError`.

    `parent` is a path below the root of each hierarchy.
    """

    def __init__(self, parent: str, mounts: Mapping[str, CgroupMount]) -> None:
        self._names = PurePosixPath("/", parent).parts[1:]
        self._roots = {
            controller: mount.directory
            for controller, mount in mounts.items()
            if controller in (UNIFIED, *_V1_CONTROLLERS)
        }

    def locate(self, name: str) -> Cgroup:
        return Cgroup({key: root.joinpath(*self._names, name) for key, root in self._roots.items()})

    def prepare(self) -> None:
        """Make the parent if it is missing, and let its children have limits."""
        if not self._roots:
            raise FileNotFoundError("no cgroup file system is mounted")
        for controller, directory in self._roots.items():
            for name in self._names:
                if controller == UNIFIED and not (directory / name).exists():
                    _enable_controllers(directory)
                directory /= name
                _make(directory, controller)
            if not os.access(directory, os.W_OK):
                raise PermissionError(f"{directory} is read-only")
            if controller == UNIFIED:
                _vacate(directory)
                _enable_controllers(directory)
                if missing := {"memory", "cpu"} - _words(directory / "cgroup.subtree_control"):
                    raise FileNotFoundError(f"{directory} has no {min(missing)} controller")

    def create(self, name: str, limits: TaskLimits) -> None:
        self.prepare()  # systemd makes a delegated parent anew when its unit is restarted
        cgroup = self.locate(name)
        for controller, directory in cgroup.directories.items():
            _make(directory, controller)
        required, swap = (_v2_settings if cgroup.is_v2 else _v1_settings)(limits)
        for file, value in (required | swap).items():
            path = cgroup.file(file.partition(".")[0], file)
            if file in required or path.exists():  # a kernel may not account for swap
                path.write_text(str(value))


def _v2_settings(limits: TaskLimits) -> tuple[dict[str, object], dict[str, object]]:
    required: dict[str, object] = {
        "cpu.weight": min(max(round(limits.cpu_mhz / 10), 1), 10_000),
        "memory.max": limits.memory_limit_mb << 20 or "max",
        "memory.low": 0 if limits.memory_limit_mb == limits.memory_mb else limits.memory_mb << 20,
    }
    return required, {"memory.swap.max": 0}


def _v1_settings(limits: TaskLimits) -> tuple[dict[str, object], dict[str, object]]:
    limit = limits.memory_limit_mb << 20 or -1
    required: dict[str, object] = {
        "cpu.shares": min(max(limits.cpu_mhz, 2), 262_144),
        "memory.limit_in_bytes": limit,
    }
    if limits.memory_limit_mb != limits.memory_mb:
        required["memory.soft_limit_in_bytes"] = limits.memory_mb << 20
    return required, {"memory.memsw.limit_in_bytes": limit, "memory.swappiness": 0}


def pin(cgroup: Cgroup, cores: Iterable[int]) -> None:
    """Keep its processes on these cores. Raises `OSError`."""
    cgroup.file("cpuset", "cpuset.cpus").write_text(",".join(map(str, cores)))


def join_files(cgroup: Cgroup) -> list[Path]:
    """The files to which a process with one thread writes "0" in order to enter the cgroup."""
    # Moving only the calling thread spares v1 a global lock, which takes milliseconds.
    name = "cgroup.procs" if cgroup.is_v2 else "tasks"
    return [directory / name for directory in dict.fromkeys(cgroup.directories.values())]


def processes_in(cgroup: Cgroup) -> list[int]:
    """The processes of the cgroup, and of any that its task has made below it."""
    pids: list[int] = []
    for directory, _, _ in os.walk(cgroup.file("memory", "")):
        with suppress(OSError):
            pids += map(int, Path(directory, "cgroup.procs").read_bytes().split())
    return [pid for pid in pids if pid]  # v2 shows a process of another PID namespace as 0


async def kill_all(cgroup: Cgroup) -> None:
    """Kill its processes, and wait until they have exited. It takes no new ones afterwards."""
    with suppress(OSError):
        cgroup.file("pids", "pids.max").write_text("0")  # so that forks cannot outrun the kills
    deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
    while left := processes_in(cgroup):
        if time.monotonic() > deadline:
            log.warning("cannot kill process %d, which a task has left behind", left[0])
            return
        for pid in left:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        await asyncio.sleep(0.002)


async def destroy(cgroup: Cgroup) -> None:
    """Kill its processes and remove it, if it exists."""
    await kill_all(cgroup)
    for top in set(cgroup.directories.values()):
        for directory, _, _ in os.walk(top, topdown=False):
            await _remove(Path(directory))


async def _remove(directory: Path) -> None:
    # A killed process is no longer listed a moment before it has left the cgroup.
    for delay in (0.002, 0.02, 0.2, 1, None):
        try:
            directory.rmdir()
        except FileNotFoundError:
            return
        except OSError as error:
            if delay is None:
                log.warning("cannot remove the cgroup %s: %s", directory, error.strerror)
            else:
                await asyncio.sleep(delay)
        else:
            return


def _make(directory: Path, controller: str) -> None:
    directory.mkdir(exist_ok=True)
    if controller == "cpuset":  # under v1, a new cpuset is empty and admits no process
        for name in ("cpuset.mems", "cpuset.cpus"):
            if not _words(directory / name):
                (directory / name).write_text((directory.parent / name).read_text())


def _vacate(parent: Path) -> None:
    """Move the parent's own processes to a child: v2 gives limits only below an empty cgroup."""
    is_root = not (parent / "cgroup.type").exists()  # the rule does not apply to the root
    if not is_root and (pids := _words(parent / "cgroup.procs")):
        (parent / "main").mkdir(exist_ok=True)
        for pid in pids:
            with suppress(ProcessLookupError):
                (parent / "main/cgroup.procs").write_text(pid)


def _enable_controllers(directory: Path) -> None:
    control = directory / "cgroup.subtree_control"
    available = _words(directory / "cgroup.controllers").intersection(_V2_CONTROLLERS)
    if missing := available - _words(control):
        control.write_text(" ".join(f"+{name}" for name in sorted(missing)))


def _words(path: Path) -> set[str]:
    return set(path.read_text().split())
