"""The health of a job: that of its worst group or, for a parent, of its latest runs."""

import heapq
from collections.abc import Hashable
from typing import NamedTuple

from msgspec.structs import replace

from trimtab_server.scheduler.health.groups import judge_group
from trimtab_server.state.cluster import State
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.health import (
    HEALTH_STATUSES,
    GroupHealth,
    JobHealth,
    JobRun,
    Problem,
    RunOutcome,
)

RUNS_KEPT = 5
# How long a judgement that depends on the time is reused.
_REUSED_FOR = 2 * SECOND


class _Judged(NamedTuple):
    health: JobHealth
    inputs: Hashable
    expires: int | None


class HealthJudge:
    """Judges jobs when asked, and reuses a judgement until something that it read has changed.

    It does no work at a commit, so health costs nothing while nobody looks.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._judged: dict[int, _Judged] = {}

    def of(self, job: JobRecord, now: int) -> JobHealth:
        state = self._state
        version = state.current(job)
        blank = JobHealth(
            namespace=job.namespace,
            job_id=job.id,
            parent_id=version.spec.parent_id,
            status="stopped",
        )
        if version.spec.is_parent:
            return self._of_parent(job, blank, now)
        if version.stopped:
            groups = (GroupHealth(name=name, status="stopped") for name in version.profiles)
            return replace(blank, groups=tuple(groups))
        inputs, known = self._inputs(job), self._judged.get(job.key)
        if known and known.inputs == inputs and (known.expires is None or now < known.expires):
            return known.health
        judged = [judge_group(state, job, profile, now) for profile in version.profiles.values()]
        judged.sort(key=lambda each: (severity(each.health.status), not each.problems))
        worst = judged[0].health
        several = len(judged) > 1 and worst.cause
        health = replace(
            blank,
            status=worst.status,
            cause=f'group "{worst.name}": {worst.cause}' if several else worst.cause,
            healthy=sum(each.health.healthy for each in judged),
            complete=sum(each.health.complete for each in judged),
            wanted=sum(each.health.wanted for each in judged),
            groups=tuple(each.health for each in judged),
            problems=tuple(problem for each in judged for problem in each.problems),
        )
        if len(self._judged) > 2 * len(state.jobs):
            self._judged = {key: each for key, each in self._judged.items() if key in state.jobs}
        expires = now + _REUSED_FOR if any(each.depends_on_time for each in judged) else None
        self._judged[job.key] = _Judged(health, inputs, expires)
        return health

    def run_of(self, child: JobRecord, now: int) -> JobRun:
        """How a run of a periodic or parameterized job has ended, or stands now."""
        health, outcome = self.of(child, now), _outcome(self._state, child)
        if outcome is None:
            outcome = "complete" if health.status == "complete" or not health.problems else "failed"
        return JobRun(
            id=child.id,
            outcome=outcome,
            launched=self._state.history(child)[-1].submit_time,
            ended=child.status_since if child.status == "dead" else 0,
            cause=health.cause if health.problems else "",
        )

    def latest_runs(self, parent: JobRecord, now: int, limit: int) -> list[JobRun]:
        """Newest first, including the collected ones that the parent remembers."""
        latest = heapq.nlargest(limit, self._children(parent), key=lambda child: child.key)
        runs = (self.run_of(child, now) for child in latest)
        return _newest_first([*runs, *parent.past_runs])[:limit]

    def _children(self, parent: JobRecord) -> list[JobRecord]:
        return [child for child in self._state.jobs.of(parent.key).values() if not child.purged]

    def _inputs(self, job: JobRecord) -> Hashable:
        state = self._state
        deployment = state.deployments.latest(job.key)
        return (
            job.modify_index,
            deployment and deployment.modify_index,
            *((next(iter(allocs)), allocs.revision) for allocs in state.groups(job.key).values()),
            state.cached("down nodes", lambda: hash((*sorted(state.down), state.scheduler))),
        )

    def _of_parent(self, job: JobRecord, blank: JobHealth, now: int) -> JobHealth:
        state = self._state
        children = self._children(job)
        latest = heapq.nlargest(RUNS_KEPT, children, key=lambda child: child.key)
        # Queued runs may be many, and must not hide how the last one ended.
        ended = (child for child in children if child.status == "dead")
        last = max(ended, key=lambda child: (child.status_since, child.key), default=None)
        if last and last not in latest:
            latest.append(last)
        runs = _newest_first([*(self.run_of(child, now) for child in latest), *job.past_runs])
        finished = (run for run in runs if run.outcome in ("complete", "failed"))
        final = max(finished, key=lambda run: run.ended, default=None)
        runs = [run for number, run in enumerate(runs) if number < RUNS_KEPT or run is final]
        health = replace(blank, runs=tuple(runs))
        if state.current(job).stopped:
            return health
        if final and final.outcome == "failed":
            child = state.job(job.namespace, final.id)
            example = self.of(child, now).problems[0] if child else Problem(kind="run", cause="")
            cause = f"its last run, {final.id}, failed: {final.cause}"
            problem = replace(
                example,
                cause=cause,
                status="degraded",
                namespace=job.namespace,
                job_id=job.id,
                group="",
                healthy=0,
                wanted=0,
                count=1,
                since=final.ended,
            )
            return replace(health, status="degraded", cause=cause, problems=(problem,))
        if held_up := next((run for run in runs if not run.ended and run.cause), None):
            child = state.job(job.namespace, held_up.id)
            waits = child is not None and self.of(child, now).status == "waiting"
            cause = f"its run {held_up.id}: {held_up.cause}"
            return replace(health, status="waiting" if waits else "degraded", cause=cause)
        return replace(health, status="healthy")


def severity(status: str) -> int:
    """Sorts the worst status first."""
    return HEALTH_STATUSES.index(status)


def remember_run(txn: Transaction, child: JobRecord) -> None:
    """Before a run is collected, notes in its parent how it ended."""
    parent = txn.state.jobs.get(child.parent)
    if parent is None or child.purged or txn.state.current(child).stopped:
        return
    run = HealthJudge(txn.state).run_of(child, txn.now)
    runs = tuple(_newest_first([*parent.past_runs, run])[:RUNS_KEPT])
    if runs != parent.past_runs:
        txn.update(parent, past_runs=runs)


def _outcome(state: State, child: JobRecord) -> RunOutcome | None:
    """None for a run that has ended by itself, since its health then says how."""
    if state.current(child).stopped:
        return "stopped"
    if child.status == "dead":
        return None
    return "running" if child.status == "running" else "waiting"


def _newest_first(runs: list[JobRun]) -> list[JobRun]:
    return sorted({run.id: run for run in runs}.values(), key=lambda run: -run.launched)
