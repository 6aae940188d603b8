"""A task as the body of the engine's request to create a container."""

import math
import os
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from trimtab_agent.confine import Confined, describe
from trimtab_agent.core.driver import Launch, TaskError
from trimtab_agent.core.environment import port_variable
from trimtab_agent.drivers.docker.allow_list import capabilities, check_allowed
from trimtab_agent.drivers.docker.containers import RUN_LABEL, RunLabel, sibling_mode
from trimtab_agent.drivers.docker.engine import Json
from trimtab_agent.drivers.docker.mount_sources import host_path
from trimtab_agent.drivers.docker.mounts import mounts_of
from trimtab_agent.drivers.docker.networks import network_of, pause_container_of
from trimtab_agent.drivers.docker.shared_cores import cpuset
from trimtab_shared.config.plugins import DockerPluginConfig
from trimtab_shared.model.drivers.docker import DockerTaskConfig
from trimtab_shared.model.node import NodeInfo
from trimtab_shared.model.task import LogConfig

_MB = 1 << 20
_MIN_SHARES, _MAX_SHARES = 2, 262_144  # the kernel's limits
_MIN_QUOTA = 1000  # microseconds
_DEFAULT_PERIOD = 100_000
_MAX_PROFILE = _MB
_LOG_FILE_MB = 20


def container_body(
    launch: Launch, config: DockerTaskConfig, settings: DockerPluginConfig, node: NodeInfo
) -> Json:
    """Build the request body, or raise `TaskError`. It blocks, since it reads the disk."""
    check_allowed(launch, config, settings)
    body = network_of(launch, config)
    body["HostConfig"] |= {
        **mounts_of(launch, config, settings.volumes),
        **_memory(launch, config),
        **_cpu(launch, config, node),
        **_privileges(launch, config, settings),
        "VolumeDriver": config.volume_driver,
        "StorageOpt": config.storage_opt,
        "ShmSize": config.shm_size,
        "PidsLimit": config.pids_limit if config.pids_limit > 0 else settings.pids_limit or None,
        "OomScoreAdj": config.oom_score_adj,
        "Ulimits": [_ulimit(name, text) for name, text in config.ulimit.items()],
        "Init": config.init or None,
        "LogConfig": _logging(config, settings, launch.task.logs),
    }
    mapped = {port_variable(label): str(port) for label, port in config.port_map.items()}
    no_healthchecks = config.healthchecks and config.healthchecks.disable
    return body | {
        "Image": image_name(config),
        "Entrypoint": config.entrypoint or None,
        "Cmd": ((config.command, *config.args) if config.command else config.args) or None,
        "Env": [f"{name}={value}" for name, value in {**launch.env, **mapped}.items()],
        "User": launch.user,
        "WorkingDir": config.work_dir,
        "Tty": config.tty,
        "OpenStdin": config.interactive,
        "Healthcheck": {"Test": ["NONE"]} if no_healthchecks else None,
        "Labels": _labels(launch, config, settings, node),
    }


def image_name(config: DockerTaskConfig) -> str:
    return config.image.removeprefix("https://")


def _memory(launch: Launch, config: DockerTaskConfig) -> Json:
    resources = launch.task.resources
    limit = launch.memory_limit_mb and max(launch.memory_limit_mb, config.memory_hard_limit)
    return {
        "Memory": limit * _MB,
        "MemorySwap": limit * _MB,  # memory and swap together, so no swap
        "MemorySwappiness": 0,  # under cgroup v1, that limit alone still lets pages be swapped
        "MemoryReservation": 0 if limit == resources.memory_mb else resources.memory_mb * _MB,
    }


def _cpu(launch: Launch, config: DockerTaskConfig, node: NodeInfo) -> Json:
    if launch.cores and config.cpuset_cpus:
        raise TaskError("A task that reserves cores cannot also set cpuset_cpus")
    mhz = launch.cpu
    limits = {
        "CpuShares": min(max(mhz, _MIN_SHARES), _MAX_SHARES),
        "CpusetCpus": cpuset(launch.cores) or config.cpuset_cpus,
    }
    if config.cpu_hard_limit:
        period = config.cpu_cfs_period or _DEFAULT_PERIOD
        quota = period * mhz * node.cores // max(node.cpu, 1)
        limits |= {"CpuPeriod": period, "CpuQuota": max(quota, _MIN_QUOTA)}
    return limits


