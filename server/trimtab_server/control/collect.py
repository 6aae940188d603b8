"""Garbage collection: records that have been finished for longer than they are kept."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from trimtab_server.control import acl, nodes
from trimtab_server.control.writer import Writer
from trimtab_server.scheduler.placement.move_policy import LONGEST_BACKOFF, backoff_ends
from trimtab_server.scheduler.reconcile.retention import spent_allocations, trim_versions
from trimtab_server.state.changes import add_version
from trimtab_server.state.cluster import State
from trimtab_server.state.draft import Draft
from trimtab_server.state.errors import Unavailable
from trimtab_server.state.record import Record
from trimtab_server.state.records.job import JobRecord
from trimtab_shared.model.base import MINUTE

INTERVAL_SECONDS = 60.0
# One command looks at so many jobs or nodes, and ends early once it has made so many changes.
KEYS_PER_COMMAND = 200
CHANGES_PER_COMMAND = 300
# A purged job's last evaluation stays for long enough that whoever purged it can follow it.
PURGED_KEPT = MINUTE

# Takes the key of a job or node, and `force`. Returns False if the next command must go on with it.
_Collector = Callable[[Draft, int, bool], bool]


async def collect_periodically(writer: Writer) -> None:
    while True:
        await asyncio.sleep(INTERVAL_SECONDS)
        try:
            await collect(writer)
        except Unavailable:
            continue


async def collect(writer: Writer, *, force: bool = False) -> None:
    """With `force`, age does not matter. It works in pieces, so that other commands get a turn."""
    await writer.submit(acl.collect_tokens, force)
    await _in_pieces(writer, _collect_node, await writer.submit(_down_nodes), force)
    await _in_pieces(writer, _collect_job, await writer.submit(_children_first), force)


def _down_nodes(draft: Draft) -> list[int]:
    return sorted(draft.state.down)


def _children_first(draft: Draft) -> list[int]:
    return sorted(draft.state.jobs, reverse=True)


async def _in_pieces(writer: Writer, collector: _Collector, keys: list[int], force: bool) -> None:
    done = 0
    while piece := keys[done : done + KEYS_PER_COMMAND]:
        done += await writer.submit(_collect_piece, collector, piece, force)


def _collect_piece(draft: Draft, collector: _Collector, keys: Sequence[int], force: bool) -> int:
    """Returns how many of the keys it is done with."""
    limit = len(draft.steps) + CHANGES_PER_COMMAND
    for done, key in enumerate(keys):
        if len(draft.steps) >= limit or not collector(draft, key, force):
            return done
    return len(keys)


def _collect_node(draft: Draft, key: int, force: bool) -> bool:
    state = draft.state
    if key in state.down:
        node = state.nodes[key]
        old = force or draft.now - node.status_since > draft.settings.retention.node
        # Finished batch work, and data that is waited for, keep their node.
        if old and not any(_still_matters(draft, alloc) for alloc in state.allocs.of(key)):
            nodes.forget(draft, node.id)
    return True


def _still_matters(draft: Draft, key: int) -> bool:
    alloc = draft.state.allocs[key]
    return not alloc.gone or nodes.is_finished_work(draft.state, alloc)


def _collect_job(draft: Draft, key: int, force: bool) -> bool:
    job = draft.state.jobs.get(key)
    if job is None:
        return True
    if _is_finished(draft, job, force):
        return _delete_job(draft, job)
    if not _delete_some(draft, _old_history(draft, job, force)):
        return False
    trim_versions(draft, job)
    return True


def _is_finished(draft: Draft, job: JobRecord, force: bool) -> bool:
    """`status` is from the scheduler's last look, and its next may be some commits away."""
    state = draft.state
    version = state.current(job)
    kept = PURGED_KEPT if job.purged else draft.settings.retention.job
    return (
        job.status == "dead"
        # A periodic or parameterized job is started again without an evaluation.
        and (version.stopped or (version.spec.runs_to_completion and not version.spec.is_template))
        and (force or draft.now - max(job.status_since, version.submit_time) > kept)
        and not has_work_left(state, job)
    )


def has_work_left(state: State, job: JobRecord) -> bool:
    """Whether it waits to be scheduled, or has an allocation that is not gone."""
    return any(each.status == "pending" for each in state.evals.of(job.key).values()) or any(
        group.tally["pending"] or group.tally["running"] or group.tally["unknown"]
        for group in state.groups(job.key).values()
    )


def _delete_job(draft: Draft, job: JobRecord) -> bool:
    """Returns whether it is gone. A large one takes several commands."""
    state, version = draft.state, draft.state.current(job)
    if sum(map(len, state.groups(job.key).values())) > CHANGES_PER_COMMAND:
        if not version.stopped:
            # Or the scheduler would run again the work whose record is deleted.
            add_version(draft, version.spec, stopped=True, submission=version.submission)
            draft.update(job, purged=True)
        _delete_some(draft, state.allocs_of_job(job.key))
        return False
    for alloc in list(state.allocs_of_job(job.key)):
        draft.delete(alloc)
    for table in (
        state.moves,
        state.claims,
        state.backoffs,
        state.evals,
        state.deployments,
        state.versions,
    ):
        for record in list(table.of(job.key).values()):
            draft.delete(record)
    draft.delete(job)
    return True


def _delete_some(draft: Draft, records: Iterable[Record]) -> bool:
    """Returns whether that was all of them."""
    some = list(islice(records, CHANGES_PER_COMMAND))
    for record in some:
        draft.delete(record)
    return len(some) < CHANGES_PER_COMMAND


def _old_history(draft: Draft, job: JobRecord, force: bool) -> Iterator[Record]:
    state, retention = draft.state, draft.settings.retention

    def is_old(time: int, kept: int) -> bool:
        return force or draft.now - time > kept

    for name, group in state.groups(job.key).items():
        if group.tally["complete"] or group.tally["failed"] or group.tally["lost"]:
            for alloc in spent_allocations(state, job.key, name):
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
        if draft.now - backoff_ends(backoff) > LONGEST_BACKOFF:
            yield backoff
