"""Handling the requests that the server sends to the agent over the link."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from trimtab_agent import files, orphan_disks
from trimtab_agent.core.allocation import AllocRunner
from trimtab_agent.core.changes import cancel
from trimtab_agent.core.driver import TaskError, TaskSession
from trimtab_agent.core.supervisor import Supervisor
from trimtab_agent.core.task import TaskContext
from trimtab_agent.usage import Sampler
from trimtab_agent.workspace import AllocDirectories
from trimtab_shared.link import requests
from trimtab_shared.link.requests import ExecInput, ExecOutput, Request
from trimtab_shared.link.samples import NodeSample
from trimtab_shared.link.streams import Stream, StreamError

_OPERATOR_REASON = "An operator asked for it"


class RequestHandler:
    def __init__(
        self,
        supervisor: Supervisor,
        directories: AllocDirectories,
        sampler: Sampler,
        collect_garbage: Callable[[], Awaitable[None]],
    ) -> None:
        self._supervisor = supervisor
        self._directories = directories
        self._sampler = sampler
        self._collect_garbage = collect_garbage

    async def answer(self, request: Request, stream: Stream) -> None:
        try:
            await self._answer(request, stream)
        except TaskError as error:
            raise StreamError(400, str(error)) from error

    async def _answer(self, request: Request, stream: Stream) -> None:
        node = self._supervisor.runtime.node
        match request:
            case (
                requests.ReadLogs()
                | requests.ReadFile()
                | requests.ListFiles()
                | requests.StatFile()
            ):
                runner = self._runner(request.alloc)
                directory = self._files(runner)
                await files.serve(request, directory, stream, lambda name: _task(runner, name).dead)
            case requests.ExportDisk():
                await self._directories.disks.export(request.alloc, stream)
            case requests.Exec():
                await self._exec(request, stream)
            case requests.RestartTasks():
                await self._restart(request)
            case requests.SignalTasks():
                for task in _running_tasks(self._runner(request.alloc), request.task):
                    await task.signal(request.signal, _OPERATOR_REASON)
            case requests.ReadChecks():
                await stream.write(self._runner(request.alloc).services.results())
            case requests.ReadAllocUsage():
                tasks = self._runner(request.alloc).tasks.values()
                samples = (await self._sample(tasks)).allocations.get(request.alloc, ())
                await stream.write({each.task: each.usage(node) for each in samples})
            case requests.ReadHostUsage():
                await stream.write((await self._sample()).host)
            case requests.StopOrphans():
                self._supervisor.stop_orphans()
            case requests.ListOrphanDisks():
                await stream.write(orphan_disks.find(self._supervisor, self._directories.ledger))
            case requests.DeleteOrphanDisk():
                await orphan_disks.delete(self._supervisor, self._directories, request.alloc)
            case requests.CollectGarbage():
                await self._collect_garbage()
            case _:
                raise StreamError(400, f"an agent does not answer {type(request).__name__}")

    async def _sample(self, tasks: Iterable[TaskContext] = ()) -> NodeSample:
        if sample := await self._sampler.including(tasks):
            return sample
        raise StreamError(503, "the agent has no recent sample of use; its log says why")

    def _runner(self, alloc: str) -> AllocRunner:
        if runner := self._supervisor.runner(alloc):
            return runner
        raise StreamError(404, f"allocation {alloc[:8]} and its files are not on its node")

    def _files(self, runner: AllocRunner) -> Path:
        if runner.record.collected:
            raise StreamError(404, f"the files of allocation {runner.spec.id[:8]} were deleted")
        if not runner.record.prepared:
            raise StreamError(404, f"allocation {runner.spec.id[:8]} has not started")
        return self._directories.alloc_dir(runner.spec.id)

    async def _restart(self, request: requests.RestartTasks) -> None:
        """Restart tasks, and return only once they have restarted or failed to.

        `nomad job restart` starts its next batch as soon as it has the answer.
        """
        runner = self._runner(request.alloc)
        tasks = _running_tasks(runner, request.task)
        if runner.record.stopping:
            raise StreamError(400, f"allocation {request.alloc[:8]} is stopping")
        runs = [(task, task.record.run) for task in tasks]
        if request.all_tasks:
            runner.restart_all()
        else:
            for task in tasks:
                task.restart(_OPERATOR_REASON)
        await self._supervisor.changes.until(lambda: all(_restart_is_over(*each) for each in runs))

    async def _exec(self, request: requests.Exec, stream: Stream) -> None:
        if self._directories.settings.disable_remote_exec:
            raise StreamError(403, "this node's config has disable_remote_exec")
        task = _task(self._runner(request.alloc), request.task)
        async with task.exec(request.command, request.tty) as session:
            passing_input = asyncio.create_task(_pass_input(stream, session))
            try:
                output = ExecOutput()
                await stream.write(output)
                while output.exit_code is None:
                    await stream.write(output := await session.read())
            finally:
                await cancel(passing_input)


async def _pass_input(stream: Stream, session: TaskSession) -> None:
    try:
        async for given in stream.values(ExecInput):
            await session.write(given)
    except (StreamError, TaskError):
        pass  # the loop that reads the output gets the same error, and reports it


def _restart_is_over(task: TaskContext, old_run: int) -> bool:
    """Whether the task has restarted, or has failed to.

    A failure ends the wait too: the task's events explain it, and the request must not hang.
    """
    return task.dead or (task.record.run > old_run and (task.has_process or task.stalled))


def _task(runner: AllocRunner, name: str) -> TaskContext:
    if name not in runner.tasks:
        raise StreamError(404, f'the allocation has no task "{name}"')
    return runner.tasks[name]


def _running_tasks(runner: AllocRunner, name: str) -> list[TaskContext]:
    """Return the named task, or every running task if `name` is empty.

    Raises `StreamError` if none of them is running.
    """
    named = [_task(runner, name)] if name else runner.tasks.values()
    if running := [task for task in named if task.running]:
        return running
    raise StreamError(400, f'task "{name}" is not running' if name else "no task is running")
