"""The `plugin` blocks, which set up the drivers."""

from typing import Literal

from trimtab_shared.config.kinds import ConfigBlock, Duration, IdRanges, Interval
from trimtab_shared.model.base import MINUTE

# The plugins that run even if the config has no block for them.
ON_BY_DEFAULT = ("docker", "exec", "java")
# Nomad names the block of an outside plugin after its program.
PLUGIN_ALIASES = {"nomad-driver-podman": "podman"}
# What a plugin's block sets by being there.
IMPLIED_BY_BLOCK = {"podman": {"config": {"enabled": True}}}
DEFAULT_CAPABILITIES = (
    "audit_write",
    "chown",
    "dac_override",
    "fowner",
    "fsetid",
    "kill",
    "mknod",
    "net_bind_service",
    "setfcap",
    "setgid",
    "setpcap",
    "setuid",
    "sys_chroot",
)


class DockerAuth(ConfigBlock, frozen=True, kw_only=True):
    config: str = ""  # the path of a Docker config.json
    helper: str = ""  # the NAME of a docker-credential-NAME program


class DockerTls(ConfigBlock, frozen=True, kw_only=True):
    cert: str = ""
    key: str = ""
    ca: str = ""


class DockerGc(ConfigBlock, frozen=True, kw_only=True):
    image: bool = True
    image_delay: Duration = 3 * MINUTE
    container: bool = True

    NO_EFFECT = "dangling_containers"


class DockerVolumes(ConfigBlock, frozen=True, kw_only=True):
    enabled: bool = False
    selinuxlabel: str = ""


class DockerLogging(ConfigBlock, frozen=True, kw_only=True):
    type: str = ""
    config: dict[str, str] = {}


class DockerPluginConfig(ConfigBlock, frozen=True, kw_only=True):
    endpoint: str = ""  # empty for DOCKER_HOST, else the local socket
    auth: DockerAuth = DockerAuth()
    tls: DockerTls = DockerTls()
    gc: DockerGc = DockerGc()
    volumes: DockerVolumes = DockerVolumes()
    logging: DockerLogging = DockerLogging()
    allow_privileged: bool = False
    allow_caps: tuple[str, ...] = DEFAULT_CAPABILITIES
    allow_runtimes: tuple[str, ...] = ("runc", "nvidia")
    allow_security_opts: tuple[str, ...] = ()  # patterns, in which * stands for any text
    extra_labels: tuple[str, ...] = ()
    infra_image: str = ""  # empty for the driver's own choice
    infra_image_pull_timeout: Interval = 5 * MINUTE
    image_pull_timeout: Interval = 5 * MINUTE
    pull_activity_timeout: Interval = 2 * MINUTE
    pids_limit: int = 0

    NO_EFFECT = """
        container_exists_attempts disable_log_collection nvidia_runtime oom_score_adj
        windows_allow_insecure_container_admin
    """


class PodmanPluginConfig(ConfigBlock, frozen=True, kw_only=True):
    enabled: bool = False  # the plugin's block sets it, by being there
    socket_path: str = "unix:///run/podman/podman.sock"
    auth: DockerAuth = DockerAuth()
    gc: DockerGc = DockerGc()
    volumes: DockerVolumes = DockerVolumes()
    allow_privileged: bool = False
    allow_caps: tuple[str, ...] = DEFAULT_CAPABILITIES
    allow_security_opts: tuple[str, ...] = ()
    extra_labels: tuple[str, ...] = ()
    infra_image: str = ""
    pids_limit: int = 0

    NO_EFFECT = """
        client_http_timeout disable_log_collection dns_servers logging networking recover_stopped
        socket
    """


class RawExecPluginConfig(ConfigBlock, frozen=True, kw_only=True):
    enabled: bool = False
    denied_envvars: tuple[str, ...] = ()
    denied_host_uids: IdRanges = ()
    denied_host_gids: IdRanges = ()

    NO_EFFECT = "no_cgroups"


class ExecPluginConfig(ConfigBlock, frozen=True, kw_only=True):
    """The config of the exec driver, or of the java driver."""

    default_pid_mode: Literal["private", "host"] = "private"
    default_ipc_mode: Literal["private", "host"] = "private"
    # Unlike a container, the task sees the host's /etc: dac_override or setuid would open its keys.
    allow_caps: tuple[str, ...] = ("net_bind_service",)
    denied_host_uids: IdRanges = ()
    denied_host_gids: IdRanges = ()

    NO_EFFECT = "no_pivot_root"


class DockerPlugin(ConfigBlock, frozen=True, kw_only=True):
    config: DockerPluginConfig = DockerPluginConfig()

    NO_EFFECT = "args"


class PodmanPlugin(ConfigBlock, frozen=True, kw_only=True):
    config: PodmanPluginConfig = PodmanPluginConfig()

    NO_EFFECT = "args"


class RawExecPlugin(ConfigBlock, frozen=True, kw_only=True):
    config: RawExecPluginConfig = RawExecPluginConfig()

    NO_EFFECT = "args"


class ExecPlugin(ConfigBlock, frozen=True, kw_only=True):
    config: ExecPluginConfig = ExecPluginConfig()

    NO_EFFECT = "args"


class Plugins(ConfigBlock, frozen=True, kw_only=True):
    docker: DockerPlugin = DockerPlugin()
    exec: ExecPlugin = ExecPlugin()
    java: ExecPlugin = ExecPlugin()
    podman: PodmanPlugin = PodmanPlugin()
    raw_exec: RawExecPlugin = RawExecPlugin()
