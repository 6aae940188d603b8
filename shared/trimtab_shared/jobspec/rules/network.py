"""Rules for networks and ports."""

import ipaddress

from msgspec.structs import replace

from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.jobspec.rules import unsupported
from trimtab_shared.jobspec.rules.names import check_distinct, check_name
from trimtab_shared.model.job import Group
from trimtab_shared.model.network import Network, Port

MAX_PORT = 65_535

# The port labels that each task may use, by task name. The key None has the group's own.
PortLabels = dict[str | None, frozenset[str]]


def check_networks(group: Group, report: JobReport) -> PortLabels:
    shared = _check_network_blocks(group.networks, report)
    for network, part in list(report.each("Networks", group.networks))[1:]:
        _check_ports_only_block(replace(network, mode=""), "a further network block", part)
    labels: PortLabels = {None: frozenset(port.label for port, _ in shared)}
    every = list(shared)
    for task, part in report.each("Tasks", group.tasks):
        own = _check_network_blocks(task.resources.networks, part.at("Resources"))
        every += own
        for network, place in part.at("Resources").each("Networks", task.resources.networks):
            _check_ports_only_block(network, "a task's network block", place)
        labels[task.name] = labels[None].union(port.label for port, _ in own)
        for port, place in own:
            if port.label in labels[None]:
                place.refuse(f'the group already has a port named "{port.label}"')
    taken: dict[tuple[str, int], Port] = {}
    for port, part in every:
        first = taken.setdefault((port.host_network, port.value), port)
        if port.value and first is not port and not port.ignore_collision:
            part.refuse(
                f'the static port {port.value} is already taken by "{first.label}"', "Value"
            )
    return labels


def _check_network_blocks(
    networks: tuple[Network, ...], report: JobReport
) -> list[tuple[Port, JobReport]]:
    ports = []
    for network, part in report.each("Networks", networks):
        unsupported.check_network(network, part)
        if network.mode != networks[0].mode and network.mode:
            part.refuse("only the first network block can set the mode", "Mode")
        if network.hostname and network.mode != "bridge":
            part.warn('hostname has no effect without mode = "bridge"', "Hostname")
        for server in network.dns.servers if network.dns else ():
            if "${" not in server and not _is_address(server):
                part.refuse(f'the server "{server}" is not an IP address', "DNS", "Servers")
        for port, place in part.each("ReservedPorts", network.static_ports):
            place.within("Value", "static", port.value, 1, MAX_PORT)
            ports.append((port, place))
        ports += part.each("DynamicPorts", network.dynamic_ports)
    for port, part in ports:
        check_name("Label", "the port's label", port.label, part)
        part.within("To", "to", port.to, -1, MAX_PORT)
    check_distinct("port", ((port.label, part) for port, part in ports))
    return ports


def _check_ports_only_block(network: Network, block: str, report: JobReport) -> None:
    if network.mode == "none":
        report.refuse(f'the mode "none" cannot be in {block}, only in the group\'s first', "Mode")
    mode = network.mode not in ("", "host")
    for key, used in (("Mode", mode), ("DNS", network.dns), ("Hostname", network.hostname)):
        if used:
            report.warn(f"{key.lower()} has no effect in {block}, only in the group's first", key)


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def check_port_label(key: str, label: str, known: frozenset[str], report: JobReport) -> None:
    if label not in known and "${" not in label:
        report.refuse(f'no network block has a port "{label}"{report.hint(label, known)}', key)
