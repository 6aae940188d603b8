"""One allocation: the order of its tasks, its health and its status."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

import msgspec

from trimtab_agent.core.admission import Occupant
from trimtab_agent.core.changes import Interrupted, cancel
from trimtab_agent.core.context import AllocContext
from trimtab_agent.core.driver import TaskError
from trimtab_agent.core.records import AllocRecord, AllocSpec, Verdict
from trimtab_agent.core.runtime import Runtime
from trimtab_agent.core.services import Services
from trimtab_agent.core.task import TaskRunner
from trimtab_shared.model.allocation import AllocReport, HealthRule, Reservation
from trimtab_shared.model.base import SECOND

log = logging.getLogger(__name__)

# How long a system job without checks must run before it counts as up.
SYSTEM_SETTLE_TIME = SECOND


class AllocRunner:
    """The supervisor decides when it may start (`admit`) and stop (`release`)."""

    def __init__(self, record: AllocRecord, runtime: Runtime, listener: Callable[[], None]) -> None:
        self.context = AllocContext(record, runtime, self._on_change)
        self.tasks = {
            task.name: TaskRunner(task.name, self.context) for task in record.spec.group.tasks
        }
        self.services = Services(self.context, self.tasks)
        self.recovered = False
        # Until its driver says otherwise, a task that was running is taken to be running still.
        self.admitted = any(task.running for task in self.tasks.values())
        self._listener = listener
        self._released = False
        self._closing = False  # the poststop tasks' turn
        self._came_up = False
        self._held_for = ""
        self._lives: dict[str, asyncio.Task[None]] = {}

    @property
    def record(self) -> AllocRecord:
        return self.context.record

    @property
    def spec(self) -> AllocSpec:
        return self.context.spec

    @property
    def reservation(self) -> Reservation:
        return self.spec.reservation

    @property
    def ended(self) -> bool:
        return self.record.outcome is not None

    @property
    def awaits_admission(self) -> bool:
        """Not while it is still open whether a task that was found dead will start again."""
        in_doubt = any(task.found_dead for task in self.tasks.values())
        return not (self.admitted or in_doubt or self._is_over())

    def occupant(self) -> Occupant:
        return Occupant(
            reservation=self.reservation,
            system=self.spec.job.type == "system",
            admitted=self.admitted,
            leaving=self.record.leaving,
            settled=self._came_up or any(task.stalled for task in self.tasks.values()),
            inherits=self.spec.assignment.inherits,
        )

    def report(self) -> AllocReport | None:
        record = self.record
        running = any(task.running for task in self.tasks.values())
        if not (self.recovered or self.admitted or self.ended):
            return None  # its record may have been lost: only the drivers can say that nothing runs
        status: Literal["pending", "running"] = "running" if running else "pending"
        return AllocReport(
            id=self.spec.id,
            status=record.outcome or status,
            description=self._description(),
            ready=self._ready(),
            healthy=record.verdict.healthy if record.verdict else None,
            health_epoch=record.verdict.epoch if record.verdict else 0,
            services=self.services.instances(),
            tasks=msgspec.msgpack.encode({name: task.state for name, task in self.tasks.items()}),
            lacks_disk=bool(self.spec.assignment.inherits) and not record.prepared,
        )

    # Orders. Each returns at once; `run` carries it out.

    def update(self, spec: AllocSpec) -> None:
        if spec != self.spec:
            self.context.update(spec=spec)

    def hold(self, reason: str) -> None:
        if reason != self._held_for:
            self._held_for = reason
            self._tell_tasks("Task Setup", reason)

    def admit(self) -> None:
        self.admitted, self._held_for = True, ""
        self.context.changed()

    def stop(self, failure: str = "") -> None:
        if not self.record.leaving and not self.ended:
            self.context.update(leaving=True, failure=failure)

    def release(self) -> None:
        if not self._released:
            self._released = True
            self.context.changed()

    def restart_all(self) -> None:
        """Run every task again, those that have finished too, in their lifecycle's order."""
        tasks = [task for task in self.tasks.values() if task.hook != "poststop"]
        for task in tasks:
            task.has_started = task.has_started and task.state.state == "pending"
            task.restart("Every task was asked to restart")
        for task in tasks:
            if task.dead:
                task.revive()
                self._give_life(task)

    # Its life.

    async def run(self) -> None:
        """Returns when the allocation has ended. Cancelling it leaves the tasks running."""
        if self.ended:
            return
        self.services.refresh()
        helpers: list[asyncio.Task[None]] = []
        try:
            await self._recover()
            for task in self.tasks.values():
                if not task.dead:
                    self._give_life(task)
            helpers += map(asyncio.create_task, (self._judge_health(), self._come_up()))
            with suppress(Interrupted):
                await self.context.changes.unless(self._is_over, self._prepare())
            await self.context.changes.until(self._is_over)
            await self._wind_down()
            await asyncio.gather(*self._lives.values())
            if self.spec.network.mode == "bridge" and self.record.prepared:
                await self.context.runtime.sandboxes.remove(self.spec.id)
            self._end()
        finally:
            await cancel(*helpers, *self._lives.values())
            await self.services.close()

    async def _recover(self) -> None:
        tasks = list(self.tasks.values())
        is_new = not self.record.tasks
        if is_new:
            self._tell_tasks("Received", "The agent has received the task")
        for task in tasks:
            await task.recover()
        if is_new and any(task.has_started for task in self._with_hook("main")):
            # The records were lost but the tasks were not, so what precedes them has been done.
            for task in self._with_hook("prestart"):
                if not task.has_started and not task.sidecar:
                    task.take_as_finished()
        self.recovered = True
        self.admitted = any(task.has_process for task in tasks)
        self.context.update(prepared=self.record.prepared or any(t.has_started for t in tasks))

    async def _prepare(self) -> None:
        await self.context.changes.until(lambda: self.admitted)
        if self.record.prepared:
            return
        try:
            await self.context.runtime.workspace.create(
                self.spec, lambda note: self._tell_tasks("Task Setup", note)
            )
        except TaskError as error:
            for task in self.tasks.values():
                task.stop(error.event, str(error), fail=True)
        else:
            self.context.update(prepared=True)

    def _give_life(self, task: TaskRunner) -> None:
        async def live(earlier: asyncio.Task[None] | None) -> None:
            if earlier:
                await earlier
            await task.live(lambda: self._may_start(task))

        self._lives[task.name] = asyncio.create_task(live(self._lives.get(task.name)))

    def _may_start(self, task: TaskRunner) -> bool:
        if task.hook == "poststop":
            return self._closing
        if not (self.admitted and self.record.prepared) or self._is_over():
            return False
        if task.hook == "main":
            before = self._with_hook("prestart")
            return all(one.has_started if one.sidecar else one.succeeded for one in before)
        return task.hook == "prestart" or all(one.has_started for one in self._with_hook("main"))

    def _is_over(self) -> bool:
        work = [task for task in self._with_hook("main", "poststart") if not task.sidecar]
        return (
            self.record.leaving
            or self._culprit() is not None
            or any(task.dead and task.task.leader for task in self.tasks.values())
            or all(task.dead for task in work)
        )

    async def _wind_down(self) -> None:
        context = self.context
        asked = self.record.leaving
        context.update(leaving=True)  # which also takes its services out of the catalogue
        if asked:
            await context.changes.until(lambda: self._released)
        tasks = self._with_hook("prestart", "main", "poststart")
        if any(task.has_process for task in tasks):
            await context.shutdown_delay(self.spec.group.shutdown_delay or 0)
        event, message = self._reason_to_stop(asked)
        for tier in (
            [task for task in tasks if task.task.leader],
            [task for task in tasks if not task.sidecar],
            tasks,
        ):
            for task in tier:
                task.stop(event, message)
            await self._until_dead(tier)
        if self.record.prepared:
            self._closing = True
            context.changed()
        else:
            for task in self._with_hook("poststop"):
                task.stop(event, message)

    async def _until_dead(self, tasks: Iterable[TaskRunner]) -> None:
        await self.context.changes.until(lambda: all(task.dead for task in tasks))

    def _reason_to_stop(self, asked: bool) -> tuple[str, str]:
        if culprit := self._culprit():
            return "Sibling Task Failed", f'Task "{culprit.name}" has failed'
        if asked:
            return ("Killing", self.record.failure) if self.record.failure else ("", "")
        if any(task.dead and task.task.leader for task in self.tasks.values()):
            return "Leader Task Dead", "The group's leader has ended"
        return "Main Tasks Dead", "The group's main tasks have ended"

    def _end(self) -> None:
        failed = self._culprit() is not None or bool(self.record.failure)
        verdict, rule = self.record.verdict, self._open_rule()
        if rule and failed:
            verdict = Verdict(rule.epoch, False)
        outcome = "failed" if failed else "complete"
        log.info("allocation %s (%s) is %s", self.spec.id, self.reservation.name, outcome)
        self.context.update(outcome=outcome, verdict=verdict, ended_at=self.context.runtime.now())

    # Its health.

    def _tasks_are_up(self) -> bool:
        tasks = self._with_hook("prestart", "main", "poststart")
        return not self.record.leaving and all(task.serving or task.succeeded for task in tasks)

    def _ready(self) -> bool:
        return self._tasks_are_up() and self.services.all_pass

    async def _come_up(self) -> None:
        changes = self.context.changes
        await changes.until(lambda: self.admitted and self._ready())
        if not self.services.has_checks:
            await changes.steady(self._ready, SYSTEM_SETTLE_TIME)
        self._came_up = True
        self._listener()

    def _open_rule(self) -> HealthRule | None:
        """The rule that still awaits its verdict."""
        rule, verdict = self.spec.assignment.health, self.record.verdict
        return None if rule is None or (verdict and verdict.epoch == rule.epoch) else rule

    async def _judge_health(self) -> None:
        changes = self.context.changes
        while True:
            # The deadline runs from admission: time spent held back is not the allocation's fault.
            await changes.until(lambda: self.admitted and self._open_rule() is not None)
            if self.record.leaving:
                return
            if rule := self._open_rule():
                await self._judge(rule)

    async def _judge(self, rule: HealthRule) -> None:
        def blockers() -> list[str]:
            return self.services.blocking_health() if rule.source == "checks" else []

        changes = self.context.changes
        try:
            async with asyncio.timeout(rule.healthy_deadline / SECOND or None):
                await changes.unless(
                    lambda: self.record.leaving or self._open_rule() != rule,
                    changes.steady(
                        lambda: self._tasks_are_up() and not blockers(), rule.min_healthy_time
                    ),
                )
        except Interrupted:
            return
        except TimeoutError:
            failing = ", ".join(f'"{name}"' for name in blockers())
            cause = f"check {failing} did not pass" if failing else "its tasks did not stay up"
            self._tell_tasks("Alloc Unhealthy", f"Not healthy by the healthy_deadline: {cause}")
            self.context.update(verdict=Verdict(rule.epoch, False))
        else:
            self.context.update(verdict=Verdict(rule.epoch, True))

    # Small things.

    def _on_change(self) -> None:
        self.services.refresh()
        self._listener()

    def _with_hook(self, *hooks: str) -> list[TaskRunner]:
        return [task for task in self.tasks.values() if task.hook in hooks]

    def _culprit(self) -> TaskRunner | None:
        return next((task for task in self.tasks.values() if task.state.failed), None)

    def _tell_tasks(self, event: str, message: str) -> None:
        for task in self.tasks.values():
            if not task.dead:
                task.event(event, message)

    def _description(self) -> str:
        if culprit := self._culprit():
            return f'Task "{culprit.name}" failed'
        if self.record.failure:
            return self.record.failure
        if self.ended:
            return "All tasks have ended"
        if any(task.running for task in self.tasks.values()):
            return "Tasks are stopping" if self.record.leaving else "Tasks are running"
        return self._held_for or "No task is running yet"
