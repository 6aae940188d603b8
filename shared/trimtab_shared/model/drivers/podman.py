"""The podman driver: a task is a container, which Podman runs through Docker's API."""

import re
from collections.abc import Callable, Iterator
from ipaddress import ip_address
from typing import Any

import msgspec

from trimtab_shared.model.drivers.decoding import DriverConfigError, decode
from trimtab_shared.model.drivers.description import (
    ConfigReport,
    DriverConfig,
    DriverDescription,
    NameResolution,
    PortCheck,
)
from trimtab_shared.model.drivers.docker import (
    PRIVILEGED_SETTING,
    VOLUMES_SETTING,
    Device,
    DockerDescription,
    DockerTaskConfig,
    Logging,
    RegistryAuth,
    submitted_permissions,
)
from trimtab_shared.model.drivers.permissions import Permission
from trimtab_shared.model.network import Network

_ANY_ALLOC = "${NOMAD_ALLOC_ID}"
_SIZE = re.compile(r"([0-9]{1,15})([kmg]?)b?", re.IGNORECASE)
_TRANSPORT = re.compile(r"(oci|dir|containers-storage|docker-daemon|(oci|docker)-archive):[./]")
_FILE_LOG_DRIVERS = ("", "nomad", "k8s-file", "json-file")
# Others can reach beyond the mount: `U` changes the source's owner, and `upperdir` names any path.
_PLAIN_VOLUME_OPTION = re.compile(
    r"|ro|rw|z|Z|r?(bind|private|slave|shared|unbindable)|(no)?(exec|suid|dev)"
)


class PodmanRegistryAuth(msgspec.Struct, frozen=True, kw_only=True):
    username: str = ""
    password: str = ""
    tls_verify: bool = True


class PodmanLogging(msgspec.Struct, frozen=True, kw_only=True):
    driver: str = ""
    options: dict[str, str] = {}


class PodmanContainerConfig(DockerTaskConfig, frozen=True, kw_only=True):
    """A podman task's config in Docker's terms, with the settings that a Docker task lacks."""

    tmpfs: dict[str, str] = {}  # the options for each path
    memory_reservation: int = 0  # bytes
    memory_swap: int = 0  # bytes of memory and swap together, or -1 for no limit
    memory_swappiness: int = 0

    def permissions(self, is_sibling: Callable[[str], bool]) -> Iterator[Permission]:
        yield from super().permissions(is_sibling)
        modes = {"ipc_mode": self.ipc_mode, "userns": self.userns_mode}
        wider = {key: mode for key, mode in modes.items() if mode.startswith("ns:")}
        # Both `ns:PATH` and the options of a mode can lead to the host's files or its loopback.
        if ":" in self.network_mode and not self.network_mode.startswith("container:"):
            wider["network_mode"] = self.network_mode
        for key, mode in wider.items():
            yield Permission(f'{key} = "{mode}"', PRIVILEGED_SETTING, ("privileged",))
        for volume in self.volumes:
            for option in ",".join(volume.split(":")[2:]).split(","):
                if not _PLAIN_VOLUME_OPTION.fullmatch(option):
                    yield Permission(f'the volume option "{option}"', VOLUMES_SETTING, ("volumes",))


