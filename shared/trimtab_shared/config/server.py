"""The `server` block."""

from typing import Annotated, Literal

import msgspec

from trimtab_shared.config.kinds import (
    ConfigBlock,
    Count,
    Directory,
    Duration,
    Interval,
    Positive,
    Size,
)
from trimtab_shared.config.vault import OptionalUrl
from trimtab_shared.model.settings import (
    AutoscalerSettings,
    ControlSettings,
    KeyringSettings,
    PrometheusSettings,
    RebalanceSettings,
    Retention,
    SchedulerValues,
)

_CONTROL = ControlSettings()
_REBALANCE = RebalanceSettings()
_RETENTION = Retention()
_KEYRING = KeyringSettings()


class PreemptionConfig(ConfigBlock, frozen=True, kw_only=True):
    system_scheduler_enabled: bool | None = None
    sysbatch_scheduler_enabled: bool | None = None
    service_scheduler_enabled: bool | None = None
    batch_scheduler_enabled: bool | None = None


class SchedulerConfig(ConfigBlock, frozen=True, kw_only=True):
    """The `default_scheduler_config` block. A key that the file leaves out is None."""

    scheduler_algorithm: Literal["spread", "binpack"] | None = None
    memory_oversubscription_enabled: bool | None = None
    reject_job_registration: bool | None = None
    pause_eval_broker: bool | None = None
    preemption_config: PreemptionConfig = PreemptionConfig()

    def values(self) -> SchedulerValues:
        own = msgspec.structs.asdict(self)
        preemption = msgspec.structs.asdict(own.pop("preemption_config"))
        own |= {f"preemption_config.{key}": value for key, value in preemption.items()}
        return {key: value for key, value in own.items() if value is not None}


class RebalanceConfig(ConfigBlock, frozen=True, kw_only=True):
    enabled: bool = _REBALANCE.enabled
    interval: Interval = _REBALANCE.interval
    settle: Duration = _REBALANCE.settle
    cooldown: Duration = _REBALANCE.cooldown
    max_parallel: Positive = _REBALANCE.max_parallel
    tolerance: Annotated[float, msgspec.Meta(ge=0)] = _REBALANCE.tolerance
    hot: Annotated[float, msgspec.Meta(ge=0, le=1)] = _REBALANCE.hot
    hot_for: Duration = _REBALANCE.hot_for


class PrometheusConfig(ConfigBlock, frozen=True, kw_only=True):
    address: OptionalUrl = ""
    headers: dict[str, str] = {}
    ca_file: str = ""
    timeout: Interval = PrometheusSettings().timeout


class AutoscalerConfig(ConfigBlock, frozen=True, kw_only=True):
    enabled: bool = AutoscalerSettings().enabled
    prometheus: PrometheusConfig = PrometheusConfig()

    def settings(self) -> AutoscalerSettings:
        prometheus = PrometheusSettings(**msgspec.structs.asdict(self.prometheus))
        return AutoscalerSettings(enabled=self.enabled, prometheus=prometheus)


class ServerConfig(ConfigBlock, frozen=True, kw_only=True):
    enabled: bool = False
    data_dir: Directory = ""  # in place of `server` under the top-level data_dir
    store: str = ""
    join_token: str = ""
    bootstrap_expect: int = 1
    min_heartbeat_ttl: Interval = _CONTROL.heartbeat_interval
    heartbeat_grace: Duration = _CONTROL.heartbeat_grace
    job_gc_threshold: Duration = _RETENTION.job
    eval_gc_threshold: Duration = _RETENTION.evaluation
    deployment_gc_threshold: Duration = _RETENTION.deployment
    node_gc_threshold: Duration = _RETENTION.node
    job_tracked_versions: Positive = _RETENTION.job_versions
    job_max_priority: Positive = _CONTROL.job_max_priority
    job_max_count: Count = _CONTROL.job_max_count
    job_max_source_size: Size = 1 << 20
    oidc_issuer: OptionalUrl = ""
    root_key_rotation_threshold: Interval | None = None
    root_key_gc_threshold: Duration = _KEYRING.gc_threshold
    root_key_gc_interval: Interval = _KEYRING.gc_interval
    default_scheduler_config: SchedulerConfig = SchedulerConfig()
    rebalance: RebalanceConfig = RebalanceConfig()
    autoscaler: AutoscalerConfig = AutoscalerConfig()

    NO_EFFECT = """
        acl_token_gc_threshold authoritative_region batch_eval_gc_threshold client_introduction
        csi_plugin_gc_threshold csi_volume_claim_gc_interval csi_volume_claim_gc_threshold
        deploy_query_rate_limit enable_event_broker enabled_schedulers encrypt event_buffer_size
        failover_heartbeat_ttl job_default_priority job_gc_interval
        license_path max_heartbeats_per_second non_voting_server num_schedulers
        plan_rejection_tracker raft_boltdb raft_logstore raft_multiplier raft_protocol
        raft_snapshot_interval raft_snapshot_threshold raft_trailing_logs redundancy_zone
        rejoin_after_leave retry_interval retry_join retry_max search server_join start_join
        start_timeout upgrade_version
    """

    def keyring_settings(self) -> KeyringSettings:
        return KeyringSettings(
            rotation_threshold=self.root_key_rotation_threshold or _KEYRING.rotation_threshold,
            gc_threshold=self.root_key_gc_threshold,
            gc_interval=self.root_key_gc_interval,
            is_wanted_at_start=bool(self.oidc_issuer or self.root_key_rotation_threshold),
        )
