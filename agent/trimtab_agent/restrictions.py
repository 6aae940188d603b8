"""The drivers and users that the agent's config denies to tasks."""

import os

from trimtab_agent.accounts import Account, find_account
from trimtab_agent.core.driver import Launch, TaskError
from trimtab_shared.config import Config
from trimtab_shared.config.plugins import ExecPluginConfig, RawExecPluginConfig
from trimtab_shared.model.drivers import describe_driver


def check_launch(config: Config, launch: Launch) -> None:
    """Raises `TaskError` if the config forbids this task."""
    driver, options = launch.task.driver, config.client.options
    if not options.allows_driver(driver):
        raise TaskError(f"This node's client.options deny the {driver} driver")
    denied = options.denied_users(driver)
    if describe_driver(driver).uses_host_accounts:
        _check_host_user(getattr(config.plugin, driver).config, launch.user, denied)
    elif denied:
        _check_container_user(launch.user, denied)


def _check_host_user(
    settings: ExecPluginConfig | RawExecPluginConfig, user: str, denied: tuple[str, ...]
) -> None:
    own = Account(os.geteuid(), os.getegid(), tuple(os.getgroups()))
    account = find_account(user) if user else own
    if account is None:
        return  # the driver reports an unknown user
    # A task whose user is the agent's keeps the agent's groups.
    inherited = own.groups if (account.uid, account.gid) == (own.uid, own.gid) else ()
    groups = {account.gid, *account.groups, *inherited}
    if any(other and other.uid == account.uid for other in map(find_account, denied)):
        key = "user.denylist"
    elif any(low <= account.uid <= high for low, high in settings.denied_host_uids):
        key = "denied_host_uids"
    elif any(low <= gid <= high for low, high in settings.denied_host_gids for gid in groups):
        key = "denied_host_gids"
    else:
        return
    who = f'the user "{user}"' if user else "the agent's user, which a task without a user gets"
    raise TaskError(f"This node's {key} denies {who}")


def _check_container_user(user: str, denied: tuple[str, ...]) -> None:
    if not (name := user.partition(":")[0]):
        raise TaskError("This node has a user.denylist, so a container's task must name its user")
    if _canonical(name) in map(_canonical, denied):
        raise TaskError(f'This node\'s user.denylist denies the user "{user}"')
    by_uid = _canonical(name).isdecimal()
    others = [other for other in map(_canonical, denied) if other != "root"]
    if any(other.isdecimal() != by_uid for other in others):
        form = "a name" if by_uid else "a uid"
        raise TaskError(
            f'This node\'s user.denylist has {form} that may be the user "{user}" in the image. '
            f"Give the task's user as {form} too"
        )


def _canonical(name: str) -> str:
    """Normalize a user: strip the sign and leading zeros of a uid, and turn uid 0 into "root".

    Other names cannot be matched with uids, since each image numbers its users differently.
    """
    digits = name.lstrip("+-")
    return digits.lstrip("0") or "root" if digits.isdecimal() else name
