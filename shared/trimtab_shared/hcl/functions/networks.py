"""Functions of address prefixes in CIDR notation."""

from ipaddress import IPv4Network, IPv6Network, ip_network

from trimtab_shared.hcl.functions.base import Function
from trimtab_shared.hcl.values import Value, to_int, to_string

Network = IPv4Network | IPv6Network


def _to_network(value: Value) -> Network:
    if "/" not in (text := to_string(value)):
        raise ValueError(f'"{text[:60]}" is not a prefix like "10.0.0.0/16"')
    return ip_network(text, strict=False)


def _host(network: Network, number: int) -> str:
    if not -network.num_addresses <= number < network.num_addresses:
        raise ValueError(f"{network} has no host number {number}")
    return str(network[number])


def _subnet_size(network: Network, new_bits: int) -> int:
    host_bits = network.max_prefixlen - network.prefixlen
    if not 0 <= new_bits <= host_bits:
        raise ValueError(f"{network} cannot be extended by {new_bits} bits")
    return 1 << (host_bits - new_bits)


def _subnet(network: Network, new_bits: int, number: int) -> str:
    size = _subnet_size(network, new_bits)
    if not 0 <= number < 2**new_bits:
        raise ValueError(f"{network} has no room for subnet {number} of {new_bits} more bits")
    return f"{network[number * size]}/{network.prefixlen + new_bits}"


def _subnets(network: Network, *extensions: int) -> list[str]:
    subnets, used = [], 0
    for new_bits in extensions:
        size = _subnet_size(network, new_bits)
        number = -(-used // size)
        subnets.append(_subnet(network, new_bits, number))
        used = (number + 1) * size
    return subnets


FUNCTIONS = {
    "cidrhost": Function(_host, _to_network, to_int),
    "cidrnetmask": Function(lambda network: str(network.netmask), _to_network),
    "cidrsubnet": Function(_subnet, _to_network, to_int, to_int),
    "cidrsubnets": Function(_subnets, _to_network, rest=to_int),
}
