"""Nomad's keys that forbid or limit something, and that trimtab does not enforce.

A config that restricts with one of them is refused, since its author relies on the restriction.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from trimtab_shared import hcl


def _is_on(value: Any) -> bool:
    return bool(value) and str(value).lower() not in ("false", "0")


def _is_off(value: Any) -> bool:
    return not _is_on(value)


def _items(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value])]


def _omits_a_job_type(value: Any) -> bool:
    return bool(value) and not {"service", "batch", "system", "sysbatch"} <= set(_items(value))


class Restriction(NamedTuple):
    advice: str
    applies: Callable[[Any], bool] = _is_on  # whether this value restricts anything


_FILTER_METRICS = "drop series where they are scraped"
_USE_PLUGIN = 'set it in the plugin "docker" block'

RESTRICTIONS = {
    "audit.enabled": Restriction("there is no audit log"),
    "keyring": Restriction("give the key in TRIMTAB_ENCRYPTION_KEY", lambda kind: kind != "aead"),
    "consul.name": Restriction("an agent has one Consul", lambda name: name not in ("", "default")),
    "consul.namespace": Restriction(
        "Consul's default namespace is used", lambda name: name not in ("", "default")
    ),
    "telemetry.prefix_filter": Restriction(
        _FILTER_METRICS, lambda value: any(rule.startswith("-") for rule in _items(value))
    ),
    "telemetry.filter_default": Restriction(_FILTER_METRICS, _is_off),
    "telemetry.disable_dispatched_job_summary_metrics": Restriction(_FILTER_METRICS),
    "server.client_introduction.enforcement": Restriction(
        "use server.join_token", lambda value: value == "strict"
    ),
    "server.enable_event_broker": Restriction("limit who reads events with ACLs", _is_off),
    "server.enabled_schedulers": Restriction("every type of job is placed", _omits_a_job_type),
    "server.num_schedulers": Restriction("use pause_eval_broker to place nothing", _is_off),
    "server.job_default_priority": Restriction(
        "a job without a priority gets 50", lambda value: str(value) not in ("0", "50")
    ),
    "server.non_voting_server": Restriction("any server may lead"),
    "server.search.fuzzy_enabled": Restriction("limit what a search finds with ACLs", _is_off),
    "client.node_max_allocs": Restriction("limit a node's work with client.reserved"),
    "client.nomad_service_discovery": Restriction("every node registers services", _is_off),
    "client.template.wait_bounds": Restriction("a template's own wait applies", lambda _: True),
    "client.options.fingerprint.allowlist": Restriction("every attribute is collected"),
    "client.options.fingerprint.whitelist": Restriction("every attribute is collected"),
    "client.options.docker.caps.allowlist": Restriction(_USE_PLUGIN, lambda _: True),
    "client.options.docker.caps.whitelist": Restriction(_USE_PLUGIN, lambda _: True),
    "client.options.docker.cleanup.container": Restriction(_USE_PLUGIN, _is_off),
    "client.options.docker.cleanup.image": Restriction(_USE_PLUGIN, _is_off),
    "client.options.docker.endpoint": Restriction(_USE_PLUGIN),
    "client.options.docker.tls.ca": Restriction(_USE_PLUGIN),
    "client.options.docker.volumes.selinuxlabel": Restriction(_USE_PLUGIN),
    "plugin.docker.config.disable_log_collection": Restriction("set logs.disabled in each task"),
    "plugin.podman.config.disable_log_collection": Restriction("set logs.disabled in each task"),
    "plugin.podman.config.dns_servers": Restriction("set dns in each group's network"),
    "plugin.podman.config.socket": Restriction("name one socket in socket_path", lambda _: True),
}
# trimtab always collects these. Of Nomad's other fingerprints, it runs none unless asked to.
_FINGERPRINTS = {"arch", "cpu", "host", "memory", "network", "nomad", "signal", "storage"}
RESTRICTIONS |= {
    f"client.options.fingerprint.{spelling}": Restriction(
        f"these are always collected: {', '.join(sorted(_FINGERPRINTS))}",
        lambda value: any(name.strip() in _FINGERPRINTS for name in str(value).split(",")),
    )
    for spelling in ("denylist", "blacklist")
}
# Blocks whose mere presence is a restriction, each with its number of labels.
_BLOCKS = {"keyring": 1, "client.template.wait_bounds": 0, "plugin.podman.config.socket": 0}


def refuse_restrictions(body: hcl.Body, name: str, key: str) -> None:
    """Raises HclError if `name`, which trimtab does not act on, restricts anything.

    `key` is its whole dotted name.
    """
    if restriction := RESTRICTIONS.get(key):
        for value, position in _values(body, name, key):
            if value is not None and restriction.applies(value):
                message = f"trimtab cannot enforce {key}. Remove it: {restriction.advice}"
                raise hcl.HclError(message, position)
    elif any(known.startswith(f"{key}.") for known in RESTRICTIONS):
        for block in body.blocks_named(name):
            for inner, _ in block.body.names():
                refuse_restrictions(block.body, inner, f"{key}.{inner}")


def _values(body: hcl.Body, name: str, key: str) -> Iterator[tuple[Any, hcl.Position]]:
    """Yield each value given for `name`, with its position. A block's value is its label."""
    if key in _BLOCKS:
        for block in body.blocks_named(name, labels=_BLOCKS[key]):
            yield "".join(block.labels), block.position
    elif attribute := body.attributes.get(name):
        yield attribute.value(), attribute.position
