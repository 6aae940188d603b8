"""A node, whole and as a list item."""

from collections.abc import Callable

from trimtab_server.api.views.base import Json, timestamp
from trimtab_server.state.records.node import Drain, LastDrain, Node
from trimtab_shared.metrics import HIDDEN
from trimtab_shared.model.advice import Orphan
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.capacity import INSTANCE_KEY
from trimtab_shared.model.node import NodeInfo


def node_stub(node: Node, may_name: Callable[[str], bool]) -> Json:
    info = node.info
    network = info.networks.get("default")
    return {
        "ID": info.id,
        "Name": info.name,
        "Address": network.address if network else "",
        "Datacenter": info.datacenter,
        "NodeClass": info.node_class,
        "NodePool": info.node_pool,
        "Version": info.attributes.get("nomad.version", ""),
        "Status": node.status,
        "StatusDescription": "",
        "SchedulingEligibility": "eligible" if node.eligible else "ineligible",
        "Drain": node.drain is not None,
        "LastDrain": _last_drain(node.last_drain) if node.last_drain else None,
        "Leaving": node.leaving,
        "InstanceID": node.meta.get(INSTANCE_KEY, ""),
        "Drivers": _drivers(node),
        "HostVolumes": {
            name: {"Name": name, "Path": volume.path, "ReadOnly": volume.read_only}
            for name, volume in info.host_volumes.items()
        },
        "Orphans": [
            Orphan(
                id=each.id,
                name=each.name if may_name(each.namespace) else HIDDEN,
                cpu=each.cpu,
                memory_mb=each.memory_mb,
            )
            for each in node.orphans
        ],
        "CreateIndex": node.create_index,
        "ModifyIndex": node.modify_index,
    }


def node_json(node: Node, may_name: Callable[[str], bool] = lambda _: False) -> Json:
    """`may_name` says whether the reader may see the names of a namespace's jobs."""
    info = node.info
    return {
        **node_stub(node, may_name),
        **node_resources(info),
        # With no address of its own, clients ask the server for a node's logs and files.
        "HTTPAddr": "",
        "TLSEnabled": False,
        "Attributes": info.attributes,
        "Meta": node.meta,
        "Links": {},
        "DrainStrategy": _drain(node.drain) if node.drain else None,
        "StatusUpdatedAt": node.status_since // SECOND,
        "HostNetworks": {
            name: {
                "Name": name,
                "CIDR": "",
                "Interface": network.device,
                "ReservedPorts": _port_list(network.reserved_ports),
            }
            for name, network in info.networks.items()
            if name != "default"
        },
        "CSIControllerPlugins": {},
        "CSINodePlugins": {},
        "Events": [
            {
                "Message": event.message,
                "Subsystem": event.subsystem,
                "Details": None,
                "Timestamp": timestamp(event.time),
                "CreateIndex": 0,
            }
            for event in node.events
        ],
    }


def node_resources(info: NodeInfo) -> Json:
    return {
        "NodeResources": {
            "Cpu": {
                "CpuShares": info.cpu,
                "TotalCpuCores": info.cores,
                "ReservableCpuCores": info.reservable_cores or None,
            },
            "Memory": {"MemoryMB": info.memory_mb},
            "Disk": {"DiskMB": info.disk_mb},
            "Networks": [
                {"Mode": "host", "Device": network.device, "IP": network.address}
                for network in info.networks.values()
            ],
            "Devices": None,
            "MinDynamicPort": info.min_dynamic_port,
            "MaxDynamicPort": info.max_dynamic_port,
        },
        "ReservedResources": {
            "Cpu": {"CpuShares": info.reserved_cpu, "ReservedCpuCores": None},
            "Memory": {"MemoryMB": info.reserved_memory_mb},
            "Disk": {"DiskMB": info.reserved_disk_mb},
            "Networks": {"ReservedHostPorts": _port_list(info.reserved_ports)},
        },
    }


def _drivers(node: Node) -> Json:
    attributes = node.info.attributes
    return {
        name: {
            "Detected": driver.detected,
            "Healthy": driver.healthy,
            "HealthDescription": driver.description,
            "Attributes": {k: v for k, v in attributes.items() if k.startswith(f"driver.{name}")},
            "UpdateTime": timestamp(node.status_since),
        }
        for name, driver in node.info.drivers.items()
    }


def _drain(drain: Drain) -> Json:
    return {
        "Deadline": drain.deadline,
        "IgnoreSystemJobs": drain.ignore_system,
        "ForceDeadline": timestamp(drain.force_at),
        "StartedAt": timestamp(drain.started),
    }


def _last_drain(drain: LastDrain) -> Json:
    return {
        "StartedAt": timestamp(drain.started),
        "UpdatedAt": timestamp(drain.updated),
        "Status": drain.status,
        "AccessorID": "",
        "Meta": drain.meta or None,
        "NotReplaced": drain.not_replaced or None,
    }


def _port_list(ports: tuple[int, ...]) -> str:
    return ",".join(map(str, ports))
