"""Compute Engine: preemption, and maintenance that stops the instance. Neither can be delayed."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import aiohttp
import msgspec

from trimtab_agent.cloud.metadata import GCE_HEADERS, GCE_URL, CloudError, Metadata
from trimtab_agent.termination.cloud import Notice
from trimtab_shared.config import TerminationWatch
from trimtab_shared.model.base import SECOND

PREEMPTION_SECONDS = 30
MAINTENANCE_SECONDS = 60
GPU_MAINTENANCE_SECONDS = 3600
_GPU_FAMILIES = ("a2-", "a3-", "a4-", "a4x-", "g2-", "g4-")  # an N1 machine's type shows no GPU
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA = "0x10de"


class _Window(msgspec.Struct):
    """A maintenance window. Compute Engine has been seen to send its start under both names."""

    window_start_time: datetime | None = None
    start: datetime | None = msgspec.field(default=None, name="windowStartTime")


class Gce:
    def __init__(self, http: aiohttp.ClientSession, settings: TerminationWatch) -> None:
        self._metadata = Metadata(http, settings.metadata_url or GCE_URL)
        # How old a notice may be when it is seen. With a longer poll interval, the host's shutdown
        # comes first and triggers a poll.
        self._poll_delay = min(settings.poll_interval / SECOND, 10)

    async def instance_id(self) -> str:
        return await self._read("id")

    async def notices(self) -> list[Notice]:
        if await self._read("preempted") == "TRUE":
            return [Notice("preempted", "it is preempted", PREEMPTION_SECONDS - self._poll_delay)]
        if await self._read("maintenance-event") == "TERMINATE_ON_HOST_MAINTENANCE":
            seconds = await self._until_maintenance() - self._poll_delay
            return [Notice("maintenance", "host maintenance", seconds)]
        return []

    async def _until_maintenance(self) -> float:
        """Return the seconds until maintenance starts.

        The published window is used if there is one. Not all machine types have it, and then the
        usual notice for the kind of host is assumed.
        """
        with suppress(CloudError, msgspec.DecodeError):
            text = await self._read("upcoming-maintenance?alt=json")
            window = msgspec.json.decode(text, type=_Window)
            start = window.window_start_time or window.start
            left = start.timestamp() - time.time() if start else 0
            # Maintenance may begin anywhere in its window, or be started early by hand.
            if 0 < left <= GPU_MAINTENANCE_SECONDS:
                return left
        return GPU_MAINTENANCE_SECONDS if await self._has_gpu() else MAINTENANCE_SECONDS

    async def _has_gpu(self) -> bool:
        with suppress(CloudError):
            if (await self._read("machine-type")).rpartition("/")[2].startswith(_GPU_FAMILIES):
                return True
        return any(file.read_text().strip() == _NVIDIA for file in _PCI_DEVICES.glob("*/vendor"))

    async def delay_termination(
        self, notice: Notice, drained: asyncio.Event, limit_time: Callable[[float], None]
    ) -> None:
        """Do nothing: Compute Engine does not wait for approval."""

    async def _read(self, name: str) -> str:
        path = f"/computeMetadata/v1/instance/{name}"
        return await self._metadata.call("GET", path, GCE_HEADERS)
