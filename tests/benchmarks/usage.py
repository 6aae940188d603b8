"""What a process has used."""

import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil


def cpu_seconds(pid, with_children=True):
    """User and kernel CPU time of a process, with all its threads and child processes."""
    if not with_children:
        return _own_cpu_seconds(pid)
    process = psutil.Process(pid)
    times = process.cpu_times()
    total = times.children_user + times.children_system  # of those that have ended
    for each in (process, *process.children(recursive=True)):
        with suppress(OSError):
            total += _own_cpu_seconds(each.pid)
    return total


def _own_cpu_seconds(pid):
    # The clock that clock_getcpuclockid(3) gives. /proc would round to 10 ms.
    return time.clock_gettime(~pid << 3 | 2)


def mib(pid, key="VmRSS", file="status"):
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:")) / 1024


def peak_mib(pid):
    """The peak memory of a process, plus the peaks of the child processes that it has now."""
    total = mib(pid, "VmHWM")
    for child in psutil.Process(pid).children(recursive=True):
        with suppress(OSError, StopIteration):  # It has just ended.
            total += mib(child.pid, "VmHWM")
    return total


def proportional_mib(pids):
    """Memory as PSS: pages that several processes share are divided between them."""
    return sum(mib(pid, "Pss", "smaps_rollup") for pid in pids)


class Meter:
    """The time and the CPU that have passed since it was made."""

    def __init__(self, pid, with_children=True):
        self._read = partial(cpu_seconds, pid, with_children)
        self._cpu, self._start = self._read(), time.monotonic()

    @property
    def cpu(self):
        return self._read() - self._cpu

    @property
    def wall(self):
        return time.monotonic() - self._start


def is_idle(pid, seconds):
    """Whether a process stays under a fifth of a core for this long. Heartbeats alone use less."""
    meter = Meter(pid)
    time.sleep(seconds)
    return meter.cpu < seconds / 5


def wait_until(condition, limit=120, pause=0.02):
    """Wait for a condition; False if the time ran out. A request that fails means "not yet"."""
    deadline = time.monotonic() + limit
    while time.monotonic() < deadline:
        try:
            if condition():
                return True
        except OSError:
            pass
        time.sleep(pause)
    return False


def wait_for(condition, limit=120, pause=0.02):
    if not wait_until(condition, limit, pause):
        raise TimeoutError(f"{condition} was not true within {limit} s")
