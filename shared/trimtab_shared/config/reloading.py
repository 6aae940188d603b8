"""Which config changes a running process can apply without a restart."""

from functools import reduce
from typing import Any

from msgspec.structs import replace

from trimtab_shared.config.exposure import find_exposures
from trimtab_shared.config.loader import ConfigError, Loaded
from trimtab_shared.config.root import Config

# These need a restart: they choose the roles, or the ports, files and connections kept open.
FIXED_KEYS = (
    "data_dir",
    "bind_addr",
    "addresses",
    "ports",
    "acl.enabled",
    "tls.http",
    "tls.rpc",
    "server.enabled",
    "server.data_dir",
    "server.store",
    "client.enabled",
    "client.state_dir",
    "client.cloud",
    "client.dns_recursors",
    "client.termination_watch",
    "client.alloc_dir",
    "client.cgroup_parent",
    "consul.address",
    "plugin.docker.config.endpoint",
    "plugin.docker.config.tls",
    "plugin.podman.config.socket_path",
    "vault.enabled",
)


def keep_fixed_keys(running: Config, loaded: Loaded) -> Loaded:
    """Return `loaded` with each of `FIXED_KEYS` set to its running value.

    A warning is added for each such key that has changed.

    Raises ConfigError if the result would leave an open port without authentication.
    """
    config, warnings = loaded.config, list(loaded.warnings)
    for key in FIXED_KEYS:
        path = key.split(".")
        kept = reduce(getattr, path, running)
        if reduce(getattr, path, config) != kept:
            config = _with(config, path, kept)
            warnings.append(f"{key} has changed, which takes effect at the next start")
    if exposures := list(find_exposures(config)):
        raise ConfigError(" ".join(exposures))
    return Loaded(config, warnings)


def _with(record: Any, path: list[str], value: object) -> Any:
    name, *rest = path
    return replace(record, **{name: _with(getattr(record, name), rest, value) if rest else value})
