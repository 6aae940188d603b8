"""The interface between templates and the task that they belong to."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from trimtab_agent.templates.messages import InputKey, InputValue
from trimtab_shared.link.requests import Request
from trimtab_shared.link.streams import Stream
from trimtab_shared.model.allocation import ServiceRead
from trimtab_shared.model.task import ChangeScript


class TemplateError(Exception):
    """A template error that fails the task. Its message holds no secret, so it may be shown."""


@dataclass(frozen=True)
class Waiting:
    """Why the first render has not happened yet."""

    inputs: tuple[str, ...]  # such as 'variable "nomad/jobs/web"'
    for_service: bool


class InputSource(Protocol):
    """A source of inputs other than the server."""

    async def follow(
        self,
        key: InputKey,
        on_value: Callable[[InputValue], None],
        on_problem: Callable[[str], None],
    ) -> None:
        """Call `on_value` now and at each change, until cancelled. It retries after a problem."""


class TemplateHost(Protocol):
    def environment(self) -> Mapping[str, str]:
        """What `env` can read: the task's own variables, and `node.*`, `attr.*` and `meta.*`."""

    def interpolate(self, text: str, /) -> str: ...

    def open(self, request: Request, /) -> AbstractContextManager[Stream]:
        """A stream to the server. Raises `StreamError` while the link is down."""

    def follow_secret(self, name: str, /) -> AsyncIterator[bytes] | None:
        """Vault's reply to an encoded `SecretQuery`, now and at each change.

        None if the task has no `vault` block.
        """

    def event(self, kind: str, message: str, /) -> None: ...

    def request_restart(self, reason: str, /) -> bool:
        """Ask for a restart within the group's disruption budget.

        Returns False if no server can grant one now.
        """

    def note_reads(self, reads: tuple[ServiceRead, ...], /) -> None:
        """Record which services the templates read.

        Call this only once the task has been told of every change in those services.
        """

    async def restart(self, reason: str, /) -> None:
        """Restart the task if it is running. That does not count as a failure."""

    async def signal(self, name: str, reason: str, /) -> None: ...

    async def run_script(self, script: ChangeScript, /) -> int:
        """Run a command in the task and return its exit code. It is cancelled at its timeout."""
