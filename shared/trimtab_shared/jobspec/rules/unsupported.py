"""Refuses unsupported features by name, and warns of settings that have no effect."""

import re

from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.model.base import Opaque, wire_name
from trimtab_shared.model.drivers import DRIVERS
from trimtab_shared.model.job import Group, Job, VolumeRequest
from trimtab_shared.model.network import Network
from trimtab_shared.model.policy import UpdatePolicy
from trimtab_shared.model.service import Check, Service
from trimtab_shared.model.task import Artifact, Task

_FOREIGN_SOURCE = re.compile(r"(gcs|gs|hg|file|smb|ftp)(?:::|://)")
_CHECK_FIELDS = {
    ("http",): ("path", "protocol", "method", "header", "body"),
    ("script",): ("command", "args"),
    ("grpc",): ("grpc_service", "grpc_use_tls"),
    ("http", "grpc"): ("tls_server_name", "tls_skip_verify"),
}


def _refuse_unsupported(report: JobReport, key: str, used: object, what: str) -> None:
    if used or used == {}:  # an empty block counts
        report.refuse(f"trimtab does not support {what}", key)


def _warn_no_effect(report: JobReport, key: str, used: object, name: str, reason: str = "") -> None:
    if used:
        report.warn(f"{name} has no effect{reason and ': '}{reason}", key)


def _check_consul(block: Opaque | None, report: JobReport) -> None:
    """Ignoring these would register services, and read keys, among those of other tenants."""
    for key in ("Namespace", "Partition", "Cluster"):
        is_other = (block or {}).get(key) not in (None, "", "default")
        _refuse_unsupported(report, key, is_other, f'a Consul {key.lower()} other than "default"')


def check_job(job: Job, report: JobReport) -> None:
    _refuse_unsupported(report, "Multiregion", job.multiregion, "multiregion jobs")
    _warn_no_effect(report, "AllAtOnce", job.all_at_once, "all_at_once", "what fits is placed")
    _warn_no_effect(report, "UI", job.ui, "the ui block")


def check_group(group: Group, report: JobReport) -> None:
    _check_consul(group.consul, report.at("Consul"))
    if group.update is not None and group.update.stagger != UpdatePolicy().stagger:
        _warn_no_effect(
            report.at("Update"), "Stagger", True, "stagger", "min_healthy_time sets the pace"
        )


def check_volume(volume: VolumeRequest, report: JobReport) -> None:
    _refuse_unsupported(report, "Type", volume.type == "csi", "CSI volumes")
    if volume.type != "csi":
        report.one_of("Type", "type", volume.type, ("host",))
        if volume.access_mode.endswith(("reader-only", "single-writer")) and not volume.read_only:
            advice = "set read_only = true, or limit writers with a distinct_hosts constraint"
            report.refuse(f"trimtab cannot enforce this access_mode: {advice}", "AccessMode")
        flags = (volume.mount_options or {}).get("MountFlags")
        _refuse_unsupported(report, "MountOptions", flags, "mount_flags; set them on the host")
        _warn_no_effect(report, "AccessMode", volume.access_mode, "access_mode")
        _warn_no_effect(report, "AttachmentMode", volume.attachment_mode, "attachment_mode")
        _warn_no_effect(report, "MountOptions", volume.mount_options, "mount_options")


def check_network(network: Network, report: JobReport) -> None:
    if network.mode.startswith("cni/"):
        _refuse_unsupported(report, "Mode", True, f'CNI networks such as "{network.mode}"')
    else:
        report.one_of("Mode", "mode", network.mode, ("", "host", "bridge", "none"))
    _refuse_unsupported(report, "CNI", network.cni, "CNI arguments")
    _warn_no_effect(report, "MBits", network.mbits, "mbits", "bandwidth is not scheduled")


def check_service(service: Service, report: JobReport) -> None:
    _refuse_unsupported(report, "Connect", service.connect, "Consul Connect")
    own = service.provider != "consul"
    for key, used, name in (
        ("EnableTagOverride", own and service.enable_tag_override, "enable_tag_override"),
        ("TaggedAddresses", own and service.tagged_addresses, "tagged_addresses"),
        ("Weights", own and service.weights, "weights"),
        ("Identity", service.identity, "a service's identity"),
        ("Cluster", service.cluster != "default", "cluster"),
        ("Kind", service.kind, "kind"),
    ):
        _warn_no_effect(report, key, used, name)


def check_check(check: Check, report: JobReport) -> None:
    report.one_of("Type", "type", check.type, ("http", "tcp", "grpc", "script"))
    _refuse_unsupported(report, "Expose", check.expose, "exposing a check through Consul Connect")
    for kinds, fields in _CHECK_FIELDS.items():
        reason = "it is for a check of type " + " or ".join(f'"{kind}"' for kind in kinds)
        for field in fields if check.type not in kinds else ():
            _warn_no_effect(report, wire_name(field), getattr(check, field), field, reason)


def check_task(task: Task, report: JobReport) -> None:
    if not task.driver:
        report.refuse("driver is required")
    elif task.driver not in DRIVERS:
        _refuse_unsupported(
            report, "Driver", True, f'the driver "{task.driver}", only {", ".join(DRIVERS)}'
        )
    _refuse_unsupported(report, "CSIPluginConfig", task.csi_plugin_config, "CSI plugins")
    _refuse_unsupported(report, "Schedule", task.schedule, "a task's schedule")
    _refuse_unsupported(report, "Kind", task.kind, "a task's kind, which belongs to Consul Connect")
    _check_consul(task.consul, report.at("Consul"))
    _warn_no_effect(report, "ScalingPolicies", task.scaling_policies, "a task's scaling block")
    _warn_no_effect(
        report.at("RestartPolicy"),
        "RenderTemplates",
        task.restart.render_templates,
        "render_templates",
        "a template is rendered again whenever its inputs change",
    )
    resources, part = task.resources, report.at("Resources")
    _refuse_unsupported(part, "Devices", resources.devices, "scheduling devices")
    _refuse_unsupported(
        part, "NUMA", (resources.numa or {}).get("Affinity", "none") != "none", "NUMA"
    )


def check_artifact(artifact: Artifact, report: JobReport) -> None:
    if foreign := _FOREIGN_SOURCE.match(artifact.source):
        _refuse_unsupported(
            report, "GetterSource", True, f"artifacts from {foreign[1]}, only http(s), git and S3"
        )
