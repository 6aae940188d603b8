"""The health of one group."""

from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from trimtab_server.scheduler.health.diagnosis import (
    consul_problem,
    diagnose,
    is_healthy,
    is_waiting,
    may_be_crash_looping,
    may_be_starting,
    own_problem,
)
from trimtab_server.scheduler.placement.storage import CLAIMED, explain_interrupted_copy
from trimtab_server.scheduler.reconcile import once
from trimtab_server.scheduler.reconcile.slots import slot_finder
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import Deployment, JobRecord
from trimtab_shared.model.health import GroupHealth, HealthStatus, Problem

# Decoding reports is what costs, so only this many of a group's allocations are diagnosed.
MOST_DIAGNOSED = 200


class JudgedGroup(NamedTuple):
    health: GroupHealth
    problems: list[Problem]
    depends_on_time: bool  # the judgement may change with no change to the state


class _Slots(NamedTuple):
    healthy: set[int]
    complete: set[int]
    occupied: set[int]
    unwell: list[Allocation]  # not healthy now
    suspect: list[Allocation]  # healthy now, but perhaps between two crashes


def judge_group(state: State, job: JobRecord, profile: Profile, now: int) -> JudgedGroup:
    name, slots = profile.group.name, _read_slots(state, profile, now)
    failure = job.unplaced.get(name)
    wanted = profile.group.count
    if profile.spec.is_system_or_sysbatch:
        wanted = len(slots.occupied) + (failure.count - failure.updates if failure else 0)
    healthy, complete = len(slots.healthy - slots.complete), len(slots.complete)

    examined = sorted(slots.unwell, key=lambda alloc: (not alloc.gone, alloc.modify_time))
    examined = (examined + slots.suspect)[:MOST_DIAGNOSED]
    found = [(alloc, problem) for alloc in examined if (problem := _diagnose(state, alloc, now))]
    failing = [problem for alloc, problem in found if not _may_yet_start(alloc, problem, healthy)]
    problems = _merged([*failing, *(problem for _, problem in found if problem not in failing)])
    if failure:
        what = f"{failure.count} cannot be placed" if failure.count else "it runs nowhere"
        problems.append(
            Problem(
                kind="claim" if failure.reason == CLAIMED else "placement",
                cause=f"{what}: {failure.summary}",
                count=failure.count,
                since=job.status_since,
            )
        )
    deployment = state.deployments.latest(job.key)
    if deployment and (deployment.version != profile.version or name not in deployment.groups):
        deployment = None
    is_short = healthy + complete < wanted
    if deployment and deployment.status not in ("successful", "cancelled"):
        problems = _with_deployment(state, profile, deployment, is_short, problems)
    if blocker := job.drain_blockers.get(name):
        problems.append(Problem(kind="drain", cause=f"a drain is waiting: {blocker}"))

    status: HealthStatus
    has_failed = deployment is not None and deployment.status == "failed" and bool(problems)
    lacks_capacity = is_short and bool(failure and failure.count > failure.updates)
    is_blocked = lacks_capacity or (is_short and any(p.kind == "start" for _, p in found))
    if failing or has_failed:
        status = "degraded" if healthy + complete else "down"
    elif is_blocked and profile.spec.runs_to_completion:
        status = "waiting"
    elif is_blocked:
        status = "degraded" if healthy else "down" if _has_run(state, job, name) else "waiting"
    elif deployment and deployment.active:
        status = "deploying"
    elif is_short or (failure and not wanted):
        status = "waiting"
    elif failure:
        status = "degraded"  # an update that has no deployment cannot be placed
    else:
        status = "complete" if complete and not healthy else "healthy"

    cause = problems[0].cause if problems else ""
    if not cause and status == "deploying" and deployment:
        cause = f"version {deployment.version_number} is being deployed"
    elif not cause and status == "waiting":
        cause = _why_waiting(state, slots, wanted - healthy - complete)
    health = GroupHealth(
        name=name, status=status, cause=cause, healthy=healthy, complete=complete, wanted=wanted
    )
    problems = [
        replace(
            problem,
            status="waiting" if status == "healthy" else status,
            namespace=job.namespace,
            job_id=job.id,
            group=name,
            healthy=healthy,
            wanted=wanted,
        )
        for problem in problems
    ]
    is_timed = any(alloc.failures or may_be_starting(state, alloc) for alloc in examined)
    return JudgedGroup(health, problems, is_timed or bool(slots.suspect))


def _read_slots(state: State, profile: Profile, now: int) -> _Slots:
    spec, slots = profile.spec, _Slots(set(), set(), set(), [], [])
    slot_of, is_batch = slot_finder(spec), spec.runs_to_completion
    is_system, count = spec.is_system_or_sysbatch, profile.group.count
    for alloc in state.allocs_of_group(profile.job, profile.group.name).values():
        if alloc.desired != "run" and not (alloc.interrupted and once.blocks_slot(state, alloc)):
            continue
        if not is_system and alloc.index >= count:
            continue
        slot = slot_of(alloc)
        if is_healthy(state, alloc):
            slots.healthy.add(slot)
            if may_be_crash_looping(alloc, now):
                slots.suspect.append(alloc)
        elif is_batch and once.has_succeeded(state, alloc):
            slots.complete.add(slot)
        elif alloc.next or (is_system and state.nodes[alloc.node].left):
            continue
        else:
            slots.unwell.append(alloc)
        slots.occupied.add(slot)
    return slots


