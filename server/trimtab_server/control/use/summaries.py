"""Each task's use by the day. It is gathered in memory, and stored when it has changed enough."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from trimtab_server.state.cluster import State
from trimtab_server.state.records.use import DayOfUse, KilledTask, UseSummary
from trimtab_server.state.transaction import Transaction
from trimtab_shared.link.samples import TaskSample
from trimtab_shared.model.base import HOUR

DAY_LENGTH = 24 * HOUR
DAYS_KEPT = 14
OOM_KILLS_KEPT = 20
# A summary is stored once it covers a minute, then each time that the time covered has doubled,
# and at least each hour. A new peak of memory and an OOM kill are stored at once.
FIRST_STORED_SECONDS = 60
LONGEST_UNSTORED_SECONDS = 3600
NEW_PEAK = 1.05
# CPU is counted in bins that are each 5% wider than the last.
_BIN_WIDTH = math.log(1.05)


class _OpenDay:
    def __init__(self, day: int) -> None:
        self.day = day
        self.bins = Counter[int]()
        self.count = 0
        self.seconds = self.cpu = self.cpu_peak = self.memory = self.peak = self.throttled = 0.0

    def add(self, samples: Sequence[TaskSample], seconds: float) -> None:
        self.seconds += seconds
        self.count += len(samples)
        for sample in samples:
            cpu = sample.cpu
            self.bins[math.ceil(math.log1p(cpu) / _BIN_WIDTH)] += 1
            self.cpu += cpu
            self.memory += sample.memory
            self.throttled += sample.throttled
            if cpu > self.cpu_peak:
                self.cpu_peak = cpu
            if sample.memory_peak > self.peak:
                self.peak = sample.memory_peak

    def figures(self) -> DayOfUse:
        left = 0.95 * self.count
        for number in sorted(self.bins):
            if (left := left - self.bins[number]) <= 0:
                break
        return DayOfUse(
            self.day,
            self.seconds,
            cpu_mean=self.cpu / self.count,
            cpu_p95=min(math.expm1(number * _BIN_WIDTH), self.cpu_peak),
            cpu_peak=self.cpu_peak,
            memory_mean=self.memory / self.count,
            memory_peak=self.peak,
            throttled=self.throttled / self.count,
        )


class Summarizer:
    """Adds samples to one task's summary."""

    __slots__ = ("_earlier", "_open", "_stored_peak", "_unstored", "_wait", "since")

    def __init__(self, earlier: UseSummary, since: int) -> None:
        self.since = since  # the job's `create_index`, which changes if it is purged and run again
        self._earlier = earlier  # everything but the open day
        self._open: _OpenDay | None = None
        self._wait = 0.0  # the summary is due once this many seconds are unstored
        self._note_stored(earlier)

    def add(self, now: int, samples: Sequence[TaskSample], seconds: float) -> None:
        """Adds a sample from each allocation. They stand for the last `seconds`."""
        day = now // DAY_LENGTH
        if self._open is None or self._open.day != day:
            self._earlier, self._open = self.summary(), _OpenDay(day)
        self._open.add(samples, seconds)
        self._unstored += seconds
        has_been_stored = self._earlier.days or self._open.seconds >= FIRST_STORED_SECONDS
        if has_been_stored and self._open.peak > NEW_PEAK * self._stored_peak:
            self._wait = 0

    def add_kill(self, kill: KilledTask) -> None:
        """Adds an OOM kill, unless it is known."""
        kills = tuple(sorted({*self._earlier.oom_kills, kill})[-OOM_KILLS_KEPT:])
        if kills != self._earlier.oom_kills:
            self._earlier, self._wait = replace(self._earlier, oom_kills=kills), 0

    def summary(self) -> UseSummary:
        if self._open is None:
            return self._earlier
        today, days = self._open.figures(), {each.day: each for each in self._earlier.days}
        days[today.day] = _merged(days[today.day], today) if today.day in days else today
        # Days after today are left from a clock that was wrong.
        kept = [each for day, each in sorted(days.items()) if day <= today.day][-DAYS_KEPT:]
        return replace(self._earlier, days=tuple(kept))

    def take_if_due(self) -> UseSummary | None:
        """Returns the summary if it should be stored now, and then counts it as stored."""
        if self._unstored < self._wait:
            return None
        self._note_stored(summary := self.summary())
        return summary

    def _note_stored(self, summary: UseSummary) -> None:
        self._unstored, self._stored_peak = 0.0, summary.memory_peak
        self._wait = min(max(summary.seconds, FIRST_STORED_SECONDS), LONGEST_UNSTORED_SECONDS)


def _merged(one: DayOfUse, other: DayOfUse) -> DayOfUse:
    """Joins the parts of a day from before and after a restart. The percentile errs upward."""
    seconds = one.seconds + other.seconds

    def mean(first: float, second: float) -> float:
        return (first * one.seconds + second * other.seconds) / seconds

    return DayOfUse(
        one.day,
        seconds,
        cpu_mean=mean(one.cpu_mean, other.cpu_mean),
        cpu_p95=max(one.cpu_p95, other.cpu_p95),
        cpu_peak=max(one.cpu_peak, other.cpu_peak),
        memory_mean=mean(one.memory_mean, other.memory_mean),
        memory_peak=max(one.memory_peak, other.memory_peak),
        throttled=mean(one.throttled, other.throttled),
    )


def stored_summary(state: State, job: int, group: str, task: str) -> UseSummary:
    """Returns an empty summary if none is stored, or only that of a purged job with the same ID."""
    stored = state.use_summaries.find((job, group, task))
    if stored is None or stored.modify_index < state.jobs[job].create_index:
        return UseSummary(key=0, job=job, group=group, task=task)
    return stored


def store_summaries(txn: Transaction, summaries: Iterable[tuple[UseSummary, int]]) -> None:
    """Stores each summary, given with its `Summarizer.since`, unless its job has gone."""
    for summary, since in summaries:
        job = txn.state.jobs.get(summary.job)
        if job is None or job.create_index != since:
            continue
        if stored := txn.state.use_summaries.find(summary.identity):
            txn.update(stored, days=summary.days, oom_kills=summary.oom_kills)
        else:
            txn.add(replace(summary, key=txn.new_key()))
