"""Checks that span several keys, made after all files are merged."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from trimtab_shared.config.exposure import find_exposures, unauthenticated_listeners
from trimtab_shared.config.root import Config
from trimtab_shared.tls import TlsError, accepting, expiry_of

RENEWAL_NOTICE = timedelta(days=30)


def find_start_errors(config: Config) -> Iterator[str]:
    """Yield the errors that prevent a start, but that flags may still fix.

    Validating config files reports them only as warnings.
    """
    if not (config.server.enabled or config.client.enabled):
        yield "No role is on: enable server or client, or pass -server, -servers or -dev."
    if config.client.enabled and not config.server_addresses():
        yield "The agent has no server to join: set client.servers, or pass -servers."
    if config.server.enabled and config.server.bootstrap_expect > 1 and not config.server.store:
        yield (
            "server.bootstrap_expect is above 1, but each server would be a cluster of its own. "
            "Give them all the same server.store, or run just one and set it to 1."
        )
    yield from find_exposures(config)
    if config.tls.http or config.tls.rpc:
        try:
            accepting(config.tls, "http")
        except TlsError as error:
            yield str(error)


def find_errors(config: Config) -> Iterator[str]:
    if config.server.store and not config.server.store.startswith(("postgresql://", "postgres://")):
        yield "server.store must be a postgresql:// URL. Leave it out for SQLite in data_dir."
    if config.server.enabled and config.ports.http == config.ports.rpc:
        yield f"ports.http and ports.rpc are both {config.ports.http}, and must differ."
    if config.client.enabled:
        yield from _client_errors(config)
    yield from _tls_errors(config)
    if config.acl.token_min_expiration_ttl > config.acl.token_max_expiration_ttl:
        yield "acl.token_min_expiration_ttl is above acl.token_max_expiration_ttl."


def _tls_errors(config: Config) -> Iterator[str]:
    tls = config.tls
    if (tls.http or tls.rpc) and not (tls.cert_file and tls.key_file):
        yield "tls.http and tls.rpc need tls.cert_file and tls.key_file."
    if (tls.verifies_callers("http") or tls.verifies_callers("rpc")) and not tls.ca_file:
        yield "tls.rpc and tls.verify_https_client need tls.ca_file."
    if tls.verify_https_client and not tls.http:
        yield "tls.verify_https_client needs tls.http."


def _client_errors(config: Config) -> Iterator[str]:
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


def find_warnings(config: Config) -> Iterator[str]:
    """Yield a warning for each setting that is allowed, but unlikely to do what was meant."""
    if config.server.job_max_priority > 100:
        yield "server.job_max_priority has no effect above 100, the highest priority in trimtab"
    if config.allow_unauthenticated:
        for listener, address in unauthenticated_listeners(config):
            yield f"allow_unauthenticated leaves {listener} on {address} open to all who reach it"
    if config.tls.rpc and not config.tls.verify_server_hostname:
        yield "with tls.verify_server_hostname off, any agent's certificate can pose as a server"
    if config.tls.tls_min_version in ("tls10", "tls11"):
        yield "tls.tls_min_version has no effect below tls12, the oldest that trimtab speaks"
    expiry = (config.tls.http or config.tls.rpc) and expiry_of(config.tls.cert_file)
    if expiry and expiry - datetime.now(UTC) < RENEWAL_NOTICE:
        yield f"tls.cert_file is valid only until {expiry:%Y-%m-%d %H:%M} UTC: renew it"
