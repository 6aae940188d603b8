"""The docker driver: a task is a container."""

import re
from collections.abc import Callable, Iterator
from posixpath import isabs, normpath
from typing import Any, Literal

import msgspec

from trimtab_shared.durations import parse_duration
from trimtab_shared.model.drivers.decoding import DriverConfigError, decode
from trimtab_shared.model.drivers.description import (
    ConfigReport,
    DriverConfig,
    DriverDescription,
    NameResolution,
    PortCheck,
)
from trimtab_shared.model.drivers.permissions import Permission, capability_permissions
from trimtab_shared.model.network import Dns, Network

VOLUMES_SETTING = "volumes { enabled = true }"
PRIVILEGED_SETTING = "allow_privileged = true"
_NAMESPACE_KEYS = ("network_mode", "pid_mode", "ipc_mode", "uts_mode", "userns_mode", "cgroupns")
# Any other option can weaken a container's confinement. A job's own profile could allow anything.
_HARMLESS_SECURITY_OPTS = (
    "no-new-privileges",
    "no-new-privileges=true",
    "seccomp=builtin",
    "apparmor=docker-default",
)
_ULIMIT = re.compile(r"-?[0-9]+(:-?[0-9]+)?")
# These keys apply only if the container has a network namespace of its own.
_ADDRESSING = (
    "network_aliases",
    "ipv4_address",
    "ipv6_address",
    "mac_address",
    "advertise_ipv6_address",
)
_NAMING = ("hostname", "dns_servers", "dns_search_domains", "dns_options", "extra_hosts")


class RegistryAuth(msgspec.Struct, frozen=True, kw_only=True):
    username: str = ""
    password: str = ""
    email: str = ""
    server_address: str = ""


class Device(msgspec.Struct, frozen=True, kw_only=True):
    host_path: str
    container_path: str = ""
    cgroup_permissions: str = "rwm"


class Logging(msgspec.Struct, frozen=True, kw_only=True):
    type: str = ""
    driver: str = ""  # another spelling of `type`
    config: dict[str, str] = {}


class Healthchecks(msgspec.Struct, frozen=True, kw_only=True):
    disable: bool = False


class BindOptions(msgspec.Struct, frozen=True, kw_only=True):
    propagation: str = ""


class TmpfsOptions(msgspec.Struct, frozen=True, kw_only=True):
    size: int = 0
    mode: int = 0


class VolumeDriver(msgspec.Struct, frozen=True, kw_only=True):
    name: str = ""
    options: dict[str, str] = {}


class VolumeOptions(msgspec.Struct, frozen=True, kw_only=True):
    no_copy: bool = False
    labels: dict[str, str] = {}
    driver_config: VolumeDriver | None = None


class Mount(msgspec.Struct, frozen=True, kw_only=True):
    type: Literal["volume", "bind", "tmpfs"] = "volume"
    target: str
    source: str = ""
    readonly: bool = False
    bind_options: BindOptions | None = None
    tmpfs_options: TmpfsOptions | None = None
    volume_options: VolumeOptions | None = None


