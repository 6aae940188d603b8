"""Indexes of what templates read, and of the restarts that they ask for."""

from collections.abc import Hashable, Iterator
from typing import TypeVar

from trimtab_server.state.records.allocation import Allocation

K = TypeVar("K", bound=Hashable)


def is_indexed(alloc: Allocation) -> bool:
    """Whether the allocation belongs in `DependentsIndex`.

    One that is stopping does, since it uses what it reads until it has exited.
    """
    if alloc.reads or alloc.restart or alloc.handover:
        return alloc.desired == "run" or not alloc.gone or alloc.awaits_dependents
    return False


class DependentsIndex:
    """Indexes of allocations' keys, by the services that they read and by their restarts."""

    def __init__(self) -> None:
        # By namespace and service name: those whose templates read the service.
        self.readers: dict[tuple[str, str], set[int]] = {}
        # By namespace and service name: those that offered the service until a planned restart.
        self.restarting: dict[tuple[str, str], set[int]] = {}
        # By job: those whose planned restart is wanted, under way or has failed.
        self.restarts: dict[int, set[int]] = {}
        # By job: those that run on for their dependents.
        self.handovers: dict[int, set[int]] = {}

    def count(self, namespace: str, alloc: Allocation, *, included: bool) -> None:
        for read in alloc.reads:
            _include(self.readers, (namespace, read.name), alloc.key, included)
        if alloc.awaits_dependents:
            _include(self.handovers, alloc.job, alloc.key, included)
        if alloc.desired == "run" and alloc.restart is not None and alloc.restart.state:
            _include(self.restarts, alloc.job, alloc.key, included)
            for service in alloc.restart.services:
                _include(self.restarting, (namespace, service.name), alloc.key, included)

    def readers_of(self, namespace: str, names: set[str]) -> Iterator[int]:
        """Yields the key of each reader of these services, once for each that it reads."""
        for name in sorted(names):
            yield from self.readers.get((namespace, name), ())


def _include(index: dict[K, set[int]], subject: K, key: int, included: bool) -> None:
    members = index.setdefault(subject, set())
    if included:
        members.add(key)
    else:
        members.discard(key)
    if not members:
        del index[subject]
