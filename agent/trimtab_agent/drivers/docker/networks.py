"""A container's network: its own, the host's, or one that its group shares."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from weakref import WeakValueDictionary

from trimtab_agent.core.driver import Launch, Sandbox, SandboxSpec, TaskError, TaskKey
from trimtab_agent.core.environment import inner_port
from trimtab_agent.drivers.docker.containers import (
    PAUSE_TASK,
    Container,
    Containers,
    container_name,
    sibling_mode,
)
from trimtab_agent.drivers.docker.engine import Client, Engine, Json
from trimtab_agent.drivers.docker.images import ImageRequest, Images
from trimtab_agent.drivers.docker.name_servers import NameServers
from trimtab_shared.config.plugins import DockerPluginConfig
from trimtab_shared.model.allocation import BoundPort
from trimtab_shared.model.drivers.docker import DockerTaskConfig
from trimtab_shared.model.network import Dns

DEFAULT_INFRA_IMAGE = "registry.k8s.io/pause:3.10"


def pause_container_of(launch: Launch, config: DockerTaskConfig) -> str:
    """Return the ID of the pause container whose network the task joins, or "" if none."""
    return launch.sandbox.id if launch.sandbox and not config.network_mode else ""


def network_mode_of(launch: Launch, config: DockerTaskConfig) -> str:
    """Docker's network mode for a task that joins no pause container."""
    return config.network_mode or ("none" if launch.spec.network.mode == "none" else "default")


def network_of(launch: Launch, config: DockerTaskConfig) -> Json:
    """The parts of a container's body that concern its network. Raises `TaskError`."""
    if pause := pause_container_of(launch, config):
        return {"HostConfig": {"NetworkMode": f"container:{pause}"}}
    mode = network_mode_of(launch, config)
    if mode.startswith("container:"):
        return {"HostConfig": {"NetworkMode": sibling_mode(launch, mode) or mode}}
    ports = [] if mode in ("host", "none") else _published(launch, config)
    dns = config.dns(launch.dns)
    body = _own_network(mode, config.hostname, dns, config.extra_hosts, ports, config.port_map)
    endpoint: Json = {"Aliases": config.network_aliases} if config.network_aliases else {}
    if config.mac_address:  # newer engines look for it on the endpoint
        body["MacAddress"] = endpoint["MacAddress"] = config.mac_address
    if config.ipv4_address or config.ipv6_address:
        endpoint["IPAMConfig"] = {
            "IPv4Address": config.ipv4_address,
            "IPv6Address": config.ipv6_address,
        }
    if endpoint:
        body["NetworkingConfig"] = {"EndpointsConfig": {mode: endpoint}}
    return body


def _published(launch: Launch, config: DockerTaskConfig) -> list[BoundPort]:
    named = {*config.ports, *config.port_map}
    if unknown := named - {port.label for port in launch.ports}:
        raise TaskError(f'No network block has a port "{min(unknown)}"')
    # A port of the old `resources.network` is published without being listed.
    return [port for port in launch.ports if port.label in named or port.task]


def _own_network(
    mode: str,
    hostname: str,
    dns: Dns,
    extra_hosts: Iterable[str],
    ports: Iterable[BoundPort],
    port_map: Mapping[str, int],
) -> Json:
    bindings = defaultdict(list)
    for port in ports:
        for protocol in ("tcp", "udp"):
            inside = f"{port_map.get(port.label) or inner_port(port)}/{protocol}"
            bindings[inside].append({"HostIp": port.address, "HostPort": str(port.number)})
    return {
        "Hostname": hostname,
        "ExposedPorts": {inside: {} for inside in bindings},
        "HostConfig": {
            "NetworkMode": mode,
            "PortBindings": bindings,
            "Dns": dns.servers,
            "DnsSearch": dns.searches,
            "DnsOptions": dns.options,
            "ExtraHosts": list(dict.fromkeys(extra_hosts)),
        },
    }


class PauseContainers:
    """For each group in bridge mode, an idle container that owns its network and its ports."""

    def __init__(
        self,
        engine: Engine,
        containers: Containers,
        images: Images,
        name_servers: NameServers,
        settings: DockerPluginConfig,
    ) -> None:
        self._engine = engine
        self._containers = containers
        self._images = images
        self._name_servers = name_servers
        self.settings = settings
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def ensure(self, spec: SandboxSpec) -> Sandbox:
        key = TaskKey(spec.reservation.id, PAUSE_TASK)
        async with self._lock(key):
            name = container_name(key)
            pause = await self._engine.call(lambda client: self._containers.inspect(client, name))
            if not (pause and pause.running):
                if pause:  # Podman cannot remove it while a task's container refers to it
                    await self._containers.discard(pause)
                dns = await self._name_servers.for_container(spec.dns)
                pause = await self._make(key, replace(spec, dns=dns))
        return Sandbox(pause.id, pause.details["State"]["Pid"], pause.address())

    async def remove(self, alloc: str) -> None:
        key = TaskKey(alloc, PAUSE_TASK)
        async with self._lock(key):
            if pause := await self._containers.find(container_name(key)):
                await self._containers.discard(pause)

    def _lock(self, key: TaskKey) -> asyncio.Lock:
        return self._locks.setdefault(key.alloc, asyncio.Lock())

    async def _make(self, key: TaskKey, spec: SandboxSpec) -> Container:
        image = self.settings.infra_image or DEFAULT_INFRA_IMAGE
        request = ImageRequest(image, self.settings.infra_image_pull_timeout, from_operator=True)

        def launch(client: Client) -> Container:
            body = _pause_body(spec, image, client.inspect_image(image))
            return self._containers.launch(client, key, body)

        try:
            await self._images.ensure(request, lambda _: None)
            # Not cancellable: a container that started after `remove` ran would keep its ports.
            pause = await self._engine.call_to_completion(launch)
            if not pause.running:
                raise TaskError(f"it exited at once, with code {pause.exit().code}")
        except TaskError as error:
            message = (
                f"Cannot start the pause container of the group's network (infra_image): {error}"
            )
            raise TaskError(message, retryable=error.retryable, event="Setup Failure") from error
        return pause


def _pause_body(spec: SandboxSpec, name: str, image: Json) -> Json:
    ports = spec.reservation.ports
    body = _own_network("default", spec.hostname, spec.dns, spec.extra_hosts, ports, {})
    body["HostConfig"] |= {"CapDrop": ["ALL"], "LogConfig": {"Type": "none"}}
    # Almost any image can serve as the pause image: a shell waits on its open input, and an image
    # with no command is given `sleep`.
    defaults = image.get("Config") or {}
    if not (defaults.get("Cmd") or defaults.get("Entrypoint")):
        body["Cmd"] = ["sleep", str(2**31 - 1)]
    return body | {"Image": name, "OpenStdin": True}
