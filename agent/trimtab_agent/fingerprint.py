"""Fingerprinting: this host's resources and attributes, under Nomad's attribute names."""

import os
import platform
import shutil
import signal
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from ipaddress import ip_network
from pathlib import Path
from typing import NamedTuple

import psutil

from trimtab_agent.cgroups import own_limits
from trimtab_agent.cpu_clock import base_mhz, cpu_model
from trimtab_agent.drivers.base import DriverFingerprint
from trimtab_shared import __version__
from trimtab_shared.config import ClientConfig, Config
from trimtab_shared.config.sockaddr import HostAddress, host_addresses
from trimtab_shared.model.node import HostNetwork, HostVolume, NodeInfo
from trimtab_shared.model.storage import is_under, network_mounts

# Job files test ${attr.nomad.version} to learn which features they may use.
NOMAD_VERSION = "1.11.0"
_GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "i686": "386", "armv7l": "arm"}


class FingerprintError(Exception):
    """The config names something that this host lacks."""


class Hardware(NamedTuple):
    """The host's CPU and disk, measured once when the agent starts.

    The readings drift as tasks run, and the node's capacity must not.
    """

    mhz: int
    model: str
    disk_total: int
    disk_free: int


def measure_hardware(alloc_dir: Path, state_dir: Path) -> Hardware:
    mhz, model = base_mhz(os.sched_getaffinity(0), state_dir / "cpu.json"), cpu_model()
    disk = shutil.disk_usage(alloc_dir)
    return Hardware(mhz, model, disk.total, disk.free)


def fingerprint(
    node_id: str, config: Config, hardware: Hardware, drivers: Mapping[str, DriverFingerprint]
) -> NodeInfo:
    """Describe this node for the server. Raises `FingerprintError`."""
    client, limits = config.client, own_limits()
    cores = min(len(os.sched_getaffinity(0)), limits.cores)
    whole_cores = max(round(cores), 1)
    cpu = client.cpu_total_compute or round(cores * hardware.mhz)
    allowed = os.sched_getaffinity(0)
    reservable = allowed.intersection(client.reservable_cores or allowed) - {*client.reserved.cores}
    if not reservable:
        raise FingerprintError(
            "reservable_cores and reserved.cores leave none of this host's cores for tasks. "
            f"It has the cores {', '.join(map(str, sorted(allowed)))}."
        )
    reserved_cpu = client.reserved.cpu + cpu * (len(allowed) - len(reservable)) // len(allowed)
    memory = client.memory_total_mb << 20 or int(min(psutil.virtual_memory().total, limits.memory))
    disk_total = client.disk_total_mb << 20 or hardware.disk_total
    disk_free = client.disk_free_mb << 20 or min(hardware.disk_free, disk_total)
    networks = _networks(client, host_addresses())
    remote = network_mounts((m.mountpoint, m.fstype) for m in psutil.disk_partitions(all=True))
    attributes = {
        **_system(),
        "cpu.frequency": str(hardware.mhz),
        "cpu.modelname": hardware.model,
        "cpu.numcores": str(whole_cores),
        "cpu.reservablecores": str(len(reservable)),
        "cpu.totalcompute": str(cpu),
        "cpu.usablecompute": str(cpu - reserved_cpu),
        "memory.totalbytes": str(memory),
        "unique.advertise.address": config.advertised("http"),
        "unique.network.ip-address": networks["default"].address,
        "unique.storage.bytesfree": str(disk_free),
        "unique.storage.bytestotal": str(disk_total),
        **{name: value for _, found in drivers.values() for name, value in found.items()},
    }
    return NodeInfo(
        id=node_id,
        name=config.node_name,
        fetches_disks=True,
        datacenter=config.datacenter,
        node_class=client.node_class,
        node_pool=client.node_pool,
        attributes={name: value for name, value in attributes.items() if value},
        meta=client.meta,
        drivers={name: info for name, (info, _) in drivers.items()},
        cpu=cpu,
        cores=whole_cores,
        memory_mb=memory >> 20,
        disk_mb=disk_free >> 20,
        reserved_cpu=reserved_cpu,
        reservable_cores=tuple(sorted(reservable)),
        reserved_memory_mb=client.reserved.memory,
        reserved_disk_mb=client.reserved.disk,
        reserved_ports=client.reserved.reserved_ports,
        min_dynamic_port=client.min_dynamic_port,
        max_dynamic_port=client.max_dynamic_port,
        networks=networks,
        host_volumes=dict(_host_volumes(client, remote)),
        network_mounts=remote,
        max_kill_timeout=client.max_kill_timeout,
    )


