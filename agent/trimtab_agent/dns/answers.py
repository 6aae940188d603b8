"""From a query's bytes to its reply's. It does no input or output.

dnspython parses a query and builds each part of the reply. That takes far longer than sending it,
so the parts are kept until the catalogue changes, and a repeated query only joins them.
"""

import random
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.opcode
import dns.rcode
import dns.rdata
from dns.rdataclass import IN
from dns.rdatatype import RdataType
from dns.rdtypes.ANY.CNAME import CNAME
from dns.rdtypes.IN.SRV import SRV

from trimtab_agent.dns.zone import Zone
from trimtab_shared.link.catalogue import ListedService

TTL_SECONDS = 1
HEADER_BYTES = 12
PLAIN_UDP_BYTES = 512
LARGEST_UDP_BYTES = 1232  # no usual network fragments a datagram of this size
LARGEST_TCP_BYTES = 65_535
REPLIES_KEPT = 2_000

_ID_BYTES = 2
_HEADER = struct.Struct("!5H")  # after the ID: the flags, and the size of each section
_RECORD = struct.Struct("!HHIH")  # after the name: type, class, TTL and length
_ASKED_NAME = b"\xc0\x0c"  # a pointer to the name in the question
_OPT = b"\0" + _RECORD.pack(RdataType.OPT, LARGEST_UDP_BYTES, 0, 0)
_ADDRESS_TYPES = {4: RdataType.A, 6: RdataType.AAAA}
_TRUNCATED = int(dns.flags.TC)
# A query after its ID: one question, and an OPT record. The second group is its options' length.
_WITH_OPT = re.compile(rb"(..\0\x01\0\0\0\0\0\x01[^\0]*\0.{4}\0\0\x29.{6})(..)", re.DOTALL)

_Address = IPv4Address | IPv6Address


class _Entry(NamedTuple):
    answer: bytes
    additional: bytes = b""  # the address of an SRV record's target


class PreparedReply(NamedTuple):
    """A reply without its ID, whose records are not yet in order or cut to size."""

    flags: int
    question: bytes = b""
    entries: Sequence[_Entry] = ()
    authority: bytes = b""
    opt: bytes = b""
    udp_bytes: int = PLAIN_UDP_BYTES
    # The name is for the recursors. This reply, SERVFAIL, is for when none of them answers.
    forward: bool = False

    def wire(self, query: bytes, *, tcp: bool) -> bytes:
        """The reply's bytes. It starts at a random record, since clients take the first."""
        flags, entries = self.flags, self.entries
        room = LARGEST_TCP_BYTES if tcp else self.udp_bytes
        room -= HEADER_BYTES + len(self.question) + len(self.authority) + len(self.opt)
        answers: list[bytes] = []
        additionals: dict[bytes, None] = {}
        first = random.randrange(len(entries)) if entries else 0
        for offset in range(len(entries)):
            answer, additional = entries[first - offset]
            room -= len(answer) + (0 if additional in additionals else len(additional))
            if room < 0:
                flags |= 0 if tcp else _TRUNCATED
                break
            answers.append(answer)
            if additional:
                additionals[additional] = None
        sizes = len(answers), bool(self.authority), len(additionals) + bool(self.opt)
        header = query[:_ID_BYTES] + _HEADER.pack(flags, bool(self.question), *sizes)
        return b"".join((header, self.question, *answers, self.authority, *additionals, self.opt))


