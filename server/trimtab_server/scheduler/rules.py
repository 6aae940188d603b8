"""What a group demands of a node, whatever else runs there. Each rule can say why it refuses."""

from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

import numpy as np

from trimtab_server.state import attributes
from trimtab_server.state.attributes import is_literal, value_of
from trimtab_server.state.fleet import Fleet
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.node import Node
from trimtab_server.state.room import Mask
from trimtab_shared.model.network import Port
from trimtab_shared.model.placement import Affinity, Constraint
from trimtab_shared.operators import holds


class Rule(NamedTuple):
    reason: str  # one word, for a metric's label
    label: str
    passes: Mask
    found: Callable[[Node], str]  # what a node that fails has instead


def matching(fleet: Fleet, test: Constraint | Affinity) -> Mask:
    operand, left, right = test.operand, test.left, test.right

    def answer() -> Mask:
        if is_literal(right):
            return fleet.column(left).where(lambda value: holds(operand, value, right))
        mask = np.zeros(len(fleet), np.bool_)
        for row, node in fleet.among(fleet.present):
            mask[row] = holds(operand, value_of(node, left), value_of(node, right))
        return mask

    return fleet.remembered((operand, left, right), answer)


def constraints_of(profile: Profile) -> Iterator[Constraint]:
    yield from profile.spec.constraints
    yield from profile.group.constraints
    for task in profile.group.tasks:
        yield from task.constraints


def spell(constraint: Constraint) -> str:
    return " ".join(filter(None, (constraint.left, constraint.operand, constraint.right)))


def lasting_rules(fleet: Fleet, profile: Profile) -> Iterator[Rule]:
    """An allocation on a node that fails one of these is in the wrong place."""
    spec, rule = profile.spec, partial(_on_attribute, fleet)
    if spec.node_pool != "all":
        pool = spec.node_pool
        yield rule("node_pool", f"node pool {pool}", attributes.POOL, lambda value: value == pool)
    yield rule(
        "datacenter",
        f"datacenters {', '.join(spec.datacenters)}",
        attributes.DATACENTER,
        lambda value: any(fnmatchcase(value or "", _only_stars(p)) for p in spec.datacenters),
    )
    for constraint in constraints_of(profile):
        label, found = f"constraint {spell(constraint)}", partial(_found, constraint.left)
        if constraint.operand == "distinct_property":
            is_set = Constraint(left=constraint.left, operand="is_set")
            yield Rule("constraint", label, matching(fleet, is_set), found)
        elif constraint.operand != "distinct_hosts":
            yield Rule("constraint", label, matching(fleet, constraint), found)
    for volume in profile.group.volumes.values():
        label = f"{'' if volume.read_only else 'writable '}host volume {volume.source}"
        modes = ("rw", "ro") if volume.read_only else ("rw",)
        yield rule("host_volume", label, attributes.VOLUME + volume.source, modes.__contains__)
    ports = [request.port for request in profile.static_ports + profile.dynamic_ports]
    for network in sorted({port.host_network for port in ports}):
        yield rule("host_network", f"host network {network}", attributes.NETWORK + network, bool)


def passing_rules(fleet: Fleet, profile: Profile) -> Iterator[Rule]:
    """These keep new work off a node, but are no reason to move what runs there: an engine that
    is restarting must not empty its host."""
    for driver in sorted({task.driver for task in profile.group.tasks}):
        target = attributes.DRIVER + driver
        rule = _on_attribute(fleet, "driver", f"driver {driver}", target, lambda v: v == "healthy")
        yield rule._replace(found=partial(_driver_trouble, driver))
    for port, _ in profile.static_ports:
        question = ("reserved", port.host_network, port.value)
        passes = fleet.remembered(question, partial(_not_reserved, fleet, port))
        yield Rule("port", f"port {port.value}", passes, lambda _: "the node reserves it")


def reserved_ports(node: Node, host_network: str) -> tuple[int, ...]:
    network = node.info.networks.get(value_of(node, host_network or "default") or "")
    return node.info.reserved_ports + (network.reserved_ports if network else ())


def _not_reserved(fleet: Fleet, port: Port) -> Mask:
    free = [not n or port.value not in reserved_ports(n, port.host_network) for n in fleet.nodes]
    return np.array(free, np.bool_)


def _on_attribute(
    fleet: Fleet, reason: str, label: str, target: str, test: Callable[[str | None], object]
) -> Rule:
    def answer() -> Mask:
        return fleet.column(target).where(lambda value: bool(test(value)))

    return Rule(reason, label, fleet.remembered((label, target), answer), partial(_found, target))


def _driver_trouble(driver: str, node: Node) -> str:
    info = node.info.drivers.get(driver)
    return (info and info.description) or _found(attributes.DRIVER + driver, node)


def _found(target: str, node: Node) -> str:
    value = value_of(node, target)
    return "the node has none" if value is None else f'the node has "{value}"'


def _only_stars(pattern: str) -> str:
    """`*` is the only wildcard in a datacenter's name."""
    return pattern.replace("[", "[[]").replace("?", "[?]")
