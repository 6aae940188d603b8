"""Address templates in go-sockaddr's syntax, such as `{{ GetInterfaceIP "eth0" }}`."""

import re
import socket
from collections.abc import Callable, Sequence
from ipaddress import IPv4Interface, IPv6Interface, ip_interface, ip_network
from pathlib import Path
from typing import NamedTuple

_ACTION = re.compile(r"\{\{-?(.*?)-?\}\}", re.DOTALL)
_WORD = re.compile(r'"([^"]*)"|`([^`]*)`|(\||[^\s|]+)')
_SHARED_SPACE = ip_network("100.64.0.0/10")  # neither private nor global to Python


class HostAddress(NamedTuple):
    name: str  # of its interface
    interface: IPv4Interface | IPv6Interface
    up: bool = True
    default: bool = False  # whether the default route leaves by its interface

    @property
    def address(self) -> str:
        return str(self.interface.ip)

    @property
    def flags(self) -> set[str]:
        ip = self.interface.ip
        forwardable = not (ip.is_loopback or ip.is_link_local)
        flags = {
            "up": self.up,
            "down": not self.up,
            "loopback": ip.is_loopback,
            "forwardable": forwardable,
            "private": forwardable and (ip.is_private or ip in _SHARED_SPACE),
            "public": ip.is_global,
        }
        return {flag for flag, holds in flags.items() if holds}


Addresses = Sequence[HostAddress]

_ORDERS: dict[str, Callable[[HostAddress], tuple[int | str, ...]]] = {
    "address": lambda a: (a.interface.version, int(a.interface.ip)),
    "default": lambda a: (not a.default,),
    "name": lambda a: (a.name,),
    "private": lambda a: ("private" not in a.flags,),
    "size": lambda a: (a.interface.network.prefixlen,),
    "type": lambda a: (a.interface.version,),
}


def host_addresses() -> list[HostAddress]:
    import psutil

    try:
        routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()]
    except OSError:
        routes = []
    default = {route[0] for route in routes if route[1] == route[7] == "00000000"}
    up = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    return [
        HostAddress(name, _interface(entry.address, entry.netmask), name in up, name in default)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6)
    ]


def _interface(address: str, netmask: str | None) -> IPv4Interface | IPv6Interface:
    prefix = f"/{int(ip_interface(netmask).ip).bit_count()}" if netmask else ""
    return ip_interface(address.partition("%")[0] + prefix)


def expand(text: str, find: Callable[[], Addresses] = host_addresses) -> str:
    """Replace each template in `text`. Raises ValueError if one is wrong or finds nothing."""

    def replace(action: re.Match[str]) -> str:
        stages: list[list[str]] = [[]]
        for quoted, raw, bare in _WORD.findall(action[1]):
            if bare == "|":
                stages.append([])
            else:
                stages[-1].append(quoted or raw or bare)
        value = _source(stages[0], find())
        for stage in stages[1:]:
            value = _step(stage, value)
        if not isinstance(value, str):
            raise ValueError(f'{action[0]} gives a list; end it with | attr "address"')
        if not value:
            raise ValueError(f"{action[0]} finds no address on this host")
        return value

    expanded = _ACTION.sub(replace, text)
    if "{{" in expanded:
        raise ValueError('this template has no closing "}}"')
    return expanded.strip()


def _source(words: list[str], every: Addresses) -> Addresses | str:
    preferred = _sort(every, "default,type,size")
    match words:
        case ["GetAllInterfaces"]:
            return every
        case ["GetDefaultInterfaces"]:
            return [a for a in every if a.default]
        case ["GetPrivateInterfaces"]:
            return [a for a in preferred if a.flags >= {"up", "private"}]
        case ["GetPublicInterfaces"]:
            return [a for a in preferred if a.flags >= {"up", "public"}]
        case ["GetPrivateIP" | "GetPublicIP" | "GetPrivateIPs" | "GetPublicIPs" as name]:
            found = _source([name.partition("IP")[0] + "Interfaces"], every)
        case ["GetInterfaceIP" | "GetInterfaceIPs" as name, pattern]:
            named = _sort([a for a in every if _matches(a, "name", pattern)], "type,size")
            found = [a for a in named if "forwardable" in a.flags] or named
        case _:
            raise _unknown(words)
    return _step(["join", "address", " "] if name.endswith("s") else ["attr", "address"], found)


def _step(words: list[str], found: Addresses | str) -> Addresses | str:
    if isinstance(found, str):
        raise ValueError(f"{' '.join(words)} needs a list of addresses before it")
    match words:
        case ["include" | "exclude" as verb, selector, wanted]:
            return [a for a in found if _matches(a, selector, wanted) == (verb == "include")]
        case ["sort", keys]:
            return _sort(found, keys)
        case ["limit", count] if count.isdecimal():
            return found[: int(count)]
        case ["offset", count] if count.isdecimal():
            return found[int(count) :]
        case ["attr", "address" | "name" as field]:
            return str(getattr(found[0], field)) if found else ""
        case ["join", "address" | "name" as field, separator]:
            return separator.join(getattr(a, field) for a in found)
    raise _unknown(words)


def _matches(found: HostAddress, selector: str, wanted: str) -> bool:
    choices = wanted.lower().split("|")
    match selector:
        case "name" | "address":
            try:
                return re.search(wanted, getattr(found, selector)) is not None
            except re.error as error:
                raise ValueError(f'"{wanted}" is not a regular expression: {error}') from None
        case "network":
            return any(found.interface.ip in ip_network(cidr, strict=False) for cidr in choices)
        case "type":
            return not {"ip", f"ipv{found.interface.version}"}.isdisjoint(choices)
        case "flag" | "flags":
            return found.flags >= set(choices)
        case "rfc" if wanted == "1918":
            return _matches(found, "network", "10.0.0.0/8|172.16.0.0/12|192.168.0.0/16")
    raise _unknown([selector, wanted])


def _sort(found: Addresses, keys: str) -> Addresses:
    for key in reversed(keys.replace(" ", "").split(",")):
        if key.lstrip("+-") not in _ORDERS:
            raise _unknown(["sort", key])
        found = sorted(found, key=_ORDERS[key.lstrip("+-")], reverse=key.startswith("-"))
    return found


def _unknown(words: list[str]) -> ValueError:
    return ValueError(f'address templates do not know "{" ".join(words)}"')
