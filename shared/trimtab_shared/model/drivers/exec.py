"""The exec and java drivers: a task is a process with a root and namespaces of its own."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import field

from trimtab_shared.model.drivers.decoding import DriverConfigError, decode
from trimtab_shared.model.drivers.description import (
    ConfigReport,
    DriverConfig,
    DriverDescription,
    PortCheck,
)
from trimtab_shared.model.drivers.permissions import (
    CAPABILITIES,
    Permission,
    capability_names,
    capability_permissions,
)
from trimtab_shared.model.network import Network

HOST_PIDS = "pid_mode host"  # a grant of an allow-list


class IsolatedTaskConfig(DriverConfig, frozen=True, kw_only=True):
    args: tuple[str, ...] = ()
    work_dir: str = ""
    pid_mode: Literal["", "private", "host"] = ""  # empty for the node's default
    ipc_mode: Literal["", "private", "host"] = ""
    cap_add: tuple[str, ...] = ()
    cap_drop: tuple[str, ...] = ()

    def permissions(self) -> Iterator[Permission]:
        yield from capability_permissions(self.cap_add)
        if self.pid_mode == "host":  # the root of a host's process can be reached through /proc
            yield Permission('pid_mode = "host"', 'default_pid_mode = "host"', (HOST_PIDS,))


class ExecTaskConfig(IsolatedTaskConfig, frozen=True, kw_only=True):
    command: str


class JavaTaskConfig(IsolatedTaskConfig, frozen=True, kw_only=True):
    jar_path: str = ""
    main_class: str = field(default="", name="class")
    class_path: str = ""
    jvm_options: tuple[str, ...] = ()


class ExecDescription(DriverDescription):
    config_type: type[DriverConfig] = ExecTaskConfig
    uses_host_accounts = True
    default_user = "nobody"
    shares_mounts = False
    bridge_driver = "docker"

    def check_config(
        self, config: DriverConfig, network: Network, check_port: PortCheck, report: ConfigReport
    ) -> None:
        assert isinstance(config, IsolatedTaskConfig)
        for key, names in (("cap_add", config.cap_add), ("cap_drop", config.cap_drop)):
            for name in sorted(capability_names(names) - {"ALL", *CAPABILITIES}):
                if "${" not in name:
                    report.refuse(f'there is no capability "{name.lower()}"', key)
        if config.work_dir and not config.work_dir.startswith(("/", "${")):
            report.refuse("work_dir must be an absolute path", "work_dir")
        if isinstance(config, JavaTaskConfig) and not (config.jar_path or config.main_class):
            report.refuse("either jar_path or class is required", "jar_path")

    def permissions(self, config: dict[str, Any]) -> Iterator[Permission]:
        try:
            task = decode(self.config_type, config, interpolated=False)
        except DriverConfigError:
            return  # the task fails with this error on any node
        assert isinstance(task, IsolatedTaskConfig)
        yield from (each for each in task.permissions() if "${" not in each.what)


class JavaDescription(ExecDescription):
    config_type = JavaTaskConfig
