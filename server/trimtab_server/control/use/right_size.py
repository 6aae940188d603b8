"""Advice on a task's `cpu` and `memory`, from its summary of use."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from trimtab_server.control.use.summaries import DAY_LENGTH, DAYS_KEPT
from trimtab_server.state.records.use import DayOfUse, KilledTask, UseSummary
from trimtab_shared.model.base import HOUR, SECOND
from trimtab_shared.model.job import Group, Job
from trimtab_shared.model.task import Resources, Task
from trimtab_shared.model.use import Evidence, Recommendation, ResourceChange

# A service must have been through its daily cycle. Batch work may run for only minutes a day.
LEAST_HISTORY = 24 * HOUR
LEAST_DAYS_OF_BATCH = 3

# The margin above the peak of memory has three parts: a fixed share of the peak, a share that is
# divided by the days of history, and a share of how far recent days' peaks were above their means.
MEMORY_MARGIN = 0.06
MARGIN_FOR_ONE_DAY = 0.07
MARGIN_FOR_BURSTS = 0.45
RECENT_DAYS = 3
LEAST_MEMORY_MB = 16

CPU_MARGIN = 0.1
CPU_STEP_MHZ = 10
LEAST_CPU_MHZ = 20

# Samples cannot show how much a task wanted beyond its limit, so the limit is raised by a factor.
AFTER_OOM_KILL = 1.5
AFTER_THROTTLING = 1.25
THROTTLED_TOO_OFTEN = 0.05
# A smaller change, as a share of the present value, is not worth a deployment.
WORTH_CHANGING = 0.1


def recommend(
    job: Job,
    group: Group,
    task: Task,
    allocations: int,
    summary: UseSummary,
    now: int,
    *,
    oversubscribe: bool,
) -> Recommendation:
    """`oversubscribe` says whether the cluster makes `memory_max` a task's limit."""
    days = [day for day in summary.days if day.day > now // DAY_LENGTH - DAYS_KEPT]
    kills = [kill for kill in summary.oom_kills if now - kill.time < DAYS_KEPT * DAY_LENGTH]
    resources, evidence = task.resources, _evidence(days) if days else None
    note = _why_too_little(evidence, batch=job.runs_to_completion)
    cpu = memory = None
    changes: list[ResourceChange] = []
    if evidence and not note:
        memory = advised_memory(days)
        if not resources.cores:
            cpu, why = _advised_cpu(resources, evidence)
            if _is_worth_changing(resources.cpu, cpu):
                changes.append(_change("cpu", resources.cpu, cpu, why))
    memory_is_limit = not oversubscribe or 0 <= resources.memory_max_mb <= resources.memory_mb
    peak = evidence.memory_peak_mb if evidence else 0
    changes += _memory_changes(resources, memory, peak, kills, memory_is_limit)
    if memory and memory_is_limit:
        # Where no change is worth making, the advice must still not go back to a fatal limit.
        memory = max(memory, _least_limit(kills))
    return Recommendation(
        namespace=job.namespace,
        job_id=job.id,
        group=group.name,
        task=task.name,
        allocations=allocations,
        cpu=resources.cpu,
        memory_mb=resources.memory_mb,
        advised_cpu=cpu,
        advised_memory_mb=next((c.advised for c in changes if c.key == "memory"), memory),
        evidence=evidence,
        oom_kills=len(kills),
        changes=tuple(changes),
        note=note,
    )


def saved(recommendation: Recommendation, key: str) -> int:
    """How much less all of the task's allocations would reserve, of "cpu" or "memory"."""
    each = sum(c.current - c.advised for c in recommendation.changes if c.key == key)
    return each * recommendation.allocations


def advised_memory(days: Sequence[DayOfUse]) -> int:
    peak = max(day.memory_peak for day in days)
    whole_days = max(sum(day.seconds for day in days) * SECOND / DAY_LENGTH, 1)
    # A day that has only just begun shows no bursts yet, so each counts by the time that it covers.
    recent = days[-RECENT_DAYS:]
    bursts = fmean([d.memory_peak - d.memory_mean for d in recent], [d.seconds for d in recent])
    margin = peak * (MEMORY_MARGIN + MARGIN_FOR_ONE_DAY / whole_days) + MARGIN_FOR_BURSTS * bursts
    return max(math.ceil(peak + margin), LEAST_MEMORY_MB)


def _advised_cpu(resources: Resources, evidence: Evidence) -> tuple[int, str]:
    needed = evidence.cpu_p95 * (1 + CPU_MARGIN)
    why = f"on its busiest day it used up to {evidence.cpu_p95:.0f} MHz for 95% of the time"
    if evidence.throttled > THROTTLED_TOO_OFTEN and needed < resources.cpu * AFTER_THROTTLING:
        needed = resources.cpu * AFTER_THROTTLING
        why = f"its CPU limit held it back for {evidence.throttled:.0%} of the time"
    return max(math.ceil(round(needed) / CPU_STEP_MHZ) * CPU_STEP_MHZ, LEAST_CPU_MHZ), why


def _memory_changes(
    resources: Resources,
    advised: int | None,
    peak: float,
    kills: list[KilledTask],
    memory_is_limit: bool,
) -> Iterator[ResourceChange]:
    """An OOM kill raises the task's limit however short its history is."""
    current, most = resources.memory_mb, resources.memory_max_mb
    killed_at = max((kill.limit_mb for kill in kills), default=0)
    least_limit = _least_limit(kills)
    killed = f"it ran out of memory at a limit of {killed_at} MB"
    memory = current
    if memory_is_limit and least_limit > (advised or current):
        if _is_worth_changing(current, least_limit):
            yield _change("memory", current, memory := least_limit, killed)
    elif advised and (_is_worth_changing(current, advised) or peak > current):
        yield _change("memory", current, memory := advised, f"its peak was {peak:.0f} MB")
    if 0 < most < max(memory, least_limit):
        why = killed if least_limit > memory else "it may not be less than memory"
        yield _change("memory_max", most, max(memory, least_limit), why)


def _least_limit(kills: list[KilledTask]) -> int:
    return math.ceil(max((kill.limit_mb for kill in kills), default=0) * AFTER_OOM_KILL)


def _is_worth_changing(current: int, advised: int) -> bool:
    return abs(advised - current) > WORTH_CHANGING * current


def _change(key: str, current: int, advised: int, why: str) -> ResourceChange:
    return ResourceChange(key=key, current=current, advised=advised, why=why)


def _evidence(days: Sequence[DayOfUse]) -> Evidence:
    seconds = [day.seconds for day in days]
    return Evidence(
        days=len(days),
        measured_for=round(sum(seconds)) * SECOND,
        cpu_mean=round(fmean([day.cpu_mean for day in days], seconds), 1),
        cpu_p95=round(max(day.cpu_p95 for day in days), 1),
        cpu_peak=round(max(day.cpu_peak for day in days), 1),
        throttled=round(days[-1].throttled, 3),
        memory_mean_mb=round(fmean([day.memory_mean for day in days], seconds), 1),
        memory_peak_mb=round(max(day.memory_peak for day in days), 1),
    )


def _why_too_little(evidence: Evidence | None, *, batch: bool) -> str:
    if evidence is None:
        return "its use has not been measured"
    if evidence.measured_for >= LEAST_HISTORY or (batch and evidence.days >= LEAST_DAYS_OF_BATCH):
        return ""
    if batch:
        return f"too little history: it has run on {evidence.days} of {LEAST_DAYS_OF_BATCH} days"
    hours = math.floor(10 * evidence.measured_for / HOUR) / 10
    return f"too little history: {hours:g} of {LEAST_HISTORY // HOUR} hours"
