"""Limits on the number of old records that a job keeps. Garbage collection limits their age."""

from collections.abc import Callable, Collection

from trimtab_server.scheduler.reconcile import once
from trimtab_server.state.changes import delete_record
from trimtab_server.state.cluster import State
from trimtab_server.state.record import R
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.transaction import Transaction

EVALUATIONS_KEPT = 50
DEPLOYMENTS_KEPT = 10
# Each group keeps this many ended allocations, plus twice its count.
ALLOCATIONS_KEPT = 10


def trim(txn: Transaction, job: JobRecord) -> None:
    state = txn.state
    evals, deployments = state.evals.of(job.key), state.deployments.of(job.key)
    _keep_newest(txn, evals.values(), EVALUATIONS_KEPT, lambda e: e.status == "complete")
    _keep_newest(txn, deployments.values(), DEPLOYMENTS_KEPT, lambda d: not d.active)
    spec = state.current(job).spec
    for name, allocs in list(state.groups(job.key).items()):
        group = spec.group(name)
        count = len(state.nodes) if spec.is_system_or_sysbatch else group.count if group else 0
        kept = ALLOCATIONS_KEPT + 2 * count
        if len(allocs) > kept:
            _keep_newest(txn, collectable_allocations(state, job.key, name), kept)
    trim_versions(txn, job)


def trim_versions(txn: Transaction, job: JobRecord) -> None:
    """Delete old versions, except the last stable one and any that are tagged or in use."""
    state, kept = txn.state, txn.settings.retention.job_versions
    versions = state.versions.of(job.key)
    if len(versions) > kept:
        needed = {alloc.version for alloc in state.allocs_of_job(job.key)} | {job.version}
        needed |= {hold.version for hold in state.holds.of(job.key).values()}
        if deployment := state.deployments.latest(job.key):
            needed |= {rollout.previous_version for rollout in deployment.groups.values()}
        needed |= {version.key for version in state.history(job) if version.tag}
        needed.add(max((v.key for v in versions.values() if v.stable), default=0))
        _keep_newest(txn, versions.values(), kept, lambda version: version.key not in needed)


def collectable_allocations(state: State, job: int, group: str) -> list[Allocation]:
    """The ended allocations that no slot, move or pending disk handover depends on."""
    allocs = state.allocs_of_group(job, group).values()
    needed = {
        alloc.inherits
        for alloc in allocs
        if alloc.lacks_disk or (alloc.inherits and alloc.wanted and not alloc.ready)
    }
    kept = {alloc.id for alloc in allocs if alloc.keep_disk}
    moving = {key for m in state.moves.of(job).values() for key in (m.source, m.replacement)}
    spec = state.current(state.jobs[job]).spec
    current_group = spec.group(group)
    count = (
        current_group.count if current_group and not state.current(state.jobs[job]).stopped else 0
    )
    return [
        alloc
        for alloc in allocs
        if alloc.gone
        and alloc.desired != "run"
        and alloc.id not in needed
        and not (alloc.keep_disk or (alloc.inherits in kept and not alloc.claim_decided))
        and alloc.key not in moving
        and not once.blocks_slot(state, alloc)
        and (alloc.next or alloc.index >= count or not _passes_disk_on(state, alloc))
    ]


def _passes_disk_on(state: State, alloc: Allocation) -> bool:
    """Whether a replacement finds the disk through this allocation's record, not a claim."""
    return state.profile(alloc).keeps_disk and not alloc.claim_decided


def _keep_newest(
    txn: Transaction,
    records: Collection[R],
    count: int,
    may_delete: Callable[[R], bool] = lambda _: True,
) -> None:
    if len(records) <= count:
        return
    for record in txn.within_effort(sorted(records, key=lambda record: -record.key)[count:]):
        if may_delete(record):
            delete_record(txn, record)
