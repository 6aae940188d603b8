"""What is stored of measured use."""

import msgspec

from trimtab_server.state.record import Record


class DayOfUse(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One day of a task. Each figure is for one allocation, over the samples of all of them."""

    day: int  # in UTC, counted from 1970
    seconds: float  # for how long at least one allocation was measured
    cpu_mean: float  # MHz
    cpu_p95: float
    cpu_peak: float
    memory_mean: float  # MB
    memory_peak: float
    throttled: float  # the mean share of time in which a CPU limit held the task back


class KilledTask(msgspec.Struct, frozen=True, array_like=True, order=True, gc=False):
    """An OOM kill."""

    time: int
    alloc_id: str
    limit_mb: int  # the task's memory limit at that time


class UseSummary(Record, frozen=True, kw_only=True):
    """The use of one task of a job. The runs of a parent job count toward the parent's."""

    KIND = 41

    job: int
    group: str
    task: str
    days: tuple[DayOfUse, ...] = ()  # the latest, oldest first
    oom_kills: tuple[KilledTask, ...] = ()  # the latest, oldest first

    @property
    def identity(self) -> tuple[int, str, str]:
        return self.job, self.group, self.task

    @property
    def owner(self) -> int:
        return self.job

    @property
    def seconds(self) -> float:
        return sum(day.seconds for day in self.days)

    @property
    def memory_peak(self) -> float:
        return max((day.memory_peak for day in self.days), default=0.0)
