"""Commands on jobs and their allocations."""

from msgspec import Struct
from msgspec.structs import replace

from trimtab_server.scheduler.reconcile import deployments, once, restored
from trimtab_server.scheduler.reconcile.claims import end_claims_of_job
from trimtab_server.scheduler.scaling.policies import counts_to_keep
from trimtab_server.state.changes import add_version, evaluate, stop, update_allocation
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Conflict, Forbidden, NotFound, Refused
from trimtab_server.state.records.job import (
    CountChange,
    JobRecord,
    JobVersion,
    ScalingEvent,
    Submission,
)
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.job import Job

SCALING_EVENTS_KEPT = 20
MAX_COUNT = 100_000


class JobReceipt(Struct, frozen=True):
    job: int
    eval_id: str  # empty where nothing is scheduled: a periodic or parameterized job
    index: int
    job_modify_index: int


def find_job(state: State, namespace: str, job_id: str) -> JobRecord:
    job = state.job(namespace, job_id)
    if job is None:
        raise NotFound("job not found")
    return job


def register(
    txn: Transaction,
    spec: Job,
    submission: Submission | None = None,
    *,
    enforce_index: int | None = None,
    preserve_counts: bool = False,
    privileged: bool = False,
) -> JobReceipt:
    """Stores a new version, if the job has changed. `privileged` means a management token."""
    state = txn.state
    _check_admission(txn, spec, privileged)
    job = state.job(spec.namespace, spec.id)
    current = state.current(job) if job else None
    if enforce_index is not None:
        _check_index(current, enforce_index)
    if current is not None:
        _check_same_kind(current.spec, spec)
        if preserve_counts:
            spec = _with_counts(spec, {group.name: group.count for group in current.spec.groups})
        spec = _with_counts(spec, counts_to_keep(state, txn.settings.autoscaler, spec))
    _check_limits(txn, spec)
    if job is None or current is None or current.stopped or current.spec != spec:
        job = add_version(txn, spec, submission=submission)
    return _receipt(txn, job, "job-register")


def deregister(
    txn: Transaction,
    namespace: str,
    job_id: str,
    *,
    purge: bool = False,
    skip_shutdown_delay: bool = False,
) -> JobReceipt:
    job = find_job(txn.state, namespace, job_id)
    current = txn.state.current(job)
    if not current.stopped:
        job = add_version(txn, current.spec, stopped=True, submission=current.submission)
    if skip_shutdown_delay:
        for alloc in [alloc for alloc in txn.state.allocs_of_job(job.key) if not alloc.gone]:
            update_allocation(txn, alloc, skip_shutdown_delay=True)
    if purge:
        end_claims_of_job(txn, job)
        job = txn.update(job, purged=True)
    return _receipt(txn, job, "job-deregister")


def revert(
    txn: Transaction,
    namespace: str,
    job_id: str,
    number: int,
    *,
    enforce_version: int | None = None,
    privileged: bool = False,
) -> JobReceipt:
    job = find_job(txn.state, namespace, job_id)
    current = txn.state.current(job).number
    if enforce_version is not None and enforce_version != current:
        raise Conflict(f"the job is at version {current}, not {enforce_version}")
    if number == current:
        raise Refused(f"version {number} is the current version")
    target = _find_version(txn.state, job, number)
    _check_admission(txn, target.spec, privileged)
    spec = _with_counts(
        target.spec, counts_to_keep(txn.state, txn.settings.autoscaler, target.spec)
    )
    _check_limits(txn, spec)
    job = add_version(txn, spec, submission=target.submission)
    return _receipt(txn, job, "job-register")


def set_stable(txn: Transaction, namespace: str, job_id: str, number: int, stable: bool) -> int:
    job = find_job(txn.state, namespace, job_id)
    return txn.update(_find_version(txn.state, job, number), stable=stable).modify_index


def scale(
    txn: Transaction,
    namespace: str,
    job_id: str,
    group_name: str,
    count: int | None,
    *,
    message: str = "",
    error: bool = False,
    meta: dict[str, object] | None = None,
    override_bounds: bool = False,
    enforce_index: int | None = None,
    privileged: bool = False,
) -> JobReceipt:
    """Sets a group's count. If `count` is None, it only records the event, such as an error."""
    job = find_job(txn.state, namespace, job_id)
    current = txn.state.current(job)
    group = current.spec.group(group_name)
    if group is None:
        names = ", ".join(group.name for group in current.spec.groups)
        raise Refused(f'job "{job_id}" has no group "{group_name}"; it has: {names}')
    if enforce_index is not None:
        _check_index(current, enforce_index)
    receipt = JobReceipt(job.key, "", txn.index, current.create_index)
    if count is not None:
        _check_admission(txn, current.spec, privileged)
        low, high = 0, 1 if current.spec.is_system_or_sysbatch else MAX_COUNT
        if group.scaling and not override_bounds:
            low, high = max(low, group.scaling.minimum), min(high, group.scaling.maximum)
        if not low <= count <= high:
            raise Refused(f'the count of group "{group_name}" must be {low} to {high}, not {count}')
        if count != group.count:
            if deployments.blocks_scaling(txn.state, job):
                # Nomad's autoscaler matches these words.
                raise Refused("job scaling blocked due to active deployment")
            spec = _with_counts(current.spec, {group_name: count})
            if count > group.count:  # a job that is over a new limit may still shrink
                _check_limits(txn, spec)
            job = add_version(txn, spec, stopped=current.stopped)
            deployments.keep_failed(txn, job, current)
            change = CountChange(txn.now, grew=count > group.count)
            job = txn.update(job, count_changes=job.count_changes | {group_name: change})
        receipt = _receipt(txn, job, "job-scaling")
    event = ScalingEvent(
        time=txn.now,
        previous=group.count,
        count=count,
        message=message,
        error=error,
        meta=meta or {},
        eval_id=receipt.eval_id,
    )
    events = (event, *job.scaling_events.get(group_name, ()))[:SCALING_EVENTS_KEPT]
    txn.update(job, scaling_events=job.scaling_events | {group_name: events})
    return receipt


