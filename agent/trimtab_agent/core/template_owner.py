"""What a task's templates and credentials may ask of it."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractContextManager, suppress

from trimtab_agent.core.driver import TaskError
from trimtab_agent.core.task import TaskContext
from trimtab_shared.link.requests import Request
from trimtab_shared.link.streams import Stream
from trimtab_shared.model.allocation import ServiceRead
from trimtab_shared.model.task import ChangeScript


class TaskAsTemplateOwner:
    def __init__(self, task: TaskContext) -> None:
        self._task = task

    def environment(self) -> Mapping[str, str]:
        environment = self._task.environment(rendered=False)
        return {**environment.node, **environment.variables}

    def interpolate(self, text: str) -> str:
        return self._task.environment(rendered=False).interpolate(text)

    def open(self, request: Request) -> AbstractContextManager[Stream]:
        return self._task.alloc.runtime.ask_server(request)

    def event(self, type: str, message: str) -> None:
        self._task.event(type, message)

    def request_restart(self, reason: str) -> bool:
        return self._task.request_restart(reason)

    def note_reads(self, reads: tuple[ServiceRead, ...]) -> None:
        if reads != self._task.record.reads:
            self._task.update(reads=reads)

    def note_credentials(self, values: Mapping[str, str]) -> None:
        if values != self._task.credential_values:
            self._task.credential_values = values
            self._task.alloc.changed()

    def follow_secret(self, name: str) -> AsyncIterator[bytes] | None:
        return self._task.credentials.follow_secret(name) if self._task.credentials else None

    async def restart(self, reason: str) -> None:
        self._task.restart(reason)

    async def signal(self, name: str, reason: str) -> None:
        with suppress(TaskError):  # a task that is not running reads the new file when it starts
            await self._task.signal(name, reason)

    async def run_script(self, script: ChangeScript) -> int:
        if not self._task.running:
            return 0
        command = self._task.environment().interpolate_all((script.command, *script.args))
        code, _ = await self._task.run_command(command)
        return code
