"""The top level of a config file."""

import socket
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from trimtab_shared.config.client import ClientConfig
from trimtab_shared.config.consul import ConsulConfig
from trimtab_shared.config.kinds import (
    CipherSuites,
    ConfigBlock,
    Count,
    Directory,
    Duration,
    Hosts,
    Name,
    OptionalEndpoint,
    ParsedText,
    Port,
    with_port,
)
from trimtab_shared.config.plugins import DockerPluginConfig, Plugins, RawExecPluginConfig
from trimtab_shared.config.server import ServerConfig
from trimtab_shared.config.vault import VaultConfig
from trimtab_shared.model.base import HOUR, MINUTE, SECOND
from trimtab_shared.model.settings import ControlSettings, RebalanceSettings, Retention

Listener = Literal["http", "rpc"]
LogLevel = Annotated[
    Literal["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "OFF"], ParsedText(str.upper)
]


class Addresses(ConfigBlock, frozen=True, kw_only=True):
    http: Hosts = ""
    rpc: Hosts = ""
    dns: Hosts = ""  # empty for loopback, whatever `bind_addr` is: DNS authenticates nobody

    NO_EFFECT = "serf"


class Advertise(ConfigBlock, frozen=True, kw_only=True):
    http: OptionalEndpoint = ""
    rpc: OptionalEndpoint = ""

    NO_EFFECT = "serf"


class Ports(ConfigBlock, frozen=True, kw_only=True):
    http: Port = 4646
    rpc: Port = 4647
    dns: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 0  # 0 for off

    NO_EFFECT = "serf"


class TlsConfig(ConfigBlock, frozen=True, kw_only=True):
    http: bool = False
    rpc: bool = False
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    verify_https_client: bool = False
    verify_server_hostname: bool = True
    tls_min_version: Literal["tls10", "tls11", "tls12", "tls13"] = "tls12"
    tls_cipher_suites: CipherSuites = ()

    NO_EFFECT = "rpc_upgrade_mode tls_prefer_server_cipher_suites"

    def verifies_callers(self, listener: Listener) -> bool:
        """Whether a port requires a client certificate signed by `ca_file`."""
        return self.rpc if listener == "rpc" else self.http and self.verify_https_client


class AclConfig(ConfigBlock, frozen=True, kw_only=True):
    enabled: bool | None = None  # None is off, but a server that has tokens then refuses to start
    token_min_expiration_ttl: Duration = MINUTE
    token_max_expiration_ttl: Duration = 24 * HOUR

    NO_EFFECT = "policy_ttl replication_token role_ttl token_ttl"


class Telemetry(ConfigBlock, frozen=True, kw_only=True):
    prometheus_metrics: bool = True
    publish_allocation_metrics: bool = True
    publish_node_metrics: bool = True

    NO_EFFECT = """
        allowed_metadata_keys_in_metrics circonus_api_app circonus_api_token circonus_api_url
        collection_interval datadog_address datadog_tags disable_allocation_hook_metrics
        disable_dispatched_job_summary_metrics disable_hostname disable_quota_utilization_metrics
        disable_rpc_rate_metrics_labels filter_default in_memory_collection_interval
        in_memory_retention_period include_alloc_metadata_in_metrics prefix_filter statsd_address
        statsite_address use_node_name
    """


class LimitsConfig(ConfigBlock, frozen=True, kw_only=True):
    """The `limits` block. Zero means no limit."""

    http_max_conns_per_client: Count = 1000
    rpc_max_conns_per_client: Count = 0
    https_handshake_timeout: Duration = 5 * SECOND
    rpc_handshake_timeout: Duration = 5 * SECOND


class UiConfig(ConfigBlock, frozen=True, kw_only=True):
    enabled: bool = True

    NO_EFFECT = "consul content_security_policy label show_cli_hints vault"


class Config(ConfigBlock, frozen=True, kw_only=True):
    """All files and flags, merged. Durations are in nanoseconds; address templates are expanded."""

    region: Name = "global"
    datacenter: Name = "dc1"
    name: str = ""  # see `node_name`
    data_dir: Directory = ""  # the loader always fills it in
    bind_addr: Hosts = "127.0.0.1"
    addresses: Addresses = Addresses()
    advertise: Advertise = Advertise()
    ports: Ports = Ports()
    log_level: LogLevel = "INFO"
    log_json: bool = False
    leave_on_interrupt: bool = False
    leave_on_terminate: bool = False
    http_api_response_headers: dict[str, str] = {}
    allow_unauthenticated: bool = False
    tls: TlsConfig = TlsConfig()
    acl: AclConfig = AclConfig()
    telemetry: Telemetry = Telemetry()
    limits: LimitsConfig = LimitsConfig()
    ui: UiConfig = UiConfig()
    server: ServerConfig = ServerConfig()
    client: ClientConfig = ClientConfig()
    consul: ConsulConfig = ConsulConfig()
    plugin: Plugins = Plugins()
    vault: VaultConfig = VaultConfig()

    NO_EFFECT = """
        audit autopilot disable_anonymous_signature disable_update_check enable_debug
        enable_syslog eventlog keyring log_file log_include_location log_rotate_bytes
        log_rotate_duration log_rotate_max_files plugin_dir reporting rpc sentinel syslog_facility
    """

    @property
    def node_name(self) -> str:
        return self.name or socket.gethostname()

    @property
    def docker(self) -> DockerPluginConfig:
        return self.plugin.docker.config

    @property
    def raw_exec(self) -> RawExecPluginConfig:
        """The plugin's config, with the variables that `client.options` deny too."""
        plugin, options = self.plugin.raw_exec.config, self.client.options
        denied = plugin.denied_envvars + options.denied_envvars
        return msgspec.structs.replace(plugin, denied_envvars=denied)

    @property
    def server_dir(self) -> Path:
        return Path(self.server.data_dir or Path(self.data_dir, "server"))

    @property
    def client_state_dir(self) -> Path:
        return Path(self.client.state_dir or Path(self.data_dir, "client"))

    @property
    def alloc_dir(self) -> Path:
        return Path(self.client.alloc_dir or Path(self.data_dir, "alloc"))

    @property
    def listeners(self) -> tuple[Listener, ...]:
        return ("http", "rpc") if self.server.enabled else ("http",)

    def bind(self, listener: Listener) -> tuple[list[str], int]:
        """The hosts to listen on, and the port."""
        hosts: str = getattr(self.addresses, listener) or self.bind_addr
        return hosts.split() or ["127.0.0.1"], getattr(self.ports, listener)

    def advertised(self, listener: Listener) -> str:
        """The `host:port` at which others reach a listener."""
        hosts, port = self.bind(listener)
        return with_port(getattr(self.advertise, listener) or hosts[0], port)

    def local(self, listener: Listener) -> str:
        """The `host:port` at which this host reaches its own listener."""
        hosts, port = self.bind(listener)
        return with_port({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(hosts[0], hosts[0]), port)

    def server_addresses(self) -> tuple[str, ...]:
        """Each `host:port` that the agent may dial. A server in the same process comes first."""
        own = [self.local("rpc")] if self.server.enabled else []
        given = (*own, *self.client.servers, *self.client.server_join.retry_join)
        return tuple(dict.fromkeys(with_port(address, Ports().rpc) for address in given))

    def control_settings(self) -> ControlSettings:
        server = self.server
        return ControlSettings(
            region=self.region,
            scheduler=server.default_scheduler_config.values(),
            rebalance=RebalanceSettings(**msgspec.structs.asdict(server.rebalance)),
            autoscaler=server.autoscaler.settings(),
            retention=Retention(
                job=server.job_gc_threshold,
                evaluation=server.eval_gc_threshold,
                deployment=server.deployment_gc_threshold,
                node=server.node_gc_threshold,
                job_versions=server.job_tracked_versions,
            ),
            keyring=server.keyring_settings(),
            job_max_priority=server.job_max_priority,
            job_max_count=server.job_max_count,
            heartbeat_interval=server.min_heartbeat_ttl,
            heartbeat_grace=server.heartbeat_grace,
        )
