"""Reconciling one job: make its allocations match its spec, and record its status."""

from trimtab_server.scheduler.placement import handover, moves
from trimtab_server.scheduler.placement.placer import Refusals
from trimtab_server.scheduler.reconcile import deployments, down_nodes
from trimtab_server.scheduler.reconcile.claims import update_claims
from trimtab_server.scheduler.reconcile.group import GroupResult, RefusedUpdates
from trimtab_server.scheduler.reconcile.restarts import grant_restarts
from trimtab_server.scheduler.reconcile.retention import trim
from trimtab_server.scheduler.reconcile.service import ServiceReconciler
from trimtab_server.scheduler.reconcile.slots import release_held, stop_unneeded
from trimtab_server.scheduler.reconcile.system import SystemReconciler
from trimtab_server.state.changes import evaluate
from trimtab_server.state.cluster import State
from trimtab_server.state.records.job import Deployment, JobRecord, PlacementFailure
from trimtab_server.state.transaction import Transaction


def reconcile(
    txn: Transaction, job: JobRecord, refusals: Refusals, refused_updates: RefusedUpdates
) -> None:
    """Stop, place and update the job's allocations, and complete its pending evaluations.

    Raises `EffortSpent` part of the way through a large job. A later call with the same
    `refused_updates` continues from there. Until then the job's evaluation stays pending.
    """
    state = txn.state
    deployments.fail_if_due(txn, job)
    job = state.jobs[job.key]  # it may have been reverted
    version = state.current(job)
    profiles = {} if version.stopped or version.spec.is_parent else version.profiles
    deployment = deployments.current(txn, job)
    reconciler = SystemReconciler if version.spec.is_system_or_sysbatch else ServiceReconciler
    groups = {
        name: reconciler(txn, each, deployment, refusals, refused_updates)
        for name, each in profiles.items()
    }

    update_claims(txn, job)
    # Everything that frees capacity comes before anything that needs it.
    _drop_obsolete(txn, job, set(profiles))
    for group in txn.within_effort(groups.values()):
        group.stop_unneeded()
    if state.down:
        unreachable = [alloc for alloc in state.allocs_of_job(job.key) if alloc.node in state.down]
        for alloc in txn.within_effort(unreachable):
            down_nodes.mark(txn, alloc)
    moves.advance(txn, job)

    results = {name: group.run() for name, group in txn.within_effort(groups.items())}
    for name in profiles:
        release_held(txn, job.key, name)
    update_claims(txn, job)
    if job.key in state.dependents.restarts:
        for profile in profiles.values():
            grant_restarts(txn, profile)
    trim(txn, state.jobs[job.key])
    _record_status(txn, job, results)
    if job.key in state.dependents.handovers:
        handover.advance(txn, job.key)
    for name in state.jobs[job.key].unplaced if state.dependents.handovers else ():
        handover.end_for(txn, profiles[name])
    _close_evaluations(txn, state.jobs[job.key], deployment)
    if deployment is not None and deployment.active:
        rollouts = {name: result.rollout for name, result in results.items() if result.rollout}
        deployments.review(txn, deployment, rollouts)


def effort_to_read(state: State, job: JobRecord) -> int:
    """Estimate the work of a `reconcile` that changes nothing, in the units of `txn.effort`."""
    spec = state.current(job).spec
    slots = sum(len(state.nodes) if spec.is_system_or_sysbatch else g.count for g in spec.groups)
    allocs = sum(map(len, state.groups(job.key).values()))
    return 50 + 40 * len(spec.groups) + slots // 2 + allocs


def _drop_obsolete(txn: Transaction, job: JobRecord, groups: set[str]) -> None:
    """Stop allocations and delete capacity holds outside `groups`, and delete outdated backoffs."""
    state = txn.state
    version = state.current(job)
    reason = "the job was stopped" if version.stopped else "its group was removed from the job"
    for name in state.groups(job.key).keys() - groups:
        stop_unneeded(txn, job.key, name, (), reason)
    for hold in list(state.holds.of(job.key).values()):
        if hold.group not in groups:
            txn.delete(hold)
    # A new version starts without the backoffs of older ones.
    for backoff in list(state.backoffs.of(job.key).values()):
        if backoff.modify_index < version.create_index:
            txn.delete(backoff)


def _record_status(txn: Transaction, job: JobRecord, results: dict[str, GroupResult]) -> None:
    version = txn.state.current(job)
    unplaced = {name: result.unplaced for name, result in results.items() if result.unplaced}
    blockers = {
        name: result.drain_blocker for name, result in results.items() if result.drain_blocker
    }
    if version.stopped:
        status = "dead"
    elif unplaced:
        status = "pending"
    elif version.spec.is_parent or _has_live_work(txn.state, job):
        status = "running"
    else:
        waits = txn.state.jobs[job.key].withheld or any(r.rescheduling for r in results.values())
        status = "pending" if waits else "dead"
    if (status, unplaced, blockers) != (job.status, job.unplaced, job.drain_blockers):
        since = job.status_since if status == job.status else txn.now
        txn.update(
            job, status=status, status_since=since, unplaced=unplaced, drain_blockers=blockers
        )


def _has_live_work(state: State, job: JobRecord) -> bool:
    """Whether the job has an allocation that keeps it running.

    Lost batch work does not, since it may never be replaced.
    """
    batch = state.current(job).spec.runs_to_completion
    return any(a.wanted and not (batch and a.gone) for a in state.allocs_of_job(job.key))


def _close_evaluations(txn: Transaction, job: JobRecord, deployment: Deployment | None) -> None:
    """Completes the job's pending evaluations, and keeps its blocked one up to date.

    A job has at most one blocked evaluation, which covers all its unplaced allocations.
    """
    evals = list(txn.state.evals.of(job.key).values())
    pending = [e for e in evals if e.status == "pending"]
    blocked = next((e for e in evals if e.status == "blocked"), None)
    unplaced: dict[str, PlacementFailure] = job.unplaced
    if unplaced and blocked is None and not pending:
        pending = [evaluate(txn, job.key, "queued-allocs")]
    for evaluation in pending:
        deployment_id = deployment.id if deployment and deployment.active else ""
        fields = {"unplaced": unplaced, "deployment_id": deployment_id, "modify_time": txn.now}
        txn.update(evaluation, status="complete", **fields)
    if unplaced and blocked is None:
        blocked = evaluate(txn, job.key, "queued-allocs")
        blocked = txn.update(blocked, status="blocked", previous=pending[-1].id)
    if blocked is not None and blocked.unplaced != unplaced:
        status = "blocked" if unplaced else "complete"
        txn.update(blocked, status=status, unplaced=unplaced, modify_time=txn.now)
    for evaluation in pending if unplaced and blocked else ():
        txn.update(evaluation, blocked=blocked.id if blocked else "")
