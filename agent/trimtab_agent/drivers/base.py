"""What the agent needs from a driver, in addition to what the core needs."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol

from trimtab_agent.core.driver import Driver
from trimtab_agent.core.records import HostProcess
from trimtab_shared.config import Config
from trimtab_shared.model.node import DriverInfo


class DriverFingerprint(NamedTuple):
    info: DriverInfo
    attributes: Mapping[str, str]  # under their full names, such as "driver.docker.version"


class ImageVolume(NamedTuple):
    """A volume that a task's image declares. It is deleted with the task's container."""

    alloc: str
    path: str  # on the host
    filled_by: int  # when it had been filled from the image; any later change is the task's


class HostDriver(Driver, Protocol):
    async def open(self) -> None:
        """Called once when the agent starts, before the driver is asked about any task."""

    async def fingerprint(self) -> DriverFingerprint:
        """Report the driver's health and attributes. It must not raise, or wait for long.

        It is called when the agent starts, and then every few seconds.
        """

    def reload(self, config: Config) -> None: ...

    async def share_cores(self, cores: tuple[int, ...]) -> None:
        """Keep tasks that reserve no cores on these, now and later. Raises `TaskError`, `OSError`.

        It is never called on a node where no core has been withheld.
        """

    def has_exited(self, process: HostProcess) -> bool:
        """Return True only if the host shows for certain that a `Run.process` has exited.

        It is called while the driver is unhealthy, so it must not depend on the driver's runtime.
        """

    async def image_volumes(self, allocs: Collection[str]) -> list[ImageVolume]:
        """Return the image volumes of these allocations' running tasks, or raise `TaskError`."""

    async def collect_garbage(self) -> None:
        """Delete now whatever the driver keeps that no task uses."""

    async def close(self) -> None:
        """Called when the agent exits. Tasks keep running."""
