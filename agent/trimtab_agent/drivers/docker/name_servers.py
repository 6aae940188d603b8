"""Pointing containers at the agent's DNS."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import msgspec
import psutil
from docker.errors import APIError
from msgspec.structs import replace

from trimtab_agent.dns.messages import ContainerNetwork
from trimtab_agent.drivers.docker.engine import Client, Engine, Json
from trimtab_shared.config.kinds import with_port
from trimtab_shared.model.network import Dns

_ENGINE_CONFIG = Path("/etc/docker/daemon.json")


class _EngineConfig(msgspec.Struct):
    dns: tuple[str, ...] = ()


class NameServers:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # Opens the agent's DNS to containers, and says whether it could. None while DNS is off.
        self.serve: Callable[[ContainerNetwork], Awaitable[bool]] | None = None

    async def for_container(self, dns: Dns, network_mode: str = "") -> Dns:
        """`dns`, with the agent as its server if it names none and the agent can be reached."""
        if self.serve is None:
            return dns
        network = await self._engine.call(lambda client: self._network(client, network_mode))
        if network and await self.serve(network) and not dns.servers:
            return replace(dns, servers=(network.address,))
        return dns

    def _network(self, client: Client, mode: str) -> ContainerNetwork | None:
        """Where a container in this network mode would ask. None if it cannot reach the agent."""
        address, networks = bridge_ip(client), client.networks(filters={"driver": "bridge"})
        # Other kinds of network, such as macvlan, have no route to the host's bridge.
        routed = [each for each in networks if not each["Internal"]]
        modes = {"", "default", "host", *(each[key] for each in routed for key in ("Name", "Id"))}
        if not address or mode not in modes:
            return None
        subnets = {subnet for each in routed for subnet in _subnets(each)}
        return ContainerNetwork(address, tuple(sorted(subnets)), _engine_dns())


def bridge_ip(client: Client) -> str:
    """The host's address on the default bridge. Empty if the engine has no such network."""
    try:
        options = client.inspect_network("bridge")["Options"] or {}
    except APIError:
        return ""
    # The engine does not always report the gateway, so ask the interface.
    addresses = psutil.net_if_addrs().get(options.get("com.docker.network.bridge.name", ""), ())
    return next((each.address for each in addresses if each.family == socket.AF_INET), "")


def _subnets(network: Json) -> list[str]:
    return [each["Subnet"] for each in network["IPAM"]["Config"] or () if each.get("Subnet")]


def _engine_dns() -> tuple[str, ...]:
    """The servers that the engine gives containers in place of the host's. Its API does not say."""
    with suppress(OSError, ValueError):
        config = msgspec.json.decode(_ENGINE_CONFIG.read_bytes(), type=_EngineConfig)
        return tuple(with_port(str(ip_address(each)), 53) for each in config.dns)
    return ()
