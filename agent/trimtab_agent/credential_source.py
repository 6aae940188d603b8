"""Connects tasks' credentials to this agent. Their code is loaded only once it is needed."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from aiohttp import ClientSession, web

from trimtab_agent.core.records import AllocSpec
from trimtab_agent.core.runtime import Credentials, CredentialsOwner
from trimtab_agent.http_api import forward_to_server
from trimtab_agent.link import Link
from trimtab_agent.workspace import AllocDirectories, file_owner
from trimtab_shared.config import Config
from trimtab_shared.model.credentials import CREDENTIALS_ATTRIBUTE
from trimtab_shared.model.task import Task
from trimtab_shared.proxy import TASK_API_HEADER

if TYPE_CHECKING:
    from trimtab_agent.credentials.vault_client import VaultClient
    from trimtab_agent.credentials.vault_fingerprint import VaultFingerprint

_ATTRIBUTES = {
    CREDENTIALS_ATTRIBUTE: "true",
    # Nomad adds a constraint on these to a job with a `secret` block, and an imported job has it.
    "plugins.secrets.nomad.version": "1.0.0",
    "plugins.secrets.vault.version": "1.0.0",
}


class CredentialSource:
    def __init__(
        self, node_id: str, link: Link, directories: AllocDirectories, config: Callable[[], Config]
    ) -> None:
        self._node_id = node_id
        self._link = link
        self._directories = directories
        self._config = config
        self._vault: VaultClient | None = None
        self._fingerprint: VaultFingerprint | None = None
        if config().vault.enabled:
            from trimtab_agent.credentials import vault_client, vault_fingerprint

            self._vault = vault_client.VaultClient(lambda: config().vault)
            path = config().client_state_dir / "vault.json"
            self._fingerprint = vault_fingerprint.VaultFingerprint(self._vault, path)

    @property
    def attributes(self) -> dict[str, str]:
        return _ATTRIBUTES | (self._fingerprint.attributes if self._fingerprint else {})

    async def watch_vault(self, on_change: Callable[[], None]) -> None:
        if self._fingerprint:
            await self._fingerprint.run(on_change)

    async def close(self) -> None:
        if self._vault:
            await self._vault.close()

    def for_task(self, spec: AllocSpec, task: Task, owner: CredentialsOwner) -> Credentials:
        from trimtab_agent.credentials.task_credentials import TaskCredentials

        task_dir = self._directories.task_dir(spec.id, task.name)
        user = file_owner(task, owner.interpolate)
        return TaskCredentials(spec.id, task, task_dir, user, owner, self._vault, self._forward)

    async def _forward(
        self, request: web.BaseRequest, session: ClientSession
    ) -> web.StreamResponse:
        return await forward_to_server(
            request, session, self._node_id, self._link, self._config(), {TASK_API_HEADER: "true"}
        )
