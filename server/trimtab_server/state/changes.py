"""Small changes that commands and the scheduler both make."""

from typing import Any

from trimtab_server.state.draft import Draft
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import Evaluation, JobRecord, JobVersion, Submission
from trimtab_server.state.records.node import Node, NodeEvent
from trimtab_shared.model.job import Job

NODE_EVENTS_KEPT = 20


def add_version(
    draft: Draft, spec: Job, *, stopped: bool = False, submission: Submission | None = None
) -> JobRecord:
    """Make this the job's current version, and the job itself if it is new."""
    state = draft.state
    job = state.jobs.find((spec.namespace, spec.id))
    version = draft.add(
        JobVersion(
            key=draft.new_key(),
            job=job.key if job else draft.new_key(),
            number=state.current(job).number + 1 if job and not job.purged else 0,
            spec=spec,
            submit_time=draft.now,
            stopped=stopped,
            submission=submission,
        )
    )
    if job is None:
        parent = state.job(spec.namespace, spec.parent_id) if spec.parent_id else None
        return draft.add(
            JobRecord(
                key=version.job,
                namespace=spec.namespace,
                id=spec.id,
                version=version.key,
                parent=parent.key if parent else 0,
                status_since=draft.now,
            )
        )
    if job.purged:
        draft.update(job, purged=False, create_index=draft.index, scaling_events={}, last_launch=0)
    return draft.update(job, version=version.key)


def evaluate(draft: Draft, job: int, trigger: str, node_id: str = "") -> Evaluation:
    """Ask for the job to be scheduled. Requests that wait together share one evaluation."""
    latest = draft.state.evals.latest(job)
    if latest is not None and latest.status == "pending":
        return latest
    return draft.add(
        Evaluation(
            key=draft.new_key(),
            id=draft.new_id(),
            job=job,
            trigger=trigger,
            node_id=node_id,
            job_modify_index=draft.state.current(draft.state.jobs[job]).create_index,
            create_time=draft.now,
            modify_time=draft.now,
        )
    )


def touch(draft: Draft, alloc: Allocation, **fields: Any) -> Allocation:
    return draft.update(alloc, modify_time=draft.now, **fields)


def stop(draft: Draft, alloc: Allocation, reason: str, **fields: Any) -> Allocation:
    """Its room is free at once; its agent makes others wait until it has really exited."""
    if alloc.held:  # no agent has heard of it, so none will report its end
        fields |= {"status": "complete", "ended_at": draft.now}
    return touch(draft, alloc, **{"desired": "stop", "reason": reason} | fields)


def note(draft: Draft, node: Node, subsystem: str, message: str, **fields: Any) -> Node:
    """Change a node, and say so in its events."""
    events = (*draft.state.nodes[node.key].events, NodeEvent(draft.now, subsystem, message))
    return draft.update(node, events=events[-NODE_EVENTS_KEPT:], **fields)
