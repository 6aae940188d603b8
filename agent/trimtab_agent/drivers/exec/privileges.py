"""The user and the capabilities of an isolated task."""

from trimtab_agent.accounts import Account
from trimtab_agent.core.driver import TaskError
from trimtab_agent.drivers.process.command import become
from trimtab_shared.config.plugins import DEFAULT_CAPABILITIES, ExecPluginConfig
from trimtab_shared.model.drivers.exec import HOST_PIDS, IsolatedTaskConfig
from trimtab_shared.model.drivers.permissions import CAPABILITIES, AllowList, capability_names

# Any more, such as dac_override or setuid, would make the task's user root in all but name.
_WITHOUT_ROOT = ("net_bind_service",)


def allow_list_of(settings: ExecPluginConfig) -> AllowList:
    names = sorted(capability_names(settings.allow_caps))
    host_pids = (HOST_PIDS,) if settings.default_pid_mode == "host" else ()
    return AllowList(grants=(*(f"capability {name}" for name in names), *host_pids))


def capabilities_of(
    config: IsolatedTaskConfig, settings: ExecPluginConfig, account: Account
) -> list[str]:
    """The task's capabilities, in lower case. Raises `TaskError` if it asks for too much."""
    for permission in config.permissions():
        if not permission.is_granted(allow_list_of(settings)):
            raise TaskError(
                f"This node does not allow {permission.what}. "
                f"The plugin block of the task's driver needs {permission.setting}"
            )
    default = _expanded(DEFAULT_CAPABILITIES if account.uid == 0 else _WITHOUT_ROOT)
    kept = (default & _expanded(settings.allow_caps)) - _expanded(config.cap_drop)
    return sorted(name.lower() for name in kept | _expanded(config.cap_add))


def drop_privileges(account: Account, capabilities: list[str]) -> list[str]:
    """A wrapper that changes to the account, with these capabilities and no way to gain more."""
    only = ",".join(["-all", *(f"+{name}" for name in capabilities)])
    sets = [f"--{name}={only}" for name in ("bounding-set", "inh-caps", "ambient-caps")]
    return [*become(account), *sets, "--no-new-privs", "--"]


def _expanded(capabilities: tuple[str, ...]) -> set[str]:
    names = capability_names(capabilities)
    return set(CAPABILITIES) if "ALL" in names else names
