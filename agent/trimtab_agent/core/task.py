"""The state of one task, the orders that it takes, and what can be done to it while it runs."""

import logging
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from msgspec.structs import replace

from trimtab_agent.core.context import AllocContext
from trimtab_agent.core.driver import Driver, TaskError, TaskKey, TaskSession, Usage
from trimtab_agent.core.environment import Environment, hide_credentials, hide_rendered
from trimtab_agent.core.launch import environment_of, plan_launch
from trimtab_agent.core.phases import TaskOrder, TaskPhase
from trimtab_agent.core.records import TaskRecord
from trimtab_agent.core.runtime import Credentials
from trimtab_shared.link.requests import ExecInput
from trimtab_shared.model.allocation import TaskEvent, TaskState
from trimtab_shared.model.task import Task

log = logging.getLogger(__name__)

EVENTS_KEPT = 10
MAX_EVENT_LENGTH = 2048
MAX_COMMAND_OUTPUT = 4096
# These say why a task is not running, so the agent's log has them at its default level.
_LOGGED_EVENTS = ("Terminated", "Restart Signaled", "Template", "Alloc Unhealthy")


class TaskContext:
    """Shared by the task's runner, its preparation steps, its checks and its allocation."""

    def __init__(self, name: str, alloc: AllocContext) -> None:
        self.name = name
        self.key = TaskKey(alloc.spec.id, name)
        self.alloc = alloc
        self.phase = TaskPhase.from_reported(self.state.state)
        self.order = TaskOrder.RUN
        # What has happened to the task so far. Other tasks and allocations wait on these flags.
        self.has_started = self.state.started_at > 0
        self.stalled = False  # it has failed or awaited a service, so nothing should wait for it
        self.awaited_service = False
        self.rendered: Mapping[str, str] = {}  # what its templates set, as of its last start
        self.credentials: Credentials | None = None
        self.credential_values: Mapping[str, str] | None = None  # None until it has them all

    @property
    def task(self) -> Task:
        task = self.alloc.spec.group.task(self.name)
        assert task is not None, "an update in place keeps the tasks"
        return task

    @property
    def record(self) -> TaskRecord:
        return self.alloc.record.tasks.get(self.name) or TaskRecord()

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
    def kill_timeout(self) -> int:
        cap = self.alloc.runtime.settings.max_kill_timeout
        return min(self.task.kill_timeout, cap) if cap else self.task.kill_timeout

    @property
    def dead(self) -> bool:
        return self.phase is TaskPhase.DEAD

    @property
    def succeeded(self) -> bool:
        return self.dead and not self.state.failed

    @property
    def running(self) -> bool:
        """Whether it is reported as running. `has_process` is what its driver has confirmed."""
        return self.phase.reported == "running"

    @property
    def has_process(self) -> bool:
        return self.phase is TaskPhase.RUNNING

    @property
    def may_have_process(self) -> bool:
        return self.phase in (TaskPhase.RESTORING, TaskPhase.RUNNING)

    @property
    def reported_state(self) -> TaskState:
        """The state to report to the server, in which a vanished task is pending.

        The stored state stays "running", so that a later agent process still asks for the exit.
        """
        vanished = self.phase is TaskPhase.VANISHED
        return replace(self.state, state="pending") if vanished else self.state

    @property
    def serving(self) -> bool:
        """Whether the task runs, and is not about to be stopped or restarted."""
        return self.may_have_process and self.order is TaskOrder.RUN

    @property
    def driver(self) -> Driver:
        driver = self.alloc.runtime.drivers.get(self.task.driver)
        if driver is None:
            raise TaskError(f'This node has no "{self.task.driver}" driver')
        return driver

    def environment(self, *, rendered: bool = True) -> Environment:
        from_templates = self.rendered if rendered else {}
        return environment_of(self.alloc, self.task, from_templates, self.credential_values)

    # Orders. Each returns at once, and the task's runner carries it out.

    def stop(self, event: str = "", message: str = "", *, fail: bool = False) -> None:
        if not self.dead and self.order is not TaskOrder.STOP:
            self.order = TaskOrder.STOP
            if event:
                self.event(event, message, fails_task=fail)
            self.alloc.changed()

    def restart(self, reason: str, *, is_failure: bool = False) -> None:
        if self.serving:
            self.order = TaskOrder.RESTART_AS_FAILURE if is_failure else TaskOrder.RESTART
            self.event("Restart Signaled", reason, {"restart_reason": reason})

    def request_restart(self, reason: str) -> bool:
        """Ask for a restart within the group's disruption budget: see `planned_restarts`.

        Returns False if no server can grant one now. The caller must then wait a random time, and
        restart the task itself.
        """
        if not self.alloc.runtime.connected or self.alloc.spec.assignment.restart_grant is None:
            return False
        self.update(restart_wanted=reason[:MAX_EVENT_LENGTH])
        self.alloc.save()
        return True

    def run_again(self) -> None:
        """Make a dead task pending. The caller must start a new runner for it."""
        self.order = TaskOrder.RUN
        self.enter(TaskPhase.PENDING, finished_at=0)
        self.event("Restart Signaled", "Every task was asked to restart")

    # What can be done to a running task. Each raises `TaskError`.

    async def signal(self, name: str, reason: str) -> None:
        await self._running_driver().signal(self.key, name)
        self.event("Signaling", f"Sent {name}: {reason}", {"task_signal": name})

    def exec(self, command: tuple[str, ...], tty: bool) -> AbstractAsyncContextManager[TaskSession]:
        driver = self._running_driver()
        launch = plan_launch(self.alloc, self.task, self.record.run, self.environment(), None)
        return driver.exec(launch, command, tty)

    async def run_command(self, command: tuple[str, ...]) -> tuple[int, str]:
        """Run a command in the task. Return its exit code and the beginning of its output."""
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
        return self.driver

    # Changing its phase and its record.

    def enter(self, phase: TaskPhase, **state: Any) -> None:
        """Change phase, together with the reported state and any other fields of `TaskState`."""
        self.phase = phase
        self.update_state(state=phase.reported, **state)

    def mark_dead(self) -> None:
        self.enter(TaskPhase.DEAD, finished_at=self.alloc.runtime.now())

    def mark_stalled(self) -> None:
        """Record that the task cannot start because its templates wait for a service."""
        self.stalled = self.awaited_service = True
        self.alloc.changed()

    def event(
        self,
        type: str,
        message: str,
        details: Mapping[str, str] | None = None,
        *,
        fails_task: bool = False,
    ) -> None:
        message = self.reportable(message)
        level = logging.WARNING if fails_task else logging.DEBUG
        if type in _LOGGED_EVENTS or "driver_error" in (details or ()):
            level = max(level, logging.INFO)
        log.log(level, "task %s of allocation %s: %s: %s", self.name, self.key.alloc, type, message)
        short = {key: self.reportable(value) for key, value in (details or {}).items()}
        event = TaskEvent(type, self.alloc.runtime.now(), message, short, fails_task)
        events = (*self.state.events, event)[-EVENTS_KEPT:]
        self.update_state(events=events, failed=self.state.failed or fails_task)

    def reportable(self, text: str) -> str:
        """The text as the server may store it: bounded, and without tokens or secrets."""
        credentials = self.credential_values or {}
        if values := {**credentials, **self.rendered}:
            text = hide_rendered(text, self.task, values, self.environment)
        return _storable(hide_credentials(text, credentials))

    def update_state(self, **fields: Any) -> None:
        self.update(state=replace(self.state, **fields))

    def update(self, **fields: Any) -> None:
        changed = {self.name: replace(self.record, **fields)}
        self.alloc.update(tasks=self.alloc.record.tasks | changed)


def _storable(text: str) -> str:
    """Shorten the text and make it valid UTF-8, as a record requires.

    It may quote a file's name or a host's variable, which can hold any bytes.
    """
    return text[:MAX_EVENT_LENGTH].encode(errors="replace").decode()
