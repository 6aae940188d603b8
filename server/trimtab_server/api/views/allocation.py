"""An allocation, whole and as a list item."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from trimtab_server.api.views.base import Json, Records, timestamp
from trimtab_server.api.views.job import job_json
from trimtab_server.api.views.resources import allocated_resources, old_resources
from trimtab_server.scheduler.placement.reschedule import reschedule_time
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation
from trimtab_shared.model.allocation import TaskEvent, TaskState, decode_tasks


def alloc_stub(state: State, alloc: Allocation, *, tasks: bool = True) -> Json:
    stub = _outline(state, alloc, tasks)
    stub["FollowupEvalID"] = _followup(state, alloc)
    return stub


def alloc_json(state: State, alloc: Allocation) -> Json:
    return {
        **alloc_stub(state, alloc),
        **_resources(state, alloc),
        "Job": _job(state, alloc),
        "Metrics": {},
    }


def alloc_event_json(records: Records, alloc: Allocation) -> Json:
    """Returns an allocation for an event.

    Its job is left out, since that would make a large deployment's events many times larger.
    """
    return _outline(records, alloc, tasks=True) | _resources(records, alloc)


def rescheduled_at(state: State, alloc: Allocation) -> int | None:
    """When a failed allocation that is waiting out its delay will be replaced."""
    waiting = alloc.status == "failed" and alloc.desired == "run" and not alloc.next
    return reschedule_time(state, alloc) if waiting else None


class AllocFields(Mapping[str, Any]):
    """A lazy `alloc_json` for filters, which read few fields of very many allocations."""

    __slots__ = ("_alloc", "_state")

    def __init__(self, state: State, alloc: Allocation) -> None:
        self._state, self._alloc = state, alloc

    def __getitem__(self, name: str) -> Any:
        state, alloc = self._state, self._alloc
        if name == "FollowupEvalID":
            return _followup(state, alloc)
        if name in _OUTLINE:
            return _OUTLINE[name](state, alloc)
        return _job(state, alloc) if name == "Job" else alloc_json(state, alloc)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(alloc_json(self._state, self._alloc))

    def __len__(self) -> int:
        return len(alloc_json(self._state, self._alloc))


_OUTLINE: dict[str, Callable[[Records, Allocation], object]] = {
    "ID": lambda _, alloc: alloc.id,
    "EvalID": lambda _, alloc: alloc.eval_id,
    "Name": lambda records, alloc: f"{records.jobs[alloc.job].id}.{alloc.group}[{alloc.index}]",
    "Namespace": lambda records, alloc: records.jobs[alloc.job].namespace,
    "NodeID": lambda records, alloc: records.nodes[alloc.node].info.id,
    "NodeName": lambda records, alloc: records.nodes[alloc.node].info.name,
    "JobID": lambda records, alloc: records.jobs[alloc.job].id,
    "JobType": lambda records, alloc: records.versions[alloc.version].spec.type,
    "JobVersion": lambda records, alloc: records.versions[alloc.version].number,
    "TaskGroup": lambda _, alloc: alloc.group,
    "DesiredStatus": lambda _, alloc: alloc.desired,
    "DesiredDescription": lambda _, alloc: alloc.reason,
    "DesiredTransition": lambda _, alloc: {"NoShutdownDelay": alloc.skip_shutdown_delay or None},
    "ClientStatus": lambda _, alloc: alloc.status,
    "ClientDescription": lambda _, alloc: alloc.description,
    "TaskStates": lambda _, alloc: _task_states(alloc),
    "DeploymentID": lambda records, alloc: _deployment_id(records, alloc),
    "DeploymentStatus": lambda _, alloc: _deployment_status(alloc),
    "FollowupEvalID": lambda _, alloc: "",
    "PreviousAllocation": lambda _, alloc: alloc.previous,
    "NextAllocation": lambda _, alloc: alloc.next,
    "RescheduleTracker": lambda _, alloc: _reschedules(alloc),
    "PreemptedAllocations": lambda _, alloc: None,
    "PreemptedByAllocation": lambda _, alloc: alloc.evicted_by,
    "MoveReason": lambda _, alloc: alloc.move_reason,
    "CreateIndex": lambda _, alloc: alloc.create_index,
    "ModifyIndex": lambda _, alloc: alloc.modify_index,
    "CreateTime": lambda _, alloc: alloc.create_time,
    "ModifyTime": lambda _, alloc: alloc.modify_time,
}
_WITHOUT_TASKS = _OUTLINE | {"TaskStates": lambda _, alloc: None}


def _outline(records: Records, alloc: Allocation, tasks: bool) -> Json:
    fields = _OUTLINE if tasks else _WITHOUT_TASKS
    return {name: read(records, alloc) for name, read in fields.items()}


def _followup(state: State, alloc: Allocation) -> str:
    return alloc.id if rescheduled_at(state, alloc) else ""  # see `followup_json`


def _job(state: State, alloc: Allocation) -> Json:
    return job_json(state.jobs[alloc.job], state.versions[alloc.version])


def _deployment_id(records: Records, alloc: Allocation) -> str:
    deployment = records.deployments.get(alloc.deployment)
    return deployment.id if deployment else ""


def _task_states(alloc: Allocation) -> Json | None:
    return {name: _task_state(state) for name, state in decode_tasks(alloc.tasks).items()} or None


def _resources(records: Records, alloc: Allocation) -> Json:
    profile = records.versions[alloc.version].profiles[alloc.group]
    node = records.nodes[alloc.node].info
    return {
        "AllocatedResources": allocated_resources(alloc, profile, node),
        **old_resources(alloc, profile, node),
        "AllocModifyIndex": alloc.modify_index,
    }


def _deployment_status(alloc: Allocation) -> Json | None:
    if alloc.healthy is None and not alloc.canary:
        return None
    return {
        "Healthy": alloc.healthy,
        "Canary": alloc.canary,
        "Timestamp": timestamp(alloc.healthy_at),
        "ModifyIndex": alloc.modify_index,
    }


def _reschedules(alloc: Allocation) -> Json | None:
    events = [
        {
            "RescheduleTime": failure.time,
            "PrevAllocID": failure.alloc_id,
            "PrevNodeID": failure.node_id,
            "Delay": failure.delay,
        }
        for failure in alloc.failures
    ]
    return {"Events": events} if events else None


def _task_state(state: TaskState) -> Json:
    return {
        "State": state.state,
        "Failed": state.failed,
        "Restarts": state.restarts,
        "LastRestart": timestamp(state.last_restart),
        "StartedAt": timestamp(state.started_at),
        "FinishedAt": timestamp(state.finished_at),
        "Paused": "",
        "Events": [_task_event(event) for event in state.events],
    }


def _task_event(event: TaskEvent) -> Json:
    return {
        "Type": event.type,
        "Time": event.time,
        "Message": event.message,
        "DisplayMessage": event.message,
        "Details": event.details,
        "FailsTask": event.fails_task,
        "ExitCode": _number(event.details.get("exit_code", "")),
        "Signal": _number(event.details.get("signal", "")),
    }


def _number(text: str) -> int:
    return int(text) if text.removeprefix("-").isdecimal() else 0
