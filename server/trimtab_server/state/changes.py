"""Small changes that commands and the scheduler both make."""

from typing import Any

from trimtab_server.state.history import record_decision
from trimtab_server.state.profile import Profile
from trimtab_server.state.record import Record
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import Evaluation, JobRecord, JobVersion, Submission
from trimtab_server.state.records.node import Node, NodeEvent
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.job import Job

NODE_EVENTS_KEPT = 20
NODES_WITH_DELETED_WORK_KEPT = 32


def add_version(
    txn: Transaction, spec: Job, *, stopped: bool = False, submission: Submission | None = None
) -> JobRecord:
    """Make `spec` the job's current version. Creates the job if it does not exist."""
    state = txn.state
    job = state.jobs.find((spec.namespace, spec.id))
    version = txn.add(
        JobVersion(
            key=txn.new_key(),
            job=job.key if job else txn.new_key(),
            number=state.current(job).number + 1 if job and not job.purged else 0,
            spec=spec,
            submit_time=txn.now,
            stopped=stopped,
            submission=submission,
        )
    )
    if job is None:
        parent = state.job(spec.namespace, spec.parent_id) if spec.parent_id else None
        return txn.add(
            JobRecord(
                key=version.job,
                namespace=spec.namespace,
                id=spec.id,
                version=version.key,
                parent=parent.key if parent else 0,
                status_since=txn.now,
            )
        )
    if job.purged:
        txn.update(
            job,
            purged=False,
            create_index=txn.index,
            scaling_events={},
            count_changes={},
            last_launch=0,
            past_runs=(),
        )
    if (job.restored_key or job.orphan_runs) and (
        stopped or job.purged or spec.without_counts() != state.current(job).spec.without_counts()
    ):  # other work, to which runs from before a restore do not count
        txn.update(job, restored_key=0, orphan_runs={}, withheld={})
    first = version.key if state.current(job).stopped else job.first_version
    return txn.update(job, version=version.key, first_version=first)


def evaluate(txn: Transaction, job: int, trigger: str, node_id: str = "") -> Evaluation:
    """Ask for the job to be scheduled. Requests that wait for one version share an evaluation."""
    latest = txn.state.evals.latest(job)
    modified = txn.state.current(txn.state.jobs[job]).create_index
    if latest is not None and latest.status == "pending" and latest.job_modify_index == modified:
        return latest
    return txn.add(
        Evaluation(
            key=txn.new_key(),
            id=txn.new_id(),
            job=job,
            trigger=trigger,
            node_id=node_id,
            job_modify_index=modified,
            create_time=txn.now,
            modify_time=txn.now,
        )
    )


def update_allocation(txn: Transaction, alloc: Allocation, **fields: Any) -> Allocation:
    return txn.update(alloc, modify_time=txn.now, **fields)


def stop(txn: Transaction, alloc: Allocation, reason: str, **fields: Any) -> Allocation:
    """Ask for an allocation to stop.

    The scheduler counts its resources as free at once. Its agent delays allocations that need them
    until its tasks have exited.
    """
    if alloc.held:  # it was never sent to an agent, so none will report its end
        fields |= {"status": "complete", "ended_at": txn.now}
    defaults = {"desired": "stop", "reason": reason, "interrupted": False}
    return update_allocation(txn, alloc, **defaults | fields)


def interrupt(txn: Transaction, alloc: Allocation, reason: str, **fields: Any) -> Allocation:
    """Stop an allocation that its job still wants.

    Batch work that may have started is then replaced only as its `reschedule` block says, unless
    its job lets it move.
    """
    profile = txn.state.profile(alloc)
    action = "evict" if fields.get("desired") == "evict" else "interrupt"
    text = f"{txn.state.name_of(alloc)} on {txn.state.nodes[alloc.node].name}: {reason}"
    record_decision(txn, action, text, job=alloc.job, nodes=[alloc.node])
    runs_once = profile.spec.runs_to_completion and profile.mobility == "never"
    return stop(txn, alloc, reason, interrupted=runs_once and not alloc.held, **fields)


def awaits_agents(txn: Transaction, profile: Profile) -> bool:
    """Whether the group's new allocations are held, as an agent may yet show that they have run.

    A server cannot tell by itself that its store is an older copy, so this holds after every start.
    """
    if not (txn.awaits_agents and profile.spec.runs_to_completion):
        return False
    state = txn.state
    return state.jobs[profile.job].create_index <= state.header.loads[-1].index


def delete_record(txn: Transaction, record: Record) -> None:
    """Deletes a record that may be an allocation.

    If an agent that stores no stamps may still run it, that is noted. Otherwise `lost_changes`
    would take the allocation for one that is newer than the store.
    """
    txn.delete(record)
    if isinstance(record, Allocation) and not record.ended:
        node, noted = txn.state.nodes[record.node], txn.state.header.nodes_with_deleted_work
        if node.has_old_agent and node.id not in noted:
            latest = (*noted, node.id)[-NODES_WITH_DELETED_WORK_KEPT:]
            txn.update(txn.state.header, nodes_with_deleted_work=latest)


def add_node_event(
    txn: Transaction, node: Node, subsystem: str, message: str, **fields: Any
) -> Node:
    """Update `fields` of a node, and add an event to it."""
    drain = fields.get("last_drain")
    given = drain.meta.get("message") if drain and drain.status == "draining" else ""
    reason = f"{message}: {given}" if given else message
    record_decision(txn, "node", reason, nodes=[node.key])
    events = (*txn.state.nodes[node.key].events, NodeEvent(txn.now, subsystem, message))
    return txn.update(node, events=events[-NODE_EVENTS_KEPT:], **fields)
