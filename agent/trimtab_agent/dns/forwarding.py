"""Passing a container's query, byte for byte, to the resolvers that it would have asked itself."""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

import dns.inet
import dns.rcode

from trimtab_agent.dns.answers import HEADER_BYTES, LARGEST_TCP_BYTES
from trimtab_shared.config.kinds import with_port

DNS_PORT = 53
NEXT_SECONDS = 2  # how long a resolver has before the next is asked, within a client's usual 5 s
LAST_SECONDS = 10
_RESOLV_CONF = Path("/etc/resolv.conf")
_TRY_ANOTHER = (dns.rcode.SERVFAIL, dns.rcode.NOTIMP, dns.rcode.REFUSED)


def host_resolvers() -> tuple[str, ...]:
    """The name servers that this host uses now. With none listed, that is the host itself."""
    listed: tuple[str, ...] = ()
    with suppress(OSError):
        listed = _name_servers(_RESOLV_CONF.read_bytes())
    return listed or (with_port("127.0.0.1", DNS_PORT),)


@lru_cache(1)
def _name_servers(content: bytes) -> tuple[str, ...]:
    lines = (line.split() for line in content.decode(errors="replace").splitlines())
    named = (words[1] for words in lines if len(words) > 1 and words[0] == "nameserver")
    return tuple(with_port(host, DNS_PORT) for host in named if dns.inet.is_address(host))


async def forward(query: bytes, resolvers: Sequence[str], *, tcp: bool) -> bytes | None:
    """Ask each resolver in turn, until one has an answer. None if none replies."""
    reply = None
    for position, resolver in enumerate(resolvers, 1):
        host, _, port = resolver.rpartition(":")
        with suppress(OSError, EOFError):
            async with asyncio.timeout(NEXT_SECONDS if position < len(resolvers) else LAST_SECONDS):
                reply = await (_by_tcp if tcp else _by_udp)(query, host.strip("[]"), int(port))
            if reply[3] & 0xF not in _TRY_ANOTHER:
                break
    return reply


async def read_message(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(int.from_bytes(await reader.readexactly(2)))


def write_message(writer: asyncio.StreamWriter, message: bytes) -> None:
    writer.write(len(message).to_bytes(2) + message)


async def _by_udp(query: bytes, host: str, port: int) -> bytes:
    # A new socket has a new random port, which is what makes a reply hard to forge.
    with socket.socket(dns.inet.af_for_address(host), socket.SOCK_DGRAM) as outgoing:
        outgoing.setblocking(False)
        outgoing.connect(dns.inet.low_level_address_tuple((host, port)))
        outgoing.send(query)
        while True:
            reply = await asyncio.get_running_loop().sock_recv(outgoing, LARGEST_TCP_BYTES)
            if _is_reply(reply, query):
                return reply


async def _by_tcp(query: bytes, host: str, port: int) -> bytes:
    reader, writer = await asyncio.open_connection(host, port)
    with closing(writer):
        write_message(writer, query)
        while not _is_reply(reply := await read_message(reader), query):
            pass
        return reply


def _is_reply(message: bytes, query: bytes) -> bool:
    return len(message) >= HEADER_BYTES and message[:2] == query[:2]
