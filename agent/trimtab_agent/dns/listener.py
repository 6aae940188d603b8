"""One address at which queries are answered, over UDP and TCP."""

import asyncio
import socket
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from ipaddress import ip_address, ip_network
from typing import Any

from trimtab_agent.dns.answers import LARGEST_TCP_BYTES, Answerer, PreparedReply
from trimtab_agent.dns.forwarding import forward, read_message, write_message

IDLE_SECONDS = 10
# The most connections and forwarded queries that one client may have open, so that it cannot use up
# the process's files and leave the others without DNS.
MOST_OPEN_PER_CLIENT = 512
_DATAGRAMS_PER_TURN = 64
_IP_FREEBIND = 15  # Linux's; the socket module lacks it


def bind(host: str, port: int, *, shared: bool, early: bool) -> tuple[socket.socket, socket.socket]:
    """A UDP and a TCP socket. `shared` lets a successor open the port before this one closes it.

    With `early` the address need not exist yet: Podman makes its bridge for the first container.
    """
    family, _, _, _, address = socket.getaddrinfo(host, port)[0]
    with ExitStack() as stack:
        tcp = stack.enter_context(socket.socket(family, socket.SOCK_STREAM))
        tcp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        udp = stack.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        for each in (tcp, udp):
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
            each.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, early)
            if family == socket.AF_INET6:
                each.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
            each.bind(address)
        tcp.listen()
        udp.setblocking(False)
        stack.pop_all()
    return udp, tcp


def _is_own(address: str) -> bool:
    """Whether an address is this host's. A container in the host's network may ask from any."""
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((address, 1))  # it sends nothing, and only chooses a route
        return bool(probe.getsockname()[0] == address)
    return False


class DnsListener:
    """With `recursors` it serves containers: it answers only them, and forwards."""

    def __init__(
        self,
        sockets: tuple[socket.socket, socket.socket],
        answerer: Answerer,
        recursors: Callable[[], Sequence[str]] | None = None,
    ) -> None:
        self._udp, self._tcp = sockets
        self._answerer = answerer
        self._recursors = recursors
        self._admits: Callable[[str], bool] = lambda client: recursors is None
        self._open: Counter[str] = Counter()
        self._tasks: set[asyncio.Task[None]] = set()

    def admit(self, subnets: Iterable[str]) -> None:
        networks = [ip_network(subnet, strict=False) for subnet in subnets]

        @lru_cache(1024)
        def admits(client: str) -> bool:
            return any(ip_address(client) in each for each in networks) or _is_own(client)

        self._admits = admits

    async def start(self) -> None:
        asyncio.get_running_loop().add_reader(self._udp, self._read_datagrams)
        self._server = await asyncio.start_server(self._accept, sock=self._tcp)

    async def close(self, patience: float = 0) -> None:
        """Close the port once no forwarded query is waiting, or after `patience` seconds."""
        self._server.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while self._tasks:
                    await asyncio.wait(self._tasks)
        asyncio.get_running_loop().remove_reader(self._udp)
        self._udp.close()

    def _read_datagrams(self) -> None:
        recursive = self._recursors is not None
        for _ in range(_DATAGRAMS_PER_TURN):
            try:
                query, client = self._udp.recvfrom(LARGEST_TCP_BYTES)
            except OSError:
                return
            reply = self._admits(client[0]) and self._answerer.reply(query, recursive=recursive)
            if reply and not reply.forward:
                self._send(reply.wire(query, tcp=False), client)
            elif reply:
                self._run_for(client[0], self._forward_datagram(query, reply, client))

    def _send(self, message: bytes, client: Any) -> None:
        with suppress(OSError):  # the client will ask again
            self._udp.sendto(message, client)

    async def _forward_datagram(self, query: bytes, reply: PreparedReply, client: Any) -> None:
        self._send(await self._complete(query, reply, tcp=False), client)

    async def _complete(self, query: bytes, reply: PreparedReply, *, tcp: bool) -> bytes:
        resolvers = self._recursors() if reply.forward and self._recursors else ()
        return await forward(query, resolvers, tcp=tcp) or reply.wire(query, tcp=tcp)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("peername")
        admitted = peer and self._admits(peer[0])
        if not (admitted and self._run_for(peer[0], self._converse(reader, writer))):
            writer.close()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError):
            while True:
                async with asyncio.timeout(IDLE_SECONDS):
                    await writer.drain()
                    query = await read_message(reader)
                reply = self._answerer.reply(query, recursive=self._recursors is not None)
                if reply is None:
                    return
                write_message(writer, await self._complete(query, reply, tcp=True))
                await asyncio.sleep(0)  # a client that sends without a pause must let others in

    def _run_for(self, client: str, work: Coroutine[Any, Any, None]) -> bool:
        """Start `work`, unless the client has too much under way."""
        if self._open[client] >= MOST_OPEN_PER_CLIENT:
            work.close()
            return False

        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            self._open[client] -= 1
            if not self._open[client]:
                del self._open[client]

        self._open[client] += 1
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(finished)
        return True
