"""The judgement of health, as gauges."""

from collections.abc import AsyncIterable, Iterator

from trimtab_server.scheduler.health.jobs import HealthJudge
from trimtab_server.state.records.job import JobRecord
from trimtab_shared.metrics import Metric
from trimtab_shared.model.health import JobHealth


async def health_metrics(
    judge: HealthJudge, jobs: AsyncIterable[JobRecord], now: int
) -> Iterator[Metric]:
    """`jobs` gives the jobs in turns. The series are made lazily, on any thread."""
    return _metrics([judge.of(job, now) async for job in jobs if not job.purged])


def _metrics(jobs: list[JobHealth]) -> Iterator[Metric]:
    healthy = Metric(
        "trimtab_healthy_allocations", "Allocations whose tasks run and whose checks pass.", []
    )
    wanted = Metric("trimtab_wanted_allocations", "Allocations that should be healthy now.", [])
    status = Metric("trimtab_job_health", "1 for the present health of a job.", [])
    for job in jobs:
        labels = {"namespace": job.namespace, "job": job.job_id}
        if not job.parent_id:  # a run shows in its parent's health
            status.samples.append((labels | {"status": job.status}, 1))
        for group in job.groups:
            of_group = labels | {"task_group": group.name}
            healthy.samples.append((of_group, group.healthy))
            wanted.samples.append((of_group, group.wanted - group.complete))
    yield from (healthy, wanted, status)
