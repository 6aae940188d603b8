"""Compute Engine: preemption, and maintenance that stops the instance. Neither waits for us."""

import asyncio
from collections.abc import Callable

import aiohttp

from trimtab_agent.termination.cloud import Metadata, Notice
from trimtab_shared.config import TerminationWatch
from trimtab_shared.model.base import SECOND

PREEMPTION_SECONDS = 30
MAINTENANCE_SECONDS = 60  # at the least


class Gce:
    def __init__(self, http: aiohttp.ClientSession, settings: TerminationWatch) -> None:
        self._metadata = Metadata(http, settings.metadata_url or "http://metadata.google.internal")
        # A notice may be this old when it is seen. After a longer pause, the shutdown tells first.
        self._late = min(settings.poll_interval / SECOND, 10)

    async def instance_id(self) -> str:
        return await self._read("id")

    async def notices(self) -> list[Notice]:
        if await self._read("preempted") == "TRUE":
            return [Notice("preempted", "it is preempted", PREEMPTION_SECONDS - self._late)]
        if await self._read("maintenance-event") == "TERMINATE_ON_HOST_MAINTENANCE":
            return [Notice("maintenance", "host maintenance", MAINTENANCE_SECONDS - self._late)]
        return []

    async def hold(
        self, notice: Notice, emptied: asyncio.Event, hurry: Callable[[float], None]
    ) -> None:
        """There is nothing to hold."""

    async def _read(self, name: str) -> str:
        path = f"/computeMetadata/v1/instance/{name}"
        return await self._metadata.call("GET", path, {"Metadata-Flavor": "Google"})
