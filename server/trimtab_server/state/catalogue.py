"""The service catalogue: a view of the allocations that should get traffic."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple

from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import Change
from trimtab_shared.link.requests import CatalogueEntry
from trimtab_shared.model.allocation import ServiceInstance


class Registration(NamedTuple):
    """One service of one allocation."""

    service: ServiceInstance
    alloc: Allocation
    job: JobRecord
    node: Node

    @property
    def id(self) -> str:
        """Unique in the catalogue, and in Nomad's form."""
        owner = self.service.task or f"group-{self.alloc.group}"
        return f"_nomad-task-{self.alloc.id}-{owner}-{self.service.name}-{self.service.port_label}"

    def entry(self) -> CatalogueEntry:
        return CatalogueEntry(
            id=self.id,
            namespace=self.job.namespace,
            job=self.job.id,
            alloc=self.alloc.id,
            node_id=self.node.id,
            node_name=self.node.name,
            datacenter=self.node.info.datacenter,
            service=self.service,
        )


class CatalogueChange(NamedTuple):
    registration: Registration
    listed: bool  # False if it was removed from the catalogue


def listed(alloc: Allocation) -> tuple[ServiceInstance, ...]:
    """The allocation's services that are in the catalogue. A stopping allocation has none."""
    return alloc.services if alloc.desired == "run" else ()


def registrations(state: State, allocs: Iterable[Allocation]) -> list[Registration]:
    """The listed services of these allocations, ordered by ID."""
    found = (
        Registration(service, alloc, state.jobs[alloc.job], state.nodes[alloc.node])
        for alloc in allocs
        for service in listed(alloc)
    )
    return sorted(found, key=lambda registration: registration.id)


def instances(state: State, namespace: str, name: str) -> list[Registration]:
    allocs = (state.allocs[key] for key in state.services.get((namespace, name), ()))
    return [each for each in registrations(state, allocs) if each.service.name == name]


def tags(state: State, namespace: str, name: str) -> list[str]:
    """Every tag that some instance of the service has."""
    distinct = {
        service.tags
        for key in state.services.get((namespace, name), ())
        for service in state.allocs[key].services
        if service.name == name
    }
    return sorted(set().union(*distinct))


def choose(candidates: Iterable[Registration], count: int, key: str) -> list[Registration]:
    """Pick `count` instances for `key`, by rendezvous hashing.

    Adding or removing one instance changes at most one of those that are picked for a key.
    """

    def rank(registration: Registration) -> bytes:
        text = f"{key}\0{registration.id}".encode(errors="replace")
        return blake2b(text, digest_size=8).digest()

    return sorted(candidates, key=rank)[:count]


def catalogue_changes(state: State, changes: Sequence[Change]) -> Iterator[CatalogueChange]:
    """What a commit did to the catalogue. `state` is as the commit left it."""
    deleted = None
    for old, new in changes:
        alloc = new or old
        if not isinstance(alloc, Allocation):
            continue
        before = listed(old) if isinstance(old, Allocation) else ()
        after = listed(alloc) if new is not None else ()
        if before == after:
            continue
        if deleted is None:
            deleted = {gone.key: gone for gone, kept in changes if gone and kept is None}
        job = state.jobs.get(alloc.job) or deleted[alloc.job]
        node = state.nodes.get(alloc.node) or deleted[alloc.node]
        assert isinstance(job, JobRecord)
        assert isinstance(node, Node)
        current = [Registration(service, alloc, job, node) for service in after]
        remaining = {registration.id for registration in current}
        for service in before:
            if (registration := Registration(service, alloc, job, node)).id not in remaining:
                yield CatalogueChange(registration, listed=False)
        yield from (CatalogueChange(each, True) for each in current if each.service not in before)
