"""Rules for a job and its groups."""

import re

from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.jobspec.rules import unsupported
from trimtab_shared.jobspec.rules.names import check_distinct, check_name
from trimtab_shared.jobspec.rules.network import check_networks
from trimtab_shared.jobspec.rules.placement import check_placement
from trimtab_shared.jobspec.rules.policy import check_policies
from trimtab_shared.jobspec.rules.service import check_services
from trimtab_shared.jobspec.rules.task import check_task
from trimtab_shared.jobspec.scaling_policy import CannotRun, read_policy
from trimtab_shared.model.job import Group, Job, Parameterized, Periodic

MAX_COUNT = 100_000
MAX_GROUPS = 1_000
MAX_TASKS = 100
_MAX_DISK_MB = 2**31
_MAX_CRONS = 100
_NAMESPACE = re.compile(r"[a-zA-Z0-9-]{1,128}")
_NODE_POOL = re.compile(r"[a-zA-Z0-9_-]{1,128}")


def check_job(job: Job, report: JobReport) -> None:
    _check_identity(job, report)
    report.one_of("Type", "type", job.type, ("service", "batch", "system", "sysbatch"))
    report.within("Priority", "priority", job.priority, 1, 100)
    if "" in job.datacenters:
        report.refuse("a datacenter's name cannot be empty", "Datacenters")
    _check_move(job.meta, report)
    check_placement(job, job, report)
    for key, block in (("Periodic", job.periodic), ("ParameterizedJob", job.parameterized)):
        if block is not None and not job.runs_to_completion:
            report.refuse('this block needs a job of type "batch" or "sysbatch"', key)
    if job.periodic is not None:
        _check_periodic(job.periodic, report.at("Periodic"))
    if job.parameterized is not None:
        _check_parameterized(job.parameterized, report.at("ParameterizedJob"))
    unsupported.check_job(job, report)
    if not 1 <= len(job.groups) <= MAX_GROUPS:
        report.refuse(f"a job needs from 1 to {MAX_GROUPS:,} groups, not {len(job.groups):,}")
        return
    groups = list(report.each("TaskGroups", job.groups))
    check_distinct("group", ((group.name, part) for group, part in groups))
    for group, part in groups:
        _check_group(job, group, part)


def _check_identity(job: Job, report: JobReport) -> None:
    check_name("ID", "the job's ID", job.id, report)
    if " " in job.id:
        report.refuse("the job's ID cannot hold a space", "ID")
    if job.name != job.id:
        check_name("Name", "the job's name", job.name, report)
    check_name("Region", "region", job.region, report)
    if not _NAMESPACE.fullmatch(job.namespace):
        report.refuse("a namespace is up to 128 letters, digits and dashes", "Namespace")
    if not _NODE_POOL.fullmatch(job.node_pool):
        report.refuse("a node_pool is up to 128 letters, digits, _ and -", "NodePool")


def _check_move(meta: dict[str, str], report: JobReport) -> None:
    if (move := meta.get("trimtab_move")) is not None:
        choices = ("start_first", "stop_first", "never")
        report.at("Meta").one_of("trimtab_move", "trimtab_move", move, choices)


def _check_periodic(periodic: Periodic, report: JobReport) -> None:
    from trimtab_shared import cron

    report.one_of("SpecType", "SpecType", periodic.spec_type, ("cron",))
    if periodic.spec and periodic.specs:
        report.refuse("set cron or crons, not both")
    elif periodic.enabled and not (periodic.spec or periodic.specs):
        report.refuse("cron or crons is required")
    report.within("Specs", "the number of crons", len(periodic.specs), 0, _MAX_CRONS)
    for spec in cron.specs_of(periodic)[:_MAX_CRONS]:
        try:
            cron.parse_schedule(spec)
        except ValueError as error:
            report.refuse(str(error), "Spec" if periodic.spec else "Specs")
    try:
        cron.find_zone(periodic.time_zone)
    except ValueError as error:
        report.refuse(str(error), "TimeZone")


