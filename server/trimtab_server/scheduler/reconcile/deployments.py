"""Deployments: how far a new version has come, and when that is a success or a failure."""

from collections.abc import Collection, Iterable
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from trimtab_server.scheduler.placement.budget import is_available
from trimtab_server.scheduler.reconcile.slots import assign_slots, slot_finder
from trimtab_server.state.changes import add_version, evaluate, update_allocation
from trimtab_server.state.cluster import State
from trimtab_server.state.history import record_decision
from trimtab_server.state.records.job import Deployment, JobRecord, JobVersion, Rollout
from trimtab_server.state.transaction import Transaction

RUNNING = "Deployment is running"


def current(txn: Transaction, job: JobRecord, *, is_revert: bool = False) -> Deployment | None:
    """The deployment of the job's current version, created if needed. Cancels an older one."""
    state = txn.state
    version, latest = state.current(job), state.deployments.latest(job.key)
    if latest is not None and latest.version == version.key:
        return latest
    if latest is not None and latest.active:
        why = "the job was stopped" if version.stopped else "the job has a newer version"
        _change(txn, latest, status="cancelled", description=f"Cancelled: {why}")
    follows = latest is not None and latest.version_number == version.number - 1
    unpromoted = {
        name: rollout.previous_version
        for name, rollout in (latest.groups if latest and follows else {}).items()
        if rollout.awaits_promotion
    }
    groups = {
        name: Rollout(
            auto_revert=policy.auto_revert,
            auto_promote=policy.auto_promote,
            progress_deadline=policy.progress_deadline,
            previous_version=unpromoted.get(name, 0),
        )
        for name, profile in version.profiles.items()
        if (policy := profile.update) and profile.group.count > 0
    }
    if version.stopped or not groups:
        return None
    return txn.add(
        Deployment(
            key=txn.new_key(),
            id=txn.new_id(),
            job=job.key,
            version=version.key,
            version_number=version.number,
            description=RUNNING,
            groups=groups,
            is_revert=is_revert,
            create_time=txn.now,
            modify_time=txn.now,
        )
    )


def blocks_scaling(state: State, job: JobRecord) -> bool:
    """Whether a deployment is paused, or is changing more than the job's counts.

    A new count is a new version, whose deployment would undo the pause and restart the deadline.
    """
    version, latest = state.current(job), state.deployments.latest(job.key)
    if latest is not None and latest.version == version.key:
        if latest.status != "running":
            return latest.status == "paused"
    elif not any(each.update and each.group.count for each in version.profiles.values()):
        return False  # otherwise it gets its deployment when the scheduler reaches it
    for earlier in state.history(job):
        if earlier.stopped:
            break
        if earlier.spec.without_counts() != version.spec.without_counts():
            return True
        if earlier.stable and earlier is not version:
            break
    return False


def keep_failed(txn: Transaction, job: JobRecord, scaled_from: JobVersion) -> None:
    """After scaling, carry a failed update over to the new version, so that it does not resume."""
    state = txn.state
    version, latest = state.current(job), state.deployments.latest(job.key)
    if latest is None or latest.version != scaled_from.key or latest.status != "failed":
        return
    groups = dict(latest.groups)
    for name, rollout in latest.groups.items():
        if not (version.profiles[name].group.count or rollout.previous_version):
            # The update had reached every allocation, but none of them will be left.
            groups[name] = replace(rollout, previous_version=_stable_before(state, job, name))
    unfinished = any(
        rollout.awaits_promotion or (rollout.previous_version and not latest.is_revert)
        for rollout in groups.values()
    ) or any(
        alloc.desired == "run"
        and alloc.group in latest.groups
        and not state.profile(alloc).runs_same_tasks(version.profiles[alloc.group])
        for alloc in state.allocs_of_job(job.key)
    )
    if unfinished:
        identity = {"key": txn.new_key(), "id": txn.new_id()}
        times = {"create_time": txn.now, "modify_time": txn.now}
        carried = replace(latest, version=version.key, version_number=version.number, groups=groups)
        txn.add(replace(carried, **identity, **times))


