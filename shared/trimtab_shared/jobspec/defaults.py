"""The defaults that depend on other parts of a job, and the translation of deprecated keys.

A default that is a constant is in the model. Everything here changes a clean document in place.
"""

import posixpath
from typing import Any

from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.jobspec.rules.names import MAX_NAME_BYTES
from trimtab_shared.jobspec.schema.job import REPORTED
from trimtab_shared.model.base import HOUR, SECOND, wire_name

Document = dict[str, Any]

# A name of this length is refused anyway. Longer names are cut to it, to limit the work.
_TOO_LONG = MAX_NAME_BYTES + 1
_REPORTED = tuple(map(wire_name, REPORTED))
_BATCH_RESTART = {"Attempts": 3, "Interval": 24 * HOUR}
_BATCH_RESCHEDULE = {
    "Attempts": 1,
    "Interval": 24 * HOUR,
    "Delay": 5 * SECOND,
    "DelayFunction": "constant",
    "MaxDelay": 0,
    "Unlimited": False,
}
# Each policy's key on a job, its key on a group, and the types of job that have it.
_POLICIES = (
    ("Update", "Update", ("service", "system")),
    ("Reschedule", "ReschedulePolicy", ("service", "batch")),
    ("Migrate", "Migrate", ("service",)),
)
_OLD_DISCONNECT = {
    "MaxClientDisconnect": ("max_client_disconnect", "LostAfter", "lost_after"),
    "StopAfterClientDisconnect": (
        "stop_after_client_disconnect",
        "StopOnClientAfter",
        "stop_on_client_after",
    ),
    "PreventRescheduleOnLost": ("prevent_reschedule_on_lost", "Replace", "replace = false"),
}


def apply_defaults(job: Document, report: JobReport) -> None:
    for key in _REPORTED:
        job.pop(key, None)
    if job.get("Stop"):
        report.refuse("a job that is submitted runs, so Stop must be false", "Stop")
    job.setdefault("ID", job.get("Name", ""))
    job.setdefault("Name", job["ID"])
    job.setdefault("Type", "service")
    if job.get("Priority") == 0:
        del job["Priority"]
    update = job.setdefault("Update", {})
    if update.get("HealthyDeadline") == 0 and "HealthCheck" not in update:
        # Nomad reports a job's own update block with zeros for all the settings that it has copied
        # to the groups. Those zeros mean "unset".
        job["Update"] = {key: value for key, value in update.items() if value}
    for name, _, types in _POLICIES:
        if job["Type"] not in types:
            _warn_wrong_job_type(job, name, job, name, report)
    for group, part in report.each("TaskGroups", job.get("TaskGroups", ())):
        _group(job, group, part)


def _group(job: Document, group: Document, report: JobReport) -> None:
    group.setdefault("Name", "")
    scaling = group.get("Scaling")
    group.setdefault("Count", scaling.get("Min", 1) if scaling else 1)
    if scaling is not None:
        scaling.setdefault("Min", group["Count"])
        if "Max" not in scaling:
            report.refuse("max is required", "Scaling")
            scaling["Max"] = max(scaling["Min"], group["Count"])
    _policies(job, group, report)
    _disconnect(group, report)
    if set(group.get("Consul", {}).values()) <= {"default"}:
        group.pop("Consul", None)
    if group.get("EphemeralDisk", {}).get("Migrate"):
        group["EphemeralDisk"]["Sticky"] = True
    _networks(group, report)
    names = {"JOB": job["Name"][:_TOO_LONG], "TASKGROUP": group["Name"][:_TOO_LONG]}
    for service, place in report.each("Services", group.get("Services", ())):
        _service(service, names, place)
    for task, part in report.each("Tasks", group.get("Tasks", ())):
        task.setdefault("Name", "")
        task["RestartPolicy"] = group["RestartPolicy"] | task.get("RestartPolicy", {})
        for service, place in part.each("Services", task.get("Services", ())):
            _service(service, names | {"TASK": task["Name"][:_TOO_LONG]}, place)
        _task(task, part)


