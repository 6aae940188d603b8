"""Deployments: how far a new version has come, and when that is a success or a failure."""

from collections.abc import Collection, Iterable
from typing import Any

from msgspec.structs import replace

from trimtab_server.scheduler.reconcile.slots import slot_finder
from trimtab_server.state.changes import add_version, evaluate, update_allocation
from trimtab_server.state.cluster import State
from trimtab_server.state.records.job import Deployment, JobRecord, Rollout
from trimtab_server.state.transaction import Transaction

RUNNING = "Deployment is running"


def current(txn: Transaction, job: JobRecord) -> Deployment | None:
    """The deployment of the job's current version, created if needed. Cancels an older one."""
    state = txn.state
    version, latest = state.current(job), state.deployments.latest(job.key)
    if latest is not None and latest.version == version.key:
        return latest
    if latest is not None and latest.active:
        why = "the job was stopped" if version.stopped else "the job has a newer version"
        _change(txn, latest, status="cancelled", description=f"Cancelled: {why}")
    groups = {
        name: Rollout(
            auto_revert=policy.auto_revert,
            auto_promote=policy.auto_promote,
            progress_deadline=policy.progress_deadline,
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
            create_time=txn.now,
            modify_time=txn.now,
        )
    )


def tally(
    txn: Transaction, deployment: Deployment, name: str, total: int, canaries: int
) -> Rollout:
    """One group's rollout, counted afresh from its allocations."""
    state, before = txn.state, deployment.groups[name]
    slot_of = slot_finder(state.versions[deployment.version].spec)
    allocs = state.allocs_of_group(deployment.job, name).values()
    own = [alloc for alloc in allocs if alloc.deployment == deployment.key]
    healthy = {
        slot_of(alloc)
        for alloc in allocs
        if alloc.healthy
        and alloc.version == deployment.version
        and alloc.wanted
        and not alloc.unreachable
    }
    canary_ids = tuple(sorted(alloc.id for alloc in own if alloc.canary and alloc.desired == "run"))
    # The progress deadline starts with the first placement, and again whenever more allocations are
    # healthy.
    progressed = len(healthy) > before.healthy or (bool(own) and not before.progress_due)
    return replace(
        before,
        total=total,
        canaries=canaries,
        canary_ids=before.canary_ids if before.promoted else canary_ids,
        placed=max(len(own), before.placed),
        healthy=len(healthy),
        unhealthy=max(sum(alloc.healthy is False for alloc in own), before.unhealthy),
        progress_due=_next_deadline(txn, before) if progressed else before.progress_due,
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
    behind = {name for name in groups if _is_behind(txn.state, deployment, name)}
    if broken := [
        n for n in sorted(behind) if groups[n].unhealthy and not groups[n].progress_deadline
    ]:
        fail(txn, deployment, "Allocations were unhealthy", broken)
    elif late := [
        name
        for name in sorted(behind)
        if groups[name].progress_due and txn.overdue(deployment.job, groups[name].progress_due)
    ]:
        fail(txn, deployment, "No progress was made before the deadline", late)
    elif waiting:
        if automatic and behind.isdisjoint(waiting):
            promote(txn, deployment, waiting)
    elif not behind:
        _change(txn, deployment, status="successful", description="Deployment completed")
        txn.update(txn.state.versions[deployment.version], stable=True)


def healthy_canaries(state: State, deployment: Deployment, name: str) -> int:
    return sum(
        bool(alloc.canary and alloc.healthy and alloc.wanted and not alloc.unreachable)
        for alloc in state.allocs_of_group(deployment.job, name).values()
        if alloc.deployment == deployment.key
    )


def promote(txn: Transaction, deployment: Deployment, names: Collection[str]) -> None:
    """Promote these groups' canaries. `assign_slots` then stops the allocations they replace."""
    for alloc in list(txn.state.allocs_of_job(deployment.job)):
        if alloc.canary and alloc.desired == "run" and alloc.group in names:
            update_allocation(txn, alloc, canary=False)
    groups = {
        name: replace(rollout, promoted=True, progress_due=_next_deadline(txn, rollout))
        for name, rollout in deployment.groups.items()
        if name in names
    }
    _change(txn, deployment, groups=deployment.groups | groups)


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
            add_version(txn, stable.spec, submission=stable.submission)
            evaluate(txn, job.key, "deployment-watcher")
    _change(txn, deployment, status="failed", description=why)
    return stable.number if stable else None


def set_paused(txn: Transaction, deployment: Deployment, paused: bool) -> None:
    """Pause or resume. Time spent paused does not count against the progress deadline."""
    groups = {name: replace(rollout, progress_due=0) for name, rollout in deployment.groups.items()}
    status, description = ("paused", "Deployment is paused") if paused else ("running", RUNNING)
    _change(txn, deployment, status=status, description=description, groups=groups)


def _is_behind(state: State, deployment: Deployment, name: str) -> bool:
    rollout = deployment.groups[name]
    if rollout.awaits_promotion:
        return healthy_canaries(state, deployment, name) < rollout.canaries
    return rollout.healthy < rollout.total


def _next_deadline(txn: Transaction, rollout: Rollout) -> int:
    return txn.now + rollout.progress_deadline if rollout.progress_deadline else 0


def _change(txn: Transaction, deployment: Deployment, **fields: Any) -> Deployment:
    return txn.update(deployment, modify_time=txn.now, **fields)
