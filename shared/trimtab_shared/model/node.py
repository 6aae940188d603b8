"""What an agent reports about its host."""

import msgspec

from trimtab_shared.model.drivers.permissions import AllowList
from trimtab_shared.model.task import Resources
from trimtab_shared.model.volumes import DynamicVolume


class DriverInfo(msgspec.Struct, frozen=True):
    detected: bool = True
    healthy: bool = True
    description: str = ""
    # None if the driver has no allow-list, or the agent does not report it
    allow_list: AllowList | None = None


class HostVolume(msgspec.Struct, frozen=True):
    path: str
    read_only: bool = False
    shared: bool = False  # other nodes see the same files under its name
    namespace: str = ""  # the only one whose jobs may mount it; empty for any

    def is_for(self, namespace: str) -> bool:
        return self.namespace in ("", namespace)


class HostNetwork(msgspec.Struct, frozen=True):
    address: str
    device: str = ""
    reserved_ports: tuple[int, ...] = ()
    other_addresses: tuple[str, ...] = ()  # for a static port that is taken on `address`

    @property
    def addresses(self) -> tuple[str, ...]:
        return self.address, *self.other_addresses


class NodeInfo(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    name: str
    datacenter: str = "dc1"
    # its cloud's availability zone; empty if it has none, None if its agent does not report zones
    zone: str | None = None
    node_class: str = ""
    node_pool: str = "default"
    attributes: dict[str, str] = {}
    meta: dict[str, str] = {}
    drivers: dict[str, DriverInfo] = {}
    cpu: int = 0  # MHz, over all cores
    cores: int = 1
    memory_mb: int = 0
    disk_mb: int = 0
    reserved_cpu: int = 0
    reserved_memory_mb: int = 0
    reserved_disk_mb: int = 0
    reserved_ports: tuple[int, ...] = ()
    # Below the kernel's ephemeral range, so that no outgoing connection takes an assigned port.
    min_dynamic_port: int = 20_000
    max_dynamic_port: int = 32_000
    networks: dict[str, HostNetwork] = {}  # by `host_network` name; "default" is always there
    host_volumes: dict[str, HostVolume] = {}
    dynamic_volumes: tuple[
        DynamicVolume, ...
    ] = ()  # in `host_volumes` too, while their paths exist
    network_mounts: tuple[str, ...] = ()  # where network file systems are mounted
    disk_low: str = ""  # why it should get no new work; empty while its disk has space
    # the longest kill_timeout that it allows; 0 if there is no cap, or it is unknown
    max_kill_timeout: int = 0
    # Whether its agent fetches any disk from another node, and reports when it has arrived.
    fetches_disks: bool = False
    reservable_cores: tuple[int, ...] = ()  # the IDs of the cores that tasks may reserve
    has_orphan_disks: bool = False  # sticky disks that the server does not know, so with no claim

    @property
    def core_mhz(self) -> int:
        """The CPU that a reserved core takes: an equal share of what the node offers to tasks."""
        cores = len(self.reservable_cores)
        return max(self.cpu - self.reserved_cpu, 0) // cores if cores else 0

    def cpu_of(self, resources: Resources) -> int:
        """The MHz that a task with these resources has on this node."""
        return resources.cpu + resources.cores * self.core_mhz