def _policies(job: Document, group: Document, report: JobReport) -> None:
    """Fill in a group's policies: each key from the group, else the job, else the job's type."""
    job_type = job["Type"]
    batch = job_type in ("batch", "sysbatch")
    group["RestartPolicy"] = (_BATCH_RESTART if batch else {}) | group.get("RestartPolicy", {})
    for name, key, types in _POLICIES:
        if job_type in types:
            by_type = _BATCH_RESCHEDULE if batch else {}
            group[key] = by_type | job.get(name, {}) | group.get(key, {})
        else:
            _warn_wrong_job_type(job, name, group, key, report)


def _warn_wrong_job_type(
    job: Document, name: str, parent: Document, key: str, report: JobReport
) -> None:
    if any(parent.pop(key, {}).values()):
        report.warn(f"{name.lower()} has no effect in a {job['Type']} job", key)


def _disconnect(group: Document, report: JobReport) -> None:
    for old_key, (old_name, key, name) in _OLD_DISCONNECT.items():
        if value := group.pop(old_key, None):
            group.setdefault("Disconnect", {}).setdefault(key, value is not True and value)
            report.warn(f"{old_name} is an old spelling of {name} in a disconnect block", old_key)


def _networks(parent: Document, report: JobReport) -> None:
    for network, part in report.each("Networks", parent.get("Networks", ())):
        for key in ("Device", "CIDR", "IP"):
            _warn_dropped(network, key, key.lower(), part)


def _service(service: Document, names: dict[str, str], report: JobReport) -> None:
    name = service.get("Name", "-".join(names.values()))
    words = names | {"TASK": names.get("TASK", "group")}
    for word, value in (words | {"BASE": "-".join(words.values())}).items():
        name = name[:_TOO_LONG].replace(f"${{{word}}}", value)
    name = service["Name"] = name[:_TOO_LONG]
    if "TASK" in names:
        service.setdefault("TaskName", names["TASK"])
    for check, part in report.each("Checks", service.get("Checks", ())):
        _warn_dropped(check, "Advertise", "advertise", part)
        check.setdefault("Name", f'service: "{name}" check')
        if "Type" in check:
            check["Type"] = check["Type"].lower()
        for key in ("OnUpdate", "TaskName"):
            if key in service:
                check.setdefault(key, service[key])
        if "CheckRestart" in service:
            own = check.get("CheckRestart", {})
            stated = {key: value for key, value in own.items() if value or key == "Grace"}
            check["CheckRestart"] = service["CheckRestart"] | stated


def _task(task: Document, report: JobReport) -> None:
    resources = task.get("Resources", {})
    for key, name in (("DiskMB", "disk (see ephemeral_disk)"), ("IOPS", "iops")):
        _warn_dropped(resources, key, name, report.at("Resources"))
    _networks(resources, report.at("Resources"))
    if resources.get("Cores"):
        resources.setdefault("CPU", 0)
    if not any(task.get("Lifecycle", {}).values()):
        task.pop("Lifecycle", None)
    if task.get("KillTimeout") == 0:
        del task["KillTimeout"]
    if not any(task.get("Identity", {}).get(key) for key in ("Env", "File")):
        task.pop("Identity", None)  # Nomad reports one for every task
    logs = task.get("LogConfig", {})
    if logs.pop("Enabled", True) is False:
        logs.setdefault("Disabled", True)
    for template, part in report.each("Templates", task.get("Templates", ())):
        _warn_dropped(template, "VaultGrace", "vault_grace", part)
        if template.get("ChangeMode") == "signal":
            template.setdefault("ChangeSignal", "SIGHUP")
        if "ChangeSignal" in template:
            template["ChangeSignal"] = template["ChangeSignal"].upper()
    for artifact in task.get("Artifacts", ()):
        if artifact.get("GetterMode") == "file":
            filename = posixpath.basename(artifact.get("GetterSource", "").partition("?")[0])
            artifact.setdefault("RelativeDest", f"local/{filename}")


def _warn_dropped(parent: Document, key: str, name: str, report: JobReport) -> None:
    if parent.pop(key, None):
        report.warn(f"{name} has no effect", key)
