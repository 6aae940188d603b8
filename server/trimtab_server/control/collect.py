"""Garbage collection: records that have been finished for longer than they are kept."""

import asyncio
from collections.abc import Sequence

from trimtab_server.control import acl, nodes
from trimtab_server.control.writer import Writer
from trimtab_server.scheduler.history import spent_allocations, trim_versions
from trimtab_server.scheduler.mobility import LONGEST_BACKOFF, backoff_ends
from trimtab_server.state.draft import Draft
from trimtab_server.state.errors import Unavailable
from trimtab_server.state.records.job import JobRecord
from trimtab_shared.model.base import MINUTE

INTERVAL_SECONDS = 60.0
JOBS_PER_COMMAND = 200
# A purged job's last evaluation stays for long enough that whoever purged it can follow it.
PURGED_KEPT = MINUTE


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
    jobs = await writer.submit(_collect_nodes, force)
    for start in range(0, len(jobs), JOBS_PER_COMMAND):
        await writer.submit(_collect_jobs, jobs[start : start + JOBS_PER_COMMAND], force)


def _collect_nodes(draft: Draft, force: bool) -> list[int]:
    """Returns the jobs, children before their parents."""
    state = draft.state
    for node in [state.nodes[key] for key in sorted(state.down)]:
        old = force or draft.now - node.status_since > draft.settings.retention.node
        # Finished batch work, and data that is waited for, keep their node.
        if old and not any(_still_matters(draft, key) for key in state.allocs.of(node.key)):
            nodes.forget(draft, node.id)
    return sorted(state.jobs, reverse=True)


def _still_matters(draft: Draft, key: int) -> bool:
    alloc = draft.state.allocs[key]
    return not alloc.gone or nodes.is_finished_work(draft.state, alloc)


def _collect_jobs(draft: Draft, keys: Sequence[int], force: bool) -> None:
    for key in keys:
        job = draft.state.jobs.get(key)
        if job is not None and _is_finished(draft, job, force):
            _delete_job(draft, job)
        elif job is not None:
            _collect_history(draft, job, force)


def _is_finished(draft: Draft, job: JobRecord, force: bool) -> bool:
    state = draft.state
    version = state.current(job)
    kept = PURGED_KEPT if job.purged else draft.settings.retention.job
    return (
        job.status == "dead"
        and (version.stopped or version.spec.runs_to_completion)
        and (force or draft.now - max(job.status_since, version.submit_time) > kept)
        and all(alloc.gone for alloc in state.allocs_of_job(job.key))
    )


def _delete_job(draft: Draft, job: JobRecord) -> None:
    state = draft.state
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


def _collect_history(draft: Draft, job: JobRecord, force: bool) -> None:
    state, retention = draft.state, draft.settings.retention

    def is_old(time: int, kept: int) -> bool:
        return force or draft.now - time > kept

    for name, copies in list(state.groups(job.key).items()):
        if copies.tally["complete"] or copies.tally["failed"] or copies.tally["lost"]:
            for alloc in spent_allocations(state, job.key, name):
                if is_old(alloc.modify_time, retention.evaluation):
                    draft.delete(alloc)
    for evaluation in list(state.evals.of(job.key).values()):
        if evaluation.status == "complete" and is_old(evaluation.modify_time, retention.evaluation):
            draft.delete(evaluation)
    # The latest deployment stays: it says whether the current version may be rolled out.
    for _, deployment in sorted(state.deployments.of(job.key).items())[:-1]:
        if is_old(deployment.modify_time, retention.deployment):
            draft.delete(deployment)
    for backoff in list(state.backoffs.of(job.key).values()):
        if draft.now - backoff_ends(backoff) > LONGEST_BACKOFF:
            draft.delete(backoff)
    trim_versions(draft, job)
