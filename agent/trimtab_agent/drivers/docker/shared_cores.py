"""Keeping containers off the cores that other tasks have reserved."""

import threading
from collections.abc import Callable
from contextlib import suppress

from docker.errors import APIError

from trimtab_agent.drivers.docker.containers import PAUSE_TASK, Container, Containers
from trimtab_agent.drivers.docker.engine import Client


def cpuset(cores: tuple[int, ...]) -> str:
    return ",".join(map(str, cores))


class SharedCores:
    """Its methods block, and may be called from several threads."""

    def __init__(
        self, containers: Containers, set_cpuset: Callable[[Client, str, str], None]
    ) -> None:
        self.cores: tuple[int, ...] = ()  # empty until a core has been withheld
        self._containers = containers
        self._set_cpuset = set_cpuset
        self._lock = threading.Lock()

    def apply_to_all(self, client: Client) -> None:
        for key, summary in self._containers.listed(client).items():
            if key.task != PAUSE_TASK and (
                found := self._containers.inspect(client, summary["Id"])
            ):
                self.apply(client, found)

    def apply(self, client: Client, container: Container) -> None:
        if self.cores and container.running and container.label.shares_cores:
            with self._lock, suppress(APIError):  # it has just exited
                self._set_cpuset(client, container.id, cpuset(self.cores))
