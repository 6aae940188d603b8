"""`secret` blocks, whose values are read before each start of their task."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from trimtab_agent.core.driver import TaskError
from trimtab_agent.credentials.host import CredentialError, CredentialHost
from trimtab_agent.credentials.vault_secrets import VaultSecrets
from trimtab_agent.templates.secret_query import SecretQuery
from trimtab_shared.link.requests import Input, WatchInput
from trimtab_shared.link.streams import StreamError
from trimtab_shared.model.credentials import SecretBlock
from trimtab_shared.model.task import Task

EVENT = "Secret"
# A task that has run before waits no longer than this, and then starts with its last values.
REFRESH_SECONDS = 5
_STATE_NAME = "secret-blocks"


class SecretBlocks:
    def __init__(self, host: CredentialHost, task: Task, vault: VaultSecrets | None) -> None:
        self._host = host
        self._task = task
        self._vault = vault
        self._values = host.load(_STATE_NAME, dict[str, dict[str, str]]) or {}

    def references(self) -> dict[str, str]:
        return {
            f"secret.{name}.{key}": value
            for name, values in self._values.items()
            for key, value in values.items()
        }

    async def prepare(self) -> None:
        """Read every block. Raises `TaskError`."""
        if not self._task.secrets:
            return
        for block in self._task.secrets:
            read = partial(self._read, block)
            if block.name not in self._values:
                self._values[block.name] = await self._host.keep_trying(EVENT, read)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(REFRESH_SECONDS):
                    self._values[block.name] = await self._host.keep_trying(EVENT, read)
        self._host.save(_STATE_NAME, self._values)
        # Left unresolved, the reference itself would become the task's password.
        for name, key in sorted(self._task.secret_references()):
            if key not in (values := self._values.get(name, {})):
                known = ", ".join(sorted(values)) or "none"
                message = f'The secret "{name}" has no key "{key}". Its keys are: {known}'
                raise TaskError(message, retryable=True, event=EVENT)

    async def _read(self, block: SecretBlock) -> dict[str, str]:
        path = self._host.owner.interpolate(block.path).strip("/")
        if block.provider == "nomad":
            return await self._read_variable(path)
        assert self._vault is not None, "the job's rules demand a vault block"
        reply = await self._vault.read(SecretQuery("read", path))
        if reply.lease_id:
            message = f'"{path}" gives a leased secret, which only a template can keep current'
            raise TaskError(message, event=EVENT)
        data: Any = reply.data or {}
        if block.config.get("engine") == "kv_v2" and not isinstance(data := data.get("data"), dict):
            raise TaskError(f'"{path}" is not in a KV store of version 2', event=EVENT)
        return {
            key: value if isinstance(value, str) else msgspec.json.encode(value).decode()
            for key, value in data.items()
        }

    async def _read_variable(self, path: str) -> dict[str, str]:
        request = WatchInput(self._host.alloc_id, "variable", path, self._task.name)
        try:
            with self._host.owner.open(request) as stream:
                answer = await stream.read(Input)
        except StreamError as error:
            if error.status == 403:
                raise TaskError(
                    f"Cannot read a secret: {error}", retryable=True, event=EVENT
                ) from None
            raise
        if answer is None or not answer.variables:
            raise CredentialError(f'Waiting for variable "{path}"')
        return answer.variables[0].items
