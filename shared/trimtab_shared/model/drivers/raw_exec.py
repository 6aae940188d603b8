"""The raw_exec driver: a task is a process on the host, with no isolation."""

from trimtab_shared.model.drivers.description import DriverConfig, DriverDescription


class RawExecTaskConfig(DriverConfig, frozen=True, kw_only=True):
    command: str
    args: tuple[str, ...] = ()
    work_dir: str = ""
    denied_envvars: tuple[str, ...] = ()  # globs
    oom_score_adj: int = 0


class RawExecDescription(DriverDescription):
    config_type = RawExecTaskConfig
    isolates_files = False
    uses_host_accounts = True
    configures_network = False
    bridge_driver = "docker"
