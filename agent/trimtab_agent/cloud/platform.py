"""Collecting the attributes of the configured clouds, once for each start of the agent."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import aiohttp
import msgspec

from trimtab_agent.cloud.attributes import Attributes, read_attributes
from trimtab_agent.cloud.metadata import CloudError
from trimtab_shared.config import ClientConfig
from trimtab_shared.directories import write_private

log = logging.getLogger(__name__)

RETRY_SECONDS = 10
_CUSTOM_METADATA = ("platform.gce.attr.", "unique.platform.gce.attr.")


class Platform:
    """The node's `platform.*` attributes, from each configured cloud's metadata service.

    Until a cloud answers, those saved in `file` at the agent's last start are used. Without them
    the node would break its allocations' constraints, and they would be moved or stopped.
    """

    def __init__(self, client: ClientConfig, file: Path) -> None:
        watched = {name: block.metadata_url for name, block in client.termination_watch.items()}
        named = {name: block.metadata_url for name, block in client.cloud.items()}
        self._pending_urls: dict[str, str] = {
            name: named.get(name) or watched.get(name, "") for name in named | watched
        }
        # GCE's custom metadata may hold secrets, so a termination watch alone does not publish it.
        self._withheld = () if "gce" in named else _CUSTOM_METADATA
        self._file = file
        self._last_error = ""
        self._found: dict[str, Attributes] = {}
        with suppress(OSError, msgspec.DecodeError):
            stored = msgspec.json.decode(file.read_bytes(), type=dict[str, Attributes])
            self._found = {
                name: found for name, found in stored.items() if name in self._pending_urls
            }

    @property
    def attributes(self) -> Attributes:
        return {name: value for found in self._found.values() for name, value in found.items()}

    async def read(self) -> None:
        """Ask each cloud that has not answered yet. A failure is logged."""
        for provider, url in list(self._pending_urls.items()):
            try:
                async with aiohttp.ClientSession() as http:
                    found = await read_attributes(provider, http, url)
                self._found[provider] = {
                    name: value
                    for name, value in found.items()
                    if not name.startswith(self._withheld)
                }
                write_private(self._file, msgspec.json.encode(self._found))
            except (CloudError, OSError) as error:
                if str(error) != self._last_error:
                    log.warning("cannot collect %s attributes, and will retry: %s", provider, error)
                self._last_error = str(error)
            else:
                del self._pending_urls[provider]

    async def keep_trying(self, on_change: Callable[[], None]) -> None:
        """Repeat `read` until every cloud has answered, and call `on_change` after each try."""
        while self._pending_urls:
            await asyncio.sleep(RETRY_SECONDS)
            await self.read()
            on_change()
