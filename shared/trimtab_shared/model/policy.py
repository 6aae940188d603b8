"""When work is restarted, rescheduled, updated, moved and scaled."""

from msgspec import field

from trimtab_shared.model.base import HOUR, MINUTE, SECOND, Opaque, Spec


class RestartPolicy(Spec, frozen=True, kw_only=True):
    attempts: int = 2
    interval: int = 30 * MINUTE
    delay: int = 15 * SECOND
    mode: str = "fail"
    render_templates: bool = False


class ReschedulePolicy(Spec, frozen=True, kw_only=True):
    attempts: int = 0
    interval: int = 0
    delay: int = 30 * SECOND
    delay_function: str = "exponential"
    max_delay: int = HOUR
    unlimited: bool = True


class UpdatePolicy(Spec, frozen=True, kw_only=True):
    max_parallel: int = 1  # 0 turns deployments off
    health_check: str = "checks"  # or "task_states", "manual"
    min_healthy_time: int = 10 * SECOND
    healthy_deadline: int = 5 * MINUTE
    progress_deadline: int = 10 * MINUTE
    canary: int = 0  # a number of allocations; for a system job, a percentage of its nodes
    auto_revert: bool = False
    auto_promote: bool = False
    stagger: int = 30 * SECOND


class MigratePolicy(Spec, frozen=True, kw_only=True):
    max_parallel: int = 1
    health_check: str = "checks"
    min_healthy_time: int = 10 * SECOND
    healthy_deadline: int = 5 * MINUTE


class DisconnectPolicy(Spec, frozen=True, kw_only=True):
    lost_after: int = 0
    replace: bool = True
    reconcile: str = "best_score"  # or "keep_original", "keep_replacement", "longest_running"
    stop_on_client_after: int | None = None


class ScalingPolicy(Spec, frozen=True, kw_only=True):
    minimum: int = field(default=0, name="Min")
    maximum: int = field(default=0, name="Max")
    enabled: bool = True
    type: str = "horizontal"
    policy: Opaque | None = None
