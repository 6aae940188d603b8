"""Scaling a group, its scaling events, and its `scaling` block."""

from collections import Counter
from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple
from uuid import NAMESPACE_URL, uuid5

from trimtab_server.api import watch
from trimtab_server.api.access import in_its_namespace, in_namespace
from trimtab_server.api.call import Call
from trimtab_server.api.job_commands import AboutJob, receipt_json
from trimtab_server.api.lists import listing
from trimtab_server.api.lookups import find_job, watch_job
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.base import Json
from trimtab_server.control import jobs
from trimtab_server.scheduler.scaling.policies import policy_of
from trimtab_server.state.errors import NotFound, Refused
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import JobRecord, JobVersion, ScalingEvent
from trimtab_shared.jobspec.scaling_policy import CannotRun
from trimtab_shared.model.base import Spec
from trimtab_shared.model.job import Group
from trimtab_shared.model.policy import ScalingPolicy

routes = Routes()


class Target(Spec, frozen=True, kw_only=True):
    group: str = ""


class ScaleBody(AboutJob, frozen=True, kw_only=True):
    count: int | None = None
    target: Target = Target()
    message: str = ""
    error: bool = False
    meta: dict[str, object] = {}
    job_modify_index: int = 0


class Policy(NamedTuple):
    job: JobRecord
    version: JobVersion
    group: str
    block: ScalingPolicy

    @property
    def id(self) -> str:
        """A derived ID, which stays the same across job versions without being stored."""
        return str(uuid5(NAMESPACE_URL, f"{self.job.namespace}\0{self.job.id}\0{self.group}"))


async def policies(call: Call) -> AsyncIterator[Policy]:
    async for job in call.each(call.state.jobs.values(), lambda job: not job.purged):
        version = call.state.current(job)
        for group in version.spec.groups:
            if group.scaling:
                yield Policy(job, version, group.name, group.scaling)


@routes.put("/v1/job/{id:.+}/scale", in_namespace("scale-job", "submit-job"))
async def scale(call: Call) -> object:
    body = await call.body(ScaleBody)
    if not body.target.group:
        raise Refused('the request names no group: send {"Target": {"Group": "..."}}')
    if body.error and body.count is not None:
        raise Refused("a request that reports an Error cannot also set a Count")
    receipt = await call.plane.submit(
        jobs.scale,
        *body.name(call),
        body.target.group,
        body.count,
        message=body.message,
        error=body.error,
        meta=body.meta,
        enforce_index=body.job_modify_index or None,
        privileged=call.caller.is_management,
    )
    return receipt_json(receipt)


@routes.get("/v1/job/{id:.+}/scale", in_namespace("read-job-scaling", "read-job"))
async def scale_status(call: Call) -> object:
    await watch_job(call, Allocation)
    job = find_job(call)
    version = call.state.current(job)
    return {
        "JobID": job.id,
        "Namespace": job.namespace,
        "JobCreateIndex": job.create_index,
        "JobModifyIndex": version.create_index,
        "JobStopped": version.stopped,
        "TaskGroups": {g.name: await _group_status(call, job, g) for g in version.spec.groups},
    }


@routes.get("/v1/scaling/policies", in_namespace("list-scaling-policies", "read-job"))
async def list_policies(call: Call) -> object:
    await call.watch(watch.every(JobVersion), watch.every(JobRecord))

    def is_listed(policy: Policy) -> bool:
        return (
            call.sees(policy.job.namespace)
            and call.text("job") in ("", policy.job.id)
            and policy.block.type.startswith(call.text("type"))
            and policy.id.startswith(call.text("prefix"))
        )

    source = partial(policies, call)
    return await listing(call, source, _policy_json, lambda policy: policy.id, where=is_listed)


@routes.get("/v1/scaling/policy/{id}", in_its_namespace("read-scaling-policy", "read-job"))
async def read_policy(call: Call) -> object:
    await call.watch(watch.every(JobVersion), watch.every(JobRecord))
    async for policy in policies(call):
        if policy.id == call.path["id"]:
            call.authorize(policy.job.namespace)
            details = {"Policy": policy.block.policy}
            return _policy_json(policy) | details | _autoscaler_json(call, policy)
    raise NotFound("policy not found")


def _policy_json(policy: Policy) -> Json:
    job, version, group, block = policy
    return {
        "ID": policy.id,
        "Type": block.type,
        "Enabled": block.enabled and not version.stopped,
        "Min": block.minimum,
        "Max": block.maximum,
        "Target": {"Namespace": job.namespace, "Job": job.id, "Group": group},
        "CreateIndex": job.create_index,
        "ModifyIndex": version.create_index,
    }


def _autoscaler_json(call: Call, policy: Policy) -> Json:
    """What trimtab does with the policy. A `scaling` block with only bounds has no such field."""
    job, version, name, block = policy
    group = version.spec.group(name)
    if not (block.policy and group):
        return {}
    try:
        is_enabled = policy_of(call.plane.settings.autoscaler, version.spec, group) is not None
    except CannotRun as error:
        is_active, status = False, error.as_warning()
    else:
        is_active = is_enabled and not version.stopped
        idle = "the job is stopped" if is_enabled else "the policy is disabled"
        status = call.plane.autoscaler.status(job.key, name) if is_active else idle
    return {"Autoscaler": {"Active": is_active, "Status": status}}


async def _group_status(call: Call, job: JobRecord, group: Group) -> Json:
    """Returns a group's counts for the scale status.

    Canaries and the replacements of moves are left out, or an autoscaler would count them.
    """
    statuses, healths = Counter[str](), Counter[bool | None]()
    arriving = {m.replacement for m in call.state.moves.of(job.key).values() if not m.stop_first}
    has_extra_canaries = not call.state.current(job).spec.is_system_or_sysbatch
    async for alloc in call.each(call.state.allocs_of_group(job.key, group.name).values()):
        extra = alloc.key in arriving or alloc.next or (alloc.canary and has_extra_canaries)
        if alloc.wanted and not extra:
            statuses[alloc.status] += 1
            healths[alloc.healthy] += 1
    return {
        "Desired": group.count,
        "Placed": statuses.total(),
        "Running": statuses["running"],
        "Healthy": healths[True],
        "Unhealthy": healths[False],
        "Events": [_event_json(event) for event in job.scaling_events.get(group.name, ())] or None,
    }


def _event_json(event: ScalingEvent) -> Json:
    return {
        "Time": event.time,
        "Count": event.count,
        "PreviousCount": event.previous,
        "Message": event.message,
        "Error": event.error,
        "Meta": event.meta or None,
        "EvalID": event.eval_id or None,
    }
