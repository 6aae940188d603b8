"""The settings that steer the scheduler."""

from typing import Literal

import msgspec

from trimtab_shared.model.base import HOUR, MINUTE, SECOND

# The keys of `default_scheduler_config` that a file or a request sets, with their values.
SchedulerValues = dict[str, str | bool]


class SchedulerSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The scheduler's settings. When encoded, they are `SchedulerValues` with every key set."""

    scheduler_algorithm: Literal["spread", "binpack"] = "spread"
    memory_oversubscription_enabled: bool = True
    reject_job_registration: bool = False
    pause_eval_broker: bool = False
    preempt_for_system: bool = msgspec.field(
        default=True, name="preemption_config.system_scheduler_enabled"
    )
    preempt_for_sysbatch: bool = msgspec.field(
        default=True, name="preemption_config.sysbatch_scheduler_enabled"
    )
    preempt_for_service: bool = msgspec.field(
        default=True, name="preemption_config.service_scheduler_enabled"
    )
    preempt_for_batch: bool = msgspec.field(
        default=True, name="preemption_config.batch_scheduler_enabled"
    )

    def preempts(self, job_type: str) -> bool:
        return bool(getattr(self, f"preempt_for_{job_type}"))


class RebalanceSettings(msgspec.Struct, frozen=True, kw_only=True):
    enabled: bool = True
    interval: int = 5 * MINUTE
    settle: int = 15 * SECOND
    cooldown: int = 10 * MINUTE
    max_parallel: int = 10
    tolerance: float = 0.2
    hot: float = 0.8  # the used share of CPU or memory above which a node is hot; 0 for never
    hot_for: int = 5 * MINUTE


class PrometheusSettings(msgspec.Struct, frozen=True, kw_only=True):
    address: str = ""  # empty for no Prometheus
    headers: dict[str, str] = {}
    ca_file: str = ""
    timeout: int = 10 * SECOND


class AutoscalerSettings(msgspec.Struct, frozen=True, kw_only=True):
    enabled: bool = True
    prometheus: PrometheusSettings = PrometheusSettings()


class Retention(msgspec.Struct, frozen=True, kw_only=True):
    """How long finished records are kept, under Nomad's `*_gc_threshold` keys."""

    job: int = 240 * MINUTE
    evaluation: int = 60 * MINUTE  # and ended allocations
    deployment: int = 60 * MINUTE
    node: int = 1440 * MINUTE
    job_versions: int = 6  # `job_tracked_versions`


class KeyringSettings(msgspec.Struct, frozen=True, kw_only=True):
    """When root keys are made and removed, under Nomad's `root_key_*` keys."""

    rotation_threshold: int = 720 * HOUR
    gc_threshold: int = HOUR
    gc_interval: int = 10 * MINUTE
    is_wanted_at_start: bool = False  # or else the first key is made when something needs it


class ControlSettings(msgspec.Struct, frozen=True, kw_only=True):
    """What the control plane takes from the config file, at its start and again on SIGHUP."""

    region: str = "global"
    scheduler: SchedulerValues = {}
    rebalance: RebalanceSettings = RebalanceSettings()
    autoscaler: AutoscalerSettings = AutoscalerSettings()
    retention: Retention = Retention()
    keyring: KeyringSettings = KeyringSettings()
    job_max_priority: int = 100
    job_max_count: int = 0  # over all of a job's groups; 0 for no limit
    heartbeat_interval: int = 5 * SECOND  # `min_heartbeat_ttl`
    heartbeat_grace: int = 10 * SECOND  # a node is down after the interval and the grace