class PodmanTaskConfig(DriverConfig, frozen=True, kw_only=True):
    image: str
    auth: PodmanRegistryAuth | None = None
    auth_soft_fail: bool = False
    force_pull: bool = False
    image_pull_timeout: str = ""
    arch: str = ""
    os: str = ""
    variant: str = ""
    socket: str = ""

    command: str = ""
    args: tuple[str, ...] = ()
    entrypoint: str | tuple[str, ...] = ()
    working_dir: str = ""
    labels: dict[str, str] = {}
    init: bool = False
    init_path: str = ""
    tty: bool = False
    logging: PodmanLogging | None = None

    ports: tuple[str, ...] = ()
    port_map: dict[str, int] = {}
    network_mode: str = ""
    hostname: str = ""
    ipv4_address: str = ""
    ipv6_address: str = ""
    static_ips: tuple[str, ...] = ()
    static_mac: str = ""
    extra_hosts: tuple[str, ...] = ()

    volumes: tuple[str, ...] = ()
    tmpfs: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    readonly_rootfs: bool = False

    privileged: bool = False
    cap_add: tuple[str, ...] = ()
    cap_drop: tuple[str, ...] = ()
    security_opt: tuple[str, ...] = ()
    selinux_opts: tuple[str, ...] = ()
    apparmor_profile: str = ""
    ipc_mode: str = ""
    userns: str = ""
    sysctl: dict[str, str] = {}

    memory_reservation: str = ""
    memory_swap: str = ""
    memory_swappiness: int = 0
    cpu_hard_limit: bool = False
    cpu_cfs_period: int = 100_000
    pids_limit: int = 0
    shm_size: str = ""
    oom_score_adj: int = 0
    ulimit: dict[str, str] = {}

    def container(self, alloc: str = _ANY_ALLOC) -> PodmanContainerConfig:
        """Translate it for a task of `alloc`. Raises `DriverConfigError`.

        Without `alloc`, values may still hold a `${...}`. Those that must be parsed are left out.
        """

        def is_known(text: str) -> bool:
            return bool(text) and (alloc != _ANY_ALLOC or "${" not in text)

        def size(key: str) -> int:
            return _bytes(key, text) if is_known(text := getattr(self, key)) else 0

        self._refuse_unsupported(is_known)
        same = {
            key: getattr(self, key)
            for key in self.__struct_fields__
            if key in DockerTaskConfig.__struct_fields__
        }
        ipv4, ipv6 = self._addresses(is_known)
        auth, entrypoint = self.auth, self.entrypoint
        translated: dict[str, Any] = {
            "image": self.image.removeprefix("docker://"),
            "auth": auth and RegistryAuth(username=auth.username, password=auth.password),
            "entrypoint": (entrypoint,)
            if entrypoint and isinstance(entrypoint, str)
            else entrypoint,
            "work_dir": self.working_dir,
            "logging": self._logging(is_known),
            "network_mode": _mode(self.network_mode, alloc),
            "ipv4_address": ipv4,
            "ipv6_address": ipv6,
            "mac_address": self.static_mac,
            "tmpfs": dict(text.partition(":")[::2] for text in self.tmpfs),
            "devices": tuple(map(_device, self.devices)),
            "security_opt": (
                *self.security_opt,
                *(f"label={option}" for option in self.selinux_opts),
                *([f"apparmor={self.apparmor_profile}"] if self.apparmor_profile else ()),
            ),
            "ipc_mode": _mode(self.ipc_mode, alloc),
            "userns_mode": self.userns,
            "memory_reservation": size("memory_reservation"),
            "memory_swap": -1 if self.memory_swap == "-1" else size("memory_swap"),
            "memory_swappiness": self.memory_swappiness,
            "shm_size": size("shm_size"),
        }
        return PodmanContainerConfig(**same | translated)

    def _refuse_unsupported(self, is_known: Callable[[str], bool]) -> None:
        if _TRANSPORT.match(self.image):
            message = "image must name an image in a registry or on the host, not an archive"
            raise DriverConfigError("image", message)
        for key in ("arch", "os", "variant"):
            if getattr(self, key):  # its pull would move the tag that other jobs use
                message = f"trimtab does not support {key}: name that image by its digest"
                raise DriverConfigError(key, message)
        if is_known(self.socket) and self.socket != "default":
            message = "a node has one Podman socket: choose the node with a constraint"
            raise DriverConfigError("socket", message)
        for name in self.labels:
            if "=" in name:  # Podman would split it there, and could overwrite the agent's labels
                raise DriverConfigError("labels", f'the name of the label "{name}" has a =')

    def _addresses(self, is_known: Callable[[str], bool]) -> tuple[str, str]:
        by_version = {4: self.ipv4_address, 6: self.ipv6_address}
        for text in filter(is_known, self.static_ips):
            try:
                version = ip_address(text).version
            except ValueError:
                raise DriverConfigError("static_ips", f'"{text}" is not an IP address') from None
            if by_version[version]:
                message = f"a container can have only one IPv{version} address"
                raise DriverConfigError("static_ips", message)
            by_version[version] = text
        return by_version[4], by_version[6]

    def _logging(self, is_known: Callable[[str], bool]) -> Logging | None:
        if not self.logging:
            return None
        driver, options = self.logging.driver, self.logging.options
        if is_known(driver) and driver not in (*_FILE_LOG_DRIVERS, "journald"):
            message = f'the logging driver is "nomad" or "journald", not "{driver}"'
            raise DriverConfigError("logging", message)
        if others := options.keys() - {"tag"}:  # `path` would write to any file of the host
            message = f'the only logging option is "tag", not "{min(others)}"'
            raise DriverConfigError("logging", message)
        return Logging(type=driver, config=options) if driver == "journald" else None