def reevaluate(
    txn: Transaction, namespace: str, job_id: str, *, reschedule: bool = False
) -> JobReceipt:
    """Creates an evaluation of the job.

    With `reschedule`, failed allocations are replaced now, whatever their policy says.
    """
    job = find_job(txn.state, namespace, job_id)
    if txn.state.current(job).spec.is_parent:
        raise Refused("a periodic or parameterized job is not evaluated: only its children are")
    if reschedule:
        restored.release(txn, job)
    for alloc in list(txn.state.allocs_of_job(job.key)) if reschedule else ():
        failed = alloc.desired == "run" and alloc.status == "failed"
        if failed or (alloc.status in ("failed", "lost") and once.prevents_rerun(txn.state, alloc)):
            stop(txn, alloc, "an operator asked for it to be rescheduled", avoid_node=True)
    return _receipt(txn, job, "job-register")


def stop_allocation(
    txn: Transaction, alloc_id: str, *, skip_shutdown_delay: bool = False
) -> JobReceipt:
    alloc = txn.state.allocs.find(alloc_id)
    if alloc is None:
        raise NotFound("alloc not found")
    if alloc.desired == "run" or alloc.interrupted:
        stop(txn, alloc, "an operator stopped it", avoid_node=True)
    elif alloc.awaits_dependents:
        update_allocation(txn, alloc, keeps_reservation=False)
    if alloc.maybe_replaced:
        txn.update(alloc, maybe_replaced=False)
    if skip_shutdown_delay:
        update_allocation(txn, alloc, skip_shutdown_delay=True)
    if alloc.status == "unknown":  # an operator's stop ends the wait for its node
        update_allocation(txn, alloc, status="lost", ended_at=txn.now, services=())
    return _receipt(txn, txn.state.jobs[alloc.job], "alloc-stop")


def _receipt(txn: Transaction, job: JobRecord, trigger: str) -> JobReceipt:
    version = txn.state.current(job)
    eval_id = "" if version.spec.is_parent else evaluate(txn, job.key, trigger).id
    return JobReceipt(job.key, eval_id, txn.index, version.create_index)


def _find_version(state: State, job: JobRecord, number: int) -> JobVersion:
    history = state.history(job)
    for version in history:
        if version.number == number:
            return version
    kept = ", ".join(str(version.number) for version in history)
    raise NotFound(f'job "{job.id}" has no version {number}; it has: {kept}')


def _with_counts(spec: Job, counts: dict[str, int]) -> Job:
    groups = (replace(group, count=counts.get(group.name, group.count)) for group in spec.groups)
    return replace(spec, groups=tuple(groups))


def _check_admission(txn: Transaction, spec: Job, privileged: bool) -> None:
    if txn.state.scheduler.reject_job_registration and not privileged:
        raise Forbidden("the scheduler's reject_job_registration setting is on")
    if txn.state.namespaces.find(spec.namespace) is None:
        raise Refused(f'job "{spec.id}" is in namespace "{spec.namespace}", which does not exist')
    if spec.region != txn.settings.region:
        raise Refused(f'job "{spec.id}" is for region "{spec.region}", not "{txn.settings.region}"')


def _check_limits(txn: Transaction, spec: Job) -> None:
    highest, most = txn.settings.job_max_priority, txn.settings.job_max_count
    if spec.priority > highest:
        raise Refused(f"the priority {spec.priority} is above server.job_max_priority, {highest}")
    if 0 < most < (total := sum(group.count for group in spec.groups)):
        raise Refused(f"the job's total count, {total}, is above server.job_max_count, {most}")


def _check_index(current: JobVersion | None, expected: int) -> None:
    actual = current.create_index if current else 0
    if actual != expected:
        found = f"the job is at index {actual}" if current else "the job does not exist"
        # Nomad's clients match the opening words.
        raise Conflict(f"Enforcing job modify index {expected}: {found}")


def _check_same_kind(old: Job, new: Job) -> None:
    def kind(spec: Job) -> str:
        words = (
            "periodic " if spec.periodic else "",
            "parameterized " if spec.parameterized else "",
        )
        return "".join(words) + spec.type

    if kind(old) != kind(new):
        raise Refused(
            f'job "{new.id}" cannot change from {kind(old)} to {kind(new)}: purge it first'
        )
