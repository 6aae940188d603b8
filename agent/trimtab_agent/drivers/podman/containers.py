"""Podman's containers, of which a loss of power can leave some unreadable."""

import json
import logging
import re
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from docker.errors import APIError

from trimtab_agent.drivers.docker.containers import Container, Containers
from trimtab_agent.drivers.docker.engine import Client, Json

T = TypeVar("T")
log = logging.getLogger(__name__)

_DAMAGED = re.compile(r'getting graph driver info "([0-9a-f]{64})": readlink ')


class PodmanContainers(Containers):
    """Podman does not flush a new container's files to disk.

    If they are lost, it can never again describe that container, nor give a list that includes it.
    """

    def inspect(self, client: Client, name: str) -> Container | None:
        return self._removing_damaged(client, partial(super().inspect, client, name))

    def summaries(self, client: Client) -> list[Json]:
        return self._removing_damaged(client, partial(super().summaries, client))

    def _removing_damaged(self, client: Client, read: Callable[[], T]) -> T:
        while True:
            try:
                return read()
            except APIError as error:
                damaged = _DAMAGED.search(str(error.explanation))
                if not damaged or self._must_stay(client, damaged[1]):
                    raise
                log.warning("removing a container whose files are damaged: %s", error.explanation)
                client.remove_container(damaged[1], force=True, v=True)

    def _must_stay(self, client: Client, id: str) -> bool:
        """Whether it runs, or is not ours. Podman's own list does not read a container's files."""
        query = {"all": "true", "filters": json.dumps({"id": [id], "label": [self.own_label]})}
        with client.open_stream("GET", "/libpod/containers/json", params=query) as reply:
            return all(found["State"] in ("running", "paused") for found in reply.json())
