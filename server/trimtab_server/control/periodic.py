"""Launches of periodic jobs."""

import asyncio
import logging
from contextlib import suppress

from msgspec.structs import replace

from trimtab_server.control.collect import has_work_left
from trimtab_server.control.jobs import JobReceipt, find_job
from trimtab_server.control.timers import NEVER, Timers
from trimtab_server.control.world import World
from trimtab_server.control.writer import Writer
from trimtab_server.state.changes import add_version, evaluate
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Refused, Unavailable
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.transaction import ChangeSet, Transaction
from trimtab_shared.cron import next_launch
from trimtab_shared.model.base import HOUR, MINUTE, SECOND
from trimtab_shared.model.job import Periodic

log = logging.getLogger(__name__)

# A clock that steps back by less than this repeats no launch. A longer step means that the clock
# was wrong before, and waiting for it to catch up would suspend the job's launches.
CLOCK_CORRECTION = 3 * HOUR
# Launches go by the wall clock, which may be stepped while we sleep.
LONGEST_SLEEP = 5 * SECOND
LAUNCHES_PER_COMMIT = 25
JOBS_PER_TURN = 2_000  # jobs checked in one pass of the event loop, in the search for periodic ones


async def launch_periodically(state: State, writer: Writer, world: World) -> None:
    timers, changed = Timers(), asyncio.Event()

    def on_commit(change_set: ChangeSet) -> None:
        for old, new in change_set.changes:
            if isinstance(new, JobRecord):
                known = isinstance(old, JobRecord) and old.version == new.version
                if not known and _schedule(state, new):
                    timers.set({new.key: 0})
                    changed.set()

    unsubscribe = writer.subscribe(on_commit)
    previous = NEVER
    try:
        while True:
            now = world.now()
            if now < previous:  # at the start, and after the clock has stepped back
                await _set_all_timers(state, timers)
            previous = now
            changed.clear()
            due = timers.take(now)
            for start in range(0, len(due), LAUNCHES_PER_COMMIT):
                keys = due[start : start + LAUNCHES_PER_COMMIT]
                checks = [writer.submit(launch_if_due, key) for key in keys]
                next_times = await asyncio.gather(*checks, return_exceptions=True)
                for key, next_time in zip(keys, next_times, strict=True):
                    if isinstance(next_time, BaseException):  # the writer has logged it
                        next_time = now + (SECOND if isinstance(next_time, Unavailable) else MINUTE)
                    timers.set({key: next_time})
            wait = timers.wait(world.now())
            with suppress(TimeoutError):
                sleep = None if wait == NEVER else min(wait, LONGEST_SLEEP) / SECOND
                await asyncio.wait_for(changed.wait(), sleep)
    finally:
        unsubscribe()


async def _set_all_timers(state: State, timers: Timers) -> None:
    keys = list(state.jobs)
    for start in range(0, len(keys), JOBS_PER_TURN):
        jobs = map(state.jobs.get, keys[start : start + JOBS_PER_TURN])
        timers.set({job.key: 0 for job in jobs if job and _schedule(state, job)})
        await asyncio.sleep(0)


def launch_if_due(txn: Transaction, key: int) -> int:
    """Launches the job if it is due: only once, however many launches were missed.

    Returns the time at which to check it again.
    """
    state = txn.state
    job = state.jobs.get(key)
    if job is None or (periodic := _schedule(state, job)) is None:
        return NEVER
    # Launches from before this version are not made up: the job was stopped, or had another
    # schedule.
    submitted = state.current(job).submit_time
    since = max(job.last_launch, submitted if submitted <= txn.now else 0)
    if not 0 < since <= txn.now + CLOCK_CORRECTION:
        since = txn.update(job, last_launch=txn.now).last_launch
    due = next_launch(periodic, since)
    if due is not None and due <= txn.now:
        if txn.awaits_agents:  # one may yet show that the store is older than this launch
            return txn.now + SECOND
        if periodic.prohibit_overlap and _has_live_child(state, job):
            log.info("periodic job %r skips a launch: an earlier one still runs", job.id)
        else:
            _launch(txn, job, due)
        txn.update(job, last_launch=txn.now)
        due = next_launch(periodic, txn.now)
    return min(due or NEVER, NEVER)


def force(txn: Transaction, namespace: str, job_id: str) -> JobReceipt:
    """Launch now, whatever `enabled` and `prohibit_overlap` say. The schedule is not affected."""
    job = find_job(txn.state, namespace, job_id)
    version = txn.state.current(job)
    if version.spec.periodic is None:
        raise Refused(f'job "{job_id}" is not periodic')
    if version.spec.parameterized and not version.spec.dispatched:
        raise Refused(f'job "{job_id}" is parameterized: dispatch it, and force the job it makes')
    if version.stopped:
        raise Refused(f'job "{job_id}" is stopped')
    return _launch(txn, job, txn.now)


def _schedule(state: State, job: JobRecord) -> Periodic | None:
    """The job's schedule, if that is in force."""
    version = state.current(job)
    spec = version.spec
    if spec.periodic is None or not spec.periodic.enabled or version.stopped or job.purged:
        return None
    return None if spec.parameterized and not spec.dispatched else spec.periodic


def _has_live_child(state: State, job: JobRecord) -> bool:
    """Whether an earlier launch still runs. After a restore, it may be known only as an orphan."""
    prefix = f"{job.id}/periodic-"
    return any(
        child.status != "dead" or has_work_left(state, child)
        for child in state.jobs.of(job.key).values()
    ) or any(each.name.startswith(prefix) for node in state.nodes.values() for each in node.orphans)


def skip_missed_launches(txn: Transaction) -> None:
    """Makes every periodic job count its next launch from now.

    This is for a restored state, which cannot say which launches have happened since it was saved.
    """
    for job in [job for job in txn.state.jobs.values() if _schedule(txn.state, job)]:
        txn.update(job, last_launch=txn.now)


def _launch(txn: Transaction, parent: JobRecord, time: int) -> JobReceipt:
    second = time // SECOND
    # A forced launch may fall in the same second as another.
    while txn.state.jobs.find((parent.namespace, child_id := f"{parent.id}/periodic-{second}")):
        second += 1
    spec = replace(
        txn.state.current(parent).spec,
        id=child_id,
        name=child_id,
        parent_id=parent.id,
        periodic=None,
        dispatch_idempotency_token="",
    )
    child = add_version(txn, spec)
    evaluation = evaluate(txn, child.key, "periodic-job")
    return JobReceipt(child.key, evaluation.id, txn.index, child.create_index)
