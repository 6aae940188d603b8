"""A cloud instance's `platform.*` attributes, under Nomad's names."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping

import aiohttp
import msgspec

from trimtab_agent.cloud.metadata import (
    AZURE_HEADERS,
    GCE_HEADERS,
    GCE_URL,
    LINK_LOCAL_URL,
    CloudError,
    Imds,
    Metadata,
)

Attributes = dict[str, str]

_ZONE_ATTRIBUTES = (
    "platform.aws.placement.availability-zone",
    "platform.gce.zone",
    "platform.azure.zone",
)
_AWS_SHARED = ("ami-id", "instance-life-cycle", "instance-type", "placement/availability-zone")
_AWS_UNIQUE = (
    "hostname",
    "instance-id",
    "local-hostname",
    "local-ipv4",
    "mac",
    "public-hostname",
    "public-ipv4",
)
# Boot scripts and keys often hold secrets, and every job can read a node's attributes.
_GCE_PRIVATE = re.compile(r"script|ssh-?keys|windows-keys|user-data|kube-?(env|config)", re.I)


def zone_of(attributes: Mapping[str, str]) -> str:
    """Return the instance's availability zone, or "" if it has none.

    Azure numbers the zones of each location from 1, so its zones are prefixed with the location.
    """
    zone = next(filter(None, map(attributes.get, _ZONE_ATTRIBUTES)), "")
    location = attributes.get("platform.azure.location")
    return f"{location}-{zone}" if location and zone else zone


async def read_attributes(provider: str, http: aiohttp.ClientSession, url: str) -> Attributes:
    """Read the instance's attributes from the metadata service at `url`, or raise `CloudError`.

    An empty `url` means the provider's usual address.
    """
    try:
        found = await _READERS[provider](http, url)
    except msgspec.DecodeError as error:
        raise CloudError(f"cannot read the instance's metadata: {error}") from error
    return {name: value for name, value in found.items() if value}


async def _aws(http: aiohttp.ClientSession, url: str) -> Attributes:
    imds, found = Imds(http, url), {}
    for prefix, items in (("", _AWS_SHARED), ("unique.", _AWS_UNIQUE)):
        for item in items:
            found[f"{prefix}platform.aws.{item.replace('/', '.')}"] = await imds.find(item)
    if mac := found["unique.platform.aws.mac"]:
        addresses = await imds.find(f"network/interfaces/macs/{mac}/ipv6s")
        found["unique.platform.aws.public-ipv6"] = addresses.partition("\n")[0]
    return found


class _GceAccess(msgspec.Struct, rename="camel"):
    external_ip: str = ""


class _GceInterface(msgspec.Struct, rename="camel"):
    network: str = ""
    ip: str = ""
    access_configs: list[_GceAccess] = []


class _GceScheduling(msgspec.Struct, rename="camel"):
    automatic_restart: str = ""
    on_host_maintenance: str = ""
    preemptible: str = ""


class _GceInstance(msgspec.Struct, rename="camel"):
    id: int | str
    hostname: str = ""
    cpu_platform: str = ""
    machine_type: str = ""
    zone: str = ""
    scheduling: _GceScheduling = msgspec.field(default_factory=_GceScheduling)
    network_interfaces: list[_GceInterface] = []
    tags: list[str] = []
    attributes: dict[str, str] = {}


async def _gce(http: aiohttp.ClientSession, url: str) -> Attributes:
    path = "/computeMetadata/v1/instance/?recursive=true"
    text = await Metadata(http, url or GCE_URL).call("GET", path, GCE_HEADERS)
    instance = msgspec.json.decode(text, type=_GceInstance)
    found = {
        "unique.platform.gce.id": str(instance.id),
        "unique.platform.gce.hostname": instance.hostname,
        "platform.gce.cpu-platform": instance.cpu_platform,
        "platform.gce.machine-type": _last_part(instance.machine_type),
        "platform.gce.zone": _last_part(instance.zone),
        "platform.gce.scheduling.automatic-restart": instance.scheduling.automatic_restart,
        "platform.gce.scheduling.on-host-maintenance": instance.scheduling.on_host_maintenance,
        "platform.gce.scheduling.preemptible": instance.scheduling.preemptible,
    }
    for interface in instance.network_interfaces:
        network = f"platform.gce.network.{_last_part(interface.network)}"
        found |= {network: "true", f"unique.{network}.ip": interface.ip}
        for number, access in enumerate(interface.access_configs):
            found[f"unique.{network}.external-ip.{number}"] = access.external_ip
    custom = {
        name: value.strip()
        for name, value in instance.attributes.items()
        if "\n" not in value.strip() and not _GCE_PRIVATE.search(name)
    }
    found.update(_named_by_user("platform.gce.tag", dict.fromkeys(instance.tags, "true")))
    found.update(_named_by_user("platform.gce.attr", custom))
    return found


class _AzureTag(msgspec.Struct):
    name: str
    value: str = ""


class _AzureCompute(msgspec.Struct, rename="camel"):
    vm_id: str
    name: str = ""
    location: str = ""
    resource_group_name: str = ""
    vm_scale_set_name: str = ""
    vm_size: str = ""
    zone: str = ""
    tags_list: list[_AzureTag] = []


class _AzureAddress(msgspec.Struct, rename="camel"):
    private_ip_address: str = ""
    public_ip_address: str = ""


class _AzureAddresses(msgspec.Struct, rename="camel"):
    ip_address: list[_AzureAddress] = []


class _AzureInterface(msgspec.Struct, rename="camel"):
    mac_address: str = ""
    ipv4: _AzureAddresses | None = None
    ipv6: _AzureAddresses | None = None


class _AzureNetwork(msgspec.Struct):
    interface: list[_AzureInterface] = []


class _AzureInstance(msgspec.Struct):
    compute: _AzureCompute
    network: _AzureNetwork = msgspec.field(default_factory=_AzureNetwork)


async def _azure(http: aiohttp.ClientSession, url: str) -> Attributes:
    path = "/metadata/instance?api-version=2021-02-01"
    text = await Metadata(http, url or LINK_LOCAL_URL).call("GET", path, AZURE_HEADERS)
    instance = msgspec.json.decode(text, type=_AzureInstance)
    compute = instance.compute
    found = {
        "unique.platform.azure.id": compute.vm_id,
        "unique.platform.azure.name": compute.name,
        "platform.azure.location": compute.location,
        "platform.azure.resource-group": compute.resource_group_name,
        "platform.azure.scale-set": compute.vm_scale_set_name,
        "platform.azure.vm-size": compute.vm_size,
        "platform.azure.zone": compute.zone,
    }
    for interface in instance.network.interface[:1]:
        found["unique.platform.azure.mac"] = interface.mac_address
        for family, addresses in (("ipv4", interface.ipv4), ("ipv6", interface.ipv6)):
            for address in addresses.ip_address[:1] if addresses else ():
                found[f"unique.platform.azure.local-{family}"] = address.private_ip_address
                found[f"unique.platform.azure.public-{family}"] = address.public_ip_address
    tags = {tag.name: tag.value for tag in compute.tags_list}
    found.update(_named_by_user("platform.azure.tag", tags))
    return found


def _named_by_user(prefix: str, values: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield an attribute for each tag or custom value, with `prefix` before its name.

    If the name starts with "unique.", that part goes before the prefix.
    """
    for name, value in values.items():
        unique = "unique." * name.startswith("unique.")
        yield f"{unique}{prefix}.{name.removeprefix(unique)}", value


def _last_part(resource: str) -> str:
    return resource.rpartition("/")[2]


_READERS: dict[str, Callable[[aiohttp.ClientSession, str], Awaitable[Attributes]]] = {
    "aws": _aws,
    "gce": _gce,
    "azure": _azure,
}
