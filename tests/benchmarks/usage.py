"""What a process has used."""

import time
from pathlib import Path


def cpu_seconds(pid):
    """Of all its threads, in user and kernel mode. /proc would round it to 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)  # the clock that clock_getcpuclockid(3) gives


def mib(pid, key="VmRSS", file="status"):
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:")) / 1024


def peak_mib(pid):
    return mib(pid, "VmHWM")


def proportional_mib(pids):
    """Pages that several processes share are divided between them."""
    return sum(mib(pid, "Pss", "smaps_rollup") for pid in pids)


class Meter:
    """The time and the CPU that have passed since it was made."""

    def __init__(self, pid):
        self._pid, self._cpu, self._start = pid, cpu_seconds(pid), time.monotonic()

    @property
    def cpu(self):
        return cpu_seconds(self._pid) - self._cpu

    @property
    def wall(self):
        return time.monotonic() - self._start


def is_idle(pid, seconds):
    """Whether it uses under a fifth of a core, which heartbeats do not reach, for so long."""
    meter = Meter(pid)
    time.sleep(seconds)
    return meter.cpu < seconds / 5


def wait_until(condition, limit=120, pause=0.02):
    """False if the time ran out. A request that fails means "not yet"."""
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