def _privileges(launch: Launch, config: DockerTaskConfig, settings: DockerPluginConfig) -> Json:
    added, dropped = capabilities(config, settings)
    return {
        "Privileged": config.privileged,
        "CapAdd": added,
        "CapDrop": dropped,
        "SecurityOpt": [_security_option(text, launch, settings) for text in config.security_opt],
        "ReadonlyRootfs": config.readonly_rootfs,
        "GroupAdd": config.group_add,
        "PidMode": sibling_mode(launch, config.pid_mode) or config.pid_mode,
        "IpcMode": sibling_mode(launch, config.ipc_mode) or config.ipc_mode,
        "UTSMode": config.uts_mode,
        "UsernsMode": config.userns_mode,
        "CgroupnsMode": config.cgroupns,
        "Sysctls": config.sysctl,
        "Runtime": config.runtime,
        "Devices": [
            {
                "PathOnHost": device.host_path,
                "PathInContainer": device.container_path or device.host_path,
                "CgroupPermissions": device.cgroup_permissions or "rwm",
            }
            for device in config.devices
        ],
    }


def _security_option(option: str, launch: Launch, settings: DockerPluginConfig) -> str:
    """Replace the path of a seccomp profile with the profile's text, which the engine wants."""
    written = option[len("seccomp=") :]
    if not option.startswith(("seccomp=", "seccomp:")) or written in ("unconfined", "builtin"):
        return option
    path, root = (
        host_path(written, launch, settings.volumes),
        launch.task_dir.parent.resolve(),
    )
    if settings.volumes.enabled:
        path, root = Path(os.path.realpath(path)), Path("/")
    try:
        profile = Confined(root).read(os.path.relpath(path, root), _MAX_PROFILE)
    except OSError as error:
        raise TaskError(f"Cannot read the seccomp profile: {describe(error)}") from error
    return f"seccomp={profile.decode(errors='replace')}"


def _ulimit(name: str, text: str) -> Json:
    soft, _, hard = text.partition(":")
    try:
        return {"Name": name, "Soft": int(soft), "Hard": int(hard or soft)}
    except ValueError:
        raise TaskError(f'The ulimit {name} must be a number or SOFT:HARD, not "{text}"') from None


def _logging(config: DockerTaskConfig, settings: DockerPluginConfig, logs: LogConfig) -> Json:
    if (own := config.logging) and (own.type or own.driver or own.config):
        return {"Type": own.type or own.driver or "json-file", "Config": own.config}
    if settings.logging.type or settings.logging.config:
        return {"Type": settings.logging.type or "json-file", "Config": settings.logging.config}
    # The engine keeps output until the agent has copied it: as much as the `logs` block allows for
    # both streams, and one file more, since it deletes a whole file at a time.
    allowed = 0 if logs.disabled else 2 * logs.max_files * logs.max_file_size_mb
    files = max(math.ceil(allowed / _LOG_FILE_MB), 1) + 1
    return {"Type": "json-file", "Config": {"max-file": str(files), "max-size": f"{_LOG_FILE_MB}m"}}


def _labels(
    launch: Launch, config: DockerTaskConfig, settings: DockerPluginConfig, node: NodeInfo
) -> dict[str, str]:
    job = launch.spec.job
    offered = {
        "job_name": job.name or job.id,
        "job_id": job.id,
        "parent_job_id": job.parent_id,
        "task_group_name": launch.spec.group.name,
        "task_name": launch.key.task,
        "namespace": job.namespace,
        "node_name": node.name,
        "node_id": node.id,
    }
    extra = {
        f"com.hashicorp.nomad.{name}": value  # the names that log shippers are set up for
        for name, value in offered.items()
        if value and any(fnmatchcase(name, pattern) for pattern in settings.extra_labels)
    }
    run = RunLabel(
        number=launch.number,
        reservation=launch.spec.reservation,
        task_dir=str(launch.task_dir.absolute()),
        logs=launch.task.logs,
        port_map=config.port_map,
        ipv6=config.advertise_ipv6_address,
        pause_container=pause_container_of(launch, config),
        cores=launch.cores,
        shares_cores=not (launch.cores or config.cpuset_cpus),
    )
    return config.labels | extra | {RUN_LABEL: msgspec.json.encode(run).decode()}
