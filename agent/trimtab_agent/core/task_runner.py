"""Running one task: prepare it, start it, wait for its exit, and restart or stop it."""

import asyncio
import logging
from contextlib import suppress

from trimtab_agent.core import restarts
from trimtab_agent.core.changes import Condition, Interrupted
from trimtab_agent.core.driver import Exit, Launch, Run, TaskError
from trimtab_agent.core.phases import TaskOrder, TaskPhase
from trimtab_agent.core.preparation import Preparation
from trimtab_agent.core.task import TaskContext
from trimtab_shared.model.base import SECOND

log = logging.getLogger(__name__)


async def recover(task: TaskContext) -> None:
    """Take over whatever an earlier agent process left of the task."""
    driver = task.alloc.runtime.drivers.get(task.task.driver)
    run = await driver.find(task.key) if driver else None
    if run and (task.dead or run.number < task.record.run):
        await task.driver.remove(task.key)
    elif run:
        _adopt(task, run)
    elif task.running:
        message = "Its process or container vanished while the agent was away"
        task.event("Failed Restoring Task", message, fails_task=True)
        task.mark_dead()
    if not task.dead and task.record.starting_in_boot not in ("", task.alloc.runtime.boot):
        message = "The host went down as it was starting, so it may have run"
        task.event("Failed Restoring Task", message, fails_task=True)
        task.mark_dead()
    if task.record.starting_in_boot:
        task.update(starting_in_boot="")


