"""Runs the jobs' scaling policies. Each has its own task, so a slow query delays no other."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from trimtab_server.control.loops import keep_running
from trimtab_server.control.scaling.commands import apply_decision, record_error
from trimtab_server.control.scaling.group_survey import survey
from trimtab_server.control.scaling.prometheus import PrometheusSource
from trimtab_server.control.use.measured import MeasuredUse
from trimtab_server.control.world import World
from trimtab_server.control.writer import Writer
from trimtab_server.scheduler.scaling.decide import Reading, decide, propose, stabilization_window
from trimtab_server.scheduler.scaling.policies import policies_to_run
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Refused, Unavailable
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.transaction import ChangeSet
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.scaling import AutoscalingPolicy
from trimtab_shared.model.settings import ControlSettings

JOBS_PER_TURN = 50
NOT_EVALUATED = "it has not been evaluated yet"


@dataclass
class _Followed:
    """A policy that is being run. None of this outlives the server: cooldowns are in the state."""

    job: int
    group: str
    policy: AutoscalingPolicy
    task: asyncio.Task[None] = field(init=False)
    status: str = NOT_EVALUATED
    is_failing: bool = False
    proposals: deque[tuple[int, int]] = field(default_factory=deque)  # monotonic time and count

    def recent_highest(self, time: int, count: int) -> int:
        """Adds a proposed count, and returns the highest in the stabilization window."""
        start = time - stabilization_window(self.policy)
        if not self.proposals and start < time:  # what came before is unknown, so it may be high
            self.proposals.append((time, self.policy.maximum))
        self.proposals.append((time, count))
        while self.proposals[0][0] < start:
            self.proposals.popleft()
        return max(count for _, count in self.proposals)


class GroupAutoscaler:
    def __init__(
        self,
        state: State,
        writer: Writer,
        world: World,
        use: MeasuredUse,
        settings: Callable[[], ControlSettings],
    ) -> None:
        self._state = state
        self._writer = writer
        self._world = world
        self._use = use
        self._settings = settings
        self._prometheus = PrometheusSource()
        self._followed: dict[int, dict[str, _Followed]] = {}  # by job and group
        self._changed_jobs: set[int] = set()
        self._has_changes = asyncio.Event()
        self._turn = asyncio.Lock()

    def status(self, job: int, group: str) -> str:
        """The outcome of the latest evaluation of the group's policy."""
        followed = self._followed.get(job, {}).get(group)
        return followed.status if followed else NOT_EVALUATED

    def reload(self) -> None:
        """Reads every job's policies again, since the config decides which of them can run."""
        self._changed_jobs.update(self._state.jobs)
        self._has_changes.set()

    async def run(self) -> None:
        unsubscribe = self._writer.subscribe(self._on_commit)
        self.reload()
        try:
            async with asyncio.TaskGroup() as tasks:
                while await self._has_changes.wait():
                    for _ in range(min(len(self._changed_jobs), JOBS_PER_TURN)):
                        self._update_job(self._changed_jobs.pop(), tasks)
                    if not self._changed_jobs:
                        self._has_changes.clear()
                    await asyncio.sleep(0)
        finally:
            unsubscribe()
            self._followed.clear()
            await self._prometheus.close()

    def _on_commit(self, change_set: ChangeSet) -> None:
        for old, new in change_set.changes:
            if isinstance(job := new or old, JobRecord):
                is_known = new and isinstance(old, JobRecord) and old.version == job.version
                if not is_known and (job.key in self._followed or self._has_scaling(job.key)):
                    self._changed_jobs.add(job.key)
                    self._has_changes.set()

    def _has_scaling(self, key: int) -> bool:
        job = self._state.jobs.get(key)
        return job is not None and any(g.scaling for g in self._state.current(job).spec.groups)

    def _policies_of(self, key: int) -> dict[str, AutoscalingPolicy]:
        if (job := self._state.jobs.get(key)) is None or self._state.current(job).stopped:
            return {}
        return policies_to_run(self._settings().autoscaler, self._state.current(job).spec)

    def _update_job(self, key: int, tasks: asyncio.TaskGroup) -> None:
        """Starts and cancels tasks. A policy that has not changed keeps its own."""
        policies, kept = self._policies_of(key), {}
        for group, followed in self._followed.pop(key, {}).items():
            if policies.get(group) == followed.policy:
                kept[group] = followed
            else:
                followed.task.cancel()
        for group, policy in policies.items():
            if group not in kept:
                kept[group] = followed = _Followed(key, group, policy)
                loop = keep_running("scaling policy", partial(self._follow, followed))
                followed.task = tasks.create_task(loop)
        if kept:
            self._followed[key] = kept

    async def _follow(self, followed: _Followed) -> None:
        while True:
            await asyncio.sleep(followed.policy.evaluation_interval / SECOND)
            try:
                await self._evaluate(followed)
            except Unavailable as error:
                followed.status = str(error)

    async def _evaluate(self, followed: _Followed) -> None:
        key, name, policy = followed.job, followed.group, followed.policy
        queried = await self._query_prometheus(policy)
        async with self._turn:  # however many policies are due at once, other work gets its turns
            await asyncio.sleep(0)
            if key in self._changed_jobs and self._policies_of(key).get(name) != policy:
                return  # this task is about to be cancelled
            job = self._state.jobs[key]
            group = self._state.current(job).profiles[name].group
            found = await survey(self._state, self._use, job, group)
        readings = [
            found.read(check.query) if check.source == "nomad-apm" else queried.get(i, Reading())
            for i, check in enumerate(policy.checks)
        ]
        proposal = propose(policy, found.facts, readings)
        highest = followed.recent_highest(self._world.monotonic(), proposal.count)
        last_change = job.count_changes.get(name)
        decision = decide(policy, group.count, proposal, highest, last_change, self._world.now())
        followed.status = decision.reason
        errors = [
            f'check "{policy.checks[index].name}" lacks data: {reading.missing}'
            for index, reading in queried.items()
            if reading.missing
        ]
        if decision.count != group.count:
            try:
                await self._writer.submit(apply_decision, key, job.version, name, decision)
            except Refused as error:
                followed.status = f"cannot scale to {decision.count}: {error}"
                errors.append(followed.status)
        # Only the start of a failure is recorded, so that it does not push out other events.
        if errors and not followed.is_failing:
            await self._writer.submit(record_error, key, name, errors[0])
        followed.is_failing = bool(errors)

    async def _query_prometheus(self, policy: AutoscalingPolicy) -> dict[int, Reading]:
        """Returns the readings by the index of their check."""
        checks = {i: check for i, check in enumerate(policy.checks) if check.source == "prometheus"}
        if not checks:
            return {}
        async with self._turn:
            await asyncio.sleep(0)
        settings, now = self._settings().autoscaler.prometheus, self._world.now()
        reads = (self._prometheus.read(settings, check, now) for check in checks.values())
        return dict(zip(checks, await asyncio.gather(*reads), strict=True))