def _diagnose(state: State, alloc: Allocation, now: int) -> Problem | None:
    if alloc.desired == "run":
        return diagnose(state, alloc, now)
    node = state.nodes[alloc.node]
    return Problem(
        kind="interrupted",
        cause=f"it was interrupted: {alloc.reason}",
        alloc_id=alloc.id,
        node_id=node.id,
        node_name=node.name,
        since=alloc.modify_time,
    )


def _may_yet_start(alloc: Allocation, problem: Problem, healthy: int) -> bool:
    """Whether the allocation is held up, and has not failed.

    It waits for an input, or it is new and its checks have time left while others serve.
    """
    if problem.kind == "check":
        return bool(healthy) and alloc.health is not None and alloc.healthy is None
    return is_waiting(problem) and not alloc.ended


def _merged(problems: list[Problem]) -> list[Problem]:
    """One problem for each kind and task, with the first as its example."""
    merged: dict[tuple[str, str], Problem] = {}
    for problem in problems:
        first = merged.get((problem.kind, problem.task))
        merged[problem.kind, problem.task] = (
            replace(first, count=first.count + 1) if first else problem
        )
    return list(merged.values())


def _with_deployment(
    state: State, profile: Profile, deployment: Deployment, is_short: bool, problems: list[Problem]
) -> list[Problem]:
    """The group's `problems`, and what is wrong with its deployment."""
    name, rollout = profile.group.name, deployment.groups[profile.group.name]
    what = f"the deployment of version {deployment.version_number}"
    problem = Problem(kind="deployment", cause="", since=deployment.modify_time)
    if deployment.status == "paused":
        resume = f"trimtab deployment resume {deployment.id[:8]}"
        return [*problems, replace(problem, cause=f"{what} is paused, until `{resume}`")]
    if unregistered := _missing_from_consul(state, profile, deployment):
        outcome = "has failed" if deployment.status == "failed" else "is waiting"
        return [*problems, replace(unregistered, cause=f"{what} {outcome}: {unregistered.cause}")]
    if deployment.status == "failed":
        allocs = state.allocs_of_group(profile.job, name).values()
        # Its allocations may all have recovered since.
        if is_short or any(a.wanted and a.version != profile.version for a in allocs):
            failed = replace(problem, cause=f"{what} has failed: {deployment.description}")
            return _with_failure(state, deployment, failed, problems)
    elif rollout.awaits_promotion and rollout.caught_up and not rollout.auto_promote:
        promote = f"trimtab deployment promote {deployment.id[:8]}"
        cause = f"{what} has healthy canaries, and waits for `{promote}`"
        return [*problems, replace(problem, cause=cause)]
    return problems


def _with_failure(
    state: State, deployment: Deployment, failed: Problem, problems: list[Problem]
) -> list[Problem]:
    """Names a failed deployment in the problem that explains it, or else as one of its own."""
    reason = why_deployment_failed(state, deployment)
    if reason is None:
        return [*problems, failed]

    def explains(problem: Problem) -> bool:
        # An earlier version may fail in the same way for another cause.
        alloc = state.allocs.find(problem.alloc_id)
        is_deployed = alloc is not None and alloc.version == deployment.version
        return is_deployed and (problem.kind, problem.task) == (reason.kind, reason.task)

    if same := next(filter(explains, problems), None):
        both = replace(same, cause=f"{same.cause}; {failed.cause}")
        return [both if each is same else each for each in problems]
    cause = f"{failed.cause}; {reason.cause}"
    return [*problems, replace(failed, cause=cause, output=reason.output)]


def _missing_from_consul(state: State, profile: Profile, deployment: Deployment) -> Problem | None:
    unproven = (
        alloc
        for alloc in state.allocs_of_group(profile.job, profile.group.name).values()
        if alloc.deployment == deployment.key and not alloc.healthy and is_healthy(state, alloc)
    )
    found = (consul_problem(state, alloc) for alloc in islice(unproven, MOST_DIAGNOSED))
    return next(filter(None, found), None)


def why_deployment_failed(state: State, deployment: Deployment) -> Problem | None:
    """What was wrong with the newest of the deployment's allocations that did not turn healthy."""
    unwell = (
        alloc
        for alloc in state.allocs_of_job(deployment.job)
        if alloc.deployment == deployment.key and not alloc.healthy and not alloc.ready
    )
    newest = sorted(unwell, key=lambda alloc: (alloc.healthy is None, -alloc.key))[:MOST_DIAGNOSED]
    return next(filter(None, (own_problem(state, alloc) for alloc in newest)), None)


def _has_run(state: State, job: JobRecord, group: str) -> bool:
    """Whether the group has been in service since the job was last started."""
    return any(
        (alloc.healthy or (alloc.desired != "run" and alloc.has_started))
        and alloc.version >= job.first_version
        and alloc.create_index >= job.create_index
        for alloc in state.allocs_of_group(job.key, group).values()
    )


def _why_waiting(state: State, slots: _Slots, missing: int) -> str:
    if not slots.unwell:
        paused = state.scheduler.pause_eval_broker
        return "pause_eval_broker is on" if paused else "it waits for its turn to be scheduled"
    if all(alloc.held for alloc in slots.unwell):
        cause = explain_interrupted_copy(state, slots.unwell[0])
        return cause or "it waits for the previous allocation to exit"
    return f"{missing} {'is' if missing == 1 else 'are'} starting"