def config_warnings(node: NodeInfo, client: ClientConfig) -> Iterator[str]:
    """Yield a warning for each part of the config that does not fit this host."""
    for name in client.host_network.keys() - node.networks.keys():
        yield f'host_network "{name}" matches no address of this host, so it is not offered'
    for name in client.host_volume.keys() - node.host_volumes.keys():
        yield f'host_volume "{name}" is not offered: there is no {client.host_volume[name].path}'
    with suppress(OSError, ValueError):
        low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
        if low <= node.max_dynamic_port and node.min_dynamic_port <= high:
            yield (
                f"the dynamic ports overlap the kernel's ephemeral range, {low}-{high}, "
                "so an outgoing connection may take a task's port"
            )


def _system() -> dict[str, str]:
    host, release = os.uname(), {}
    with suppress(OSError):
        release = platform.freedesktop_os_release()
    return {
        "cpu.arch": _GO_ARCHITECTURES.get(host.machine, host.machine),
        "kernel.arch": host.machine,
        "kernel.name": host.sysname.lower(),
        "kernel.version": host.release,
        "os.name": release.get("ID", host.sysname.lower()),
        "os.version": release.get("VERSION_ID", ""),
        "os.signals": ",".join(signal.Signals.__members__),
        "nomad.version": NOMAD_VERSION,
        "nomad.service_discovery": "true",
        "trimtab.version": __version__,
        "unique.hostname": socket.gethostname(),
    }


def _networks(client: ClientConfig, addresses: list[HostAddress]) -> dict[str, HostNetwork]:
    best_first = sorted(
        (one for one in addresses if one.up),
        key=lambda one: (not one.default, "forwardable" not in one.flags, one.interface.version),
    )
    wanted = client.network_interface
    default = next((one for one in best_first if wanted in ("", one.name)), None)
    if default is None:
        names = ", ".join(dict.fromkeys(one.name for one in best_first)) or "none"
        raise FingerprintError(
            f'network_interface "{wanted}" is not up with an address. Usable interfaces: {names}.'
        )
    networks = {"default": HostNetwork(default.address, default.name)}
    for name, asked in client.host_network.items():
        matching = [
            one
            for one in best_first
            if asked.interface in ("", one.name)
            and (not asked.cidr or one.interface.ip in ip_network(asked.cidr, strict=False))
        ]
        if matching:
            best = matching[0]
            # An address of another family or scope would not reach the same clients.
            alike = (
                one.address for one in matching if _family_and_scope(one) == _family_and_scope(best)
            )
            others = tuple(dict.fromkeys(alike))[1:]
            networks[name] = HostNetwork(best.address, best.name, asked.reserved_ports, others)
    return networks


def _family_and_scope(address: HostAddress) -> tuple[object, ...]:
    ip = address.interface.ip
    return ip.version, ip.is_loopback, ip.is_link_local, ip.is_global


def _host_volumes(
    client: ClientConfig, remote: tuple[str, ...]
) -> Iterator[tuple[str, HostVolume]]:
    for name, volume in client.host_volume.items():
        if os.path.exists(volume.path):  # noqa: PTH110 (it never raises)
            shared = volume.shared or is_under(os.path.realpath(volume.path), remote)
            yield name, HostVolume(str(Path(volume.path).absolute()), volume.read_only, shared)
