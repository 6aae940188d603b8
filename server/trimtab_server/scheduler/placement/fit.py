"""The one test of whether an allocation fits a node. It also says why one does not."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from trimtab_server.scheduler.placement.node_filters import eligibility
from trimtab_server.scheduler.placement.usage_filters import (
    Binding,
    CoreCpuFilter,
    DistinctFilter,
    PortFilter,
    ResourceFilter,
    free_address,
)
from trimtab_server.state.attributes import DATACENTER
from trimtab_server.state.cluster import State
from trimtab_server.state.fleet import Fleet
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.job import PlacementFailure
from trimtab_server.state.resources import Mask
from trimtab_shared.model.allocation import BoundPort


class Filter(Protocol):
    """One thing that can rule a node out."""

    @property
    def reason(self) -> str:
        """One word, for a metric's label."""

    @property
    def label(self) -> str: ...

    def passing(self) -> Mask:
        """Every node that passes. Do not write to it."""

    def passes(self, row: int) -> bool: ...

    def explain(self, state: State, row: int) -> str:
        """Why this node fails."""

    def summarise(self, failing: Mask) -> str:
        """Why these nodes fail, in one phrase."""


class NodeRefusal(NamedTuple):
    reason: str
    detail: str


class JobPeer(NamedTuple):
    """An allocation of any group of the same job."""

    group: str
    row: int


