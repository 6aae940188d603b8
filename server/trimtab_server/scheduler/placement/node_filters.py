"""What a group requires of a node, whatever else runs there."""

from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from operator import not_
from typing import NamedTuple

import numpy as np

from trimtab_server.state import attributes
from trimtab_server.state.attributes import is_literal, network_of, value_of
from trimtab_server.state.cluster import State
from trimtab_server.state.fleet import Fleet
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.node import Node
from trimtab_server.state.resources import Mask
from trimtab_shared.durations import format_duration
from trimtab_shared.model.drivers.permissions import Permission
from trimtab_shared.model.network import Port
from trimtab_shared.model.placement import Affinity, Constraint
from trimtab_shared.operators import holds


class NodeFilter(NamedTuple):
    """A `Filter` on a node's own attributes."""

    reason: str
    label: str
    summary: str  # what is wrong with the nodes that fail; "on 3 nodes" follows it
    mask: Mask
    found: Callable[[Node], str]  # what a node that fails has instead

    def passing(self) -> Mask:
        return self.mask

    def passes(self, row: int) -> bool:
        return bool(self.mask[row])

    def explain(self, state: State, row: int) -> str:
        return f"{self.label}: {self.found(state.fleet.node(row))}"

    def summarise(self, failing: Mask) -> str:
        return self.summary


class Eligibility(NamedTuple):
    """Where a group may run. Groups with the same requirements share one."""

    filters: list[NodeFilter]
    suits: Mask  # an allocation on any other node is misplaced
    can_start: Mask  # the nodes in `suits` that can start the group's tasks now


def eligibility(fleet: Fleet, profile: Profile) -> Eligibility:
    def compute() -> Eligibility:
        to_run, to_start = (
            list(_filters_to_run(fleet, profile)),
            list(_filters_to_start(fleet, profile)),
        )
        suits = np.logical_and.reduce([fleet.present, *(each.mask for each in to_run)])
        can_start = np.logical_and.reduce([suits, *(each.mask for each in to_start)])
        return Eligibility(to_run + to_start, suits, can_start)

    return fleet.cached(profile.requirements, compute)


def matching(fleet: Fleet, test: Constraint | Affinity) -> Mask:
    operand, left, right = test.operand, test.left, test.right

    def compute() -> Mask:
        if is_literal(right):
            return fleet.column(left).where(lambda value: holds(operand, value, right))
        mask = np.zeros(len(fleet), np.bool_)
        for row, node in fleet.among(fleet.present):
            mask[row] = holds(operand, value_of(node, left), value_of(node, right))
        return mask

    return fleet.cached((operand, left, right), compute)


def format_constraint(constraint: Constraint) -> str:
    return " ".join(filter(None, (constraint.left, constraint.operand, constraint.right)))


def reserved_ports(node: Node, host_network: str) -> tuple[int, ...]:
    network = network_of(node, host_network)
    return node.info.reserved_ports + (network.reserved_ports if network else ())


def usable_addresses(node: Node, port: Port, profile: Profile) -> list[str]:
    """The addresses on which one of the group's static ports may be bound.

    The group may have its number on several host networks. An address that they share goes to the
    network with the fewest addresses.
    """

    def addresses(each: Port) -> tuple[str, ...]:
        network = network_of(node, each.host_network)
        return network.addresses if network else ("",)

    same = [p for p, _ in profile.static_ports if p.value == port.value and not p.ignore_collision]
    same.sort(key=lambda each: len(addresses(each)))
    given = {address for each in same[: same.index(port)] for address in addresses(each)}
    return [address for address in addresses(port) if address not in given]


def grants(node: Node, driver: str, permission: Permission) -> bool:
    """Whether the node's allow-list for `driver` grants the permission.

    A node that reports no allow-list passes: its agent decides when the task starts.
    """
    info = node.info.drivers.get(driver)
    return info is None or info.allow_list is None or permission.is_granted(info.allow_list)


def _filters_to_run(fleet: Fleet, profile: Profile) -> Iterator[NodeFilter]:
    """Yields the filters that a node must keep passing, or an allocation on it is misplaced."""
    spec, on = profile.spec, partial(_on_attribute, fleet)
    if spec.node_pool != "all":
        pool = spec.node_pool
        label, summary = f"node pool {pool}", f"the node pool is not {pool}"
        yield on("node_pool", label, summary, attributes.POOL, lambda value: value == pool)
    yield on(
        "datacenter",
        f"datacenters {', '.join(spec.datacenters)}",
        f"the datacenter is not {' or '.join(spec.datacenters)}",
        attributes.DATACENTER,
        lambda value: any(
            fnmatchcase(value or "", _escape_all_but_stars(p)) for p in spec.datacenters
        ),
    )
    for constraint in profile.constraints:
        label = f"constraint {format_constraint(constraint)}"
        found = partial(_describe_value, constraint.left)
        if constraint.operand == "distinct_property":
            is_set = Constraint(left=constraint.left, operand="is_set")
            summary = f"{constraint.left}, which distinct_property needs, is not set"
            yield NodeFilter("constraint", label, summary, matching(fleet, is_set), found)
        elif constraint.operand != "distinct_hosts":
            summary = f"{label} is not met"
            yield NodeFilter("constraint", label, summary, matching(fleet, constraint), found)
    for volume in profile.group.volumes.values():
        label = f"{'' if volume.read_only else 'writable '}host volume {volume.source}"
        modes = ("rw", "ro") if volume.read_only else ("rw",)
        # a `per_alloc` volume differs by index: see `rows_without_volumes`
        if not volume.per_alloc:
            target = f"{attributes.VOLUME}{volume.source}\0{profile.spec.namespace}"
            lack = "missing" if volume.read_only else "missing or read-only"
            summary = f"host volume {volume.source} is {lack}"
            yield on("host_volume", label, summary, target, modes.__contains__)
    ports = [request.port for request in profile.static_ports + profile.dynamic_ports]
    for network in sorted({port.host_network for port in ports}):
        label = f"host network {network}"
        yield on("host_network", label, f"{label} is missing", attributes.NETWORK + network, bool)


