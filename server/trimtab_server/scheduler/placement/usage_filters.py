"""The filters that depend on what runs on a node: distinct hosts, resources and static ports."""

from collections.abc import Container

import numpy as np

from trimtab_server.scheduler.placement.node_filters import format_constraint, usable_addresses
from trimtab_server.state.attributes import NETWORK, value_of
from trimtab_server.state.cluster import State
from trimtab_server.state.fleet import Fleet
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.node import Node
from trimtab_server.state.resources import Ints, Mask, ResourceTable
from trimtab_shared.model.network import Port
from trimtab_shared.model.placement import Constraint
from trimtab_shared.model.size import CPU, DIMENSIONS, Size

Binding = tuple[int, str]  # a port's number and address


class DistinctFilter:
    """Enforces `distinct_hosts` or `distinct_property`: a limit on allocations for each value."""

    def __init__(self, fleet: Fleet, constraint: Constraint, rows: list[int], job_wide: bool):
        """`rows` has the fleet row of each allocation that counts towards the limit."""
        by_host = constraint.operand == "distinct_hosts"
        self.reason = constraint.operand
        self.label = constraint.operand if by_host else format_constraint(constraint)
        self.job_wide = job_wide
        self.by_host = by_host
        self._most = 1 if by_host else int(constraint.right or 1)
        self._codes: Ints = (
            np.arange(len(fleet)) if by_host else fleet.column(constraint.left).codes
        )
        self._counts = np.bincount(self._codes[rows], minlength=self._codes.max(initial=0) + 1)

    def count(self, row: int, change: int) -> None:
        self._counts[self._codes[row]] += change

    def passing(self) -> Mask:
        return self._counts[self._codes] < self._most

    def passes(self, row: int) -> bool:
        return bool(self._counts[self._codes[row]] < self._most)

    def same_value(self, row: int) -> Mask:
        mask: Mask = self._codes == self._codes[row]
        return mask

    def exceeded(self) -> Mask:
        return self._counts[self._codes] > self._most

    def explain(self, state: State, row: int) -> str:
        return f"{self.label}: has {self._counts[self._codes[row]]} of {self._most} already"

    def summarise(self, failing: Mask) -> str:
        return f"{self.label} is not met"


class ResourceFilter:
    """Enough of one resource is free."""

    _free_unit = ""  # where it is not the unit of the requirement

    def __init__(self, resources: ResourceTable, dimension: int, need: int) -> None:
        self.reason = DIMENSIONS[dimension].label_value
        self.label = DIMENSIONS[dimension].name
        self._resources = resources
        self._dimension = dimension
        self._need = need

    def passing(self) -> Mask:
        return self._resources.free_of(self._dimension) >= self._need

    def passes(self, row: int) -> bool:
        return self._resources.free_on(row, self._dimension) >= self._need

    def explain(self, state: State, row: int) -> str:
        free = max(0, self._resources.free_on(row, self._dimension))
        return f"{self._requirement()}, {free}{self._free_unit} free"

    def summarise(self, failing: Mask) -> str:
        most = self._resources.free_of(self._dimension).max(initial=0, where=failing)
        return f"{self._requirement()}, at most {most}{self._free_unit} free"

    def _requirement(self) -> str:
        return f"{self.label}: needs {DIMENSIONS[self._dimension].format(self._need)}"


class CoreCpuFilter(ResourceFilter):
    """Enough CPU is free for a group that reserves cores, whose MHz depend on the node."""

    _free_unit = " MHz"

    def __init__(self, resources: ResourceTable, size: Size) -> None:
        super().__init__(resources, CPU, size.cpu)
        self._size = size

    def passing(self) -> Mask:
        mask: Mask = self._resources.free_of(CPU) >= self._resources.on_nodes(self._size)[CPU]
        return mask

    def passes(self, row: int) -> bool:
        need = self._size.on_node(self._resources.core_mhz(row)).cpu
        return self._resources.free_on(row, CPU) >= need

    def _requirement(self) -> str:
        cores = "1 whole core" if self._size.cores == 1 else f"{self._size.cores} whole cores"
        return f"{self.label}: needs {cores}" + (f" and {self._need} MHz" if self._need else "")


class PortFilter:
    """A static port is free."""

    reason = "port"

    def __init__(self, fleet: Fleet, port: Port, profile: Profile) -> None:
        self.label = f"port {port.value}"
        self._fleet = fleet
        self._port = port
        self._profile = profile

    def conflicts(self, row: int, can_leave: Container[Binding] = ()) -> list[Binding]:
        """The bindings that this port clashes with, on the address that is easiest to free."""
        return _best_address(self._fleet, row, self._port, self._profile, can_leave)[1]

    def passing(self) -> Mask:
        bound, number = self._fleet.resources.ports, self._port.value
        mask = np.ones(len(bound), np.bool_)
        mask[
            [row for row, ports in enumerate(bound) if number in ports and self.conflicts(row)]
        ] = 0
        return mask

    def passes(self, row: int) -> bool:
        return not self.conflicts(row)

    def explain(self, state: State, row: int) -> str:
        for alloc in state.allocs.of(self._fleet.node(row).key).values():
            if alloc.reserves_resources and any(
                port.number == self._port.value for port in alloc.ports
            ):
                return f"{self.label}: taken by {state.profile(alloc).label}"
        return f"{self.label}: taken"

    def summarise(self, failing: Mask) -> str:
        return f"{self.label} is taken"


def address_of(node: Node, host_network: str) -> str:
    return value_of(node, NETWORK + host_network) or ""


def free_address(fleet: Fleet, row: int, port: Port, profile: Profile) -> str:
    """The first address of the static port's network on which it is free, if there is one."""
    if port.ignore_collision:
        return address_of(fleet.node(row), port.host_network)
    return _best_address(fleet, row, port, profile, ())[0]


def _best_address(
    fleet: Fleet, row: int, port: Port, profile: Profile, can_leave: Container[Binding]
) -> tuple[str, list[Binding]]:
    node, taken = fleet.node(row), fleet.resources.ports[row].get(port.value, ())
    addresses = usable_addresses(node, port, profile) or [""]  # a node filter rules that node out
    if not taken:
        return addresses[0], []
    known = {address for each in node.info.networks.values() for address in each.addresses}
    # An address that the node no longer has may have become any of its present ones.
    clashes = {
        address: [(port.value, bound) for bound in taken if bound == address or bound not in known]
        for address in addresses
    }
    return min(
        clashes.items(),
        key=lambda item: (sum(clash not in can_leave for clash in item[1]), len(item[1])),
    )
