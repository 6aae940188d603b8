"""Finding, measuring and ending the processes of a task that has no cgroup, by scanning them all.

Those are the tasks of an agent that cannot make cgroups, and any that an earlier release started.
"""

import asyncio
import logging
import os
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import psutil

from trimtab_agent.core.driver import TaskKey, Usage
from trimtab_agent.drivers.process.shim import SHIM_NAME

log = logging.getLogger(__name__)

_KILL_TIMEOUT_SECONDS = 10  # a process that is blocked on a failed disk cannot be killed


class ProcessKiller:
    """Kills the remaining processes of tasks.

    Those are the members of a task's session, and daemons that left the session but still have the
    task's environment variables. Tasks that end together share one scan of all processes.
    """

    def __init__(self) -> None:
        self._next: dict[TaskKey, int | None] = {}
        self._lock = asyncio.Lock()

    async def kill_remaining(self, key: TaskKey, session: int | None) -> None:
        batch = self._next
        batch[key] = session
        async with self._lock:
            if batch is self._next:
                self._next = {}
                await asyncio.to_thread(_kill_all, batch.keys(), set(filter(None, batch.values())))


def _kill_all(keys: Container[TaskKey], sessions: Container[int]) -> None:
    deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
    while True:
        pids = (pid for pid in psutil.pids() if _session(pid) in sessions or _task(pid) in keys)
        if not (left := list(_living(pids))):
            return
        if time.monotonic() > deadline:
            log.warning("cannot kill process %d, which a task has left behind", left[0].pid)
            return
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.005)


def measure(session: int, main: int | None) -> Usage:
    """Sum the usage of a task's processes, except the shim (the session leader). It blocks."""
    seconds, memory = 0.0, 0
    members = _sessions(int(time.monotonic())).get(session, ())
    for process in _living(iter({*members, main or session} - {session})):
        with suppress(psutil.Error), process.oneshot():
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
            memory += process.memory_info().rss
    return Usage(seconds, memory)


@lru_cache(maxsize=1)
def _sessions(second: int) -> dict[int, list[int]]:
    """The members of each session. All the tasks that are measured in one second share a scan."""
    members: dict[int, list[int]] = {}
    for pid in psutil.pids():
        members.setdefault(_session(pid), []).append(pid)
    return members


def find_shim(directory: Path) -> int:
    """The pid of the session leader that works in a run's directory, or 0 if there is none."""
    for process in _living(pid for pid in psutil.pids() if _session(pid) == pid):
        with suppress(psutil.Error, OSError):
            if directory.samefile(process.cwd()) and SHIM_NAME in process.cmdline():
                return process.pid
    return 0


def _living(pids: Iterator[int]) -> Iterator[psutil.Process]:
    for pid in pids:
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                yield process


def _session(pid: int) -> int:
    try:
        return os.getsid(pid)
    except OSError:
        return 0


def _task(pid: int) -> TaskKey | None:
    try:
        variables = b"\0" + Path(f"/proc/{pid}/environ").read_bytes()
    except OSError:
        return None
    alloc, task = (
        os.fsdecode(variables.partition(b"\0" + name + b"=")[2].partition(b"\0")[0])
        for name in (b"NOMAD_ALLOC_ID", b"NOMAD_TASK_NAME")
    )
    return TaskKey(alloc, task)