def _stable_before(state: State, job: JobRecord, name: str) -> int:
    """The key of the last stable version since any stop, if the group ran other tasks; else 0."""
    since_stop = takewhile(lambda version: not version.stopped, state.history(job))
    stable = next((version for version in since_stop if version.stable), None)
    old = stable.profiles.get(name) if stable else None
    return old.version if old and not old.runs_same_tasks(state.current(job).profiles[name]) else 0


def tally(
    txn: Transaction, deployment: Deployment, name: str, total: int, canaries: int, previous: int
) -> Rollout:
    """Returns one group's rollout, counted afresh from its allocations.

    `previous` is the key of the version that the deployment replaces, or 0.
    """
    state, before = txn.state, deployment.groups[name]
    spec = state.versions[deployment.version].spec
    slot_of = slot_finder(spec)
    allocs = state.allocs_of_group(deployment.job, name).values()
    own = [alloc for alloc in allocs if alloc.deployment == deployment.key]
    healthy = {
        slot_of(alloc)
        for alloc in allocs
        if alloc.healthy
        and alloc.version == deployment.version
        and alloc.wanted
        and not alloc.unreachable
        and (spec.is_system_or_sysbatch or alloc.index < total)
    }
    canary_ids = tuple(sorted(alloc.id for alloc in own if alloc.canary and alloc.desired == "run"))
    if canaries and not before.promoted:
        caught_up = healthy_canaries(state, deployment, name) >= canaries
    else:
        caught_up = len(healthy) >= total
    # A new job that waits for capacity has no deadline yet. Allocations that keep turning healthy
    # and then failing make no progress. A group that had caught up and falls behind gets a whole
    # new deadline.
    restarts_deadline = (
        (bool(own or previous) and not before.progress_due)
        or len(healthy) > before.most_healthy
        or (before.caught_up and not caught_up)
    )
    return replace(
        before,
        total=total,
        canaries=canaries,
        canary_ids=before.canary_ids if before.promoted else canary_ids,
        placed=max(len(own), before.placed),
        healthy=len(healthy),
        unhealthy=max(sum(alloc.healthy is False for alloc in own), before.unhealthy),
        most_healthy=len(healthy) if restarts_deadline else before.most_healthy,
        caught_up=caught_up,
        previous_version=previous,
        progress_due=_next_deadline(txn, before) if restarts_deadline else before.progress_due,
    )


def review(txn: Transaction, deployment: Deployment, groups: dict[str, Rollout]) -> None:
    """Record the groups' progress, then fail, promote or complete the deployment if that is due."""
    waiting = [name for name, rollout in groups.items() if rollout.awaits_promotion]
    automatic = all(groups[name].auto_promote for name in waiting)
    description = deployment.description
    if deployment.status == "running":
        promotion = "automatic" if automatic else "manual"
        description = f"{RUNNING} and awaits {promotion} promotion" if waiting else RUNNING
    if (groups, description) != (deployment.groups, deployment.description):
        deployment = _change(txn, deployment, groups=groups, description=description)
    if deployment.status != "running":
        return
    behind = {name for name in groups if not groups[name].caught_up}
    if failure := _failure(txn, deployment, groups):
        fail(txn, deployment, *failure)
    elif waiting:
        if automatic and behind.isdisjoint(waiting):
            promote(txn, deployment, waiting)
    elif not behind:
        _change(txn, deployment, status="successful", description="Deployment completed")
        txn.update(txn.state.versions[deployment.version], stable=True)


def fail_if_due(txn: Transaction, job: JobRecord) -> None:
    """Fail the current version's deployment now, if the review after its placements would.

    It then starts and stops nothing more for a version that is about to be reverted.
    """
    deployment = txn.state.deployments.latest(job.key)
    if deployment is None or deployment.status != "running" or deployment.version != job.version:
        return
    at_risk = {
        name: tally(txn, deployment, name, each.total, each.canaries, each.previous_version)
        for name, each in deployment.groups.items()
        if each.total and (not each.progress_deadline or _is_late(txn, deployment, each))
    }
    if _failure(txn, deployment, at_risk):
        review(txn, deployment, deployment.groups | at_risk)


