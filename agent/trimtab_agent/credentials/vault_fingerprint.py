"""The node's attributes that describe Vault."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from trimtab_agent.credentials.host import CredentialError
from trimtab_agent.credentials.vault_client import VaultClient
from trimtab_shared.directories import write_private
from trimtab_shared.model.credentials import VAULT_ATTRIBUTE

log = logging.getLogger(__name__)

RETRY_SECONDS = 15
REFRESH_SECONDS = 3600


class VaultFingerprint:
    """Remembers what Vault last said, on disk too.

    Jobs that come from Nomad have a constraint on `vault.version`. If the attribute vanished while
    Vault is away, their allocations would have to leave the node.
    """

    def __init__(self, client: VaultClient, path: Path) -> None:
        self._client = client
        self._path = path
        self._known: dict[str, str] = {}
        with suppress(OSError, msgspec.DecodeError):
            self._known = msgspec.json.decode(path.read_bytes(), type=dict[str, str])

    @property
    def attributes(self) -> dict[str, str]:
        return self._known | {VAULT_ATTRIBUTE: "true"}

    async def run(self, on_change: Callable[[], None]) -> None:
        reported = ""
        while True:
            try:
                status = await self._client.request("reach Vault", "GET", "sys/seal-status")
            except CredentialError as error:
                if str(error) != reported:
                    log.warning("%s", reported := str(error))
                await asyncio.sleep(RETRY_SECONDS)
                continue
            found = {
                "vault.accessible": "true",
                "vault.version": status.version,
                "vault.cluster_id": status.cluster_id,  # a sealed Vault has none
                "vault.cluster_name": status.cluster_name,
            }
            known = self._known | {name: value for name, value in found.items() if value}
            if known != self._known:
                self._known = known
                with suppress(OSError):  # it is read again after the agent's next start
                    write_private(self._path, msgspec.json.encode(known))
                on_change()
            reported = ""
            await asyncio.sleep(REFRESH_SECONDS)
