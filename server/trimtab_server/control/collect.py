"""Garbage collection: records that have been finished for longer than they are kept."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from trimtab_server.control import acl, nodes
from trimtab_server.control.writer import Writer
from trimtab_server.scheduler.health.jobs import remember_run
from trimtab_server.scheduler.placement.move_policy import LONGEST_BACKOFF, backoff_ends
from trimtab_server.scheduler.reconcile import once
from trimtab_server.scheduler.reconcile.claims import end_claims_of_job
from trimtab_server.scheduler.reconcile.retention import collectable_allocations, trim_versions
from trimtab_server.state.changes import add_version, delete_record
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Unavailable
from trimtab_server.state.record import Record
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.base import MINUTE

INTERVAL_SECONDS = 60.0
# A collection reads every job, so each job lengthens the interval by this much. That keeps its
# share of the server's time constant.
SECONDS_PER_JOB = 0.02
# One command checks this many jobs or nodes, and ends early after this many changes.
KEYS_PER_COMMAND = 200
CHANGES_PER_COMMAND = 300
# A purged job's last evaluation stays for long enough that whoever purged it can follow it.
PURGED_KEPT = MINUTE

# Takes the key of a job or node, and `force`. Returns False if the next command must go on with it.
_Collector = Callable[[Transaction, int, bool], bool]


async def collect_periodically(state: State, writer: Writer) -> None:
    while True:
        await asyncio.sleep(INTERVAL_SECONDS)
        await asyncio.sleep(len(state.jobs) * SECONDS_PER_JOB)
        try:
            await collect(writer)
        except Unavailable:
            continue


async def collect(writer: Writer, *, force: bool = False) -> None:
    """Deletes old records, in several commands so that others can run. `force` ignores age."""
    await writer.submit(acl.collect_tokens, force)
    await _in_pieces(writer, _collect_node, await writer.submit(_down_nodes), force)
    await _in_pieces(writer, _collect_job, await writer.submit(_children_first), force)


def _down_nodes(txn: Transaction) -> list[int]:
    return sorted(txn.state.down)


def _children_first(txn: Transaction) -> list[int]:
    return sorted(txn.state.jobs, reverse=True)


async def _in_pieces(writer: Writer, collector: _Collector, keys: list[int], force: bool) -> None:
    done = 0
    while piece := keys[done : done + KEYS_PER_COMMAND]:
        done += await writer.submit(_collect_piece, collector, piece, force)


def _collect_piece(
    txn: Transaction, collector: _Collector, keys: Sequence[int], force: bool
) -> int:
    """Collects for `keys` until the limit on changes. Returns how many keys it finished."""
    limit = len(txn.steps) + CHANGES_PER_COMMAND
    for done, key in enumerate(keys):
        if len(txn.steps) >= limit or not collector(txn, key, force):
            return done
    return len(keys)


def _collect_node(txn: Transaction, key: int, force: bool) -> bool:
    state = txn.state
    if key in state.down:
        node = state.nodes[key]
        old = force or txn.now - node.status_since > txn.settings.retention.node
        # Keep a node that has finished batch work, or data that an allocation waits for.
        unclaimed = old and not state.claims.on_node(key)
        if unclaimed and not any(_must_be_kept(txn, alloc) for alloc in state.allocs.of(key)):
            nodes.forget(txn, node.id)
    return True


def _must_be_kept(txn: Transaction, key: int) -> bool:
    """Whether the record of this allocation must be kept, and its down node with it."""
    alloc = txn.state.allocs[key]
    # Sysbatch work can only run again on the same node, so it does not keep one that has left.
    cannot_run_again = (
        txn.state.nodes[alloc.node].left and txn.state.profile(alloc).spec.type == "sysbatch"
    )
    return not alloc.gone or (not cannot_run_again and once.prevents_rerun(txn.state, alloc))


def _collect_job(txn: Transaction, key: int, force: bool) -> bool:
    job = txn.state.jobs.get(key)
    if job is None:
        return True
    if _is_finished(txn, job, force):
        if txn.state.current(job).spec.parent_id:  # its ID is never used again
            remember_run(txn, job)
            end_claims_of_job(txn, job)
        if not txn.state.claims.of(key):
            return _delete_job(txn, job)
        _hide(txn, job)
    if not _delete_some(txn, _old_history(txn, job, force)):
        return False
    trim_versions(txn, txn.state.jobs[key])
    return True


def _is_finished(txn: Transaction, job: JobRecord, force: bool) -> bool:
    """Whether the job can be deleted. Its `status` alone may be several commits out of date."""
    state = txn.state
    version = state.current(job)
    kept = PURGED_KEPT if job.purged else txn.settings.retention.job
    return (
        job.status == "dead"
        # A periodic or parameterized job is started again without an evaluation.
        and (version.stopped or (version.spec.runs_to_completion and not version.spec.is_parent))
        and (force or txn.now - max(job.status_since, version.submit_time) > kept)
        and not has_work_left(state, job)
        and (job.purged or not any(each.tag for each in state.history(job)))
        # If it is submitted again, `prohibit_overlap` and idempotency tokens must find its runs.
        and not state.jobs.of(job.key)
    )


def has_work_left(state: State, job: JobRecord) -> bool:
    """Whether the job waits to be scheduled, or has an allocation that is not gone."""
    return any(each.status == "pending" for each in state.evals.of(job.key).values()) or any(
        group.tally["pending"] or group.tally["running"] or group.tally["unknown"]
        for group in state.groups(job.key).values()
    )


def _delete_job(txn: Transaction, job: JobRecord) -> bool:
    """Deletes a job, and returns whether that is finished. A large one takes several commands."""
    state = txn.state
    if sum(map(len, state.groups(job.key).values())) > CHANGES_PER_COMMAND:
        _hide(txn, job)
        _delete_some(txn, state.allocs_of_job(job.key))
        return False
    for alloc in list(state.allocs_of_job(job.key)):
        delete_record(txn, alloc)
    for table in (
        state.moves,
        state.holds,
        state.backoffs,
        state.use_summaries,
        state.evals,
        state.deployments,
        state.versions,
    ):
        for record in list(table.of(job.key).values()):
            txn.delete(record)
    txn.delete(job)
    return True


def _hide(txn: Transaction, job: JobRecord) -> None:
    """Make a job look deleted, while its claims or the last of its records remain."""
    version = txn.state.current(job)
    if not version.stopped:
        # Otherwise the scheduler would rerun the allocations whose records are deleted.
        add_version(txn, version.spec, stopped=True, submission=version.submission)
    if not job.purged:
        txn.update(job, purged=True)


def _delete_some(txn: Transaction, records: Iterable[Record]) -> bool:
    """Deletes a bounded number of the records. Returns whether that was all of them."""
    some = list(islice(records, CHANGES_PER_COMMAND))
    for record in some:
        delete_record(txn, record)
    return len(some) < CHANGES_PER_COMMAND


def _old_history(txn: Transaction, job: JobRecord, force: bool) -> Iterator[Record]:
    state, retention = txn.state, txn.settings.retention

    def is_old(time: int, kept: int) -> bool:
        return force or txn.now - time > kept

    for name, group in state.groups(job.key).items():
        if group.tally["complete"] or group.tally["failed"] or group.tally["lost"]:
            for alloc in collectable_allocations(state, job.key, name):
                if is_old(alloc.modify_time, retention.evaluation):
                    yield alloc
    for evaluation in state.evals.of(job.key).values():
        if evaluation.status == "complete" and is_old(evaluation.modify_time, retention.evaluation):
            yield evaluation
    # The latest deployment stays: it says whether the current version may be rolled out.
    for _, deployment in sorted(state.deployments.of(job.key).items())[:-1]:
        if is_old(deployment.modify_time, retention.deployment):
            yield deployment
    for backoff in state.backoffs.of(job.key).values():
        if txn.now - backoff_ends(backoff) > LONGEST_BACKOFF:
            yield backoff
