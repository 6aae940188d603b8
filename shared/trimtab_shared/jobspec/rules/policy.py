"""Rules for the restart, reschedule, update, migrate and disconnect blocks."""

from trimtab_shared.durations import format_duration
from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.model.base import MILLISECOND, SECOND
from trimtab_shared.model.job import Group, Job
from trimtab_shared.model.policy import (
    DisconnectPolicy,
    MigratePolicy,
    ReschedulePolicy,
    RestartPolicy,
    UpdatePolicy,
)

_RECONCILE = ("best_score", "keep_original", "keep_replacement", "longest_running")


def check_policies(job: Job, group: Group, report: JobReport) -> None:
    check_restart(group.restart, report.at("RestartPolicy"))
    _check_restarts_fit(group.restart, report.at("RestartPolicy"))
    if group.reschedule is not None:
        _check_reschedule(group.reschedule, report.at("ReschedulePolicy"))
    if group.update is not None:
        _check_update(job, group.update, report.at("Update"))
    if group.migrate is not None:
        _check_health(group.migrate, ("checks", "task_states"), report.at("Migrate"))
    if group.disconnect is not None:
        _check_disconnect(group.disconnect, report.at("Disconnect"))


def check_restart(restart: RestartPolicy, report: JobReport) -> None:
    report.one_of("Mode", "mode", restart.mode, ("fail", "delay"))
    report.within("Attempts", "attempts", restart.attempts, 1 if restart.mode == "delay" else 0)
    report.check_duration("Interval", "interval", restart.interval, MILLISECOND)
    report.check_duration("Delay", "delay", restart.delay)


def _check_restarts_fit(restart: RestartPolicy, report: JobReport) -> None:
    """All attempts, with their delays, must fit in the interval.

    Nomad checks this for a group's block but not for a task's, and existing job files rely on that.
    """
    if restart.attempts * restart.delay > restart.interval >= MILLISECOND:
        report.refuse(
            f"{restart.attempts} attempts with a delay of {format_duration(restart.delay)} do not "
            f"fit in an interval of {format_duration(restart.interval)}"
        )


def _check_reschedule(policy: ReschedulePolicy, report: JobReport) -> None:
    report.within("Attempts", "attempts", policy.attempts, 0)
    if not policy.unlimited and policy.attempts <= 0:
        return
    if policy.unlimited and policy.attempts > 0:
        report.refuse("attempts needs unlimited = false", "Attempts")
    functions = ("constant", "exponential", "fibonacci")
    report.one_of("DelayFunction", "delay_function", policy.delay_function, functions)
    report.check_duration("Delay", "delay", policy.delay, SECOND)
    if policy.delay_function != "constant":
        report.check_duration("MaxDelay", "max_delay", policy.max_delay, policy.delay)
    if not policy.unlimited:
        report.check_duration("Interval", "interval", policy.interval, 15 * SECOND)


def _check_update(job: Job, update: UpdatePolicy, report: JobReport) -> None:
    _check_health(update, ("checks", "task_states", "manual"), report)
    report.within("Canary", "canary", update.canary, 0, 100 if job.is_system_or_sysbatch else None)
    if update.auto_promote and not update.canary:
        report.refuse("auto_promote needs a canary of 1 or more", "AutoPromote")
    report.check_duration("Stagger", "stagger", update.stagger, MILLISECOND)
    report.check_duration("ProgressDeadline", "progress_deadline", update.progress_deadline)
    if 0 < update.progress_deadline <= update.healthy_deadline:
        report.refuse(
            f"healthy_deadline ({format_duration(update.healthy_deadline)}) must be shorter than "
            f"progress_deadline ({format_duration(update.progress_deadline)})"
        )


def _check_health(
    policy: UpdatePolicy | MigratePolicy, health_checks: tuple[str, ...], report: JobReport
) -> None:
    report.within("MaxParallel", "max_parallel", policy.max_parallel, 0)
    report.one_of("HealthCheck", "health_check", policy.health_check, health_checks)
    report.check_duration("MinHealthyTime", "min_healthy_time", policy.min_healthy_time)
    report.check_duration(
        "HealthyDeadline", "healthy_deadline", policy.healthy_deadline, MILLISECOND
    )
    if policy.min_healthy_time >= policy.healthy_deadline >= MILLISECOND:
        report.refuse(
            f"min_healthy_time ({format_duration(policy.min_healthy_time)}) must be shorter than "
            f"healthy_deadline ({format_duration(policy.healthy_deadline)})"
        )


def _check_disconnect(policy: DisconnectPolicy, report: JobReport) -> None:
    report.check_duration("LostAfter", "lost_after", policy.lost_after)
    report.check_duration("StopOnClientAfter", "stop_on_client_after", policy.stop_on_client_after)
    report.one_of("Reconcile", "reconcile", policy.reconcile, _RECONCILE)
    if policy.lost_after and policy.stop_on_client_after:
        report.refuse("set lost_after or stop_on_client_after, not both")
