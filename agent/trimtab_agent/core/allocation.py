"""One allocation: the order of its tasks, its health and its status."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

import msgspec

from trimtab_agent.core.admission import LiveAlloc
from trimtab_agent.core.changes import Interrupted, cancel
from trimtab_agent.core.context import AllocContext
from trimtab_agent.core.driver import TaskError
from trimtab_agent.core.internal_errors import ErrorWatch, kill_after_error
from trimtab_agent.core.phases import AllocPhase, TaskPhase
from trimtab_agent.core.planned_restarts import PlannedRestarts
from trimtab_agent.core.records import AllocRecord, AllocSpec, Verdict
from trimtab_agent.core.runtime import Runtime
from trimtab_agent.core.services import Services
from trimtab_agent.core.task import TaskContext
from trimtab_agent.core.task_runner import TaskRunner, recover
from trimtab_shared.link.messages import Stamp
from trimtab_shared.model.allocation import AllocReport, HealthRule, Reservation
from trimtab_shared.model.base import SECOND

log = logging.getLogger(__name__)

# How long a system job without checks must run before it counts as up.
SYSTEM_MIN_UPTIME = SECOND


class AllocRunner:
    """Runs one allocation's tasks.

    The supervisor decides when the allocation may start (`admit`) and stop (`allow_stop`).
    """

    def __init__(self, record: AllocRecord, runtime: Runtime, listener: Callable[[], None]) -> None:
        self.context = AllocContext(record, runtime, self._on_change)
        self.tasks = {
            task.name: TaskContext(task.name, self.context) for task in record.spec.group.tasks
        }
        for task in self.tasks.values():
            if task.state.cores:  # before any other task can take them
                runtime.cores.hold(task.key, () if task.dead else task.state.cores)
        self.services = Services(self.context, self.tasks)
        self.restarts = PlannedRestarts(self.context, self.tasks, self.services)
        if record.outcome is not None:
            self.phase = AllocPhase.ENDED
        elif any(task.running for task in self.tasks.values()):
            self.phase = AllocPhase.RESTORING
        else:
            self.phase = AllocPhase.CHECKING
        self._listener = listener
        self._waiting_reason = ""
        self._task_runners: dict[str, asyncio.Task[None]] = {}
        self._errors = ErrorWatch(self.context.changes)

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
        return self.phase is AllocPhase.ENDED

    @property
    def admitted(self) -> bool:
        return self.phase.admitted

    @property
    def awaits_admission(self) -> bool:
        """Whether the allocation is ready for the supervisor to admit it.

        It is not, until it is known whether each task that was found exited will start again.
        """
        return (
            self.phase is AllocPhase.WAITING
            and not any(task.phase is TaskPhase.EXITED for task in self.tasks.values())
            and not self._should_end()
        )

    @property
    def awaits_health(self) -> bool:
        """Whether a deployment, a move or a planned restart waits for it to be healthy."""
        return self._pending_rule() is not None or self.record.restart.state == "restarting"

    @property
    def has_vanished(self) -> bool:
        """Whether a task has vanished and no other task may still have a process.

        Such an allocation cannot end or restart until the task's driver answers again.
        """
        tasks = self.tasks.values()
        return any(task.phase is TaskPhase.VANISHED for task in tasks) and not any(
            task.may_have_process for task in tasks
        )

    def for_admission(self) -> LiveAlloc:
        stalled = any(task.stalled for task in self.tasks.values())
        return LiveAlloc(
            reservation=self.reservation,
            system=self.spec.job.type == "system",
            admitted=self.admitted,
            stopping=self.record.stopping,
            starting=self.phase is not AllocPhase.UP and not stalled,
            inherits=self.spec.assignment.inherits,
        )

    def report(self) -> AllocReport | None:
        record = self.record
        states = {name: task.reported_state for name, task in self.tasks.items()}
        for name, state in states.items():
            if failing := self.services.failing(name):
                states[name] = msgspec.structs.replace(state, failing_checks=failing)
        running = any(state.state == "running" for state in states.values())
        if self.phase is AllocPhase.CHECKING:
            return None  # its record may have been lost: only the drivers can say that nothing runs
        status: Literal["pending", "running", "complete", "failed"]
        status = "running" if running else "pending"
        # Report it as ended, so that no drain or replacement waits for the driver.
        if record.stopping and self.has_vanished:
            status = "failed" if record.failure else "complete"
        return AllocReport(
            id=self.spec.id,
            status=record.outcome or status,
            description=self._description(),
            ready=self._ready(),
            healthy=record.verdict.healthy if record.verdict else None,
            health_epoch=record.verdict.epoch if record.verdict else 0,
            services=self.services.instances(),
            wrote_data=record.wrote_data,
            restart=self.restarts.status(),
            reads=self.restarts.reads(),
            tasks=msgspec.msgpack.encode(states),
            lacks_disk=bool(self.spec.assignment.inherits) and not record.prepared,
        )

    # Orders. Each returns at once; `run` carries it out.

    def update(self, spec: AllocSpec, stamp: Stamp | None) -> None:
        if spec != self.spec:
            self.context.update(spec=spec)
        # A server remembers only the latest times that it loaded its store. So the record takes a
        # new stamp after each load, or the server would cease to recognize it.
        old = self.record.stamp
        if stamp and not (old and (old.cluster, old.loaded_at) == (stamp.cluster, stamp.loaded_at)):
            self.context.update(stamp=stamp)

    def keep_waiting(self, reason: str) -> None:
        if reason != self._waiting_reason:
            self._waiting_reason = reason
            self._add_task_events("Task Setup", reason)

    def admit(self) -> None:
        assert self.phase is AllocPhase.WAITING
        self._waiting_reason = ""
        self._enter(AllocPhase.STARTING)

    def stop(self, failure: str = "") -> None:
        if not self.record.stopping and not self.ended:
            if self.phase is AllocPhase.WAITING:
                self.phase = AllocPhase.CANCELLING
            elif self.phase in (AllocPhase.STARTING, AllocPhase.UP):
                self.phase = AllocPhase.STOP_REQUESTED
            self.context.update(stopping=True, failure=failure)

    def allow_stop(self) -> None:
        assert self.phase is AllocPhase.STOP_REQUESTED
        self._enter(AllocPhase.SHUTDOWN_DELAY)

    def restart_all(self) -> None:
        """Run every task again, those that have finished too, in their lifecycle's order."""
        tasks = [task for task in self.tasks.values() if task.hook != "poststop"]
        for task in tasks:
            task.has_started = task.has_started and task.phase is TaskPhase.PENDING
            task.restart("Every task was asked to restart")
        for task in tasks:
            if task.dead:
                task.run_again()
                self._start_runner(task)

    # Running the allocation, from the recovery of its tasks to its end.

    async def run(self) -> None:
        """Run the allocation until it has ended. Cancelling this leaves the tasks running."""
        if self.ended:
            # An earlier release left an ended allocation's secrets on disk.
            await self.context.runtime.workspace.remove_secrets(self.spec)
            return
        try:
            await self.context.changes.unless(lambda: self._errors.first is not None, self._run())
        except Exception as error:
            if self.ended:
                raise
            self.phase = AllocPhase.STOPPING if self.admitted else AllocPhase.CANCELLING
            await kill_after_error(self.context, self.tasks.values(), self._errors.first or error)
            self._end()

    async def _run(self) -> None:
        self.services.refresh()
        watchers: list[asyncio.Task[None]] = []
        try:
            await self._recover()
            for task in self.tasks.values():
                if not task.dead:
                    self._start_runner(task)
            watchers += map(self._errors.spawn, (self._watch_health(), self._await_up()))
            watchers.append(self._errors.spawn(self.restarts.restart_when_due()))
            watchers.append(self._errors.spawn(self.restarts.watch_health()))
            with suppress(Interrupted):
                await self.context.changes.unless(self._should_end, self._create_directory())
            await self.context.changes.until(self._should_end)
            await self._stop_tasks()
            await asyncio.gather(*self._task_runners.values())
            if self.spec.network.mode == "bridge" and self.record.prepared:
                await self.context.sandboxes.remove(self.spec.id)
            await self.context.runtime.workspace.remove_secrets(self.spec)
            self._end()
        finally:
            await cancel(*watchers, *self._task_runners.values())
            await self.services.close()

    async def _recover(self) -> None:
        tasks = list(self.tasks.values())
        is_new = not self.record.tasks
        if is_new:
            self._add_task_events("Received", "The agent has received the task")
        for task in tasks:
            await recover(task)
        if is_new and any(task.has_started for task in self._with_hook("main")):
            # The records were lost but the tasks were not, so the prestart tasks have run.
            for task in self._with_hook("prestart"):
                if not task.has_started and not task.sidecar:
                    task.mark_dead()
        may_not_start = self.spec.assignment.started or (
            self.record.history_lost and self.spec.job.runs_to_completion
        )
        if is_new and may_not_start and not any(task.has_started for task in tasks):
            self.stop("It has run on this node before, and there is no record of how it ended")
        stopping = self.record.stopping
        if any(task.has_process for task in tasks):
            self.phase = AllocPhase.STOP_REQUESTED if stopping else AllocPhase.STARTING
        else:
            self.phase = AllocPhase.CANCELLING if stopping else AllocPhase.WAITING
        self.context.update(prepared=self.record.prepared or any(t.has_started for t in tasks))

    async def _create_directory(self) -> None:
        await self.context.changes.until(lambda: self.admitted)
        if self.record.prepared:
            return
        try:
            await self.context.runtime.workspace.create(
                self.spec, lambda note: self._add_task_events("Task Setup", note)
            )
        except TaskError as error:
            for task in self.tasks.values():
                task.stop(error.event, str(error), fail=True)
        else:
            self.context.update(prepared=True)

    def _start_runner(self, task: TaskContext) -> None:
        async def run(previous: asyncio.Task[None] | None) -> None:
            if previous:
                await previous
            await TaskRunner(task, lambda: self._may_start(task)).run()

        self._task_runners[task.name] = self._errors.spawn(run(self._task_runners.get(task.name)))

    def _may_start(self, task: TaskContext) -> bool:
        if task.hook == "poststop":
            return (
                self.phase in (AllocPhase.STOPPING, AllocPhase.CANCELLING)
                and self.record.prepared
                and all(one.dead for one in self._with_hook("prestart", "main", "poststart"))
            )
        if not (self.admitted and self.record.prepared) or self._should_end():
            return False
        if task.hook == "main":
            before = self._with_hook("prestart")
            return all(one.has_started if one.sidecar else one.succeeded for one in before)
        return task.hook == "prestart" or all(one.has_started for one in self._with_hook("main"))

    def _should_end(self) -> bool:
        work = [task for task in self._with_hook("main", "poststart") if not task.sidecar]
        return (
            self.record.stopping
            or self._failed_task() is not None
            or any(task.dead and task.task.leader for task in self.tasks.values())
            or all(task.dead for task in work)
        )

    async def _stop_tasks(self) -> None:
        """Stop the leader, then the other tasks, then the sidecars. Poststop tasks follow."""
        context = self.context
        asked = self.record.stopping
        if not asked:  # it ends by itself, which needs no permission from the supervisor
            self.phase = AllocPhase.SHUTDOWN_DELAY if self.admitted else AllocPhase.CANCELLING
        context.update(stopping=True)  # which also deregisters its services
        await context.changes.until(lambda: self.phase is not AllocPhase.STOP_REQUESTED)
        tasks = self._with_hook("prestart", "main", "poststart")
        if self.phase is AllocPhase.SHUTDOWN_DELAY:
            if any(task.has_process for task in tasks):
                await context.await_deregistration()
                await context.shutdown_delay(self.spec.group.shutdown_delay or 0)
            self._enter(AllocPhase.STOPPING)
        event, message = self._reason_to_stop(asked)
        for tier in (
            [task for task in tasks if task.task.leader],
            [task for task in tasks if not task.sidecar],
            tasks,
        ):
            for task in tier:
                # The one that failed may still be cleaning up, and is not its own sibling.
                task.stop("" if task.state.failed else event, message)
            await self._until_dead(tier)
        if not self.record.prepared:
            for task in self._with_hook("poststop"):
                task.stop(event, message)

    async def _until_dead(self, tasks: Iterable[TaskContext]) -> None:
        await self.context.changes.until(lambda: all(task.dead for task in tasks))

    def _reason_to_stop(self, asked: bool) -> tuple[str, str]:
        if failed_task := self._failed_task():
            return "Sibling Task Failed", f'Task "{failed_task.name}" has failed'
        if asked:
            return ("Killing", self.record.failure) if self.record.failure else ("", "")
        if any(task.dead and task.task.leader for task in self.tasks.values()):
            return "Leader Task Dead", "The group's leader has ended"
        return "Main Tasks Dead", "The group's main tasks have ended"

    def _end(self) -> None:
        failed = self._failed_task() is not None or bool(self.record.failure)
        verdict, rule = self.record.verdict, self._pending_rule()
        if rule and failed:
            verdict = Verdict(rule.epoch, False)
        outcome = "failed" if failed else "complete"
        log.info("allocation %s (%s) is %s", self.spec.id, self.reservation.name, outcome)
        for task in self.tasks.values():
            if task.state.cores:  # no step releases those of a task that was found to be dead
                self.context.runtime.cores.hold(task.key, ())
        self.phase = AllocPhase.ENDED
        self.context.update(outcome=outcome, verdict=verdict, ended_at=self.context.runtime.now())

    # Its health.

    def _tasks_are_up(self) -> bool:
        tasks = self._with_hook("prestart", "main", "poststart")
        return not self.record.stopping and all(task.serving or task.succeeded for task in tasks)

    def _ready(self) -> bool:
        return self._tasks_are_up() and self.services.all_pass

    async def _await_up(self) -> None:
        changes = self.context.changes
        await changes.until(lambda: self.admitted and self._ready())
        if not self.services.has_checks:
            await changes.steady(self._ready, SYSTEM_MIN_UPTIME)
        if self.phase is AllocPhase.STARTING:
            self._enter(AllocPhase.UP)

    def _pending_rule(self) -> HealthRule | None:
        """Return the assignment's health rule, or None if there is none or it has a verdict."""
        rule, verdict = self.spec.assignment.health, self.record.verdict
        return None if rule is None or (verdict and verdict.epoch == rule.epoch) else rule

    async def _watch_health(self) -> None:
        changes = self.context.changes
        while True:
            # The deadline runs from admission: time spent waiting is not the allocation's fault.
            await changes.until(lambda: self.admitted and self._pending_rule() is not None)
            if self.record.stopping:
                return
            if rule := self._pending_rule():
                await self._decide_health(rule)

    async def _decide_health(self, rule: HealthRule) -> None:
        def blockers() -> list[str]:
            return self.services.blocking_health() if rule.source == "checks" else []

        changes = self.context.changes
        try:
            async with asyncio.timeout(rule.healthy_deadline / SECOND or None):
                await changes.unless(
                    lambda: self.record.stopping or self._pending_rule() != rule,
                    changes.steady(
                        lambda: self._tasks_are_up() and not blockers(), rule.min_healthy_time
                    ),
                )
        except Interrupted:
            return
        except TimeoutError:
            cause = "; ".join(blockers()) or "its tasks did not stay up"
            self._add_task_events(
                "Alloc Unhealthy", f"Not healthy by the healthy_deadline: {cause}"
            )
            self.context.update(verdict=Verdict(rule.epoch, False))
        else:
            self.context.update(verdict=Verdict(rule.epoch, True))

    # Helpers.

    def _enter(self, phase: AllocPhase) -> None:
        self.phase = phase
        self.context.changed()

    def _on_change(self) -> None:
        self.services.refresh()
        self._listener()

    def _with_hook(self, *hooks: str) -> list[TaskContext]:
        return [task for task in self.tasks.values() if task.hook in hooks]

    def _failed_task(self) -> TaskContext | None:
        return next((task for task in self.tasks.values() if task.state.failed), None)

    def _add_task_events(self, event: str, message: str) -> None:
        for task in self.tasks.values():
            if not task.dead:
                task.event(event, message)

    def _description(self) -> str:
        if failed_task := self._failed_task():
            return f'Task "{failed_task.name}" failed'
        if self.record.failure:
            return self.record.failure
        if self.ended:
            return "All tasks have ended"
        if not self.record.stopping and (restart := self.restarts.description()):
            return restart
        if self.has_vanished:
            return "Its tasks have exited, and their driver does not answer"
        if any(task.running for task in self.tasks.values()):
            if self.spec.assignment.awaits_dependents:
                return "Tasks run on until their dependents have switched"
            return "Tasks are stopping" if self.record.stopping else "Tasks are running"
        return self._waiting_reason or "No task is running yet"
