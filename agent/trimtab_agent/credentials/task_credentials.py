"""All the credentials of one task: obtained before it starts, and kept current while it runs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from trimtab_agent.confine import Owner, describe
from trimtab_agent.core.changes import cancel
from trimtab_agent.core.driver import TaskError
from trimtab_agent.core.runtime import CredentialsOwner
from trimtab_agent.credentials.api_socket import SOCKET_NAME, Forward, serving_api
from trimtab_agent.credentials.host import LONGEST_PAUSE_SECONDS, CredentialHost
from trimtab_agent.credentials.identity_token import IdentityToken
from trimtab_agent.credentials.secret_blocks import SecretBlocks
from trimtab_agent.credentials.vault_client import VaultClient
from trimtab_agent.credentials.vault_secrets import VaultSecrets
from trimtab_agent.credentials.vault_token import VaultToken
from trimtab_shared.model.credentials import VAULT_IDENTITY
from trimtab_shared.model.task import Task

log = logging.getLogger(__name__)


class TaskCredentials:
    """Implements the core's `Credentials`. `vault` is None unless the agent has Vault enabled."""

    def __init__(
        self,
        alloc_id: str,
        task: Task,
        task_dir: Path,
        user: Owner | None,
        owner: CredentialsOwner,
        vault: VaultClient | None,
        forward: Forward,
    ) -> None:
        host = self._host = CredentialHost(alloc_id, task_dir, user, owner, self._publish)
        self._task = task
        self._forward = forward
        names = [identity.name for identity in task.exposed_identities]
        names += [VAULT_IDENTITY] if task.vault and vault else []
        self._identities = {name: IdentityToken(host, name) for name in names}
        self._token, self._secrets = None, None
        if task.vault and vault:
            self._token = VaultToken(host, vault, task.vault, self._identities[VAULT_IDENTITY])
            self._secrets = VaultSecrets(host, self._token)
        self._blocks = SecretBlocks(host, task, self._secrets)
        self._workers: list[asyncio.Task[None]] = []
        self._socket: AsyncExitStack | None = None
        self._is_complete = False

    def resume(self) -> None:
        self._host.in_use = self._is_complete = True
        self._publish()
        self._start_workers()
        self._workers.append(asyncio.create_task(self._reopen_socket()))

    async def prepare(self) -> None:
        if self._task.vault and not self._token:
            raise TaskError("This node's agent does not have vault.enabled", event="Vault")
        self._host.in_use = False  # this start gets whatever changes before it
        self._start_workers()
        try:
            for identity in self._identities.values():
                await identity.prepare()
            if self._token:
                await self._token.prepare()
            await self._open_socket()  # again, since an earlier run may have deleted it
        except OSError as error:
            raise TaskError(f"Cannot write {describe(error)}", event="Setup Failure") from error
        await self._blocks.prepare()
        self._host.in_use = self._is_complete = True
        self._publish()

    def follow_secret(self, name: str) -> AsyncIterator[bytes] | None:
        return self._secrets.follow(name) if self._secrets else None

    async def close(self, *, task_ended: bool) -> None:
        await cancel(*self._workers)
        if self._socket:
            await self._socket.aclose()
        if task_ended:
            self._host.delete_state()
            lifecycle = self._task.lifecycle
            # Such a task may have fetched leased secrets for the tasks that follow it.
            is_setup = lifecycle and lifecycle.hook == "prestart" and not lifecycle.sidecar
            if self._token and not is_setup:
                await self._token.revoke()

    def _publish(self) -> None:
        if not self._is_complete:
            return
        values = self._blocks.references() | (self._token.variables() if self._token else {})
        for identity in self._identities.values():
            values |= identity.variables()
        if self._task.exposed_identities:
            directory = self._host.owner.interpolate("${NOMAD_SECRETS_DIR}")
            values["NOMAD_UNIX_ADDR"] = f"unix://{directory}/{SOCKET_NAME}"
        self._host.owner.note_credentials(values)

    def _start_workers(self) -> None:
        if not self._workers:
            holders: list[IdentityToken | VaultToken] = [
                *self._identities.values(),
                *filter(None, [self._token]),
            ]
            self._workers = [asyncio.create_task(_keep(each.keep_current)) for each in holders]

    async def _open_socket(self) -> None:
        if not self._task.exposed_identities:
            return
        if self._socket:
            await self._socket.aclose()
        self._socket = AsyncExitStack()
        await self._socket.enter_async_context(serving_api(self._host.task_dir, self._forward))

    async def _reopen_socket(self) -> None:
        try:
            await self._open_socket()
        except OSError as error:
            self._host.owner.event("Identity", f"Cannot open the API socket: {describe(error)}")


async def _keep(work: Callable[[], Awaitable[None]]) -> None:
    """Start `work` again if it raises. A fault here must not stop a running task."""
    while True:
        try:
            return await work()
        except Exception:
            log.exception("internal error in the renewal of a task's credentials")
        await asyncio.sleep(LONGEST_PAUSE_SECONDS)