class DockerTaskConfig(DriverConfig, frozen=True, kw_only=True):
    image: str
    load: str = ""  # an image archive in the task's `local` directory
    auth: RegistryAuth | None = None
    auth_soft_fail: bool = False
    force_pull: bool = False
    image_pull_timeout: str = ""  # a duration; the agent's own setting when empty

    command: str = ""
    args: tuple[str, ...] = ()
    entrypoint: tuple[str, ...] = ()
    work_dir: str = ""
    labels: dict[str, str] = {}
    init: bool = False
    tty: bool = False
    interactive: bool = False
    logging: Logging | None = None
    healthchecks: Healthchecks | None = None
    runtime: str = ""

    ports: tuple[str, ...] = ()
    port_map: dict[str, int] = {}
    network_mode: str = ""
    network_aliases: tuple[str, ...] = ()
    hostname: str = ""
    ipv4_address: str = ""
    ipv6_address: str = ""
    mac_address: str = ""
    advertise_ipv6_address: bool = False
    dns_servers: tuple[str, ...] = ()
    dns_search_domains: tuple[str, ...] = ()
    dns_options: tuple[str, ...] = ()
    extra_hosts: tuple[str, ...] = ()

    volumes: tuple[str, ...] = ()
    volume_driver: str = ""
    mount: tuple[Mount, ...] = ()
    mounts: tuple[Mount, ...] = ()  # the old spelling
    devices: tuple[Device, ...] = ()
    readonly_rootfs: bool = False
    storage_opt: dict[str, str] = {}

    privileged: bool = False
    cap_add: tuple[str, ...] = ()
    cap_drop: tuple[str, ...] = ()
    security_opt: tuple[str, ...] = ()
    group_add: tuple[str, ...] = ()
    pid_mode: str = ""
    ipc_mode: str = ""
    uts_mode: str = ""
    userns_mode: str = ""
    cgroupns: str = ""
    sysctl: dict[str, str] = {}

    memory_hard_limit: int = 0  # MB
    cpu_hard_limit: bool = False
    cpu_cfs_period: int = 100_000  # microseconds
    cpuset_cpus: str = ""
    pids_limit: int = 0
    shm_size: int = 0  # bytes
    oom_score_adj: int = 0
    ulimit: dict[str, str] = {}  # "soft:hard", or one number for both

    def dns(self, group: Dns) -> Dns:
        """The task's DNS settings, with the group's for each one that the task leaves unset."""
        return Dns(
            servers=self.dns_servers or group.servers,
            searches=self.dns_search_domains or group.searches,
            options=self.dns_options or group.options,
        )

    def permissions(self, is_sibling: Callable[[str], bool]) -> Iterator[Permission]:
        """Yield what the task needs from the allow-list. For mounts, see `mounts_from_host`.

        `is_sibling` says whether a mode "container:NAME" names a task of the same allocation.
        """
        if self.privileged:
            yield Permission("privileged containers", PRIVILEGED_SETTING, ("privileged",))
        for key in _NAMESPACE_KEYS:
            mode = getattr(self, key)
            of_host = mode == "host" and key != "network_mode"
            if of_host or (mode.startswith("container:") and not is_sibling(mode)):
                yield Permission(f'{key} = "{mode}"', PRIVILEGED_SETTING, ("privileged",))
        for option in self.security_opt:
            spelled = option if "=" in option else option.replace(":", "=", 1)  # as Docker reads it
            if spelled not in _HARMLESS_SECURITY_OPTS:
                yield Permission(
                    f'the security_opt "{option}"',
                    f'"{spelled}" in allow_security_opts, or {PRIVILEGED_SETTING}',
                    (f"security_opt {spelled}", "privileged"),
                )
        if self.devices:
            setting = f"{VOLUMES_SETTING} or allow_privileged"
            yield Permission("the host's devices", setting, ("volumes", "privileged"))
        yield from capability_permissions(self.cap_add)
        if runtime := self.runtime:
            setting = "it in allow_runtimes, and its engine must have it"
            yield Permission(f'the runtime "{runtime}"', setting, (f"runtime {runtime}",))
        if self.pids_limit > 0:
            pids = self.pids_limit
            yield Permission(f"pids_limit = {pids}", "a higher pids_limit", pids=pids)

    def mounts_from_host(self) -> bool:
        """Whether the config, as written, mounts a Docker volume or a path outside the allocation.

        Only the agent can follow symbolic links, so it judges each path again.
        """
        mounts = self.mount + self.mounts
        paths = [volume.partition(":")[0] for volume in self.volumes]
        paths += [mount.source for mount in mounts if mount.type == "bind"]
        return (
            bool(self.volumes and self.volume_driver)
            or any(mount.type == "volume" for mount in mounts)
            or any(
                _outside_alloc(path)
                for path in paths
                if not path.startswith("${") and "NOMAD_ALLOC_ID" not in path
            )
        )


class DockerDescription(DriverDescription):
    config_type = DockerTaskConfig

    def check_config(
        self, config: DriverConfig, network: Network, check_port: PortCheck, report: ConfigReport
    ) -> None:
        assert isinstance(config, DockerTaskConfig)
        _check_formats(config, report)
        _check_network(config, network, check_port, report)
        _warn_no_effect(config, report)

    def written_storage(self, config: dict[str, Any]) -> Iterator[str]:
        for volume in _as_list(config.get("volumes")):
            source, _, rest = str(volume).partition(":")
            read_only = "ro" in rest.partition(":")[2].split(",")
            if rest and not read_only and (config.get("volume_driver") or _outside_alloc(source)):
                yield source
        for mount in _as_list(config.get("mount")) + _as_list(config.get("mounts")):
            if isinstance(mount, dict) and mount.get("readonly") not in (True, "true"):
                source, kind = str(mount.get("source") or ""), mount.get("type") or "volume"
                if (kind == "volume" and source) or (kind == "bind" and _outside_alloc(source)):
                    yield source

    def permissions(self, config: dict[str, Any]) -> Iterator[Permission]:
        # Leave out mounts whose type is a `${...}`, which would decode as the default, a volume.
        known = {
            key: [m for m in _as_list(config[key]) if "${" not in str(_type_of(m))]
            for key in config.keys() & {"mount", "mounts"}
        }
        try:
            task = decode(DockerTaskConfig, config | known, interpolated=False)
        except DriverConfigError:
            return  # the task fails with this error on any node
        assert isinstance(task, DockerTaskConfig)
        yield from submitted_permissions(task)

    def name_resolution(self, config: DriverConfig, group: NameResolution) -> NameResolution:
        assert isinstance(config, DockerTaskConfig)
        if config.network_mode:  # the task does not join the group's network
            return group
        return NameResolution(
            hostname=group.hostname or config.hostname,
            dns=config.dns(group.dns),
            extra_hosts=group.extra_hosts + config.extra_hosts,
        )


