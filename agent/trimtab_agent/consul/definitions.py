"""A service and its checks as Consul's API takes them, and as it lists them."""

from typing import Any

import msgspec

from trimtab_agent.core.checks import DEFAULT_INTERVAL, DEFAULT_TIMEOUT
from trimtab_agent.core.environment import host_and_port
from trimtab_agent.core.offers import OfferedService, Probe
from trimtab_agent.core.records import AllocSpec
from trimtab_shared.model.base import SECOND

# A Nomad client removes what begins with "_nomad-" and is not its own, so these must not.
SERVICE_PREFIX = "_trimtab-task-"
CHECK_PREFIX = "_trimtab-check-"
OWNER_KEY = "trimtab-agent"  # in a service's meta, for agents that share a Consul agent
# How long after a script check's next result is due Consul takes the check for failed.
SCRIPT_GRACE = 31 * SECOND

Definition = dict[str, Any]


class ConsulAgentService(msgspec.Struct, frozen=True):
    Service: str
    Address: str = ""
    Port: int = 0
    Tags: list[str] | None = None
    Meta: dict[str, str] | None = None
    Weights: dict[str, int] | None = None

    def matches(self, wanted: Definition) -> bool:
        fields = wanted["Name"], wanted["Address"], wanted["Port"], wanted["Meta"]
        return (
            (self.Service, self.Address, self.Port, self.Meta) == fields
            and (wanted["EnableTagOverride"] or (self.Tags or []) == wanted["Tags"])
            and self.Weights == wanted["Weights"]
        )


class ConsulAgentCheck(msgspec.Struct, frozen=True):
    Status: str
    ServiceID: str = ""


def service_id(spec: AllocSpec, offered: OfferedService) -> str:
    instance = offered.instance
    owner = instance.task or f"group-{spec.group.name}"
    return f"{SERVICE_PREFIX}{spec.id}-{owner}-{instance.name}-{instance.port_label}"


def check_id(probe: Probe) -> str:
    return CHECK_PREFIX + probe.id


def service_definition(spec: AllocSpec, offered: OfferedService, owner: str) -> Definition:
    instance, service = offered.instance, offered.service
    weights = service.weights or {}
    tagged = {
        name: {"Address": address, "Port": instance.port}
        for name, address in service.tagged_addresses.items()
    }
    return {
        "ID": service_id(spec, offered),
        "Name": instance.name,
        "Address": instance.address,
        "Port": instance.port,
        "Tags": list(instance.tags),
        "Meta": instance.meta | {"external-source": "trimtab", OWNER_KEY: owner},
        "EnableTagOverride": service.enable_tag_override,
        "Weights": {"Passing": weights.get("Passing") or 1, "Warning": weights.get("Warning", 1)},
        "Checks": [_check_definition(probe) for probe in offered.probes],
    } | ({"TaggedAddresses": tagged} if tagged else {})


def _check_definition(probe: Probe) -> Definition:
    """Consul runs a network check itself, so that it stays true while the agent is away."""
    check, target = probe.check, host_and_port(probe.address, probe.port)
    interval = check.interval or DEFAULT_INTERVAL
    fields: Definition = {
        "CheckID": check_id(probe),
        "Name": check.name or f'service: "{probe.service}" check',
        "Notes": check.notes,
        "Status": check.initial_status,
    }
    if check.type == "script":
        # The agent runs it, and has applied the thresholds to what it reports.
        fields["TTL"] = f"{interval + SCRIPT_GRACE}ns"
    else:
        fields |= {
            "Interval": f"{interval}ns",
            "Timeout": f"{check.timeout or DEFAULT_TIMEOUT}ns",
            "SuccessBeforePassing": check.success_before_passing,
            "FailuresBeforeCritical": check.failures_before_critical,
            "FailuresBeforeWarning": check.failures_before_warning,
        }
    if check.type in ("http", "grpc"):
        fields |= {"TLSSkipVerify": check.tls_skip_verify, "TLSServerName": check.tls_server_name}
    if check.type == "http":
        url = f"{check.protocol or 'http'}://{target}/{check.path.removeprefix('/')}"
        fields |= {"HTTP": url, "Method": check.method, "Header": check.header, "Body": check.body}
    elif check.type == "grpc":
        name = f"/{check.grpc_service}" if check.grpc_service else ""
        fields |= {"GRPC": target + name, "GRPCUseTLS": check.grpc_use_tls}
    elif check.type == "tcp":
        fields["TCP"] = target
    # An older Consul refuses a field that it does not know, even if it is empty.
    return {name: value for name, value in fields.items() if value}
