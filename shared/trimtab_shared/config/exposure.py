"""Refuses to listen beyond loopback without authentication.

Anyone who can submit a job is root on every host.
"""

from collections.abc import Iterator
from ipaddress import ip_address

from trimtab_shared.config.kinds import with_port
from trimtab_shared.config.root import Config, Listener

_RISKS: dict[Listener, str] = {
    "http": "anyone who reaches it could run jobs as root. Set acl.enabled, or tls.http with "
    "tls.verify_https_client",
    "rpc": "anyone who reaches it could join as a node and be given work and its secrets. Set "
    "server.join_token, or tls.rpc",
}


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def authenticates(config: Config, listener: Listener) -> bool:
    by_secret = config.acl.enabled if listener == "http" else bool(config.server.join_token)
    return by_secret or config.tls.verifies_callers(listener)


def unauthenticated_listeners(config: Config) -> Iterator[tuple[Listener, str]]:
    """Each listener that takes unauthenticated callers from beyond loopback, and its address."""
    for listener in config.listeners:
        hosts, port = config.bind(listener)
        public = [host for host in hosts if not is_loopback(host)]
        if public and not authenticates(config, listener):
            yield listener, with_port(public[0], port)


def find_exposures(config: Config) -> Iterator[str]:
    exposed = [] if config.allow_unauthenticated else list(unauthenticated_listeners(config))
    for listener, address in exposed:
        yield f"Refusing to listen for {listener} on {address}: {_RISKS[listener]}."
    if exposed:
        yield (
            "'trimtab init' writes such a config. If the network itself keeps strangers out, "
            "allow_unauthenticated = true overrides this."
        )
