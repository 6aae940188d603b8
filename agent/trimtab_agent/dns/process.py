"""The DNS process. Its argument is its directory, and its standard input a socket to the agent.

It is its containers' only name server. With the host's resolvers listed after it, musl would ask
all at once, and might take their NXDOMAIN for a service. So it outlives the agent, until those
containers have exited or the next agent's process has taken over its ports.
"""

import asyncio
import os
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from trimtab_agent.core.records import HostProcess
from trimtab_agent.dns.answers import Answerer
from trimtab_agent.dns.forwarding import DNS_PORT, host_resolvers
from trimtab_agent.dns.listener import DnsListener, bind
from trimtab_agent.dns.messages import (
    LENGTH_BYTES,
    CataloguePart,
    ContainerNetwork,
    DnsOrder,
    DnsSettings,
    ResolverUsers,
)
from trimtab_agent.dns.zone import Zone
from trimtab_agent.host_processes import find_process, has_exited
from trimtab_shared.config.kinds import with_port
from trimtab_shared.directories import write_private
from trimtab_shared.link.catalogue import CatalogueUpdate

SAVE_SECONDS = 2
POLL_SECONDS = 0.5
CLOSING_SECONDS = 1


class _Ports(msgspec.Struct, frozen=True):
    """What a process leaves on disk for its successor."""

    process: HostProcess | None = None
    addresses: tuple[str, ...] = ()
    networks: tuple[ContainerNetwork, ...] = ()


class DnsProcess:
    def __init__(self, directory: Path, settings: DnsSettings) -> None:
        self._settings = settings
        self._zone_file, self._ports_file = directory / "catalogue", directory / "ports.json"
        self._answerer = Answerer(self._load_zone(), answers_consul=settings.answers_consul)
        self._arriving: Zone | None = None  # replaces the zone once it is complete
        self._unsaved = False
        self._listeners: dict[str, DnsListener] = {}
        self._networks: dict[str, ContainerNetwork] = {}  # by address
        self._users = ResolverUsers(())
        self._previous = _Ports()
        with suppress(OSError, ValueError):
            self._previous = msgspec.json.decode(self._ports_file.read_bytes(), type=_Ports)

    async def open(self) -> str:
        """Open the ports, and end the previous process. Returns why that failed, if it did."""
        for host in self._settings.hosts:
            if problem := await self._listen(host, self._settings.port):
                return problem
        for network in self._previous.networks:
            self._users = ResolverUsers()
            await self._serve_containers(network)
        self._save_ports()
        if (previous := self._previous.process) and not has_exited(previous):
            # In another PID namespace, its ID may be that of some other process.
            with suppress(OSError):
                if find_process(previous.pid, "") == previous:
                    os.kill(previous.pid, signal.SIGTERM)
        return ""

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Follow the agent's orders, and then wait until no container needs this process."""
        with suppress(OSError, EOFError):
            while True:
                match await _read_order(reader):
                    case CataloguePart() as part:
                        self._update(part)
                    case ResolverUsers() as users:
                        self._users = users
                    case ContainerNetwork() as network:
                        writer.write(f"{await self._serve_containers(network)}\n".encode())
        await self._save_zone()
        while self._is_needed():
            await asyncio.sleep(POLL_SECONDS)

    async def keep_saving(self) -> None:
        while True:
            await self._save_zone()
            await asyncio.sleep(SAVE_SECONDS)

    async def close(self) -> None:
        await asyncio.gather(*(each.close(CLOSING_SECONDS) for each in self._listeners.values()))

    def _is_needed(self) -> bool:
        users = self._users.processes
        return bool(self._networks) and (users is None or not all(map(has_exited, users)))

    def _update(self, part: CataloguePart) -> None:
        if part.first:
            self._arriving = Zone()
        zone = self._arriving or self._answerer.zone
        assert zone is not None
        zone.apply(part.update)
        if not part.update.partial:
            self._answerer.zone, self._arriving, self._unsaved = zone, None, True
            self._answerer.changed()

    async def _serve_containers(self, network: ContainerNetwork) -> str:
        address = with_port(network.address, DNS_PORT)
        if problem := await self._listen(network.address, DNS_PORT, for_containers=True):
            return problem
        self._listeners[f"containers at {address}"].admit(network.subnets)
        if network != self._networks.get(network.address):
            self._networks[network.address] = network
            self._save_ports()
        return ""

    async def _listen(self, host: str, port: int, *, for_containers: bool = False) -> str:
        address = with_port(host, port)
        name = f"containers at {address}" if for_containers else address
        if name in self._listeners:
            return ""
        previous = self._previous
        try:
            if not (name in previous.addresses and previous.process) or has_exited(
                previous.process
            ):
                # Only the previous process may share the port, and not another agent's.
                for probe in bind(host, port, shared=False, early=for_containers):
                    probe.close()
            sockets = bind(host, port, shared=True, early=for_containers)
        except OSError as error:
            known = error.errno and not isinstance(error, socket.gaierror)
            return f"{address}: {os.strerror(error.errno or 0) if known else error.strerror}"
        recursors = partial(self._recursors, host) if for_containers else None
        self._listeners[name] = DnsListener(sockets, self._answerer, recursors)
        await self._listeners[name].start()
        return ""

    def _recursors(self, address: str) -> list[str]:
        itself = {with_port(each, DNS_PORT) for each in self._networks}
        listed = self._settings.recursors or self._networks[address].recursors or host_resolvers()
        return [each for each in listed if each not in itself]

    def _load_zone(self) -> Zone | None:
        try:
            zone = Zone()
            zone.apply(msgspec.msgpack.decode(self._zone_file.read_bytes(), type=CatalogueUpdate))
        except (OSError, ValueError):
            return None
        return zone

    async def _save_zone(self) -> None:
        if self._unsaved and self._answerer.zone:
            self._unsaved = False
            try:
                await asyncio.to_thread(
                    write_private, self._zone_file, self._answerer.zone.encoded()
                )
            except OSError:
                self._unsaved = True

    def _save_ports(self) -> None:
        networks = tuple(self._networks.values())
        ports = _Ports(find_process(os.getpid(), ""), tuple(self._listeners), networks)
        with suppress(OSError):  # a full disk must not stop DNS
            write_private(self._ports_file, msgspec.json.encode(ports))


async def _read_order(reader: asyncio.StreamReader) -> DnsOrder:
    data = await reader.readexactly(int.from_bytes(await reader.readexactly(LENGTH_BYTES)))
    order: DnsOrder = msgspec.msgpack.decode(data, type=DnsOrder)
    return order


async def main(directory: Path) -> None:
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=sys.stdin.fileno()))
    settings = await _read_order(reader)
    assert isinstance(settings, DnsSettings)
    process = DnsProcess(directory, settings)
    problem = await process.open()
    writer.write(f"{problem}\n".encode())
    if problem:
        return
    saving = asyncio.create_task(process.keep_saving())
    serving = asyncio.create_task(process.serve(reader, writer))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)
    with suppress(asyncio.CancelledError):
        await serving
    saving.cancel()
    await process.close()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