def _filters_to_start(fleet: Fleet, profile: Profile) -> Iterator[NodeFilter]:
    """Yields the filters that apply only to new allocations.

    They are no reason to move what already runs on a node: a Docker engine that is restarting must
    not empty its host.
    """
    on = partial(_on_attribute, fleet)
    labels = {task.driver: f"driver {task.driver}" for task in profile.group.tasks}
    labels |= {name: f"driver {name}, for the bridge network" for name in profile.bridge_drivers}
    for driver, label in sorted(labels.items()):
        target = attributes.DRIVER + driver
        purpose = " for the bridge network" if driver in profile.bridge_drivers else ""
        summary = f"driver {driver}{purpose} is missing or unhealthy"
        works = on("driver", label, summary, target, lambda v: v == "healthy")
        yield works._replace(found=partial(_driver_problem, driver))
    for driver, permission in profile.permissions:
        mask = fleet.cached((driver, permission), partial(_granting, fleet, driver, permission))
        hint = f'the node\'s plugin "{driver}" block needs {permission.setting}'
        label = f"permission for {permission.what}"
        yield NodeFilter("allow_list", label, f"{label} is not granted", mask, _always(hint))
    has_space = on("disk_low", "free disk space", "disk space is low", attributes.DISK_LOW, not_)
    yield has_space._replace(found=lambda node: node.info.disk_low)
    if not profile.spec.is_system_or_sysbatch:  # a system job may be what repairs the node
        summary = "placement is suspended after failed starts"
        starts = on("suspended", "suspended", summary, attributes.SUSPENDED, not_)
        yield starts._replace(found=_always("jobs that work elsewhere failed to start on the node"))
    for port, _ in profile.static_ports:
        key = ("reserved", port.host_network, port.value)
        mask = fleet.cached(key, partial(_not_reserved, fleet, port))
        label, found = f"port {port.value}", _always("the node reserves it")
        yield NodeFilter("port", label, f"{label} is reserved", mask, found)
        same = [each for each, _ in profile.static_ports if each.value == port.value]
        if len(same) > 1 and not port.ignore_collision:
            has_address = [not n or bool(usable_addresses(n, port, profile)) for n in fleet.nodes]
            summary = f"{label} is asked for on host networks that share their address"
            found = _always("the group asks for it on host networks that share their address")
            yield NodeFilter("port", label, summary, np.array(has_address, np.bool_), found)
    timeout = profile.kill_timeout
    label, cap = f"kill_timeout {format_duration(timeout)}", attributes.MAX_KILL_TIMEOUT
    summary = f"{label} is above the max_kill_timeout"
    allows = on("kill_timeout", label, summary, cap, lambda v: not v or int(v) >= timeout)
    yield allows._replace(found=_describe_max_kill_timeout)


def _describe_max_kill_timeout(node: Node) -> str:
    return f"the node's max_kill_timeout is {format_duration(node.info.max_kill_timeout)}"


def _granting(fleet: Fleet, driver: str, permission: Permission) -> Mask:
    return np.array([not n or grants(n, driver, permission) for n in fleet.nodes], np.bool_)


def _always(text: str) -> Callable[[Node], str]:
    return lambda _: text


def _not_reserved(fleet: Fleet, port: Port) -> Mask:
    free = [not n or port.value not in reserved_ports(n, port.host_network) for n in fleet.nodes]
    return np.array(free, np.bool_)


def _on_attribute(
    fleet: Fleet,
    reason: str,
    label: str,
    summary: str,
    target: str,
    test: Callable[[str | None], object],
) -> NodeFilter:
    def compute() -> Mask:
        return fleet.column(target).where(lambda value: bool(test(value)))

    mask = fleet.cached((label, target), compute)
    return NodeFilter(reason, label, summary, mask, partial(_describe_value, target))


def _driver_problem(driver: str, node: Node) -> str:
    info = node.info.drivers.get(driver)
    return (info and info.description) or _describe_value(attributes.DRIVER + driver, node)


def _describe_value(target: str, node: Node) -> str:
    value = value_of(node, target)
    return "the node has none" if value is None else f'the node has "{value}"'


def _escape_all_but_stars(pattern: str) -> str:
    """Escapes a pattern for `fnmatch`, since `*` is the only wildcard in a datacenter's name."""
    return pattern.replace("[", "[[]").replace("?", "[?]")
