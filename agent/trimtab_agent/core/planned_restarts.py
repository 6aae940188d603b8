"""Restarts for a changed template or secret, which wait for their turn in the group.

A task asks with `TaskContext.request_restart`. The allocation reports that it wants a restart, the
server answers with a new `Assignment.restart_grant`, and the allocation reports when it is healthy
again. Each side only compares states, so either may restart or miss a message.
"""

import asyncio
from collections.abc import Mapping

from msgspec.structs import replace

from trimtab_agent.core.context import AllocContext
from trimtab_agent.core.services import Services
from trimtab_agent.core.task import TaskContext
from trimtab_shared.model.allocation import HealthRule, RestartStatus, ServiceRead
from trimtab_shared.model.base import MINUTE, SECOND
from trimtab_shared.model.policy import MigratePolicy

# How long the server must be away before a waiting restart goes ahead without it. This is longer
# than a server's restart or a takeover, so the budget holds through those.
FALLBACK_AFTER = MINUTE
# A system job's allocations all have index 0, so each draws one of this many turns.
_SYSTEM_TURNS = 10

_POLICY = MigratePolicy()
_DEFAULT_RULE = HealthRule(
    0, _POLICY.health_check, _POLICY.min_healthy_time, _POLICY.healthy_deadline
)


class PlannedRestarts:
    """The planned restarts of one allocation.

    The caller must run both `restart_when_due` and `watch_health` until the allocation ends.
    """

    def __init__(
        self, alloc: AllocContext, tasks: Mapping[str, TaskContext], services: Services
    ) -> None:
        self._alloc = alloc
        self._tasks = [task for task in tasks.values() if task.hook != "poststop"]
        self._services = services

    def status(self) -> RestartStatus | None:
        status = self._status
        if not status.state and self._outdated():
            return replace(status, state="wanted")
        return status if status.state or status.grant else None

    def reads(self) -> tuple[ServiceRead, ...]:
        return tuple(read for task in self._tasks if not task.dead for read in task.record.reads)

    def description(self) -> str:
        """Describe a restart that is wanted, under way or failed. Return "" if there is none."""
        status = self.status()
        return _DESCRIPTIONS[status.state] if status else ""

    async def restart_when_due(self) -> None:
        while True:
            await self._alloc.changes.until(lambda: self._has_new_grant() or self._is_due())
            self._restart(self._outdated() if self._is_due() else [])

    def schedule_fallback(self) -> asyncio.Handle | None:
        """Have a waiting restart go ahead without a grant. Cancel that when the server is back."""
        waits = any(task.record.restart_wanted for task in self._tasks)
        if not waits or self._alloc.spec.assignment.restart_halted:
            return None
        delay = FALLBACK_AFTER + self._staggered_splay()
        return asyncio.get_running_loop().call_later(delay / SECOND, self._fall_back)

    def _staggered_splay(self) -> float:
        """A random part of `splay`, after a turn for each lower index of the group.

        Every agent loses the server at the same moment, and `splay` alone is usually shorter than a
        restart, so the whole group would be out of service at once.
        """
        spec, random = self._alloc.spec, self._alloc.runtime.random
        group, rule = spec.group, spec.assignment.health or _DEFAULT_RULE
        templates = [each for task in group.tasks for each in task.templates]
        splay = max((t.splay for t in templates if t.change_mode == "restart"), default=0)
        if spec.job.runs_to_completion:
            return random.uniform(0, splay)
        if spec.job.is_system_or_sysbatch:
            turn = random.randrange(_SYSTEM_TURNS)
        else:
            at_once = min(group.update.max_parallel if group.update else 1, group.count - 1)
            turn = spec.assignment.index // max(at_once, 1)
        shutdown = max(task.shutdown_delay for task in group.tasks) + (group.shutdown_delay or 0)
        healthy = max(rule.min_healthy_time, _DEFAULT_RULE.min_healthy_time)
        return turn * (splay + shutdown + healthy) + random.uniform(0, splay)

    def _fall_back(self) -> None:
        if outdated := self._outdated():
            self._restart(outdated)

    def _restart(self, outdated: list[TaskContext]) -> None:
        status = replace(self._status, grant=self._alloc.spec.assignment.restart_grant or 0)
        if outdated and self._is_in_service() and not status.state:
            status = replace(status, state="restarting", services=self._services.instances())
        for task in outdated:
            task.restart(task.record.restart_wanted)
        self._alloc.update(restart=status)

    async def watch_health(self) -> None:
        while True:
            await self._alloc.changes.until(lambda: bool(self._status.state))
            rule = self._alloc.spec.assignment.health or _DEFAULT_RULE
            deadline = rule.healthy_deadline if self._status.state == "restarting" else 0
            try:
                async with asyncio.timeout(deadline / SECOND or None):
                    await self._until_healthy(rule)
            except TimeoutError:
                self._alloc.update(restart=RestartStatus("failed", self._status.grant))
                for task in self._tasks:
                    if not task.dead:
                        task.event("Alloc Unhealthy", _DESCRIPTIONS["failed"])
            else:
                self._alloc.update(restart=RestartStatus("", self._status.grant))

    async def _until_healthy(self, rule: HealthRule) -> None:
        def is_healthy() -> bool:
            blocked = rule.source == "checks" and self._services.blocking_health()
            return self._tasks_are_up() and not blocked

        await self._alloc.changes.steady(is_healthy, rule.min_healthy_time)

    @property
    def _status(self) -> RestartStatus:
        return self._alloc.record.restart

    def _outdated(self) -> list[TaskContext]:
        if self._alloc.record.stopping:
            return []
        return [task for task in self._tasks if task.serving and task.record.restart_wanted]

    def _has_new_grant(self) -> bool:
        return (self._alloc.spec.assignment.restart_grant or 0) != self._status.grant

    def _is_due(self) -> bool:
        if not self._outdated():
            return False
        granted = self._has_new_grant() and bool(self._alloc.spec.assignment.restart_grant)
        return granted or not self._is_in_service()

    def _tasks_are_up(self) -> bool:
        return all(task.serving or task.succeeded for task in self._tasks)

    def _is_in_service(self) -> bool:
        """Whether the allocation is serving, so that a restart would disrupt its group."""
        services = self._services
        return bool(services.instances()) or (self._tasks_are_up() and services.all_pass)


_DESCRIPTIONS = {
    "": "",
    "wanted": "Tasks are running, and wait for their turn to restart",
    "restarting": "Restarting for a changed template or secret",
    "failed": "Not healthy after a restart for a changed template or secret, "
    "so the rest of its group is not restarted",
}
