"""Pointing Podman's containers at the agent's DNS."""

from contextlib import suppress
from ipaddress import ip_network
from pathlib import Path

from docker.errors import APIError

from trimtab_agent.dns.messages import ContainerNetwork
from trimtab_agent.drivers.docker.engine import Client
from trimtab_agent.drivers.docker.name_servers import NameServers


class PodmanNameServers(NameServers):
    """Only for the default network: its bridge exists only while a container is on it."""

    def _network(self, client: Client, mode: str) -> ContainerNetwork | None:
        # A rootless Podman's bridge is not in the host's network.
        if Path(self._engine.endpoint.removeprefix("unix://")).stat().st_uid != 0:
            return None
        with suppress(APIError):
            id = client.inspect_network("bridge")["Id"]
            network = client.get(f"{client.base_url}/v4.0.0/libpod/networks/{id}/json").json()
            routed = network.get("driver") == "bridge" and not network["internal"]
            # With `dns_enabled`, Podman's own name server needs the gateway's port.
            if not routed or network["dns_enabled"]:
                return None
            if mode in ("", "default", "bridge", id, network["name"]):
                for each in network.get("subnets") or ():
                    if ip_network(each["subnet"]).version == 4 and each.get("gateway"):
                        return ContainerNetwork(each["gateway"], (each["subnet"],))
        return None
