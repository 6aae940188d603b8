"""What the agent needs from a driver, in addition to what the core needs."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from trimtab_agent.core.driver import Driver
from trimtab_shared.config import Config
from trimtab_shared.model.node import DriverInfo


class DriverFingerprint(NamedTuple):
    info: DriverInfo
    attributes: Mapping[str, str]  # under their full names, such as "driver.docker.version"


class ImageVolume(NamedTuple):
    """A volume that a task's image declares. It is deleted with the task's container."""

    alloc: str
    path: str  # on the host
    filled_by: int  # any later change is the work of the task


class HostDriver(Driver, Protocol):
    async def fingerprint(self) -> DriverFingerprint:
        """Called at the start and every few seconds. It never raises, nor waits for long."""

    def reload(self, config: Config) -> None: ...

    async def collect_garbage(self) -> None:
        """Delete what no task uses, now."""

    async def close(self) -> None:
        """Called when the agent exits. Tasks keep running."""
