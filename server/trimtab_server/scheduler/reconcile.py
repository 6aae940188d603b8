"""One look at one job: make what runs match what is wanted, and record how far that went."""

from trimtab_server.scheduler import deploy, moves, silence
from trimtab_server.scheduler.group import GroupPass, Outcome
from trimtab_server.scheduler.history import trim
from trimtab_server.scheduler.slots import release, retire
from trimtab_server.state.changes import evaluate
from trimtab_server.state.draft import Draft
from trimtab_server.state.records.job import Deployment, JobRecord, Shortfall


def reconcile(draft: Draft, job: JobRecord) -> None:
    state = draft.state
    version = state.current(job)
    profiles = {} if version.stopped or version.spec.is_template else version.profiles
    deployment = deploy.current(draft, job)
    passes = {name: GroupPass(draft, profile, deployment) for name, profile in profiles.items()}

    # Everything that frees room comes before anything that needs it.
    _drop_obsolete(draft, job, set(profiles))
    for group in passes.values():
        group.retire()
    for alloc in (
        [a for a in state.allocs_of_job(job.key) if a.node in state.down] if state.down else ()
    ):
        silence.mark(draft, alloc)
    moves.advance(draft, job)

    outcomes = {name: group.run() for name, group in passes.items()}
    for name in profiles:
        release(draft, job.key, name)
    _record_status(draft, job, outcomes)
    _close_evaluations(draft, state.jobs[job.key], deployment)
    if deployment is not None and deployment.active:
        rollouts = {name: outcome.rollout for name, outcome in outcomes.items() if outcome.rollout}
        deploy.review(draft, deployment, rollouts)
    trim(draft, state.jobs[job.key])


def _drop_obsolete(draft: Draft, job: JobRecord, groups: set[str]) -> None:
    state = draft.state
    version = state.current(job)
    reason = "the job was stopped" if version.stopped else "its group was removed from the job"
    for name in state.groups(job.key).keys() - groups:
        retire(draft, job.key, name, (), reason)
    for claim in [
        claim for claim in state.claims.of(job.key).values() if claim.group not in groups
    ]:
        draft.delete(claim)
    # What failed to move was an older version.
    for backoff in list(state.backoffs.of(job.key).values()):
        if backoff.modify_index < version.create_index:
            draft.delete(backoff)


def _record_status(draft: Draft, job: JobRecord, outcomes: dict[str, Outcome]) -> None:
    version = draft.state.current(job)
    unplaced = {name: outcome.unplaced for name, outcome in outcomes.items() if outcome.unplaced}
    stuck = {name: outcome.stuck for name, outcome in outcomes.items() if outcome.stuck}
    if version.stopped:
        status = "dead"
    elif unplaced:
        status = "pending"
    elif version.spec.is_template or any(a.wanted for a in draft.state.allocs_of_job(job.key)):
        status = "running"
    else:
        status = "pending" if any(outcome.rescheduling for outcome in outcomes.values()) else "dead"
    if (status, unplaced, stuck) != (job.status, job.unplaced, job.stuck):
        since = job.status_since if status == job.status else draft.now
        draft.update(job, status=status, status_since=since, unplaced=unplaced, stuck=stuck)


def _close_evaluations(draft: Draft, job: JobRecord, deployment: Deployment | None) -> None:
    """A job has at most one blocked evaluation, which stands for all that is unplaced."""
    evals = list(draft.state.evals.of(job.key).values())
    pending = [e for e in evals if e.status == "pending"]
    blocked = next((e for e in evals if e.status == "blocked"), None)
    unplaced: dict[str, Shortfall] = job.unplaced
    if unplaced and blocked is None and not pending:
        pending = [evaluate(draft, job.key, "queued-allocs")]
    for evaluation in pending:
        deployment_id = deployment.id if deployment and deployment.active else ""
        fields = {"unplaced": unplaced, "deployment_id": deployment_id, "modify_time": draft.now}
        draft.update(evaluation, status="complete", **fields)
    if unplaced and blocked is None:
        blocked = evaluate(draft, job.key, "queued-allocs")
        blocked = draft.update(blocked, status="blocked", previous=pending[-1].id)
    if blocked is not None and blocked.unplaced != unplaced:
        status = "blocked" if unplaced else "complete"
        draft.update(blocked, status=status, unplaced=unplaced, modify_time=draft.now)
    for evaluation in pending if unplaced and blocked else ():
        draft.update(evaluation, blocked=blocked.id if blocked else "")
