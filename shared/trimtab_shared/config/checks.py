"""Checks that span several keys, made after all files are merged."""

from collections.abc import Iterator
from operator import attrgetter

from trimtab_shared.config.root import Config

# Each promises safety, so a warning that it has no effect would not be enough.
UNSUPPORTED = ("acl.enabled", "server.store", "tls.http", "tls.rpc")


def find_gaps(config: Config) -> Iterator[str]:
    """What a start needs, and files may leave to the flags."""
    if not (config.server.enabled or config.client.enabled):
        yield "No role is on: enable server or client, or pass -server, -servers or -dev."
    if config.client.enabled and not config.server_addresses():
        yield "The agent has no server to join: set client.servers, or pass -servers."


def find_mistakes(config: Config) -> Iterator[str]:
    for key in UNSUPPORTED:
        if attrgetter(key)(config):
            yield f"trimtab does not support {key}, and will not run as if it did."
    if config.server.enabled and config.ports.http == config.ports.rpc:
        yield f"ports.http and ports.rpc are both {config.ports.http}, and must differ."
    if config.client.enabled:
        yield from _client_mistakes(config)


def _client_mistakes(config: Config) -> Iterator[str]:
    client = config.client
    if client.min_dynamic_port > client.max_dynamic_port:
        yield (
            f"client.min_dynamic_port ({client.min_dynamic_port}) is above "
            f"client.max_dynamic_port ({client.max_dynamic_port})."
        )
    totals = {"cpu": "cpu_total_compute", "memory": "memory_total_mb", "disk": "disk_total_mb"}
    for resource, total in totals.items():
        if 0 < getattr(client, total) < getattr(client.reserved, resource):
            yield f"client.reserved.{resource} is more than client.{total}."
    for name, network in client.host_network.items():
        if not (network.cidr or network.interface):
            yield f'client.host_network "{name}" needs a cidr or an interface.'


def find_doubts(config: Config) -> Iterator[str]:
    """What is allowed, but is unlikely to do what its author meant."""
    if config.server.enabled and config.server.bootstrap_expect > 1 and not config.server.store:
        yield (
            "server.bootstrap_expect has no effect in trimtab: a server with its own data_dir is a "
            "whole cluster, so run just one"
        )
    leaves = config.leave_on_interrupt or config.leave_on_terminate
    if config.client.drain_on_shutdown is not None and not leaves:
        yield (
            "client.drain_on_shutdown has no effect without leave_on_terminate or "
            "leave_on_interrupt"
        )