def _check_parameterized(parameterized: Parameterized, report: JobReport) -> None:
    report.one_of(
        "Payload", "payload", parameterized.payload, ("optional", "required", "forbidden")
    )
    for key in sorted(set(parameterized.meta_required) & set(parameterized.meta_optional)):
        report.refuse(f'"{key}" is in both meta_required and meta_optional', "MetaOptional")


def _check_group(job: Job, group: Group, report: JobReport) -> None:
    check_name("Name", "the group's name", group.name, report)
    report.within("Count", "count", group.count, 0, MAX_COUNT)
    if job.type == "system" and (group.count > 1 or group.scaling):
        key = "Scaling" if group.scaling else "Count"
        report.refuse("a system job runs once on each node: count is 0 or 1, with no scaling", key)
    if job.type == "sysbatch" and group.count > 1:
        report.warn("a count above 1 has no effect: a sysbatch job runs once on each node", "Count")
    disk = report.at("EphemeralDisk")
    disk.within("SizeMB", "size", group.ephemeral_disk.size_mb, 10, _MAX_DISK_MB)
    report.check_duration("ShutdownDelay", "shutdown_delay", group.shutdown_delay)
    _check_move(group.meta, report)
    check_placement(job, group, report)
    check_policies(job, group, report)
    _check_scaling(job, group, report.at("Scaling"))
    _check_volumes(job, group, report)
    _check_disk_canaries(job, group, report)
    unsupported.check_group(group, report)
    if not 1 <= len(group.tasks) <= MAX_TASKS:
        report.refuse(f"a group needs from 1 to {MAX_TASKS} tasks, not {len(group.tasks):,}")
        return
    ports = check_networks(group, report)
    check_services(group, ports, report)
    tasks = list(report.each("Tasks", group.tasks))
    check_distinct("task", ((task.name, part) for task, part in tasks))
    for _, part in [(task, part) for task, part in tasks if task.leader][1:]:
        part.refuse("only one task of a group can be its leader", "Leader")
    if all(task.lifecycle for task in group.tasks):
        report.refuse("a group needs a main task, one without a lifecycle block")
    for task, part in tasks:
        check_task(job, group, task, ports, part)


def _check_scaling(job: Job, group: Group, report: JobReport) -> None:
    if (scaling := group.scaling) is None:
        return
    report.one_of("Type", "type", scaling.type, ("horizontal",))
    report.within("Min", "min", scaling.minimum, 0)
    if scaling.maximum < scaling.minimum:
        report.refuse(f"max ({scaling.maximum}) is less than min ({scaling.minimum})", "Max")
    elif not scaling.minimum <= group.count <= scaling.maximum:
        bounds = f"min ({scaling.minimum}) and max ({scaling.maximum})"
        report.refuse(f"the group's count ({group.count}) must lie between {bounds}")
    try:
        read_policy(job, group)
    except CannotRun as error:
        report.warn(error.as_warning(), "Policy")


def _check_volumes(job: Job, group: Group, report: JobReport) -> None:
    for name, volume in group.volumes.items():
        part = report.at("Volumes", name)
        unsupported.check_volume(volume, part)
        if not volume.source:
            part.refuse("source is required")
        if job.is_system_or_sysbatch and volume.per_alloc:
            part.refuse("a system job's allocations have no indexes for per_alloc", "PerAlloc")


def _check_disk_canaries(job: Job, group: Group, report: JobReport) -> None:
    disk, canaries = group.ephemeral_disk, group.update and group.update.canary
    may_move = (job.meta | group.meta).get("trimtab_move") in ("start_first", "stop_first")
    if job.type == "service" and canaries and (disk.sticky or disk.migrate) and not may_move:
        report.refuse(
            "a canary runs beside the allocation that has the disk, so it would start empty and "
            "the data would be lost: set canary = 0 in the update block or, if the disk is only a "
            'cache, meta { trimtab_move = "start_first" }',
            "EphemeralDisk",
        )
