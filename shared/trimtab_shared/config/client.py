"""The `client` block."""

from typing import Literal

from trimtab_shared.config.kinds import (
    CgroupPath,
    Cidr,
    ConfigBlock,
    CoreList,
    Count,
    Directory,
    Duration,
    Endpoint,
    Interface,
    Interval,
    Name,
    NameList,
    Percent,
    Port,
    PortList,
    Positive,
    Recursor,
    Size,
)
from trimtab_shared.model.base import HOUR, MINUTE, SECOND
from trimtab_shared.model.drivers import describe_driver


class Reserved(ConfigBlock, frozen=True, kw_only=True):
    cpu: Count = 0  # MHz
    memory: Count = 0  # MB
    disk: Count = 0  # MB
    cores: CoreList = ()
    reserved_ports: PortList = ()

    NO_EFFECT = "iops"


class HostVolumeConfig(ConfigBlock, frozen=True, kw_only=True):
    path: Name
    read_only: bool = False
    shared: bool = False


class HostNetworkConfig(ConfigBlock, frozen=True, kw_only=True):
    cidr: Cidr = ""
    interface: Interface = ""
    reserved_ports: PortList = ()


class ArtifactConfig(ConfigBlock, frozen=True, kw_only=True):
    http_read_timeout: Duration = 30 * MINUTE
    http_max_size: Size = 100 * 10**9
    git_timeout: Duration = 30 * MINUTE
    s3_timeout: Duration = 30 * MINUTE
    decompression_size_limit: Size = 100 * 10**9
    decompression_file_count_limit: Count = 4096

    NO_EFFECT = """
        disable_artifact_inspection disable_filesystem_isolation filesystem_isolation_extra_paths
        gcs_timeout hg_timeout set_environment_variables
    """


class ClientOptions(
    ConfigBlock, frozen=True, kw_only=True, rename=lambda n: n.replace("_", ".", 1)
):
    """The `client.options` block.

    Each whitelist or blacklist is an older spelling, and adds to its allowlist or denylist.
    """

    driver_allowlist: NameList = ()
    driver_whitelist: NameList = ()
    driver_denylist: NameList = ()
    driver_blacklist: NameList = ()
    user_denylist: NameList | None = None  # an empty list lifts the default
    user_blacklist: NameList | None = None
    user_checked_drivers: NameList = ()
    env_denylist: NameList = ()
    env_blacklist: NameList = ()

    def allows_driver(self, name: str) -> bool:
        allowed = self.driver_allowlist + self.driver_whitelist or (name,)
        return name in allowed and name not in self.driver_denylist + self.driver_blacklist

    def denied_users(self, driver: str) -> tuple[str, ...]:
        checked = self.user_checked_drivers
        if checked and driver not in checked:
            return ()
        if self.user_denylist is None and self.user_blacklist is None:
            return ("root",) if checked or describe_driver(driver).default_user else ()
        return (self.user_denylist or ()) + (self.user_blacklist or ())

    @property
    def denied_envvars(self) -> tuple[str, ...]:
        return self.env_denylist + self.env_blacklist


class TemplateConfig(ConfigBlock, frozen=True, kw_only=True):
    function_denylist: tuple[str, ...] = ()
    function_blacklist: tuple[str, ...] = ()  # the older spelling
    use_client_consul_token: bool = False

    NO_EFFECT = """
        block_query_wait consul_retry disable_file_sandbox
        max_stale nomad_retry vault_retry wait wait_bounds
    """


class DrainOnShutdown(ConfigBlock, frozen=True, kw_only=True):
    deadline: Duration = HOUR
    force: bool = False
    ignore_system_jobs: bool = False


class ServerJoin(ConfigBlock, frozen=True, kw_only=True):
    retry_join: tuple[Endpoint, ...] = ()

    NO_EFFECT = "retry_interval retry_max start_join"


class CloudConfig(ConfigBlock, frozen=True, kw_only=True):
    metadata_url: str = ""  # empty for the provider's own


class TerminationWatch(ConfigBlock, frozen=True, kw_only=True):
    metadata_url: str = ""  # empty for the provider's own
    poll_interval: Interval = 5 * SECOND
    deadline: Duration = 10 * MINUTE
    group_name: str = ""
    hook_name: str = ""


class ClientConfig(ConfigBlock, frozen=True, kw_only=True):
    enabled: bool = False
    state_dir: Directory = ""  # see `Config.client_state_dir`
    alloc_dir: Directory = ""  # see `Config.alloc_dir`
    host_volumes_dir: Directory = ""  # empty for `host_volumes` in `data_dir`
    servers: tuple[Endpoint, ...] = ()  # see `Config.server_addresses`
    server_join: ServerJoin = ServerJoin()
    join_token: str = ""
    node_class: str = ""
    node_pool: Name = "default"
    meta: dict[str, str] = {}
    network_interface: Interface = ""  # empty for the one with the default route
    # For each of these four, zero means the value that is measured on the host.
    cpu_total_compute: Count = 0
    memory_total_mb: Count = 0
    disk_total_mb: Count = 0
    disk_free_mb: Count = 0
    reserved: Reserved = Reserved()
    reservable_cores: CoreList = ()  # empty for all that the agent may run on
    cgroup_parent: CgroupPath = ""
    chroot_env: dict[str, str] = {}  # empty for the exec driver's own list
    min_dynamic_port: Port = 20_000
    max_dynamic_port: Port = 32_000
    host_volume: dict[str, HostVolumeConfig] = {}
    host_network: dict[str, HostNetworkConfig] = {}
    dns_recursors: tuple[Recursor, ...] = ()  # empty for Docker's, or else the host's
    max_kill_timeout: Duration = 0  # no cap
    system_first_timeout: Duration = 2 * MINUTE
    disable_remote_exec: bool = False
    gc_interval: Interval = MINUTE
    gc_max_allocs: Count = 50
    gc_disk_usage_threshold: Percent = 80
    gc_inode_usage_threshold: Percent = 70
    gc_parallel_destroys: Positive = 2
    options: ClientOptions = ClientOptions()
    artifact: ArtifactConfig = ArtifactConfig()
    template: TemplateConfig = TemplateConfig()
    drain_on_shutdown: DrainOnShutdown | None = None
    cloud: dict[Literal["aws", "gce", "azure"], CloudConfig] = {}
    termination_watch: dict[Literal["aws", "gce", "azure"], TerminationWatch] = {}

    NO_EFFECT = """
        alloc_mounts_dir bind_wildcard_default_host_network bridge_network_hairpin_mode
        bridge_network_name bridge_network_subnet bridge_network_subnet_ipv6
        client_max_port client_min_port cni_config_dir cni_path common_plugin_dir
        cpu_disable_dmidecode fingerprint gc_volumes_on_node_gc host_volume_plugin_dir
        log_file network_speed no_host_uuid node_max_allocs
        nomad_service_discovery preferred_address_family users
    """
