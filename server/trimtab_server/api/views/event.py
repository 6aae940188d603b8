"""A change to a record, as an event of Nomad's."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from trimtab_server.api.views.allocation import alloc_event_json
from trimtab_server.api.views.base import Json, Records
from trimtab_server.api.views.deployment import deployment_json
from trimtab_server.api.views.evaluation import eval_json
from trimtab_server.api.views.job import job_event_json
from trimtab_server.api.views.node import node_json
from trimtab_server.api.views.service import service_json
from trimtab_server.state.catalogue import Registration
from trimtab_server.state.record import Record
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import Deployment, Evaluation, JobRecord
from trimtab_server.state.records.node import Node

TOPICS: dict[type[Record], str] = {
    JobRecord: "Job",
    Allocation: "Allocation",
    Evaluation: "Evaluation",
    Deployment: "Deployment",
    Node: "Node",
}


class Event(NamedTuple):
    topic: str
    type: str
    key: str
    namespace: str  # empty for a node
    filter_keys: tuple[str, ...]  # other keys that a subscriber may know it by
    payload: Callable[[], Json]

    def json(self, index: int) -> Json:
        return {
            "Topic": self.topic,
            "Type": self.type,
            "Key": self.key,
            "Namespace": self.namespace,
            "FilterKeys": self.filter_keys or None,
            "Index": index,
            "Payload": {self.topic: self.payload()},
        }


def event_of(records: Records, old: Record | None, new: Record | None) -> Event | None:
    """Returns the event for a change to a record, or None if the change makes none.

    Collecting an allocation, an evaluation or a deployment makes none.
    """
    match record := new or old:
        case Node():
            kind = _node_change(old, new)
            return Event("Node", kind, record.id, "", (), partial(node_json, record))
        case JobRecord():
            return _job_event(records, record, old, new)
        case Allocation() if new:
            deployment = records.deployments.get(record.deployment)
            keys = (deployment.id if deployment else "",)
            return _owned(records, record, _alloc_change(old, record), keys, alloc_event_json)
        case Evaluation() if new:
            return _owned(records, record, "EvaluationUpdated", (record.deployment_id,), eval_json)
        case Deployment() if new:
            return _owned(records, record, _deployment_change(old, record), (), deployment_json)
    return None


def service_event(registration: Registration, listed: bool) -> Event:
    return Event(
        "Service",
        "ServiceRegistration" if listed else "ServiceDeregistration",
        registration.id,
        registration.job.namespace,
        (registration.job.id, registration.service.name),
        partial(service_json, registration),
    )


def _owned(
    records: Records,
    record: Allocation | Evaluation | Deployment,
    kind: str,
    keys: tuple[str, ...],
    render: Callable[..., Json],
) -> Event:
    job, payload = records.jobs[record.job], partial(render, records, record)
    return Event(TOPICS[type(record)], kind, record.id, job.namespace, (job.id, *keys), payload)


def _job_event(
    records: Records, job: JobRecord, old: Record | None, new: Record | None
) -> Event | None:
    version = records.versions[job.version]
    before = old if isinstance(old, JobRecord) and not old.purged else None
    if new is None or job.purged:
        if before is None:
            return None
        kind = "JobDeregistered"
    elif before is None or before.version != job.version:
        kind = "JobDeregistered" if version.stopped else "JobRegistered"
    else:
        kind = "EvaluationUpdated"  # as Nomad calls a change of a job's status
    return Event("Job", kind, job.id, job.namespace, (), partial(job_event_json, job, version))


def _alloc_change(old: Record | None, new: Allocation) -> str:
    if not isinstance(old, Allocation) or old.version != new.version:
        return "PlanResult"
    return "AllocationUpdated" if old.desired == new.desired else "AllocationUpdateDesiredStatus"


def _deployment_change(old: Record | None, new: Deployment) -> str:
    def promoted(deployment: Deployment) -> int:
        return sum(group.promoted for group in deployment.groups.values())

    if not isinstance(old, Deployment):
        return "PlanResult"
    return "DeploymentPromotion" if promoted(new) > promoted(old) else "DeploymentStatusUpdate"


def _node_change(old: Record | None, new: Record | None) -> str:
    if new is None or (isinstance(new, Node) and new.left):
        return "NodeDeregistration"
    if isinstance(old, Node) and isinstance(new, Node):
        if old.drain != new.drain:
            return "NodeDrain"
        if old.eligible != new.eligible:
            return "NodeEligibility"
    return "NodeRegistration"
