"""Networks, and what a task asks of its node."""

from typing import Any

from trimtab_shared.jobspec.schema.keys import (
    FLAG,
    NUMBER,
    TEXT,
    TEXT_MAP,
    TEXTS,
    BlockSchema,
    block,
    blocks,
)
from trimtab_shared.jobspec.schema.placement import AFFINITY, CONSTRAINT


def _sort_ports(network: dict[str, Any]) -> None:
    for port in network.pop("Port", ()):
        kind = "ReservedPorts" if port["Value"] else "DynamicPorts"
        network[kind] = network[kind] or []
        network[kind].append(port)


_PORT = BlockSchema(
    {
        "label": TEXT.json_only,
        "static": NUMBER("Value"),
        "to": NUMBER,
        "host_network": TEXT,
        "ignore_collision": FLAG,
    },
    label="Label",
)

_DNS = BlockSchema({"servers": TEXTS, "searches": TEXTS, "options": TEXTS})

_CNI = BlockSchema({"args": TEXT_MAP})

NETWORK = BlockSchema(
    {
        "mode": TEXT,
        "device": TEXT,
        "cidr": TEXT,
        "ip": TEXT,
        "dns": block(_DNS),
        "reserved_ports": blocks(_PORT),
        "port": blocks(_PORT).hcl_only,
        "dynamic_ports": blocks(_PORT).json_only,
        "hostname": TEXT,
        "mbits": NUMBER("MBits").optional,
        "cni": block(_CNI),
    },
    finish=_sort_ports,
)

_DEVICE = BlockSchema(
    {
        "name": TEXT.json_only,
        "count": NUMBER.optional,
        "constraint": blocks(CONSTRAINT)("Constraints"),
        "affinity": blocks(AFFINITY)("Affinities"),
    },
    label="Name",
)

_NUMA = BlockSchema({"affinity": TEXT, "devices": TEXTS})

RESOURCES = BlockSchema(
    {
        "cpu": NUMBER.optional,
        "cores": NUMBER.optional,
        "memory": NUMBER("MemoryMB").optional,
        "memory_max": NUMBER("MemoryMaxMB").optional,
        "disk": NUMBER("DiskMB").optional,
        "network": blocks(NETWORK)("Networks"),
        "device": blocks(_DEVICE)("Devices"),
        "numa": block(_NUMA)("NUMA"),
        "secrets": NUMBER("SecretsMB").optional,
        "iops": NUMBER("IOPS").optional,
    }
)

LOGS = BlockSchema(
    {
        "max_files": NUMBER.optional,
        "max_file_size": NUMBER("MaxFileSizeMB").optional,
        "enabled": FLAG.optional,
        "disabled": FLAG.optional,
    }
)

VOLUME_MOUNT = BlockSchema(
    {
        "volume": TEXT.optional,
        "destination": TEXT.optional,
        "read_only": FLAG.optional,
        "propagation_mode": TEXT.optional,
        "selinux_label": TEXT("SELinuxLabel").optional,
    }
)
