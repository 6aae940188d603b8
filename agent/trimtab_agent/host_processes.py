"""Identifying a process on the host, for when its driver cannot be asked about it."""

from contextlib import suppress
from pathlib import Path

from trimtab_agent.core.records import HostProcess

_PROC = Path("/proc")


def find_process(pid: int, container: str) -> HostProcess | None:
    """Identify a container's process on the host. Return None unless `pid` is in its cgroup.

    The check is needed because the engine's PID means nothing to an agent in another PID namespace.
    """
    with suppress(OSError):
        started = _start_time(pid)
        if started and container in (_PROC / f"{pid}/cgroup").read_text():
            return HostProcess(boot_id(), _pid_namespace(), pid, started)
    return None


def has_exited(process: HostProcess) -> bool:
    """Return True only if the process has certainly exited, and False if that is unknown."""
    with suppress(OSError):
        if process.boot != boot_id():
            return True
        if process.namespace == _pid_namespace():
            return _start_time(process.pid) != process.started
    return False


def _start_time(pid: int) -> int:
    """Return when a process started, or 0 if it has exited.

    The time is in clock ticks since the boot, so setting the wall clock does not alter it.
    """
    try:
        stat = (_PROC / f"{pid}/stat").read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    fields = stat.rpartition(b")")[2].split()
    state, threads, started = fields[0], int(fields[17]), int(fields[19])
    return 0 if state == b"Z" and threads == 1 else started


def boot_id() -> str:
    return (_PROC / "sys/kernel/random/boot_id").read_text().strip()


def _pid_namespace() -> int:
    return (_PROC / "self/ns/pid").stat().st_ino
