"""The agent's allow-list: what a task may use only if the docker plugin's config allows it."""

from collections.abc import Iterable

from trimtab_agent.core.driver import TaskError
from trimtab_shared.config.plugins import DockerPluginConfig
from trimtab_shared.model.drivers.docker import DockerTaskConfig

# The capabilities that Docker gives a container by default.
_DEFAULT_CAPABILITIES = (*DockerPluginConfig().allow_caps, "net_raw")
_NAMESPACE_KEYS = ("pid_mode", "ipc_mode", "uts_mode", "userns_mode", "cgroupns")


def not_allowed(what: str, setting: str) -> TaskError:
    return TaskError(f'This node does not allow {what}. Its plugin "docker" block needs {setting}')


def check_allowed(config: DockerTaskConfig, settings: DockerPluginConfig) -> None:
    """Raises `TaskError`. Host paths are checked where they are resolved, in `mounts`."""
    if not settings.allow_privileged:
        if config.privileged:
            raise not_allowed("privileged containers", "allow_privileged = true")
        for key in _NAMESPACE_KEYS:
            mode = getattr(config, key)
            if mode == "host" or mode.startswith("container:"):
                raise not_allowed(f'{key} = "{mode}"', "allow_privileged = true")
        if config.devices and not settings.volumes.enabled:
            raise not_allowed(
                "the host's devices", "volumes { enabled = true } or allow_privileged"
            )
    allowed = _names(settings.allow_caps)
    if "ALL" not in allowed and (beyond := _names(config.cap_add) - allowed):
        raise not_allowed(
            f"the capabilities {', '.join(sorted(beyond)).lower()}", "them in allow_caps"
        )
    if config.runtime and config.runtime not in settings.allow_runtimes:
        raise not_allowed(f'the runtime "{config.runtime}"', "it in allow_runtimes")
    if 0 < settings.pids_limit < config.pids_limit:
        raise not_allowed(f"pids_limit = {config.pids_limit}", "a higher pids_limit")


def capabilities(
    config: DockerTaskConfig, settings: DockerPluginConfig
) -> tuple[list[str], list[str]]:
    """Those to add and those to drop. What the agent does not allow is dropped, default or not."""
    allowed, dropped = _names(settings.allow_caps), _names(config.cap_drop)
    if not {"ALL"} & (allowed | dropped):
        dropped |= _names(_DEFAULT_CAPABILITIES) - allowed
    return sorted(_names(config.cap_add)), sorted(dropped)


def _names(capabilities: Iterable[str]) -> set[str]:
    return {name.upper().removeprefix("CAP_") for name in capabilities}
