"""What the credentials of one task share: its files, its events, and retrying."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from trimtab_agent.confine import Confined, Owner, describe, task_files, task_path
from trimtab_agent.core.changes import Changes, Condition
from trimtab_agent.core.runtime import CredentialsOwner
from trimtab_shared.link.streams import StreamError
from trimtab_shared.model.base import MINUTE
from trimtab_shared.model.credentials import VaultAccess, WorkloadIdentity

T = TypeVar("T")
log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 10
_STATE_DIRECTORY = "private/credentials"
_MAX_STATE_BYTES = 16 << 20


class CredentialError(Exception):
    """A credential cannot be had now. The message holds no secret, so it may be shown."""


class CredentialHost:
    def __init__(
        self,
        alloc_id: str,
        task_dir: Path,
        user: Owner | None,
        owner: CredentialsOwner,
        on_change: Callable[[], None],
    ) -> None:
        self.on_change = on_change  # call it after a new token, before the task is told
        self.alloc_id = alloc_id
        self.task_dir = task_dir
        self.owner = owner
        self.changes = Changes()
        self.in_use = False  # the task has been given its credentials, so it must hear of changes
        self._user = user
        self._files = Confined(task_dir)

    async def sleep_until(self, due: int, unless: Condition) -> None:
        """Wait for a time of the wall clock, which may step, or else for the condition.

        A time of 0 never comes.
        """
        while not unless() and (left := due - time.time_ns() if due else MINUTE) > 0:
            await self.changes.until(unless, min(left, MINUTE))

    async def keep_trying(self, event: str, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat `attempt` until it succeeds. A failure gives an event, unless it is a repeat."""
        pause, reported = FIRST_PAUSE_SECONDS, ""
        while True:
            try:
                return await attempt()
            except CredentialError as error:
                problem = str(error)
            except StreamError as error:
                problem = f"Waiting for the server: {error}"
            except OSError as error:
                problem = f"Cannot write {describe(error)}"
            if problem != reported:
                self.owner.event(event, reported := problem)
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    async def apply_change_mode(self, block: WorkloadIdentity | VaultAccess, reason: str) -> None:
        if self.in_use and block.change_mode == "signal":
            await self.owner.signal(block.change_signal.upper(), reason)
        elif self.in_use and block.change_mode == "restart":
            # The server has just signed a token, so it is seldom away now.
            while not self.owner.request_restart(reason):
                await asyncio.sleep(1)

    def write_for_task(self, written: str, token: str) -> None:
        path = task_path(written, self.task_dir, self.owner.interpolate)
        task_files(self.task_dir).write(path, token.encode(), 0o644, self._user)

    # What the next agent process needs to go on without a restart of the task. It is kept under
    # `private`, a tmpfs that the task does not see.

    def load(self, name: str, kind: type[T]) -> T | None:
        with suppress(OSError, msgspec.DecodeError):
            stored = self._files.read(f"{_STATE_DIRECTORY}/{name}", _MAX_STATE_BYTES)
            return msgspec.msgpack.decode(stored, type=kind)
        return None

    def save(self, name: str, state: object) -> None:
        try:
            self._files.write(f"{_STATE_DIRECTORY}/{name}", msgspec.msgpack.encode(state), 0o600)
        except OSError as error:
            log.warning("cannot record the credentials of %s: %s", self.task_dir, describe(error))

    def delete_state(self) -> None:
        with suppress(OSError):  # the end of the allocation deletes it too
            self._files.remove(_STATE_DIRECTORY)
