"""The use that simulated tasks report, replayed from a CSV file."""

import csv
import gzip
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from trimtab_shared.link.samples import HostUsage, NodeSample, TaskSample
from trimtab_shared.model.job import Group
from trimtab_shared.model.node import NodeInfo

_COLUMNS = ("job", "cpu_percent", "memory_percent")
_MOST_PERCENT = 100_000

Shares = list[tuple[float, float]]  # of the reserved CPU and memory, for each step


class ReplayedUse:
    def __init__(self, series: Mapping[str, Shares], step_seconds: float) -> None:
        self._by_job = series
        self._all = list(series.values())
        self._step_seconds = step_seconds

    def series_for(self, job: str, group: str, index: int) -> Shares:
        """Returns the job's own series, or else one that stays the same when it is moved."""
        chosen = zlib.crc32(f"{job}.{group}[{index}]".encode()) % len(self._all)
        return self._by_job.get(job) or self._all[chosen]

    def sample(
        self, node: NodeInfo, allocs: Iterable[tuple[str, Group, Shares]], seconds: float
    ) -> NodeSample:
        """Returns a node's sample at a time since the replay began. Each series repeats."""
        step, allocations = int(seconds / self._step_seconds), {}
        cpu_sum = memory_sum = 0.0
        for alloc, group, series in allocs:
            cpu_share, memory_share = series[step % len(series)]
            samples = []
            for task in group.tasks:
                cpu, memory = (
                    cpu_share * task.resources.cpu,
                    memory_share * task.resources.memory_mb,
                )
                samples.append(TaskSample(task.name, cpu, memory, memory))
                cpu_sum, memory_sum = cpu_sum + cpu, memory_sum + memory
            allocations[alloc] = tuple(samples)
        cpu, free = min(cpu_sum, node.cpu), max(node.memory_mb - round(memory_sum), 0)
        host = HostUsage(
            cpu_percent=(100 * cpu / node.cpu,) * node.cores,
            cpu_mhz=cpu,
            memory_total=node.memory_mb << 20,
            memory_available=free << 20,
            disk_total=node.disk_mb << 20,
            disk_available=node.disk_mb << 20,
            uptime_seconds=int(seconds),
        )
        return NodeSample(host, allocations)


def read_series(path: Path) -> dict[str, Shares]:
    """Reads a file's rows as a series for each job. Raises `OSError` or `ValueError`."""
    series: dict[str, Shares] = {}
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, restval="")
        try:
            if missing := [name for name in _COLUMNS if name not in (rows.fieldnames or ())]:
                raise ValueError(f"there is no column {missing[0]}")
            for row in rows:
                shares = _share(row, "cpu_percent"), _share(row, "memory_percent")
                series.setdefault(row["job"], []).append(shares)
        except (ValueError, csv.Error, EOFError, zlib.error) as error:
            raise ValueError(f"line {max(rows.line_num, 1)}: {error}") from None
    if not series:
        raise ValueError("it has no rows")
    return series


def _share(row: Mapping[str, str], column: str) -> float:
    if not 0 <= (percent := float(row[column])) <= _MOST_PERCENT:
        raise ValueError(f"{column} must be from 0 to {_MOST_PERCENT}, not {row[column]}")
    return percent / 100
