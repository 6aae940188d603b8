"""An allocation, whole and as a list item."""

from trimtab_server.api.views.base import Json, Records, timestamp
from trimtab_server.api.views.job import job_json
from trimtab_server.api.views.resources import allocated_resources, old_resources
from trimtab_server.scheduler.reschedule import reschedule_time
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation
from trimtab_shared.model.allocation import TaskEvent, TaskState, decode_tasks


def alloc_stub(state: State, alloc: Allocation, *, tasks: bool = True) -> Json:
    stub = _outline(state, alloc, tasks)
    if rescheduled_at(state, alloc):
        stub["FollowupEvalID"] = alloc.id  # see `followup_json`
    return stub


def alloc_json(state: State, alloc: Allocation) -> Json:
    return {
        **alloc_stub(state, alloc),
        **_resources(state, alloc),
        "Job": job_json(state.jobs[alloc.job], state.versions[alloc.version]),
        "Metrics": {},
    }


def alloc_event_json(records: Records, alloc: Allocation) -> Json:
    """Without its job, which would make a large deployment's events many times larger."""
    return _outline(records, alloc, tasks=True) | _resources(records, alloc)


def rescheduled_at(state: State, alloc: Allocation) -> int | None:
    """When a failed allocation that is waiting out its delay will be replaced."""
    waiting = alloc.status == "failed" and alloc.desired == "run" and not alloc.next
    return reschedule_time(state, alloc) if waiting else None


def _outline(records: Records, alloc: Allocation, tasks: bool) -> Json:
    job, version = records.jobs[alloc.job], records.versions[alloc.version]
    node, deployment = records.nodes[alloc.node], records.deployments.get(alloc.deployment)
    states = decode_tasks(alloc.tasks) if tasks else {}
    return {
        "ID": alloc.id,
        "EvalID": alloc.eval_id,
        "Name": f"{job.id}.{alloc.group}[{alloc.index}]",
        "Namespace": job.namespace,
        "NodeID": node.info.id,
        "NodeName": node.info.name,
        "JobID": job.id,
        "JobType": version.spec.type,
        "JobVersion": version.number,
        "TaskGroup": alloc.group,
        "DesiredStatus": alloc.desired,
        "DesiredDescription": alloc.reason,
        "DesiredTransition": {"NoShutdownDelay": alloc.skip_shutdown_delay or None},
        "ClientStatus": alloc.status,
        "ClientDescription": alloc.description,
        "TaskStates": {name: _task_state(state) for name, state in states.items()} or None,
        "DeploymentID": deployment.id if deployment else "",
        "DeploymentStatus": _deployment_status(alloc),
        "FollowupEvalID": "",
        "PreviousAllocation": alloc.previous,
        "NextAllocation": alloc.next,
        "RescheduleTracker": _reschedules(alloc),
        "PreemptedAllocations": None,
        "PreemptedByAllocation": alloc.evicted_by,
        "MoveReason": alloc.move_reason,
        "CreateIndex": alloc.create_index,
        "ModifyIndex": alloc.modify_index,
        "CreateTime": alloc.create_time,
        "ModifyTime": alloc.modify_time,
    }


def _resources(records: Records, alloc: Allocation) -> Json:
    profile = records.versions[alloc.version].profiles[alloc.group]
    return {
        "AllocatedResources": allocated_resources(alloc, profile),
        **old_resources(alloc, profile),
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
