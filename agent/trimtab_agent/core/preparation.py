"""The steps that come before each start of a task, in order, and their clean-up.

To give tasks something new, such as a secret or a volume, write a `Step` and put it in `STEPS`.
"""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from msgspec.structs import replace

from trimtab_agent.core.changes import cancel
from trimtab_agent.core.driver import Launch, Sandbox, TaskError
from trimtab_agent.core.launch import plan_launch, plan_sandbox
from trimtab_agent.core.runtime import Templates
from trimtab_agent.core.task import TaskContext
from trimtab_agent.core.template_owner import TaskAsTemplateOwner
from trimtab_shared.model.task import Task


@dataclass(slots=True)
class LaunchInputs:
    """What the steps of one start pass to later steps, and to the driver."""

    sandbox: Sandbox | None = None


class Step:
    """One part of a task's preparation. The same instance serves all of the task's restarts."""

    def __init__(self, task: TaskContext) -> None:
        self.task = task

    @classmethod
    def applies_to(cls, task: TaskContext) -> bool:
        return True

    async def prepare(self, inputs: LaunchInputs) -> None:
        """Called before every start. Raises `TaskError`. It is cancelled if the task is stopped."""
        raise NotImplementedError

    def resume(self) -> None:
        """Called in place of `prepare` for a run that an earlier agent process started."""

    async def clean_up(self, *, task_ended: bool) -> None:
        """Undo the step. This is called once, even if `prepare` failed or was never called.

        Steps are cleaned up in reverse order.

        If the task has not ended, the agent is exiting and the task runs on: stop any background
        work, but leave in place what the task uses.
        """


class CoresStep(Step):
    """Reserves whole cores, which the task keeps over its restarts."""

    @classmethod
    def applies_to(cls, task: TaskContext) -> bool:
        return task.task.resources.cores > 0

    async def prepare(self, inputs: LaunchInputs) -> None:
        task, runtime = self.task, self.task.alloc.runtime
        pool, count = runtime.cores, task.task.resources.cores
        held = pool.held_by(task.key)
        if len(held) == count and set(held) <= set(runtime.node.reservable_cores):
            return
        pool.hold(task.key, ())
        if count > len(runtime.node.reservable_cores):
            raise TaskError(f"This node no longer offers {count} cores", event="Setup Failure")

        def free() -> tuple[int, ...]:
            return pool.free(runtime.node.reservable_cores)

        while len(free()) < count:  # their tasks are still exiting
            await pool.changes.until(lambda: len(free()) >= count)
        pool.hold(task.key, free()[:count])
        task.update_state(cores=pool.held_by(task.key))

    async def clean_up(self, *, task_ended: bool) -> None:
        if task_ended:
            self.task.alloc.runtime.cores.hold(self.task.key, ())


class SecretsStep(Step):
    """Mounts a tmpfs on every task's `secrets` directory, since a task may mount another's.

    The allocation removes them, after the last of its tasks has ended.
    """

    async def prepare(self, inputs: LaunchInputs) -> None:
        records = self.task.alloc.record.tasks
        running = {name for name, record in records.items() if record.state.state == "running"}
        self._mount([task for task in self.task.alloc.spec.group.tasks if task.name not in running])

    def resume(self) -> None:
        """Mount the tmpfs again after a reboot.

        This cannot wait for the next `prepare`, because templates are rendered before that.
        """
        if not self.task.has_process:
            with suppress(TaskError):  # `prepare` reports it
                self._mount([self.task.task])

    def _mount(self, idle: list[Task]) -> None:
        alloc, records = self.task.alloc, self.task.alloc.record.tasks
        mounted = alloc.runtime.workspace.mount_secrets(alloc.spec, idle)
        # A newly mounted tmpfs is empty, as after a reboot. Templates notice that their files are
        # missing, but artifacts in `secrets` must be marked to be fetched again.
        lost = {
            task.name: replace(records[task.name], provisioned=False)
            for task in idle
            if task.name in mounted.tasks
            and task.name in records
            and any("secrets" in artifact.destination.lower() for artifact in task.artifacts)
        }
        if lost:
            alloc.update(tasks=alloc.record.tasks | lost)


class CredentialsStep(Step):
    """Obtains the task's tokens and `secret` blocks, and renews the tokens until the clean-up."""

    def __init__(self, task: TaskContext) -> None:
        super().__init__(task)
        source = task.alloc.runtime.credentials
        assert source is not None, "only a node that offers credentials is given such a task"
        self._credentials = source(task.alloc.spec, task.task, TaskAsTemplateOwner(task))
        task.credentials, task.credential_values = self._credentials, None

    @classmethod
    def applies_to(cls, task: TaskContext) -> bool:
        return task.task.needs_credentials

    async def prepare(self, inputs: LaunchInputs) -> None:
        await self._credentials.prepare()

    def resume(self) -> None:
        if self.task.has_process:
            self._credentials.resume()

    async def clean_up(self, *, task_ended: bool) -> None:
        await self._credentials.close(task_ended=task_ended)


