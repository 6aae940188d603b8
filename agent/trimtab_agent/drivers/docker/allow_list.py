"""The agent's allow-list: what a task may use only if the docker plugin's config allows it."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from trimtab_agent.core.driver import Launch, TaskError
from trimtab_agent.drivers.docker.containers import sibling_mode
from trimtab_shared.config.plugins import DockerPluginConfig
from trimtab_shared.model.drivers.docker import DockerTaskConfig

# The capabilities that Docker gives a container by default.
_DEFAULT_CAPABILITIES = (*DockerPluginConfig().allow_caps, "net_raw")
_NAMESPACE_KEYS = ("network_mode", "pid_mode", "ipc_mode", "uts_mode", "userns_mode", "cgroupns")
# Any other option can weaken a container's confinement: a profile of the job's own may allow all.
_HARMLESS_SECURITY_OPTS = (
    "no-new-privileges",
    "no-new-privileges=true",
    "seccomp=builtin",
    "apparmor=docker-default",
)


def not_allowed(what: str, setting: str) -> TaskError:
    return TaskError(f'This node does not allow {what}. Its plugin "docker" block needs {setting}')


def check_allowed(launch: Launch, config: DockerTaskConfig, settings: DockerPluginConfig) -> None:
    """Raises `TaskError`. Host paths are checked where they are resolved, in `mount_sources`."""
    if not settings.allow_privileged:
        if config.privileged:
            raise not_allowed("privileged containers", "allow_privileged = true")
        for key in _NAMESPACE_KEYS:
            mode = getattr(config, key)
            of_host = mode == "host" and key != "network_mode"
            if of_host or (mode.startswith("container:") and not sibling_mode(launch, mode)):
                raise not_allowed(f'{key} = "{mode}"', "allow_privileged = true")
        patterns = (*_HARMLESS_SECURITY_OPTS, *settings.allow_security_opts)
        for option in config.security_opt:
            spelled = option if "=" in option else option.replace(":", "=", 1)  # as Docker reads it
            if not any(fnmatchcase(spelled, pattern) for pattern in patterns):
                raise not_allowed(
                    f'the security_opt "{option}"',
                    f'"{spelled}" in allow_security_opts, or allow_privileged = true',
                )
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
