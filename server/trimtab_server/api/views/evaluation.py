"""An evaluation, and why it left work unplaced."""

from collections.abc import Mapping

from trimtab_server.api.views.base import Json, Records, timestamp
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import Evaluation, PlacementFailure
from trimtab_shared.model.job import Job


def eval_json(records: Records, evaluation: Evaluation) -> Json:
    job = records.jobs[evaluation.job]
    spec = records.versions[job.version].spec
    unplaced = evaluation.unplaced
    return {
        "ID": evaluation.id,
        "Namespace": job.namespace,
        "JobID": job.id,
        "JobModifyIndex": evaluation.job_modify_index,
        "Priority": spec.priority,
        "Type": spec.type,
        "TriggeredBy": evaluation.trigger,
        "NodeID": evaluation.node_id,
        "DeploymentID": evaluation.deployment_id,
        "Status": evaluation.status,
        "StatusDescription": "; ".join(f"{name}: {s.summary}" for name, s in unplaced.items()),
        "WaitUntil": None,
        "NextEval": "",
        "PreviousEval": evaluation.previous,
        "BlockedEval": evaluation.blocked,
        "FailedTGAllocs": failures_json(spec, unplaced),
        "QueuedAllocations": {group.name: 0 for group in spec.groups}
        | {name: failure.count for name, failure in unplaced.items()},
        "SnapshotIndex": evaluation.create_index,
        "CreateIndex": evaluation.create_index,
        "ModifyIndex": evaluation.modify_index,
        "CreateTime": evaluation.create_time,
        "ModifyTime": evaluation.modify_time,
    }


def followup_json(records: Records, alloc: Allocation, due: int) -> Json:
    """Returns the follow-up evaluation of a failed allocation.

    Clients learn from it when the allocation is replaced. It is not stored, but derived from the
    allocation, and has the allocation's ID.
    """
    evaluation = Evaluation(
        key=alloc.key,
        id=alloc.id,
        job=alloc.job,
        trigger="alloc-failure",
        create_index=alloc.modify_index,
        modify_index=alloc.modify_index,
        create_time=alloc.modify_time,
        modify_time=alloc.modify_time,
    )
    return eval_json(records, evaluation) | {"WaitUntil": timestamp(due)}


def failures_json(spec: Job, unplaced: Mapping[str, PlacementFailure]) -> Json | None:
    return {name: _metrics(spec, failure) for name, failure in unplaced.items()} or None


def _metrics(spec: Job, failure: PlacementFailure) -> Json:
    available = sum(failure.available.values())
    return {
        "NodePool": spec.node_pool,
        "NodesInPool": available,
        "NodesEvaluated": available,
        "NodesAvailable": failure.available,
        "NodesFiltered": sum(failure.filtered.values()),
        "ConstraintFiltered": failure.filtered or None,
        "ClassFiltered": None,
        "NodesExhausted": sum(failure.exhausted.values()),
        "DimensionExhausted": failure.exhausted or None,
        "ClassExhausted": None,
        "QuotaExhausted": None,
        "ResourcesExhausted": None,
        "Scores": None,
        "ScoreMetaData": None,
        "AllocationTime": 0,
        "CoalescedFailures": max(failure.count - 1, 0),
    }