class PodmanDescription(DriverDescription):
    config_type = PodmanTaskConfig
    _docker = DockerDescription()

    def check_config(
        self, config: DriverConfig, network: Network, check_port: PortCheck, report: ConfigReport
    ) -> None:
        assert isinstance(config, PodmanTaskConfig)
        try:
            container = config.container()
        except DriverConfigError as error:
            report.refuse(str(error), error.key)
            return
        self._docker.check_config(container, network, check_port, report)
        report.within("memory_swappiness", "memory_swappiness", config.memory_swappiness, 0, 100)
        if config.init_path:
            report.warn("init_path has no effect: set it in Podman's containers.conf", "init_path")
        if config.auth and not config.auth.tls_verify:
            message = "tls_verify has no effect: mark the registry insecure in registries.conf"
            report.warn(message, "auth")
        if container.logging:
            report.warn("its output goes only to the journal, and not to alloc logs", "logging")

    def written_storage(self, config: dict[str, Any]) -> Iterator[str]:
        return self._docker.written_storage(config)

    def permissions(self, config: dict[str, Any]) -> Iterator[Permission]:
        try:
            task = decode(PodmanTaskConfig, config, interpolated=False)
            assert isinstance(task, PodmanTaskConfig)
            return submitted_permissions(task.container())
        except DriverConfigError:
            return iter(())  # the task fails with this error on any node

    def name_resolution(self, config: DriverConfig, group: NameResolution) -> NameResolution:
        assert isinstance(config, PodmanTaskConfig)
        names = DockerTaskConfig(
            image=config.image,
            network_mode=config.network_mode,
            hostname=config.hostname,
            extra_hosts=config.extra_hosts,
        )
        return self._docker.name_resolution(names, group)


def _bytes(key: str, text: str) -> int:
    if not (size := _SIZE.fullmatch(text)):
        raise DriverConfigError(key, f'{key} is a size such as "64m", not "{text}"')
    return int(size[1]) << {"": 0, "k": 10, "m": 20, "g": 30}[size[2].lower()]


def _mode(mode: str, alloc: str) -> str:
    """Spell "task:NAME" as a Docker task names another container of its allocation."""
    kind, _, task = mode.partition(":")
    return f"container:{task}-{alloc}" if kind == "task" else mode


def _device(text: str) -> Device:
    """Parse HOST_PATH[:CONTAINER_PATH][:PERMISSIONS]."""
    host, *rest = text.split(":")
    permissions = rest.pop() if rest and re.fullmatch("[rwm]+", rest[-1]) else "rwm"
    if not host or len(rest) > 1:
        message = f'a device is HOST_PATH[:CONTAINER_PATH][:PERMISSIONS], not "{text}"'
        raise DriverConfigError("devices", message)
    return Device(host_path=host, container_path="".join(rest), cgroup_permissions=permissions)
