"""Compute Engine: preemption, and maintenance that stops the instance. Neither can be delayed."""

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
        # How old a notice may be when it is seen. With a longer poll interval, the host's shutdown
        # comes first and triggers a poll.
        self._poll_delay = min(settings.poll_interval / SECOND, 10)

    async def instance_id(self) -> str:
        return await self._read("id")

    async def notices(self) -> list[Notice]:
        if await self._read("preempted") == "TRUE":
            return [Notice("preempted", "it is preempted", PREEMPTION_SECONDS - self._poll_delay)]
        if await self._read("maintenance-event") == "TERMINATE_ON_HOST_MAINTENANCE":
            return [
                Notice("maintenance", "host maintenance", MAINTENANCE_SECONDS - self._poll_delay)
            ]
        return []

    async def delay_termination(
        self, notice: Notice, drained: asyncio.Event, limit_time: Callable[[float], None]
    ) -> None:
        """Do nothing: Compute Engine does not wait for approval."""

    async def _read(self, name: str) -> str:
        path = f"/computeMetadata/v1/instance/{name}"
        return await self._metadata.call("GET", path, {"Metadata-Flavor": "Google"})