class Fit:
    """Tests nodes for one group.

    It reads the fleet's reservations as they are now, but `count` must be called for each change to
    its own job's allocations.
    """

    def __init__(
        self, fleet: Fleet, profile: Profile, peers: Callable[[], Iterable[JobPeer]]
    ) -> None:
        self.fleet = fleet
        self.profile = profile
        self.size = profile.size
        self._node_filters, self.suits, self.can_start = eligibility(fleet, profile)
        self.usable = self.can_start & fleet.open
        self.distinct = list(_distinct_filters(fleet, profile, peers))
        self._ports = [
            PortFilter(fleet, port, profile)
            for port, _ in profile.static_ports
            if not port.ignore_collision
        ]
        self._capacity: list[Filter] = [
            ResourceFilter(fleet.resources, dimension, need)
            for dimension, need in enumerate(self.size)
            if need
        ]
        if self.size.cores:
            self._capacity.append(CoreCpuFilter(fleet.resources, self.size))
        self._capacity += self._ports

    def count(self, row: int, change: int) -> None:
        """Records that an allocation of the group was added to a node (1) or removed (-1)."""
        for distinct in self.distinct:
            distinct.count(row, change)

    def has_capacity(self, row: int) -> bool:
        for each in self._capacity:  # noqa: SIM110 (a generator would double the time)
            if not each.passes(row):
                return False
        return True

    def with_capacity(self) -> Mask:
        """The usable nodes for which `has_capacity`."""
        return _passing_all(self.usable, self._capacity)

    def large_enough(self) -> Mask:
        """The usable nodes that would have the capacity if they were empty."""
        mask, resources = self.usable.copy(), self.fleet.resources
        for need, capacity in zip(resources.on_nodes(self.size), resources.capacity, strict=True):
            mask &= capacity >= need
        return mask

    def is_distinct(self, row: int) -> bool:
        """Whether one more allocation there would keep `distinct_hosts` and `distinct_property`."""
        return all(distinct.passes(row) for distinct in self.distinct)

    def distinct_nodes(self) -> Mask:
        return _passing_all(self.fleet.present, self.distinct)

    def same_properties(self, row: int) -> Mask:
        """The nodes that have this one's value for each `distinct_property`."""
        same = (each.same_value(row) for each in self.distinct if not each.by_host)
        return reduce(np.logical_and, same, self.fleet.present)

    def misplaced(self) -> Mask:
        """The nodes on which an allocation that is there now breaks its constraints."""
        mask = ~self.suits
        for distinct in self.distinct:
            mask |= distinct.exceeded()
        return mask

    def port_conflicts(self, row: int, can_leave: Container[Binding] = ()) -> list[Binding]:
        """Returns the number and address of each binding that clashes with a static port."""
        return [conflict for port in self._ports for conflict in port.conflicts(row, can_leave)]

    def static_ports(self, row: int) -> tuple[BoundPort, ...]:
        """Returns the group's static ports, bound to addresses on this node.

        The addresses depend on what is reserved now, so keep the result to release it later.
        """
        return tuple(
            BoundPort(
                port.label,
                free_address(self.fleet, row, port, self.profile),
                port.value,
                port.to,
                task,
            )
            for port, task in self.profile.static_ports
        )

    def refusal(self, state: State, row: int) -> NodeRefusal | None:
        """Returns what rules the node out, or None. A lasting cause comes before a passing one."""
        node = self.fleet.node(row)
        lasting = self._node_filters if not self.can_start[row] else self.distinct
        if self.can_start[row] and not node.is_open:
            word = "down" if node.status == "down" else "draining" if node.drain else "ineligible"
            return NodeRefusal(word, f"the node is {word}")
        failed: list[Filter] = [each for each in lasting if not each.passes(row)]
        failed = failed[:1] or [each for each in self._capacity if not each.passes(row)]
        details = "; ".join(each.explain(state, row) for each in failed)
        return NodeRefusal(failed[0].reason, details) if failed else None

    def failure(
        self, state: State, count: int, rows: Sequence[int] | None = None
    ) -> PlacementFailure:
        """Explains why `count` allocations have no place.

        Each open node, or each of `rows`, is counted under the first filter that rules it out.
        """
        fleet = self.fleet
        left = fleet.open.copy() if rows is None else np.isin(np.arange(len(fleet)), rows)
        datacenters = fleet.column(DATACENTER)
        in_each = enumerate(np.bincount(datacenters.codes[left]).tolist())
        available = {str(datacenters.values[code]): nodes for code, nodes in in_each if nodes}
        filtered: dict[str, int] = {}
        exhausted: dict[str, int] = {}
        phrases: list[str] = []
        reason, most = "no_nodes", 0
        lasting: list[Filter] = [*self._node_filters, *self.distinct]
        for filters, counts in ((lasting, filtered), (self._capacity, exhausted)):
            for each in filters:
                failing = left & ~each.passing()
                if number := int(np.count_nonzero(failing)):
                    counts[each.label] = number
                    phrases.append(f"{each.summarise(failing)} on {_nodes(number)}")
                    # The reason is the last constraint that rules nodes out, or else the resource
                    # that most of the remaining nodes lack.
                    if counts is filtered or number > most:
                        reason, most = each.reason, number * (counts is exhausted)
                    left ^= failing
        name = self.profile.group.name
        if held := {h.node for h in state.holds.of(self.profile.job).values() if h.group == name}:
            reason, phrases = "making_room", [f"moves are making room on {_nodes(len(held))}"]
        elif left.any():
            # The dynamic range is full of static ports, or its data ties it to a full node.
            phrases.append(f"it may not use the {_nodes(int(left.sum()))} with free capacity")
        closed = (
            "every node is down, draining or ineligible" if state.nodes else "there are no nodes"
        )
        return PlacementFailure(
            count=count,
            reason=reason,
            summary="; ".join(reversed(phrases)) or closed,
            available=available,
            filtered=filtered,
            exhausted=exhausted,
        )


def _passing_all(among: Mask, filters: Iterable[Filter]) -> Mask:
    mask = among.copy()
    for each in filters:
        mask &= each.passing()
    return mask


def _distinct_filters(
    fleet: Fleet, profile: Profile, peers: Callable[[], Iterable[JobPeer]]
) -> Iterator[DistinctFilter]:
    for constraint in profile.distinct_constraints:
        job_wide = constraint in profile.spec.constraints
        rows = [peer.row for peer in peers() if job_wide or peer.group == profile.group.name]
        yield DistinctFilter(fleet, constraint, rows, job_wide)


def _nodes(number: int) -> str:
    return "1 node" if number == 1 else f"{number} nodes"
