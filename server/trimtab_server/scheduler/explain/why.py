"""Why a job runs where it does, or does not: what rules each node out, and what holds it up."""

from collections import defaultdict
from collections.abc import Iterator

from trimtab_server.scheduler.explain.remedies import remedies
from trimtab_server.scheduler.explain.use import hot_node_notes, use_of_tasks
from trimtab_server.scheduler.placement import handover
from trimtab_server.scheduler.placement.budget import disruptions_allowed
from trimtab_server.scheduler.placement.fit import Fit, NodeRefusal
from trimtab_server.scheduler.placement.move_policy import why_it_stays
from trimtab_server.scheduler.placement.ranking import is_counted, live_fit
from trimtab_server.scheduler.placement.reschedule import needs_rescheduling, reschedule_time
from trimtab_server.scheduler.placement.storage import (
    CLAIMED,
    claim_used_by,
    explain_claim,
    explain_interrupted_copy,
)
from trimtab_server.scheduler.reconcile import once, restored
from trimtab_server.scheduler.reconcile.drain import why_drain_waits
from trimtab_server.scheduler.reconcile.group import with_updates
from trimtab_server.scheduler.reconcile.restarts import why_restart_waits
from trimtab_server.scheduler.schedule import SHORT_QUEUE
from trimtab_server.state.changes import awaits_agents
from trimtab_server.state.errors import NotFound
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.advice import GroupWhy, NodeVerdict, Why
from trimtab_shared.model.base import SECOND

NOTES_SHOWN = 20


def why(txn: Transaction, job_key: int, node: Node | None = None) -> Why:
    """Explain each group of the job, for all nodes or only `node`. Raises `NotFound`.

    Remedies are tried in the transaction, and rolled back.
    """
    if (job := txn.state.jobs.get(job_key)) is None:
        raise NotFound("job not found")
    profiles = txn.state.current(job).profiles.values()
    groups = tuple(_why_group(txn, job, profile, node) for profile in profiles)
    return Why(job_id=job.id, namespace=job.namespace, groups=groups)


def _why_group(txn: Transaction, job: JobRecord, profile: Profile, node: Node | None) -> GroupWhy:
    state, name = txn.state, profile.group.name
    fit, failure = live_fit(state, profile), job.unplaced.get(name)
    by_claim = failure is not None and failure.reason == CLAIMED
    long_queue = len(state.waiting) > SHORT_QUEUE
    if failure and long_queue and not (by_claim or profile.spec.is_system_or_sysbatch):
        # The stored failure dates from the job's last try, which may be long ago.
        failure = with_updates(state, profile, fit.failure(state, failure.count), failure.updates)
    allocs = [alloc for _, alloc in sorted(state.allocs_of_group(job.key, name).items())]
    owners = [alloc for alloc in allocs if alloc.desired == "run"]
    live = [
        a
        for a in owners
        if not a.canary and a.status != "lost" and not needs_rescheduling(state, a)
    ]
    placed = len({a.node if profile.spec.is_system_or_sysbatch else a.index for a in live})
    unplaced, updates = (failure.count, failure.updates) if failure else (0, 0)
    notes = [note for alloc in owners if (note := _note(txn, fit, alloc))]
    notes += (
        f"{state.name_of(alloc)} is to stop, but {handover.describe(state, alloc)}"
        for alloc in allocs
        if alloc.awaits_dependents
    )
    notes += filter(None, (once.why_not_rerun(txn, alloc) for alloc in allocs))
    notes += restored.explain(state, job, profile)
    notes += hot_node_notes(txn, owners)
    if len(notes) > NOTES_SHOWN:
        notes[NOTES_SHOWN:] = [f"and {len(notes) - NOTES_SHOWN} more"]
    if note := _deployment_note(txn, profile, live):
        notes.insert(0, note)
    if state.scheduler.pause_eval_broker:
        notes.insert(0, "nothing is scheduled while pause_eval_broker is on")
    return GroupWhy(
        group=name,
        wanted=placed + unplaced - updates
        if profile.spec.is_system_or_sysbatch
        else profile.group.count,
        placed=placed,
        unplaced=unplaced,
        updates=updates,
        reason=failure.reason if failure else "",
        summary=failure.summary if failure else _summary(txn, job, name, bool(notes)),
        nodes=() if by_claim else tuple(_verdicts(txn, fit, owners, node)),
        remedies=tuple(remedies(txn, job, profile))
        if failure or name in job.drain_blockers
        else (),
        notes=tuple(notes),
        use=tuple(use_of_tasks(txn, profile)),
    )


