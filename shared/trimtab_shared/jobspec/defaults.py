"""The defaults that depend on other parts of a job, and old spellings made new.

A default that is a constant stands in the model. Everything here changes a clean document in place.
"""

import posixpath
from typing import Any

from trimtab_shared.jobspec.report import Report
from trimtab_shared.jobspec.schema.job import REPORTED
from trimtab_shared.model.base import HOUR, SECOND, wire_name

Document = dict[str, Any]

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
_OLD_DISCONNECT = {
    "MaxClientDisconnect": ("max_client_disconnect", "LostAfter", "lost_after"),
    "StopAfterClientDisconnect": (
        "stop_after_client_disconnect",
        "StopOnClientAfter",
        "stop_on_client_after",
    ),
    "PreventRescheduleOnLost": ("prevent_reschedule_on_lost", "Replace", "replace = false"),
}


def apply_defaults(job: Document, report: Report) -> None:
    for key in _REPORTED:
        job.pop(key, None)
    if job.get("Stop"):
        report.warn("Stop has no effect: a job that is submitted runs", "Stop")
    job.setdefault("ID", job.get("Name", ""))
    job.setdefault("Name", job["ID"])
    job.setdefault("Type", "service")
    if job.get("Priority") == 0:
        del job["Priority"]
    _job_update(job, report)
    for key, name in (("Reschedule", "reschedule"), ("Migrate", "migrate")):
        if key in job and job["Type"] in ("system", "sysbatch"):
            report.warn(f"a {job['Type']} job has no use for a {name} block", key)
            del job[key]
    for group, part in report.each("TaskGroups", job.get("TaskGroups", ())):
        _group(job, group, part)


def _job_update(job: Document, report: Report) -> None:
    update = job.get("Update")
    if update and "HealthyDeadline" in update and not update["HealthyDeadline"]:
        # Nomad reports a job's own block with zeros for all that it handed down to the groups.
        update = job["Update"] = {key: value for key, value in update.items() if value}
        if not update:
            del job["Update"]
    if job["Type"] in ("batch", "sysbatch"):
        if job.pop("Update", None) is not None:
            report.warn(f"a {job['Type']} job has no use for an update block", "Update")
    elif job["Type"] == "service":
        job.setdefault("Update", {})


def _group(job: Document, group: Document, report: Report) -> None:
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
    if group.get("EphemeralDisk", {}).get("Migrate"):
        group["EphemeralDisk"]["Sticky"] = True
    _networks(group, report)
    names = {"JOB": job["Name"], "TASKGROUP": group["Name"]}
    for service in group.get("Services", ()):
        _service(service, names)
    for task, part in report.each("Tasks", group.get("Tasks", ())):
        task.setdefault("Name", "")
        task["RestartPolicy"] = group["RestartPolicy"] | task.get("RestartPolicy", {})
        for service in task.get("Services", ()):
            _service(service, names | {"TASK": task["Name"]})
        _task(task, part)


def _policies(job: Document, group: Document, report: Report) -> None:
    """Each key comes from the group, else from the job, else from the job's type."""
    job_type = job["Type"]
    batch = job_type in ("batch", "sysbatch")
    group["RestartPolicy"] = (_BATCH_RESTART if batch else {}) | group.get("RestartPolicy", {})
    for key, on_job, name, types, always in (
        ("Update", "Update", "an update", ("service", "system"), False),
        ("ReschedulePolicy", "Reschedule", "a reschedule", ("service", "batch"), True),
        ("Migrate", "Migrate", "a migrate", ("service",), True),
    ):
        if job_type not in types:
            if any(group.pop(key, {}).values()):
                report.warn(f"a {job_type} job has no use for {name} block", key)
        elif always or key in group or on_job in job:
            by_type = _BATCH_RESCHEDULE if batch else {}
            group[key] = by_type | job.get(on_job, {}) | group.get(key, {})


def _disconnect(group: Document, report: Report) -> None:
    for old_key, (old_name, key, name) in _OLD_DISCONNECT.items():
        if value := group.pop(old_key, None):
            group.setdefault("Disconnect", {}).setdefault(key, value is not True and value)
            report.warn(f"{old_name} is an old spelling of {name} in a disconnect block", old_key)


def _networks(holder: Document, report: Report) -> None:
    for network, part in report.each("Networks", holder.get("Networks", ())):
        for key in ("Device", "CIDR", "IP"):
            _warn_dropped(network, key, key.lower(), part)


def _service(service: Document, names: dict[str, str]) -> None:
    name = service.get("Name", "${BASE}")
    for variable, value in (names | {"BASE": "-".join(names.values())}).items():
        name = name.replace(f"${{{variable}}}", value)
    service["Name"] = name
    if "TASK" in names:
        service.setdefault("TaskName", names["TASK"])
    for check in service.get("Checks", ()):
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


def _task(task: Document, report: Report) -> None:
    resources = task.get("Resources", {})
    for key, name in (("DiskMB", "disk (see ephemeral_disk)"), ("IOPS", "iops")):
        _warn_dropped(resources, key, name, report.at("Resources"))
    _networks(resources, report.at("Resources"))
    if not any(task.get("Lifecycle", {}).values()):
        task.pop("Lifecycle", None)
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


def _warn_dropped(holder: Document, key: str, name: str, report: Report) -> None:
    if holder.pop(key, None):
        report.warn(f"{name} has no effect", key)