class FilesStep(Step):
    """Writes the dispatch payload and fetches the artifacts, before the first start only.

    The files are deleted with the allocation.
    """

    async def prepare(self, inputs: LaunchInputs) -> None:
        task = self.task
        if task.record.provisioned:
            return
        task.event("Task Setup", "Building the task's directory")
        if task.task.artifacts:
            task.event("Downloading Artifacts", "Fetching the task's artifacts")
        interpolate = task.environment(rendered=False).interpolate
        await task.alloc.runtime.workspace.provision(task.alloc.spec, task.task, interpolate)
        task.update(provisioned=True)


class TemplatesStep(Step):
    """Renders the task's templates, and keeps them up to date until the clean-up."""

    def __init__(self, task: TaskContext) -> None:
        super().__init__(task)
        self._templates: Templates = task.alloc.runtime.workspace.templates(
            task.alloc.spec, task.task, TaskAsTemplateOwner(task)
        )
        self._watching: asyncio.Task[None] | None = None
        self._following: asyncio.Task[None] | None = None
        self._first_render_done = False

    @classmethod
    def applies_to(cls, task: TaskContext) -> bool:
        return bool(task.task.templates)

    async def prepare(self, inputs: LaunchInputs) -> None:
        if not self._first_render_done:  # after `resume`, the watcher may still be waiting in it
            await cancel(self._watching)
            self._watching = None
        await self._templates.render(self.task.mark_stalled)
        self._first_render_done = True
        self.task.rendered = self._templates.variables()
        self._watching = self._watching or asyncio.create_task(self._watch())

    def resume(self) -> None:
        with suppress(TaskError):  # a task may delete its secrets once it has read them
            self.task.rendered = self._templates.variables()
            self.task.alloc.changed()
        self._watching = asyncio.create_task(self._watch())

    async def clean_up(self, *, task_ended: bool) -> None:
        await cancel(self._watching, self._following)
        await self._templates.close()

    async def _follow_credentials(self) -> None:
        """A template may read a token with `env`."""
        task = self.task
        while True:
            self._templates.environment_changed()
            seen = task.credential_values
            await task.alloc.changes.until(lambda: task.credential_values is not seen)  # noqa: B023

    async def _watch(self) -> None:
        if self.task.credentials:
            await self.task.alloc.changes.until(lambda: self.task.credential_values is not None)
            self._following = self._following or asyncio.create_task(self._follow_credentials())
        try:
            await self._templates.render(self.task.mark_stalled)  # a no-op except after `resume`
            self._first_render_done = True
            await self._templates.watch()
        except TaskError as error:
            self.task.stop(error.event, str(error), fail=True)


class NetworkStep(Step):
    """The network namespace of a group in bridge mode.

    All the group's tasks share it, so the allocation removes it, after the last of them has ended.
    """

    @classmethod
    def applies_to(cls, task: TaskContext) -> bool:
        return task.alloc.spec.network.mode == "bridge"

    async def prepare(self, inputs: LaunchInputs) -> None:
        alloc = self.task.alloc
        inputs.sandbox = await alloc.sandboxes.ensure(plan_sandbox(alloc))
        alloc.update(sandbox_address=inputs.sandbox.address)


STEPS: tuple[type[Step], ...] = (
    CoresStep,
    SecretsStep,
    CredentialsStep,
    FilesStep,
    TemplatesStep,
    NetworkStep,
)


class Preparation:
    """The steps of one task. Call `open` first and `clean_up` last, even if `open` has raised."""

    def __init__(self, task: TaskContext) -> None:
        self._task = task
        self._steps: list[Step] = []

    def open(self) -> None:
        for step in STEPS:
            if step.applies_to(self._task):
                self._steps.append(step(self._task))

    def resume(self) -> None:
        for step in self._steps:
            step.resume()

    async def prepare(self) -> Launch:
        """Run each step and then the driver's own preparation. Raises `TaskError`."""
        task, inputs = self._task, LaunchInputs()
        if task.record.restart_wanted:
            task.update(restart_wanted="")  # this start gets what has changed
        for step in self._steps:
            await step.prepare(inputs)
        environment = task.environment()
        launch = plan_launch(task.alloc, task.task, task.record.run, environment, inputs.sandbox)
        task.alloc.runtime.settings.check_launch(launch)
        await task.driver.prepare(launch, lambda text: task.event("Driver", text))
        return launch

    async def clean_up(self, *, task_ended: bool) -> None:
        """Clean up the steps in reverse order. If one raises, the others are still cleaned up."""
        async with AsyncExitStack() as stack:
            for step in self._steps:
                stack.push_async_callback(step.clean_up, task_ended=task_ended)
