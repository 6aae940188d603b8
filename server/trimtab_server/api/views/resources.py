"""What an allocation was given, in Nomad's present form and in the old one that its CLI reads."""

from collections.abc import Iterable

from trimtab_server.api.views.base import Json
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_shared.model.allocation import BoundPort, decode_tasks
from trimtab_shared.model.network import Network, Port
from trimtab_shared.model.node import NodeInfo
from trimtab_shared.model.task import Task


def allocated_resources(alloc: Allocation, profile: Profile, node: NodeInfo) -> Json:
    group = profile.group
    states = decode_tasks(alloc.tasks) if profile.size.cores else {}
    return {
        "Tasks": {
            task.name: {
                "Cpu": {
                    "CpuShares": node.cpu_of(task.resources),
                    "ReservedCores": (task.name in states and states[task.name].cores) or None,
                },
                "Memory": {
                    "MemoryMB": task.resources.memory_mb,
                    "MemoryMaxMB": _memory_max(alloc, task),
                },
                "Networks": _networks(alloc, task.name, task.resources.networks),
                "Devices": None,
            }
            for task in group.tasks
        },
        "TaskLifecycles": {task.name: task.lifecycle for task in group.tasks},
        "Shared": {
            "DiskMB": profile.size.disk,
            "Networks": _networks(alloc, "", group.networks),
            "Ports": [_port(p) | {"HostIP": p.address} for p in alloc.ports if not p.task] or None,
        },
    }


def old_resources(alloc: Allocation, profile: Profile, node: NodeInfo) -> Json:
    size, tasks = profile.size.on_node(node.core_mhz), profile.group.tasks
    shared = _networks(alloc, "", profile.group.networks)
    of_tasks = {
        task.name: _old_form(
            cpu=node.cpu_of(task.resources),
            memory=task.resources.memory_mb,
            memory_max=_memory_max(alloc, task),
            networks=_networks(alloc, task.name, task.resources.networks),
        )
        for task in tasks
    }
    headroom = sum(max(_memory_max(alloc, task) - task.resources.memory_mb, 0) for task in tasks)
    return {
        "Resources": _old_form(size.cpu, size.memory, size.memory + headroom, size.disk, shared),
        "SharedResources": _old_form(disk=size.disk, networks=shared),
        "TaskResources": of_tasks,
    }


def _old_form(
    cpu: int = 0,
    memory: int = 0,
    memory_max: int = 0,
    disk: int = 0,
    networks: list[Json] | None = None,
) -> Json:
    return {
        "CPU": cpu,
        "Cores": 0,
        "MemoryMB": memory,
        "MemoryMaxMB": memory_max,
        "DiskMB": disk,
        "SecretsMB": 0,
        "IOPS": 0,
        "Networks": networks,
        "Devices": None,
        "NUMA": None,
    }


def _memory_max(alloc: Allocation, task: Task) -> int:
    return task.resources.memory_max_mb if alloc.oversubscribe else 0


def _networks(alloc: Allocation, task: str, networks: Iterable[Network]) -> list[Json] | None:
    bound = {port.label: port for port in alloc.ports if port.task == task}

    def given(asked: Iterable[Port]) -> list[Json] | None:
        ports = [port for port in asked if port.label in bound]
        return [_port(bound[p.label]) | {"HostNetwork": p.host_network} for p in ports] or None

    return [
        {
            "Mode": network.mode,
            "IP": next((port.address for port in bound.values()), ""),
            "DNS": network.dns,
            "ReservedPorts": given(network.static_ports),
            "DynamicPorts": given(network.dynamic_ports),
        }
        for network in networks
    ] or None


def _port(port: BoundPort) -> Json:
    return {"Label": port.label, "Value": port.number, "To": port.to}
