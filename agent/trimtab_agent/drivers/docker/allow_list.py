"""The agent's allow-list: what a task may use only if the docker plugin's config allows it."""

from trimtab_agent.core.driver import Launch, TaskError
from trimtab_agent.drivers.docker.containers import sibling_mode
from trimtab_shared.config.plugins import DockerPluginConfig
from trimtab_shared.model.drivers.docker import DockerTaskConfig
from trimtab_shared.model.drivers.permissions import AllowList, capability_names

# The capabilities that Docker gives a container by default.
_DEFAULT_CAPABILITIES = (*DockerPluginConfig().allow_caps, "net_raw")


def not_allowed(launch: Launch, what: str, setting: str) -> TaskError:
    block = f'plugin "{launch.task.driver}"'
    return TaskError(f"This node does not allow {what}. Its {block} block needs {setting}")


def check_allowed(launch: Launch, config: DockerTaskConfig, settings: DockerPluginConfig) -> None:
    """Raise `TaskError` if the task's config needs anything that the allow-list does not grant.

    Host paths are checked where they are resolved, in `mount_sources`.
    """
    allowed = allow_list_of(settings)
    for permission in config.permissions(lambda mode: bool(sibling_mode(launch, mode))):
        if not permission.is_granted(allowed):
            raise not_allowed(launch, permission.what, permission.setting)


def allow_list_of(settings: DockerPluginConfig) -> AllowList:
    """Return what the plugin's settings grant, as `DockerTaskConfig.permissions` names it.

    The node also reports this list to the server.
    """
    switches = {"privileged": settings.allow_privileged, "volumes": settings.volumes.enabled}
    grants = (
        *(name for name, is_on in switches.items() if is_on),
        *(f"capability {name}" for name in sorted(capability_names(settings.allow_caps))),
        *(f"runtime {name}" for name in settings.allow_runtimes),
    )
    return AllowList(
        grants=grants,
        patterns=tuple(f"security_opt {each}" for each in settings.allow_security_opts),
        pids_limit=settings.pids_limit,
    )


def capabilities(
    config: DockerTaskConfig, settings: DockerPluginConfig
) -> tuple[list[str], list[str]]:
    """Return the capabilities to add and the capabilities to drop.

    One that the agent does not allow is dropped, even if Docker grants it by default.
    """
    allowed, dropped = capability_names(settings.allow_caps), capability_names(config.cap_drop)
    if not {"ALL"} & (allowed | dropped):
        dropped |= capability_names(_DEFAULT_CAPABILITIES) - allowed
    return sorted(capability_names(config.cap_add)), sorted(dropped)
