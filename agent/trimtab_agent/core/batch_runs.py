"""The batch work that a node has run, which keeps a restored server from running it again."""

from collections.abc import Iterable

from trimtab_agent.core.records import AllocRecord
from trimtab_shared.link.messages import BatchRun


def batch_runs(records: Iterable[AllocRecord]) -> tuple[BatchRun, ...]:
    """Return the batch work that has started here, or may still."""
    return tuple(
        BatchRun(
            id=spec.id,
            cluster=spec.cluster,
            namespace=spec.job.namespace,
            job=spec.job.id,
            version=spec.job_version,
            group=spec.assignment.group,
            index=spec.assignment.index,
            succeeded=_has_succeeded(record),
        )
        for record in records
        if (spec := record.spec).job.runs_to_completion
        and (not record.outcome or any(task.state.started_at for task in record.tasks.values()))
    )


def _has_succeeded(record: AllocRecord) -> bool:
    """Whether it is complete, and no main task was killed."""
    main = (record.tasks.get(task.name) for task in record.spec.group.tasks if not task.lifecycle)
    return record.outcome == "complete" and all(
        task and task.state.started_at and all(e.type != "Killed" for e in task.state.events)
        for task in main
    )
