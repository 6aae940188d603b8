"""What the agent tells its DNS process. Each order is MessagePack, after its length."""

import msgspec

from trimtab_agent.core.records import HostProcess
from trimtab_shared.link.catalogue import CatalogueUpdate

LENGTH_BYTES = 4


class DnsSettings(msgspec.Struct, frozen=True, tag=True):
    """The first order. It is answered with a line: empty, or why the port cannot be opened."""

    hosts: tuple[str, ...]
    port: int
    recursors: tuple[str, ...] = ()  # each as `host:port`
    answers_consul: bool = True  # False where a real Consul owns that domain


class ContainerNetwork(msgspec.Struct, frozen=True, tag=True):
    """Where containers ask. It is answered with a line, as `DnsSettings` is."""

    address: str  # the host's, on their bridge
    subnets: tuple[str, ...]  # only these, and the host, may ask there
    recursors: tuple[str, ...] = ()  # those that the engine is set to give its containers


class ResolverUsers(msgspec.Struct, frozen=True, tag=True):
    """The processes that need the DNS process after the agent has gone."""

    processes: tuple[HostProcess, ...] | None = None  # None while some are not known


class CataloguePart(msgspec.Struct, frozen=True, tag=True):
    update: CatalogueUpdate
    first: bool  # of its stream


DnsOrder = DnsSettings | ContainerNetwork | ResolverUsers | CataloguePart


def framed(order: DnsOrder) -> bytes:
    data = msgspec.msgpack.encode(order)
    return len(data).to_bytes(LENGTH_BYTES) + data