def submitted_permissions(task: DockerTaskConfig) -> Iterator[Permission]:
    """What a config that is not yet interpolated is certain to need."""
    # A sibling's name always holds a `${...}`, so the filter below drops that case.
    needed = task.permissions(lambda _: False)
    yield from (each for each in needed if "${" not in each.what)
    if task.mounts_from_host():
        yield Permission("host paths and Docker volumes", VOLUMES_SETTING, ("volumes",))


def _check_formats(config: DockerTaskConfig, report: ConfigReport) -> None:
    """Check the format of values. One with a `${...}` reference is left for the node to check."""
    if config.image_pull_timeout and "${" not in config.image_pull_timeout:
        try:
            parse_duration(config.image_pull_timeout)
        except ValueError as error:
            report.refuse(f"image_pull_timeout: {error}", "image_pull_timeout")
    for name, text in config.ulimit.items():
        if "${" not in text and not _ULIMIT.fullmatch(text):
            report.refuse(f'the ulimit {name} is a number or SOFT:HARD, not "{text}"', "ulimit")
    for text in config.volumes:
        if "${" not in text and not re.fullmatch("[^:]+(:[^:]+){1,2}", text):
            report.refuse(f'a volume is SOURCE:TARGET[:OPTIONS], not "{text}"', "volumes")
    for label, number in config.port_map.items():
        report.within("port_map", f'port_map "{label}"', number, 1, 65_535)
    if config.cpu_cfs_period:  # 0 means the default
        report.within("cpu_cfs_period", "cpu_cfs_period", config.cpu_cfs_period, 1000, 1_000_000)


def _check_network(
    config: DockerTaskConfig, network: Network, check_port: PortCheck, report: ConfigReport
) -> None:
    for key, labels in (("ports", config.ports), ("port_map", config.port_map)):
        for label in labels:
            check_port(key, label)
    mode = config.network_mode
    if network.mode == "bridge" and not mode:
        if config.port_map:
            report.refuse('in bridge mode, map a port with its "to", not port_map', "port_map")
        _warn_each(config, _ADDRESSING, "in bridge mode", report)
    elif network.mode == "bridge":
        report.warn("network_mode takes the task out of its group's network", "network_mode")
    elif mode.startswith("container:"):
        keys = ("ports", "port_map", *_ADDRESSING, *_NAMING)
        _warn_each(config, keys, "in another container's network", report)


def _warn_no_effect(config: DockerTaskConfig, report: ConfigReport) -> None:
    if config.load:
        keys = ("auth", "auth_soft_fail", "force_pull", "image_pull_timeout")
        _warn_each(config, keys, "on an image that is loaded", report)
    if (
        not config.cpu_hard_limit
        and config.cpu_cfs_period != DockerTaskConfig(image="").cpu_cfs_period
    ):
        _warn_each(config, ("cpu_cfs_period",), "without cpu_hard_limit", report)


def _warn_each(
    config: DockerTaskConfig, keys: tuple[str, ...], where: str, report: ConfigReport
) -> None:
    for key in keys:
        if getattr(config, key):
            report.warn(f"{key} has no effect {where}", key)


def _type_of(mount: Any) -> Any:
    return mount.get("type") if isinstance(mount, dict) else None


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


def _outside_alloc(source: str) -> bool:
    """Whether a mount's source lies outside the allocation's directory.

    A relative source starts in the task's directory, one level inside the allocation's.
    """
    if source.startswith("${"):
        return not source.startswith(("${NOMAD_ALLOC_DIR", "${NOMAD_TASK_DIR", "${NOMAD_SECRETS"))
    return isabs(source) or normpath(f"task/{source}").startswith("..")
