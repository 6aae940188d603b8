"""Finding, measuring and ending all the processes of a task. Each function blocks."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from trimtab_agent.core.driver import TaskKey, Usage

log = logging.getLogger(__name__)

_DYING_SECONDS = 10  # a process that waits on a dead disk cannot be killed


def kill_all(key: TaskKey, session: int | None) -> None:
    """Kill the members of `session`, and the daemons that left it but have the task's variables."""
    deadline = time.monotonic() + _DYING_SECONDS
    marks = {f"NOMAD_ALLOC_ID={key.alloc}".encode(), f"NOMAD_TASK_NAME={key.task}".encode()}
    while True:
        pids = (pid for pid in psutil.pids() if _in(session, pid) or marks <= _variables(pid))
        if not (left := list(_living(pids))):
            return
        if time.monotonic() > deadline:
            log.warning("cannot kill process %d of allocation %s", left[0].pid, key.alloc)
            return
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.005)


def measure(session: int, main: int | None) -> Usage:
    """The keeper, which leads the session, is left out."""
    seconds, memory = 0.0, 0
    pids = (pid for pid in psutil.pids() if pid == main or (pid != session and _in(session, pid)))
    for process in _living(pids):
        with suppress(psutil.Error), process.oneshot():
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
            memory += process.memory_info().rss
    return Usage(seconds, memory)


def _living(pids: Iterator[int]) -> Iterator[psutil.Process]:
    for pid in pids:
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                yield process


def _in(session: int | None, pid: int) -> bool:
    try:
        return os.getsid(pid) == session
    except OSError:
        return False


def _variables(pid: int) -> set[bytes]:
    try:
        return set(Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"))
    except OSError:
        return set()
