"""The one test of whether a copy of a group fits a node, shared by all who place or move one."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from trimtab_server.scheduler.rules import constraints_of, lasting_rules, passing_rules, spell
from trimtab_server.state.attributes import NETWORK, value_of
from trimtab_server.state.fleet import Fleet
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.node import Node
from trimtab_server.state.room import Ints, Mask
from trimtab_shared.model.allocation import BoundPort
from trimtab_shared.model.placement import Constraint


class Peer(NamedTuple):
    """A copy of any group of the same job."""

    group: str
    row: int


class Limit:
    """`distinct_hosts` or `distinct_property`: at most so many copies for each value."""

    def __init__(self, fleet: Fleet, constraint: Constraint, rows: list[int], job_wide: bool):
        by_host = constraint.operand == "distinct_hosts"
        self.reason = constraint.operand
        self.label = constraint.operand if by_host else spell(constraint)
        self.job_wide = job_wide
        self.most = 1 if by_host else int(constraint.right or 1)
        self._codes: Ints = (
            np.arange(len(fleet)) if by_host else fleet.column(constraint.left).codes
        )
        self._counts = np.bincount(self._codes[rows], minlength=self._codes.max(initial=0) + 1)

    def count(self, row: int, change: int) -> None:
        self._counts[self._codes[row]] += change

    def taken(self, row: int) -> int:
        return int(self._counts[self._codes[row]])

    def taken_by_row(self) -> Ints:
        return self._counts[self._codes]


class Fit:
    """It reads the fleet's room as it is now, but must be told of its own job's copies."""

    def __init__(self, fleet: Fleet, profile: Profile, peers: Callable[[], Iterable[Peer]]) -> None:
        self.fleet = fleet
        self.profile = profile
        self.size = profile.size
        lasting, passing = list(lasting_rules(fleet, profile)), list(passing_rules(fleet, profile))
        self.rules = lasting + passing
        self.suits = _all(fleet.present, (rule.passes for rule in lasting))
        self.capable = _all(self.suits, (rule.passes for rule in passing))
        self.usable = self.capable & fleet.open
        self.limits = _limits(fleet, profile, peers)
        self._exclusive_ports = [r for r in profile.static_ports if not r.port.ignore_collision]

    def count(self, row: int, change: int) -> None:
        for limit in self.limits:
            limit.count(row, change)

    def has_room(self, row: int) -> bool:
        return self.fleet.room.holds(row, self.size) and not (
            self._exclusive_ports and self.ports_in_the_way(row)
        )

    def with_room(self) -> Mask:
        """The usable nodes for which `has_room`."""
        mask = self.usable & self.fleet.room.holding(self.size)
        for row in np.flatnonzero(mask).tolist() if self._exclusive_ports else ():
            mask[row] = not self.ports_in_the_way(row)
        return mask

    def large_enough(self) -> Mask:
        """The usable nodes that would have room if they were empty."""
        return self.usable & (self.size <= self.fleet.room.capacity.T).all(axis=1)

    def is_within_limits(self, row: int) -> bool:
        return all(limit.taken(row) < limit.most for limit in self.limits)

    def within_limits(self) -> Mask:
        return _all(self.fleet.present, (lim.taken_by_row() < lim.most for lim in self.limits))

    def misplaced(self) -> Mask:
        """The nodes on which a copy that is there now breaks its constraints."""
        return ~_all(self.suits, (limit.taken_by_row() <= limit.most for limit in self.limits))

    def ports_in_the_way(self, row: int) -> list[tuple[int, str]]:
        """The number and address of each holding that clashes with a static port."""
        taken, node = self.fleet.room.ports[row], self.fleet.node(row)
        return [
            (port.value, address)
            for port, _ in self._exclusive_ports
            for address in taken.get(port.value, ())
            if _same_interface(node, port.host_network, address)
        ]

    def static_ports(self, row: int) -> tuple[BoundPort, ...]:
        node = self.fleet.node(row)
        return tuple(
            BoundPort(port.label, address_of(node, port.host_network), port.value, port.to, task)
            for port, task in self.profile.static_ports
        )


def address_of(node: Node, host_network: str) -> str:
    return value_of(node, NETWORK + host_network) or ""


def _same_interface(node: Node, host_network: str, address: str) -> bool:
    """An address that the node no longer has may have become any of its present ones."""
    known = any(network.address == address for network in node.info.networks.values())
    return not known or address == address_of(node, host_network)


def _all(first: Mask, others: Iterable[Mask]) -> Mask:
    mask = first.copy()
    for other in others:
        mask &= other
    return mask


def _limits(fleet: Fleet, profile: Profile, peers: Callable[[], Iterable[Peer]]) -> list[Limit]:
    limits = []
    for constraint in constraints_of(profile):
        if constraint.operand.startswith("distinct_") and constraint.right != "false":
            job_wide = constraint in profile.spec.constraints
            rows = [peer.row for peer in peers() if job_wide or peer.group == profile.group.name]
            limits.append(Limit(fleet, constraint, rows, job_wide))
    return limits