def _summary(txn: Transaction, job: JobRecord, group: str, has_notes: bool) -> str:
    version = txn.state.current(job)
    if version.stopped:
        return "the job is stopped"
    if version.spec.is_parent:
        return "the job runs only through the children that it launches"
    if (evaluation := txn.state.evals.latest(job.key)) and evaluation.status == "pending":
        return "it waits for its turn to be scheduled"
    if group in job.drain_blockers:
        return f"a drain is waiting: {job.drain_blockers[group]}"
    return "nothing is waiting for capacity" if has_notes else "everything is placed"


def _deployment_note(txn: Transaction, profile: Profile, live: list[Allocation]) -> str:
    """What holds up the update of the allocations that run an older version, if anything does."""
    deployment, policy = txn.state.deployments.latest(profile.job), profile.update
    if deployment is None or policy is None or all(a.version == profile.version for a in live):
        return ""
    rollout = deployment.groups.get(profile.group.name)
    if rollout is None or deployment.version != profile.version:
        return ""
    update = f"the update to version {deployment.version_number}"
    if deployment.status == "failed":
        return f"{update} has failed; `job revert` or a new version ends it"
    if deployment.status == "paused":
        return f"{update} is paused"
    if rollout.awaits_promotion:
        return f"{update} waits for its canaries to be promoted"
    if not disruptions_allowed(txn, profile, policy.max_parallel):
        return f"{update} waits until more of the group's allocations are healthy"
    return ""


def _verdicts(
    txn: Transaction, fit: Fit, owners: list[Allocation], only: Node | None
) -> Iterator[NodeVerdict]:
    state, profile = txn.state, fit.profile
    up_to_date = {
        a.node
        for a in owners
        if profile.spec.is_system_or_sysbatch and a.version == profile.version
    }
    held = {h.node for h in state.holds.of(profile.job).values() if h.group == profile.group.name}
    alike: dict[NodeRefusal, list[str]] = defaultdict(list)
    for row, node in state.fleet.among(state.fleet.present):
        if only is None or node.key == only.key:
            if node.key in up_to_date:
                verdict = NodeRefusal("fits", "it already has an allocation here")
            elif node.key in held:
                verdict = NodeRefusal("fits", "moves are making room for it here")
            else:
                hot = ", but a hot node is the last choice" * (node.key in txn.use.hot)
                fits = NodeRefusal("fits", f"an allocation would fit{hot}")
                verdict = fit.refusal(state, row) or fits
            alike[verdict].append(node.name)
    for (reason, detail), names in sorted(alike.items(), key=lambda item: (-len(item[1]), item[0])):
        yield NodeVerdict(nodes=tuple(sorted(names)), reason=reason, detail=detail)


def _note(txn: Transaction, fit: Fit, alloc: Allocation) -> str:
    state = txn.state
    node = state.nodes[alloc.node]
    name = f"{state.name_of(alloc)} on {node.name}"
    if needs_rescheduling(state, alloc):
        time = reschedule_time(state, alloc)
        if time is None:
            return f"{name} has failed, and its reschedule block allows no more attempts"
        wait = -(-(time - txn.now) // SECOND)
        return f"{name} has failed, and is rescheduled in {wait} s" if wait > 0 else ""
    if not is_counted(alloc):
        return ""
    claim = claim_used_by(state, alloc)
    if claim and claim.node in state.down and not fit.profile.replaces_disconnected:
        return f"{name} waits: {explain_claim(state, claim)}"
    if (alloc.held or alloc.unreachable) and (cause := explain_interrupted_copy(state, alloc)):
        return f"{name} waits: {cause}"
    if alloc.unreachable:
        return f"{name} is {alloc.status}: its node is down"
    if alloc.index >= fit.profile.group.count:
        return f"{name} is past the count, and stops when enough of the others are healthy"
    if alloc.held and awaits_agents(txn, fit.profile):
        return f"{name} waits until every ready node has reconnected to the server"
    if alloc.held:
        return f"{name} waits for the previous allocation to exit"
    if node.drain is not None and not fit.profile.spec.is_system_or_sysbatch:
        return f"{name} holds up a drain: {why_drain_waits(state, alloc)}"
    if restart := why_restart_waits(txn, alloc):
        return f"{name} {restart}"
    row = state.fleet.rows[node.key]
    if alloc.version == fit.profile.version and not fit.suits[row]:
        broken = fit.refusal(state, row)
        stays = why_it_stays(txn, alloc.job, alloc.group)
        if not stays and not fit.with_capacity().any():
            stays = "no other node can take it"
        fate = f"it stays because {stays}" if stays else "the next rebalance moves it"
        return f"{name} breaks {broken.detail if broken else 'its constraints'}; {fate}"
    return ""