class Answerer:
    def __init__(self, zone: Zone | None, *, answers_consul: bool) -> None:
        """`zone` is None until the catalogue is known."""
        self.zone = zone
        self._domains = ("nomad", "consul") if answers_consul else ("nomad",)
        self._cached = lru_cache(REPLIES_KEPT)(self._prepare)

    def changed(self) -> None:
        self._cached.cache_clear()

    def reply(self, query: bytes, *, recursive: bool) -> PreparedReply | None:
        """The reply, or None for what is not a query. `recursive` allows forwarding."""
        if len(query) < HEADER_BYTES or query[_ID_BYTES] & (int(dns.flags.QR) >> 8):
            return None
        asked = _without_options(query[_ID_BYTES:])
        prepare = self._cached if len(asked) <= PLAIN_UDP_BYTES else self._prepare
        return prepare(asked, recursive)

    def _prepare(self, without_id: bytes, recursive: bool) -> PreparedReply:
        try:
            query = dns.message.from_wire(bytes(_ID_BYTES) + without_id, keyring=False)
            (question,) = query.question
        except (dns.exception.DNSException, ValueError):
            return PreparedReply(int(dns.flags.QR) | dns.rcode.FORMERR)
        flags = dns.flags.QR | query.flags & dns.flags.RD | (dns.flags.RA if recursive else 0)
        reply = PreparedReply(
            flags=int(flags) | dns.opcode.to_flags(query.opcode()),
            question=_wire(question.name) + struct.pack("!HH", question.rdtype, question.rdclass),
            opt=_OPT if query.edns >= 0 else b"",
            udp_bytes=min(max(query.payload, PLAIN_UDP_BYTES), LARGEST_UDP_BYTES),
        )
        if query.opcode() != dns.opcode.QUERY:
            return _with_flags(reply, dns.rcode.NOTIMP)
        labels = [each.decode(errors="replace").lower() for each in question.name.labels[:-1]]
        domain = labels.pop() if labels else ""
        ours = domain in self._domains and question.rdclass == IN
        entries = self._lookup(labels, domain, question.rdtype) if ours else None
        # The recursors may lead to a Consul, which knows services that the catalogue does not.
        if recursive and entries is None and not (ours and domain == "nomad"):
            return _with_flags(reply, dns.rcode.SERVFAIL)._replace(forward=True)
        if not ours:
            return _with_flags(reply, dns.rcode.REFUSED)
        if entries is None and self.zone is None:
            return _with_flags(reply, dns.rcode.SERVFAIL)
        reply = _with_flags(reply, dns.flags.AA | (dns.rcode.NXDOMAIN if entries is None else 0))
        return reply._replace(entries=entries or (), authority=b"" if entries else _soa(domain))

    def _lookup(self, labels: list[str], domain: str, kind: RdataType) -> list[_Entry] | None:
        """The name's records of one kind, or None if the name does not exist."""
        match labels:
            case [] | ["service" | "addr"]:
                return []
            case [digits, "addr"]:
                with suppress(ValueError):
                    return list(_address_entries([ip_address(bytes.fromhex(digits))], kind))
        selector = self.zone and self.zone.selector(labels)
        instances = self.zone.instances(selector) if self.zone and selector else []
        if not instances:
            return None
        if kind == RdataType.SRV:
            return list(dict.fromkeys(_srv_entries(instances, domain)))
        hosts = [_host(address) for address in dict.fromkeys(each.address for each in instances)]
        if addresses := [host for host in hosts if isinstance(host, _Address)]:
            return list(_address_entries(addresses, kind))
        # A name may have only one alias, and then no other record.
        aliases = sorted(host for host in hosts if isinstance(host, dns.name.Name))[:1]
        return [_Entry(_record(_ASKED_NAME, CNAME(IN, RdataType.CNAME, a))) for a in aliases]  # type: ignore[no-untyped-call]


def _without_options(query: bytes) -> bytes:
    """No EDNS option changes a reply, and a cookie may make each query differ from the last."""
    found = _WITH_OPT.match(query)
    if found and found.end() + int.from_bytes(found[2]) == len(query):
        return found[1] + bytes(2)
    return query


def _with_flags(reply: PreparedReply, flags: int) -> PreparedReply:
    return reply._replace(flags=reply.flags | int(flags))


@lru_cache(REPLIES_KEPT)
def _host(text: str) -> _Address | dns.name.Name | None:
    """A service's address, which its job may have set to any text."""
    with suppress(ValueError):
        return ip_address(text)
    with suppress(dns.exception.DNSException, ValueError):
        return dns.name.from_text(text) if text else None
    return None


def _address_entries(addresses: Sequence[_Address], kind: RdataType) -> Iterator[_Entry]:
    for address in addresses:
        if kind in (_ADDRESS_TYPES[address.version], RdataType.ANY):
            yield _Entry(_address_record(_ASKED_NAME, address))


def _srv_entries(instances: Sequence[ListedService], domain: str) -> Iterator[_Entry]:
    for each in instances:
        if 0 <= each.port < 1 << 16 and (entry := _srv_entry(each.address, each.port, domain)):
            yield entry


@lru_cache(10 * REPLIES_KEPT)
def _srv_entry(address: str, port: int, domain: str) -> _Entry | None:
    if (host := _host(address)) is None:
        return None
    if isinstance(host, dns.name.Name):
        target, additional = host, b""
    else:
        target = dns.name.from_text(f"{host.packed.hex()}.addr.{domain}")
        additional = _address_record(_wire(target), host)
    return _Entry(_record(_ASKED_NAME, SRV(IN, RdataType.SRV, 1, 1, port, target)), additional)  # type: ignore[no-untyped-call]


@lru_cache
def _soa(domain: str) -> bytes:
    """The record that tells a cache how long it may keep a negative answer."""
    text = f"ns.{domain}. hostmaster.{domain}. 1 3600 600 86400 {TTL_SECONDS}"
    return _record(_wire(dns.name.from_text(domain)), dns.rdata.from_text(IN, RdataType.SOA, text))


def _address_record(name: bytes, address: _Address) -> bytes:
    packed = address.packed
    return (
        name + _RECORD.pack(_ADDRESS_TYPES[address.version], IN, TTL_SECONDS, len(packed)) + packed
    )


def _record(name: bytes, value: dns.rdata.Rdata) -> bytes:
    data = value.to_wire() or b""
    return name + _RECORD.pack(value.rdtype, IN, TTL_SECONDS, len(data)) + data


def _wire(name: dns.name.Name) -> bytes:
    return name.to_wire() or b""
