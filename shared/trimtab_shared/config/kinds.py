"""The kinds of value that config keys take. The loader checks a value by its field's type."""

import re
from collections.abc import Callable
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta

from trimtab_shared.config.sockaddr import expand
from trimtab_shared.durations import parse_duration

_CIPHERS = {
    "AES_128_GCM_SHA256": "AES128-GCM-SHA256",
    "AES_256_GCM_SHA384": "AES256-GCM-SHA384",
    "CHACHA20_POLY1305": "CHACHA20-POLY1305",
    "CHACHA20_POLY1305_SHA256": "CHACHA20-POLY1305",
}
_CIPHER_SUITE = re.compile(f"TLS_ECDHE_(ECDSA|RSA)_WITH_({'|'.join(_CIPHERS)})")


class ConfigBlock(msgspec.Struct, frozen=True, kw_only=True):
    """A block of a config file, with a field for each key. A block's label is one more key."""

    # Nomad's keys for this block that trimtab does not act on. Each gets a warning, unless
    # `unenforced` refuses its value.
    NO_EFFECT: ClassVar[str] = ""


class ParsedText(msgspec.Struct, frozen=True):
    """Marks a value that is written as text. `parse` raises ValueError on a mistake."""

    parse: Callable[[str], Any]


def _absolute(text: str) -> str:
    return text and str(Path(text).absolute())


def _cidr(text: str) -> str:
    return text and str(ip_network(expand(text), strict=False))


def _hosts(text: str) -> str:
    hosts = [host.strip("[]") for host in expand(text).split()]
    if any(host.count(":") == 1 or "/" in host for host in hosts):
        raise ValueError("give an address alone, and its port in the ports block")
    return " ".join(hosts)


def _endpoint(text: str) -> str:
    address = expand(text)
    if address.startswith("provider="):
        raise ValueError("trimtab does not look servers up in a cloud's API; give a DNS name")
    host, _, port = with_port(address, 1).rpartition(":")
    valid = re.fullmatch(r"[\w.-]+|\[[\w:.%]+\]", host) and port.isdecimal()
    if not (valid and 0 < int(port) <= 65535):
        raise ValueError(f'"{address}" is not of the form HOST or HOST:PORT')
    return address


def _recursor(text: str) -> str:
    """A name server, as `host:port`. It must be an address, since a name would need resolving."""
    address = with_port(_endpoint(text), 53)
    ip_address(address.rpartition(":")[0].strip("[]"))
    return address


def with_port(address: str, port: int) -> str:
    """`address` as `host:port`, with `port` where it has none. An IPv6 host is in brackets."""
    if address.count(":") > 1 and not address.startswith("["):
        address = f"[{address}]"
    return address if ":" in address.rpartition("]")[2] else f"{address}:{port}"


def parse_ports(text: str) -> tuple[int, ...]:
    """Parse a list of ports: `"22,8000-8002"` gives 22, 8000, 8001 and 8002."""
    ranges = _parse_ranges(text, 1, 65535, "a port, or a range such as 8000-8100")
    return tuple(sorted({port for first, last in ranges for port in range(first, last + 1)}))


def _parse_cores(text: str) -> tuple[int, ...]:
    ranges = _parse_ranges(text, 0, 65535, "a core's number, or a range such as 0-3")
    return tuple(sorted({core for first, last in ranges for core in range(first, last + 1)}))


def _cgroup_path(text: str) -> str:
    if ".." in text.split("/") or text.startswith("/sys/fs/cgroup"):
        raise ValueError('give a path below the root of the cgroups, such as "trimtab"')
    return text


def _parse_ids(text: str) -> tuple[tuple[int, int], ...]:
    return _parse_ranges(text, 0, 2**32 - 1, "an ID, or a range such as 1-999")


def _parse_ranges(text: str, least: int, most: int, wanted: str) -> tuple[tuple[int, int], ...]:
    ranges = []
    for part in filter(None, map(str.strip, text.split(","))):
        first, dash, last = map(str.strip, part.partition("-"))
        last = last if dash else first
        if not (
            first.isdecimal() and last.isdecimal() and least <= int(first) <= int(last) <= most
        ):
            raise ValueError(f"{part!r} is not {wanted}")
        ranges.append((int(first), int(last)))
    return tuple(ranges)


def _parse_names(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def _parse_cipher_suites(text: str) -> tuple[str, ...]:
    """Translate a list of IANA cipher suite names into OpenSSL's, or raise ValueError."""
    suites = []
    for name in _parse_names(text):
        if (match := _CIPHER_SUITE.fullmatch(name)) is None:
            raise ValueError(f"{name!r} is not an ECDHE suite with AES-GCM or CHACHA20_POLY1305")
        suites.append(f"ECDHE-{match[1]}-{_CIPHERS[match[2]]}")
    return tuple(suites)


def parse_size(text: str) -> int:
    """Parse a size in bytes: `"2 MB"` is 2,000,000, and `"2MiB"` is 2,097,152."""
    number = text.lower().rstrip("kmgtib")
    unit = text.lower()[len(number) :].removesuffix("b")
    try:
        power = ("", "k", "m", "g", "t").index(unit.removesuffix("i"))
        return int(float(number) * (1024 if unit.endswith("i") else 1000) ** power)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a size such as 100MB or 2GiB") from None


Duration = Annotated[int, Meta(ge=0), ParsedText(parse_duration)]  # nanoseconds
Interval = Annotated[int, Meta(gt=0), ParsedText(parse_duration)]  # a duration that cannot be zero
Size = Annotated[int, Meta(ge=0), ParsedText(parse_size)]  # bytes
PortList = Annotated[tuple[int, ...], ParsedText(parse_ports)]
CoreList = Annotated[tuple[int, ...], ParsedText(_parse_cores)]
CgroupPath = Annotated[str, ParsedText(_cgroup_path)]
IdRanges = Annotated[tuple[tuple[int, int], ...], ParsedText(_parse_ids)]  # both ends included
NameList = Annotated[tuple[str, ...], ParsedText(_parse_names)]  # separated by commas
CipherSuites = Annotated[tuple[str, ...], ParsedText(_parse_cipher_suites)]
Port = Annotated[int, Meta(ge=1, le=65535)]
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Percent = Annotated[float, Meta(ge=0, le=100)]
Name = Annotated[str, Meta(min_length=1)]
Directory = Annotated[str, ParsedText(_absolute)]

# Each of these may hold address templates.
Hosts = Annotated[str, ParsedText(_hosts)]  # separated by spaces
Endpoint = Annotated[str, ParsedText(_endpoint)]  # a host, with or without a port
OptionalEndpoint = Annotated[str, ParsedText(lambda text: text and _endpoint(text))]
Recursor = Annotated[str, ParsedText(_recursor)]
Interface = Annotated[str, ParsedText(expand)]
Cidr = Annotated[str, ParsedText(_cidr)]
