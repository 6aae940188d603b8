"""Rules for a task."""

import re

from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.jobspec.rules import unsupported
from trimtab_shared.jobspec.rules.credentials import check_credentials
from trimtab_shared.jobspec.rules.driver import check_bridge_owner, check_driver
from trimtab_shared.jobspec.rules.files import check_files, check_signal
from trimtab_shared.jobspec.rules.names import check_name
from trimtab_shared.jobspec.rules.network import PortLabels
from trimtab_shared.jobspec.rules.placement import check_placement
from trimtab_shared.jobspec.rules.policy import check_restart
from trimtab_shared.model.drivers import (
    DRIVERS,
)
from trimtab_shared.model.job import Group, Job
from trimtab_shared.model.network import Network
from trimtab_shared.model.task import Resources, Task

# Sums over a node's allocations must stay exact in the scheduler's arrays.
_MAX_RESOURCE = 2**31
_MAX_CORES = 2**16


def check_task(job: Job, group: Group, task: Task, ports: PortLabels, report: JobReport) -> None:
    check_name("Name", "the task's name", task.name, report)
    if re.search(r"[/\\]", task.name) or task.name in (".", "..", "alloc"):
        report.refuse('a task is not named ".", ".." or "alloc", and has no slash in its name')
    unsupported.check_task(task, report)
    if task.driver in DRIVERS:
        network = group.networks[0] if group.networks else Network()
        check_driver(task, network, ports[task.name], report)
        check_bridge_owner(task, group, network, report)
    _check_resources(task.resources, report.at("Resources"))
    check_placement(job, task, report)
    if task.restart != group.restart:
        check_restart(task.restart, report.at("RestartPolicy"))
    if task.lifecycle is not None:
        hooks = ("prestart", "poststart", "poststop")
        report.at("Lifecycle").one_of("Hook", "hook", task.lifecycle.hook, hooks)
    report.check_duration("KillTimeout", "kill_timeout", task.kill_timeout)
    report.check_duration("ShutdownDelay", "shutdown_delay", task.shutdown_delay)
    check_signal("KillSignal", "kill_signal", task.kill_signal, report)
    for name, value in task.env.items():
        if not name or "=" in name or "\0" in name + value:
            message = "cannot be in an environment: a name has no =, and nothing has a NUL"
            report.refuse(f'"{name}" {message}', "Env", name)
    _check_logs(group, task, report.at("LogConfig"))
    _check_mounts(group, task, report)
    check_files(task, report)
    check_credentials(job, task, report)
    _check_actions(task, report)


def _check_actions(task: Task, report: JobReport) -> None:
    names = [action.get("Name") or "" for action in task.actions]
    for action, part in report.each("Actions", task.actions):
        if not re.fullmatch(r"[^\0\s]{1,128}", name := action.get("Name") or ""):
            part.refuse("an action's name has 1 to 128 characters, and no space")
        elif names.count(name) > 1:
            part.refuse(f'the task has several actions named "{name}"')
        if not action.get("Command"):
            part.refuse("an action needs a command")


def _check_resources(resources: Resources, report: JobReport) -> None:
    if not resources.cores:
        report.within("CPU", "cpu", resources.cpu, 1, _MAX_RESOURCE)
    elif resources.cpu:
        report.refuse("a task has either cpu or cores, not both", "Cores")
    report.within("Cores", "cores", resources.cores, 0, _MAX_CORES)
    report.within("MemoryMB", "memory", resources.memory_mb, 10, _MAX_RESOURCE)
    report.within("SecretsMB", "secrets", resources.secrets_mb, 0, _MAX_RESOURCE)
    if resources.memory_max_mb not in (0, -1):
        least = resources.memory_mb
        report.within("MemoryMaxMB", "memory_max", resources.memory_max_mb, least, _MAX_RESOURCE)


def _check_logs(group: Group, task: Task, report: JobReport) -> None:
    logs, disk = task.logs, group.ephemeral_disk.size_mb
    report.within("MaxFiles", "max_files", logs.max_files, 1)
    report.within("MaxFileSizeMB", "max_file_size", logs.max_file_size_mb, 1)
    if not logs.disabled and (total := logs.max_files * logs.max_file_size_mb) >= disk:
        report.refuse(f"the logs may take {total} MB, so ephemeral_disk needs more than {disk} MB")


def _check_mounts(group: Group, task: Task, report: JobReport) -> None:
    for mount, part in report.each("VolumeMounts", task.volume_mounts):
        if mount.volume not in group.volumes:
            part.refuse(f'the group has no volume "{mount.volume}"', "Volume")
        if not mount.destination:
            part.refuse("destination is required")
        modes = ("private", "host-to-task", "bidirectional")
        part.one_of("PropagationMode", "propagation_mode", mount.propagation_mode, modes)
        part.one_of("SELinuxLabel", "selinux_label", mount.selinux_label, ("", "z", "Z"))
