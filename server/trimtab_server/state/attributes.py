"""The values of a node that constraints, affinities and spreads can refer to."""

from trimtab_server.state.records.node import Node
from trimtab_shared.model.node import HostNetwork

# Internal targets, in addition to those that a job file can name. The NUL keeps the two apart.
DRIVER = "\0driver."  # "healthy" or "unhealthy"
VOLUME = "\0volume."  # followed by its name, a NUL and a namespace: "rw" or "ro"
NETWORK = "\0network."  # its address
MAX_KILL_TIMEOUT = "\0max_kill_timeout"  # in nanoseconds, if it has one
ZONE = "\0zone."  # its datacenter and its zone, if its agent reports on zones
DISK_LOW = "\0disk_low."  # why the node's disk takes no new work, if it does not
SUSPENDED = "\0suspended."  # set while the node is suspended

DATACENTER = "${node.datacenter}"
POOL = "${node.pool}"
NODE_ID = "${node.unique.id}"


def is_literal(target: str) -> bool:
    return not target.startswith(("${", "\0"))


def value_of(node: Node, target: str) -> str | None:
    """The node's value for a target such as `${attr.cpu.arch}`, or None if it has none."""
    info = node.info
    if is_literal(target):
        return target
    scope, _, name = target.removeprefix("${").removesuffix("}").partition(".")
    match scope:
        case "attr":
            return info.attributes.get(name)
        case "meta":
            return node.meta.get(name)
        case "node":
            return {
                "unique.id": info.id,
                "unique.name": info.name,
                "datacenter": info.datacenter,
                "class": info.node_class,
                "pool": info.node_pool,
            }.get(name)
    if target == MAX_KILL_TIMEOUT:
        return str(info.max_kill_timeout) if info.max_kill_timeout else None
    if target.startswith(DRIVER):
        driver = info.drivers.get(target.removeprefix(DRIVER))
        if driver and driver.detected:
            return "healthy" if driver.healthy else "unhealthy"
    elif target == ZONE:
        return None if info.zone is None else f"{info.datacenter}\0{info.zone}"
    elif target == DISK_LOW:
        return info.disk_low or None
    elif target == SUSPENDED:
        return "true" if node.suspended_until else None
    elif target.startswith(VOLUME):
        name, _, namespace = target.removeprefix(VOLUME).rpartition("\0")
        if (volume := info.host_volumes.get(name)) and volume.is_for(namespace):
            return "ro" if volume.read_only else "rw"
    elif target.startswith(NETWORK):
        network = network_of(node, target.removeprefix(NETWORK))
        return network.address if network else None
    return None


def network_of(node: Node, name: str) -> HostNetwork | None:
    """A job may name its network through the node: host_network = "${meta.network}"."""
    return node.info.networks.get(value_of(node, name or "default") or "")
