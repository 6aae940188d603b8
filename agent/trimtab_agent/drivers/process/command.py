"""The parts of a process task's command: its program, its user and its environment."""

import os
import shutil
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from trimtab_agent.accounts import Account, find_account
from trimtab_agent.confine import task_files
from trimtab_agent.core.driver import Launch, TaskError

# The agent's own credentials and settings.
_NEVER_INHERITED = (
    "NOMAD_*",
    "TRIMTAB_*",
    "CONSUL_*TOKEN",
    "VAULT_TOKEN",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "PGPASSWORD",
)


def host_environment(denied: Iterable[str]) -> dict[str, str]:
    patterns = (*_NEVER_INHERITED, *denied)
    return {
        name: value
        for name, value in os.environ.items()
        if not any(fnmatchcase(name, pattern) for pattern in patterns)
    }


def whole_environment(
    launch: Launch, account: Account | None, denied: Iterable[str]
) -> Mapping[str, str]:
    login = {"USER": account.name, "LOGNAME": account.name, "HOME": account.home} if account else {}
    return {**host_environment(denied), **login, **launch.env}


def account_of(user: str) -> Account:
    if (account := find_account(user)) is None:
        raise TaskError(f'This host has no user "{user}"')
    return account


def host_program(name: str) -> str:
    """Find a program that the agent itself needs, or raise `TaskError`."""
    if found := shutil.which(name, path="/usr/bin:/bin") or shutil.which(name):
        return found
    raise TaskError(f"This host does not have the program {name}")


def become(account: Account) -> list[str]:
    """The first words of a wrapper that changes to this account. "--" must follow."""
    groups = ",".join(map(str, account.groups))
    return [
        host_program("setpriv"),
        f"--reuid={account.uid}",
        f"--regid={account.gid}",
        f"--groups={groups}" if groups else "--clear-groups",
    ]


def make_executable(path: Path, task_dir: Path) -> bool:
    """Return whether `path` is a file of the task's, and if so make it executable.

    A downloaded artifact usually is not.
    """
    with suppress(OSError, ValueError):
        with task_files(task_dir).open(str(path.relative_to(task_dir.parent))) as file:
            mode = stat.S_IMODE(os.fstat(file.fileno()).st_mode)
            if not mode & 0o111:
                os.fchmod(file.fileno(), mode | 0o111)
        return True
    return False
