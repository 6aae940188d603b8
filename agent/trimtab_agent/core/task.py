"""The life of one task: set up, start, watch, restart, stop."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from trimtab_agent.core import restarts
from trimtab_agent.core.changes import Condition, Interrupted, cancel
from trimtab_agent.core.context import AllocContext
from trimtab_agent.core.driver import (
    Driver,
    Exit,
    Launch,
    Run,
    TaskError,
    TaskKey,
    TaskSession,
    Usage,
)
from trimtab_agent.core.environment import Environment
from trimtab_agent.core.launch import environment_of, plan_launch, plan_sandbox
from trimtab_agent.core.records import TaskRecord
from trimtab_agent.core.runtime import Templates
from trimtab_agent.core.template_owner import TaskAsTemplateOwner
from trimtab_shared.link.requests import ExecInput
from trimtab_shared.model.allocation import TaskEvent, TaskState
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.task import Task

log = logging.getLogger(__name__)

EVENTS_KEPT = 10
MAX_EVENT_LENGTH = 2048
MAX_COMMAND_OUTPUT = 4096


class _RestartOrder(NamedTuple):
    is_failure: bool  # it counts against the restart policy


class TaskRunner:
    def __init__(self, name: str, alloc: AllocContext) -> None:
        self.name = name
        self.key = TaskKey(alloc.spec.id, name)
        self._alloc = alloc
        self.has_started = self.state.started_at > 0
        self.stalled = False  # it has gone wrong or awaits a service, so nothing should wait for it
        self.rendered: Mapping[str, str] = {}  # what its templates set, as of its last start
        self._run: Run | None = None
        self._stop_asked = False
        self._restart_asked: _RestartOrder | None = None
        self._templates: Templates | None = None
        self._watching: asyncio.Task[None] | None = None

    @property
    def task(self) -> Task:
        task = self._alloc.spec.group.task(self.name)
        assert task is not None, "an update in place keeps the tasks"
        return task

    @property
    def record(self) -> TaskRecord:
        return self._alloc.record.tasks.get(self.name) or TaskRecord()

    @property
    def state(self) -> TaskState:
        return self.record.state

    @property
    def hook(self) -> str:
        return self.task.lifecycle.hook if self.task.lifecycle else "main"

    @property
    def sidecar(self) -> bool:
        return self.task.lifecycle is not None and self.task.lifecycle.sidecar

    @property
    def dead(self) -> bool:
        return self.state.state == "dead"

    @property
    def succeeded(self) -> bool:
        return self.dead and not self.state.failed

    @property
    def running(self) -> bool:
        return self.state.state == "running"

    @property
    def found_dead(self) -> bool:
        """As after a reboot: its record says that it runs, until its driver tells how it ended."""
        return self._run is not None and not self._run.running

    @property
    def serving(self) -> bool:
        """It runs, and is not about to be stopped."""
        return self.running and not self.found_dead and not self._interrupted()

    @property
    def has_process(self) -> bool:
        return self._run is not None and self._run.running

    @property
    def _driver(self) -> Driver:
        driver = self._alloc.runtime.drivers.get(self.task.driver)
        if driver is None:
            raise TaskError(f'This node has no "{self.task.driver}" driver')
        return driver

    def environment(self, *, rendered: bool = True) -> Environment:
        return environment_of(self._alloc, self.task, self.rendered if rendered else {})

    # Orders. Each returns at once; `live` carries it out.

    def stop(self, event: str = "", message: str = "", *, fail: bool = False) -> None:
        if not self.dead and not self._stop_asked:
            self._stop_asked = True
            if event:
                self.event(event, message, fails_task=fail)
            self._alloc.changed()

    def restart(self, reason: str, *, is_failure: bool = False) -> None:
        if self.serving:
            self._restart_asked = _RestartOrder(is_failure)
            self.event("Restart Signaled", reason, {"restart_reason": reason})

    def revive(self) -> None:
        """Let a task that has finished run again."""
        self._stop_asked = False
        self._set_state(state="pending", finished_at=0)
        self.event("Restart Signaled", "Every task was asked to restart")

    def take_as_finished(self) -> None:
        self._set_state(state="dead", finished_at=self._alloc.runtime.now())

    # What can be done to a running task. Each raises `TaskError`.

    async def signal(self, name: str, reason: str) -> None:
        await self._running_driver().signal(self.key, name)
        self.event("Signaling", f"Sent {name}: {reason}", {"task_signal": name})

    def exec(self, command: tuple[str, ...], tty: bool) -> AbstractAsyncContextManager[TaskSession]:
        driver = self._running_driver()
        launch = plan_launch(self._alloc, self.task, self.record.run, self.environment(), None)
        return driver.exec(launch, command, tty)

    async def run_command(self, command: tuple[str, ...]) -> tuple[int, str]:
        """The exit code and the beginning of the output."""
        output = b""
        async with self.exec(command, tty=False) as session:
            await session.write(ExecInput(close=True))
            while True:
                piece = await session.read()
                output = (output + piece.stdout + piece.stderr)[:MAX_COMMAND_OUTPUT]
                if piece.exit_code is not None:
                    return piece.exit_code, output.decode(errors="replace")

    async def usage(self) -> Usage:
        return await self._running_driver().usage(self.key)

    def _running_driver(self) -> Driver:
        if not self.running:
            raise TaskError(f'task "{self.name}" is not running')
        return self._driver

    # Its life.

    async def recover(self) -> None:
        """Take over whatever an earlier agent process left of this task."""
        driver = self._alloc.runtime.drivers.get(self.task.driver)
        run = await driver.find(self.key) if driver else None
        if run and (self.dead or run.number < self.record.run):
            await self._driver.remove(self.key)
        elif run:
            self._adopt(run)
        elif self.running:
            message = "Its process or container vanished while the agent was away"
            self.event("Failed Restoring Task", message, fails_task=True)
            self.take_as_finished()

    async def live(self, may_start: Condition) -> None:
        """Returns when the task is dead. Cancelling it leaves the task running."""
        try:
            if self.task.templates:
                owner = TaskAsTemplateOwner(self, self._alloc.runtime)
                workspace = self._alloc.runtime.workspace
                self._templates = workspace.templates(self._alloc.spec, self.task, owner)
                if self._run:
                    with suppress(TaskError):  # a task may delete its secrets once it has read them
                        self.rendered = self._templates.variables()
                        self._alloc.changed()
            while await self._attempt(may_start):
                pass
        except Exception as error:
            log.exception("task %s of allocation %s hit a fault", self.name, self.key.alloc)
            self.event("Setup Failure", f"The agent hit a fault: {error!r}", fails_task=True)
            with suppress(TaskError):
                await self._driver.remove(self.key)
            self._run = None
        finally:
            await cancel(self._watching)
            self._watching = None
            if self._templates:
                await self._templates.close()
        self.take_as_finished()

    async def _attempt(self, may_start: Condition) -> bool:
        """Start the task if it is not running, and see it end. True if it should run again."""
        try:
            if self._run is None:
                preparing = self._prepare(may_start)
                launch = await self._alloc.changes.unless(lambda: self._stop_asked, preparing)
                await self._start(launch)
        except Interrupted:
            return False
        except TaskError as error:
            self.stalled = True
            self.event(error.event, str(error), {"driver_error": str(error)})
            if error.retryable:
                return self._plan_restart(self._alloc.runtime.now())
            self.event("Not Restarting", f"Trying again would not help: {error}", fails_task=True)
            return False
        self._watch_templates()
        return await self._see_out()

    async def _prepare(self, may_start: Condition) -> Launch:
        alloc, runtime = self._alloc, self._alloc.runtime
        policy = self.task.restart
        longest = max(policy.interval, 2 * policy.delay)  # in case the wall clock has stepped
        if (delay := min(self.record.not_before - runtime.now(), longest)) > 0:
            await asyncio.sleep(delay / SECOND)
        await alloc.changes.until(may_start)
        if not self.record.provisioned:
            self.event("Task Setup", "Building the task's directory")
            if self.task.artifacts:
                self.event("Downloading Artifacts", "Fetching the task's artifacts")
            interpolate = self.environment(rendered=False).interpolate
            await runtime.workspace.provision(alloc.spec, self.task, interpolate)
            self._set(provisioned=True)
        if self._templates:
            await self._templates.render(self._stall)
            self.rendered = self._templates.variables()
            self._watch_templates()
        sandbox = None
        if alloc.spec.network.mode == "bridge":
            sandbox = await runtime.sandboxes.ensure(plan_sandbox(alloc))
            alloc.update(sandbox_address=sandbox.address)
        launch = plan_launch(alloc, self.task, self.record.run, self.environment(), sandbox)
        await self._driver.prepare(launch, lambda text: self.event("Driver", text))
        return launch

    async def _start(self, launch: Launch) -> None:
        try:
            self._adopt(await self._driver.start(launch))
        except TaskError:
            await self._driver.remove(self.key)  # a start that timed out may yet have happened
            raise

    def _adopt(self, run: Run) -> None:
        self._run, self.has_started = run, True
        self._set(run=run.number, provisioned=True, not_before=0, endpoint=run.endpoint)
        if not self.running:
            self._set_state(state="running", started_at=run.started_at)
            self.event("Started", "The task has started")

    async def _see_out(self) -> bool:
        driver, was_alive = self._driver, self.has_process
        try:
            ended = await self._alloc.changes.unless(self._interrupted, driver.wait(self.key))
        except Interrupted:
            ended = await self._kill()
        order, self._restart_asked, self._run = self._restart_asked, None, None
        self._set_state(state="pending")
        self._set(run=self.record.run + 1)
        self.event("Terminated", _describe(ended), _exit_details(ended))
        if self._stop_asked:
            self.event("Killed", "The task has stopped")
            again = False
        elif order and not order.is_failure:
            again = self._restart_after(ended.at, 0, "A restart was asked for")
        elif order or ended.code or restarts.runs_for_ever(self._alloc.spec.job, self.task):
            self.stalled |= was_alive  # an exit in a reboot says nothing about the task
            again = self._plan_restart(ended.at)
        else:
            again = False
        if not again:
            self.take_as_finished()
        # Saved before the run is removed, so that no crash can lose an exit or repeat a run.
        self._alloc.save()
        await driver.remove(self.key)
        return again

    def _interrupted(self) -> bool:
        return self._stop_asked or self._restart_asked is not None

    async def _kill(self) -> Exit:
        task, driver = self.task, self._driver
        if task.shutdown_delay > 0 and self.has_process:
            self.event("Waiting for shutdown delay", f"Waiting {_seconds(task.shutdown_delay)}")
            await self._alloc.shutdown_delay(task.shutdown_delay)
        timeout = min(task.kill_timeout, self._alloc.runtime.settings.max_kill_timeout)
        message = f"Asked the task to stop; it is killed after {_seconds(timeout)}"
        self.event("Killing", message, {"kill_timeout": _seconds(timeout)})
        await driver.stop(self.key, task.kill_signal, timeout)
        return await driver.wait(self.key)

    def _plan_restart(self, since: int) -> bool:
        runtime = self._alloc.runtime
        counted, delay, reason = restarts.decide(
            self.task.restart, self.record.restarts, runtime.now(), runtime.random.random()
        )
        self._set(restarts=counted)
        if delay is None:
            self.event("Not Restarting", reason, {"restart_reason": reason}, fails_task=True)
            return False
        return self._restart_after(since, delay, reason)

    def _restart_after(self, since: int, delay: int, reason: str) -> bool:
        now = self._alloc.runtime.now()
        self._set(not_before=min(since, now) + delay)
        self._set_state(restarts=self.state.restarts + 1, last_restart=now)
        details = {"restart_reason": reason, "start_delay": str(delay)}
        self.event("Restarting", f"Restarting in {_seconds(delay)}. {reason}", details)
        return True

    def _stall(self) -> None:
        self.stalled = True
        self._alloc.changed()

    def _watch_templates(self) -> None:
        async def watch(templates: Templates) -> None:
            try:
                await templates.render(self._stall)  # already done, unless the task was adopted
                await templates.watch()
            except TaskError as error:
                self.stop(error.event, str(error), fail=True)

        if self._templates and self._watching is None:
            self._watching = asyncio.create_task(watch(self._templates))

    # Its record.

    def event(
        self,
        type: str,
        message: str,
        details: Mapping[str, str] | None = None,
        *,
        fails_task: bool = False,
    ) -> None:
        message = _storable(message)
        level = logging.WARNING if fails_task else logging.DEBUG
        log.log(level, "task %s of allocation %s: %s: %s", self.name, self.key.alloc, type, message)
        short = {key: _storable(value) for key, value in (details or {}).items()}
        event = TaskEvent(type, self._alloc.runtime.now(), message, short, fails_task)
        events = (*self.state.events, event)[-EVENTS_KEPT:]
        self._set_state(events=events, failed=self.state.failed or fails_task)

    def _set_state(self, **fields: Any) -> None:
        self._set(state=replace(self.state, **fields))

    def _set(self, **fields: Any) -> None:
        changed = {self.name: replace(self.record, **fields)}
        self._alloc.update(tasks=self._alloc.record.tasks | changed)


def _storable(text: str) -> str:
    """A file's name or a host's variable need not be UTF-8, but a record must be."""
    return text[:MAX_EVENT_LENGTH].encode(errors="replace").decode()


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