class TaskRunner:
    """Takes a task that has been recovered through its phases, until it is dead."""

    def __init__(self, task: TaskContext, may_start: Condition) -> None:
        """`may_start` says whether the allocation's lifecycle order lets the task start now."""
        self._task = task
        self._may_start = may_start
        self._preparation = Preparation(task)
        self._has_marked_dead = False

    async def run(self) -> None:
        """Run the task until it is dead. Cancelling this leaves the task running."""
        ended = False
        try:
            await self._run_until_ended()
            ended = True
        finally:
            await self._clean_up(task_ended=ended)
        self._mark_dead()

    def _mark_dead(self) -> None:
        """Mark the task dead, unless this runner has already done so.

        After the first time, a restart of all tasks may have given the task to another runner.
        """
        if not self._has_marked_dead:
            self._has_marked_dead = True
            self._task.mark_dead()

    async def _clean_up(self, *, task_ended: bool) -> None:
        task = self._task
        try:
            await self._preparation.clean_up(task_ended=task_ended)
        except Exception:
            log.exception("cannot clean up task %s of allocation %s", task.name, task.key.alloc)

    async def _run_until_ended(self) -> None:
        task = self._task
        try:
            self._preparation.open()
            if self._has_run():
                self._preparation.resume()
            while await self._attempt():
                pass
        except Exception as error:
            log.exception("internal error in task %s of allocation %s", task.name, task.key.alloc)
            task.event("Setup Failure", f"Internal error in the agent: {error!r}", fails_task=True)
            with suppress(TaskError):
                await task.driver.remove(task.key)
            if not task.dead:
                task.enter(TaskPhase.PENDING)

    def _has_run(self) -> bool:
        return self._task.phase in (TaskPhase.RUNNING, TaskPhase.EXITED, TaskPhase.VANISHED)

    async def _attempt(self) -> bool:
        """Start the task unless it has a run, and wait for its exit. True if it is to restart."""
        task = self._task
        try:
            if not self._has_run():
                launch = await task.alloc.changes.unless(
                    lambda: task.order is TaskOrder.STOP, self._prepare()
                )
                await self._start(launch)
        except Interrupted:
            return False
        except TaskError as error:
            task.stalled = True
            task.event(error.event, str(error), {"driver_error": str(error)})
            if error.retryable:
                return self._apply_restart_policy(task.alloc.runtime.now())
            task.event("Not Restarting", f"Trying again would not help: {error}", fails_task=True)
            return False
        return await self._await_exit()

    async def _prepare(self) -> Launch:
        """Wait out any restart delay and the tasks that go first, then run the steps."""
        task = self._task
        policy = task.task.restart
        # The wall clock may have stepped back since the delay began.
        awaits_interval = task.record.restarts.count > policy.attempts
        longest = policy.interval if awaits_interval else 2 * policy.delay
        if (delay := min(task.record.not_before - task.alloc.runtime.now(), longest)) > 0:
            await asyncio.sleep(delay / SECOND)
        await task.alloc.changes.until(self._may_start)
        return await self._preparation.prepare()

    async def _start(self, launch: Launch) -> None:
        task, runtime = self._task, self._task.alloc.runtime
        if runs_once := task.alloc.spec.job.runs_to_completion:
            # A power cut may lose the driver's record of the run, and the report to the server.
            task.update(starting_in_boot=runtime.boot)
        task.alloc.save()  # so that the next agent process has a record of whatever has started
        if runs_once:
            await runtime.store.sync(task.key.alloc)
        try:
            _adopt(task, await task.driver.start(launch))
        except TaskError:
            await task.driver.remove(task.key)  # a start that timed out may yet have happened
            task.update(starting_in_boot="")
            raise

    async def _await_exit(self) -> bool:
        """Wait for the exit, or cause it if so ordered. True if the task is to restart."""
        task = self._task
        driver, was_alive = task.driver, task.has_process
        try:
            ended = await task.alloc.changes.unless(
                lambda: task.order is not TaskOrder.RUN, driver.wait(task.key)
            )
        except Interrupted:
            ended = await self._kill()
        order = task.order
        if order is not TaskOrder.STOP:
            task.order = TaskOrder.RUN
        task.enter(TaskPhase.PENDING)
        task.update(run=task.record.run + 1)
        task.event("Terminated", _describe(ended), _exit_details(ended))
        failed = order is TaskOrder.RESTART_AS_FAILURE or ended.code != 0
        if order is TaskOrder.STOP:
            if failed or not self._may_finish_unasked():
                task.event("Killed", "The task has stopped")
            again = False
        elif order is TaskOrder.RESTART:
            again = self._restart_after(ended.at, 0, "A restart was asked for")
        elif failed or restarts.restarts_after_success(task.alloc.spec.job, task.task):
            task.stalled |= was_alive  # an exit caused by a reboot says nothing about the task
            again = self._apply_restart_policy(ended.at)
        else:
            again = False
        if not again:
            self._mark_dead()
        # Saved before the run is removed, so that no crash can lose an exit or repeat a run.
        task.alloc.save()
        await driver.remove(task.key)
        return again

    async def _kill(self) -> Exit:
        task, spec = self._task, self._task.task
        group = task.alloc.spec.group
        if task.has_process:
            await task.alloc.await_deregistration()
        if task.order is TaskOrder.RESTART and group.services and task.has_process:
            await task.alloc.shutdown_delay(group.shutdown_delay or 0)
        if spec.shutdown_delay > 0 and task.has_process:
            task.event("Waiting for shutdown delay", f"Waiting {_seconds(spec.shutdown_delay)}")
            await task.alloc.shutdown_delay(spec.shutdown_delay)
        if self._may_finish_unasked():
            run = await task.driver.find(task.key)
            if run and not run.running:
                return await task.driver.wait(task.key)
        timeout = task.kill_timeout
        message = f"Asked the task to stop; it is killed after {_seconds(timeout)}"
        task.event("Killing", message, {"kill_timeout": _seconds(timeout)})
        if task.alloc.spec.job.runs_to_completion:
            task.alloc.save()  # or the next agent process would take an exit with 0 for success
        await task.driver.stop(task.key, spec.kill_signal, timeout)
        return await task.driver.wait(task.key)

    def _may_finish_unasked(self) -> bool:
        """Whether it is batch work whose present run has not been sent its kill signal.

        If such a run has exited with 0, it has succeeded. The server runs killed work again.
        """
        task = self._task
        types = [event.type for event in task.state.events if event.type in ("Started", "Killing")]
        return task.alloc.spec.job.runs_to_completion and types[-1:] != ["Killing"]

    def _apply_restart_policy(self, since: int) -> bool:
        """Count a failure that happened at `since`. True if the task is to restart."""
        task = self._task
        runtime = task.alloc.runtime
        counted, delay, reason = restarts.decide(
            task.task.restart, task.record.restarts, runtime.now(), runtime.random.random()
        )
        task.update(restarts=counted)
        if delay is None:
            task.event("Not Restarting", reason, {"restart_reason": reason}, fails_task=True)
            return False
        return self._restart_after(since, delay, reason)

    def _restart_after(self, since: int, delay: int, reason: str) -> bool:
        task = self._task
        now = task.alloc.runtime.now()
        task.update(not_before=min(since, now) + delay)
        task.update_state(restarts=task.state.restarts + 1, last_restart=now)
        details = {"restart_reason": reason, "start_delay": str(delay)}
        task.event("Restarting", f"Restarting in {_seconds(delay)}. {reason}", details)
        return True


def _adopt(task: TaskContext, run: Run) -> None:
    """Record a run, whether it has just been started or was found in the driver."""
    phase = TaskPhase.RUNNING if run.running else TaskPhase.EXITED
    task.has_started = True
    if run.cores and run.cores != task.state.cores:  # its record was lost
        task.alloc.runtime.cores.hold(task.key, run.cores)
        task.update_state(cores=run.cores)
    if already_reported := task.running:
        task.enter(phase)
    task.update(run=run.number, provisioned=True, not_before=0, endpoint=run.endpoint)
    task.update(process=run.process, starting_in_boot="")
    if not already_reported:
        task.enter(phase, started_at=run.started_at)
        task.event("Started", "The task has started")


def _describe(ended: Exit) -> str:
    parts = [f"Exit Code: {ended.code}"]
    if ended.signal:
        parts.append(f"Signal: {ended.signal}")
    if ended.message:
        parts.append(ended.message)
    return ", ".join(parts)


def _exit_details(ended: Exit) -> dict[str, str]:
    return {
        "exit_code": str(ended.code),
        "signal": str(ended.signal),
        "oom_killed": str(ended.oom_killed).lower(),
        "exit_message": ended.message,
    }


def _seconds(duration: int) -> str:
    return f"{round(duration / SECOND, 1):g}s"
