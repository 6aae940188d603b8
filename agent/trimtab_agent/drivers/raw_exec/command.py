"""How a raw_exec task is run: its program, user, working directory and environment."""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from trimtab_agent.accounts import Account, find_account
from trimtab_agent.confine import task_files
from trimtab_agent.core.driver import Launch, TaskError
from trimtab_shared.model.drivers.raw_exec import RawExecTaskConfig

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


@dataclass(frozen=True, slots=True)
class ProcessContext:
    """The settings that a task's process shares with the commands that `exec` runs in the task."""

    env: Mapping[str, str]
    directory: Path
    account: Account | None  # None for the agent's own
    network_of: int  # the process whose network namespace to enter; 0 for the host's

    def spawn(self, words: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        """Start a process in a session of its own. Raises `OSError` or `ValueError`."""
        account = self.account
        if self.network_of:
            become = [f"--setuid={account.uid}", f"--setgid={account.gid}"] if account else []
            nsenter = shutil.which("nsenter") or "nsenter"
            words = [nsenter, f"--net=/proc/{self.network_of}/ns/net", *become, "--", *words]
        elif account:
            options |= {"user": account.uid, "group": account.gid, "extra_groups": account.groups}
        options = {"env": self.env, "cwd": self.directory, **options}
        return subprocess.Popen(words, start_new_session=True, **options)


def host_environment(denied: Iterable[str]) -> dict[str, str]:
    return _without(os.environ, (*_NEVER_INHERITED, *denied))


def process_context(launch: Launch, denied: Iterable[str], network_of: int) -> ProcessContext:
    config = config_of(launch)
    account = _account(launch.user)
    login = {"USER": account.name, "LOGNAME": account.name, "HOME": account.home} if account else {}
    inherited = _without(host_environment(denied), config.denied_envvars)
    directory = launch.task_dir / config.work_dir
    if not os.path.isdir(directory):  # noqa: PTH112 (it never raises)
        raise TaskError(f'work_dir "{config.work_dir or directory}" is not a directory')
    return ProcessContext({**inherited, **login, **launch.env}, directory, account, network_of)


def config_of(launch: Launch) -> RawExecTaskConfig:
    assert isinstance(launch.config, RawExecTaskConfig)
    return launch.config


def find_program(launch: Launch, context: ProcessContext) -> str:
    """Return the path of the task's command, or raise `TaskError`.

    A file in the task's directory takes precedence over PATH. It is made executable, since a
    downloaded artifact usually is not.
    """
    command, task_dir = config_of(launch).command, launch.task_dir
    for path in (task_dir / "local" / command, task_dir / command):
        with suppress(OSError, ValueError):
            inside = str(path.relative_to(task_dir.parent))
            with task_files(task_dir).open(inside) as file:
                mode = stat.S_IMODE(os.fstat(file.fileno()).st_mode)
                if not mode & 0o111:
                    os.fchmod(file.fileno(), mode | 0o111)
            return str(path)
    wanted = str(context.directory / command) if "/" in command else command
    if "\0" not in wanted and (found := shutil.which(wanted, path=context.env.get("PATH"))):
        return found
    places = "" if command.startswith("/") else " in the task's directory or on its PATH"
    raise TaskError(f'There is no executable file "{command}"{places}')


def _account(user: str) -> Account | None:
    if not user:
        return None
    account = find_account(user)
    if account is None:
        raise TaskError(f'This host has no user "{user}"')
    if (account.uid, account.gid) == (os.geteuid(), os.getegid()):
        return None
    if os.geteuid() != 0:
        raise TaskError(f'Only an agent that runs as root can run a task as "{user}"')
    return account


def _without(variables: Mapping[str, str], patterns: Sequence[str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if not any(fnmatchcase(name, pattern) for pattern in patterns)
    }