def _failure(
    txn: Transaction, deployment: Deployment, groups: dict[str, Rollout]
) -> tuple[str, list[str]] | None:
    """Why the deployment fails, and the groups that are the cause. None if it does not fail."""
    behind = {name: groups[name] for name in sorted(groups) if not groups[name].caught_up}
    if broken := [n for n, each in behind.items() if each.unhealthy and not each.progress_deadline]:
        return "Allocations were unhealthy", broken
    if late := [name for name, each in behind.items() if _is_late(txn, deployment, each)]:
        return "No progress was made before the deadline", late
    return None


def _is_late(txn: Transaction, deployment: Deployment, rollout: Rollout) -> bool:
    due = rollout.progress_due
    return bool(due) and not rollout.caught_up and txn.overdue(deployment.job, due)


def healthy_canaries(state: State, deployment: Deployment, name: str) -> int:
    return sum(
        bool(alloc.canary and alloc.healthy and is_available(alloc))
        for alloc in state.allocs_of_group(deployment.job, name).values()
        if alloc.deployment == deployment.key
    )


def promote(txn: Transaction, deployment: Deployment, names: Collection[str]) -> None:
    """Promote these groups' canaries, and stop the allocations that they replace.

    The catalogue shows both in the same commit, with the canaries under their ordinary tags.
    """
    for alloc in list(txn.state.allocs_of_job(deployment.job)):
        if alloc.canary and alloc.desired == "run" and alloc.group in names:
            services = tuple(service.after_promotion() for service in alloc.services)
            update_allocation(txn, alloc, canary=False, services=services)
    groups = {
        name: replace(rollout, promoted=True, progress_due=_next_deadline(txn, rollout))
        for name, rollout in deployment.groups.items()
        if name in names
    }
    _change(txn, deployment, groups=deployment.groups | groups)
    _record(txn, deployment, f"Promoted the healthy canaries of {', '.join(names)}")
    for name in names:
        assign_slots(txn, txn.state.versions[deployment.version].profiles[name], 0)


def fail(txn: Transaction, deployment: Deployment, why: str, groups: Iterable[str]) -> int | None:
    """Fail the deployment, and revert the job if one of these groups has `auto_revert`.

    Returns the number of the version that the job reverts to, or None.
    """
    state = txn.state
    job = state.jobs[deployment.job]
    stable = None
    if any(deployment.groups[name].auto_revert for name in groups):
        stable = next((v for v in state.history(job) if v.stable and not v.stopped), None)
        if stable is None or stable.spec == state.current(job).spec:
            why, stable = f"{why}; there is no other stable version to revert to", None
        else:
            why = f"{why}; reverting to version {stable.number}"
    _change(txn, deployment, status="failed", description=why)
    if stable is None:
        return None
    reason = f"to version {stable.number}, since version {deployment.version_number} has failed"
    record_decision(txn, "revert", reason, job=job.key)
    current(txn, add_version(txn, stable.spec, submission=stable.submission), is_revert=True)
    evaluate(txn, job.key, "deployment-watcher")
    return stable.number


def set_paused(txn: Transaction, deployment: Deployment, paused: bool) -> None:
    """Pause or resume. Time spent paused does not count against the progress deadline."""
    groups = {name: replace(rollout, progress_due=0) for name, rollout in deployment.groups.items()}
    status, description = ("paused", "Deployment is paused") if paused else ("running", RUNNING)
    _change(txn, deployment, status=status, description=description, groups=groups)


def _next_deadline(txn: Transaction, rollout: Rollout) -> int:
    return txn.now + rollout.progress_deadline if rollout.progress_deadline else 0


def _change(txn: Transaction, deployment: Deployment, **fields: Any) -> Deployment:
    if "status" in fields:
        _record(txn, deployment, fields["description"])
    return txn.update(deployment, modify_time=txn.now, **fields)


def _record(txn: Transaction, deployment: Deployment, what: str) -> None:
    reason = f"version {deployment.version_number}: {what}"
    record_decision(txn, "deployment", reason, job=deployment.job)
