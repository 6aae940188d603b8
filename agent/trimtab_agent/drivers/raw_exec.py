"""The raw_exec driver: tasks as plain processes, with no isolation."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from trimtab_agent.accounts import Account
from trimtab_agent.core.driver import Launch, TaskError
from trimtab_agent.drivers.base import DriverFingerprint
from trimtab_agent.drivers.process.command import (
    account_of,
    become,
    host_environment,
    host_program,
    make_executable,
    whole_environment,
)
from trimtab_agent.drivers.process.driver import ProcessDriver
from trimtab_agent.drivers.process.run import ProcessRun
from trimtab_agent.drivers.process.shim import Invocation
from trimtab_shared.model.drivers.raw_exec import RawExecTaskConfig
from trimtab_shared.model.node import DriverInfo


class RawExecDriver(ProcessDriver):
    """When disabled it starts no tasks, but still manages the running ones."""

    name = "raw_exec"

    async def fingerprint(self) -> DriverFingerprint:
        if not self.config.raw_exec.enabled:
            return DriverFingerprint(DriverInfo(False, False, "not enabled"), {})
        if not (problem := self.cgroups_problem):
            info = DriverInfo(description="Healthy")
        elif self.config.client.cgroup_parent:  # the operator relies on it
            info = DriverInfo(healthy=False, description=f"cannot use cgroup_parent: {problem}")
        else:
            info = DriverInfo(description=f"Healthy, but tasks have no limits: {problem}")
        return DriverFingerprint(info, {"driver.raw_exec": "1"})

    def inherited_environment(self) -> Mapping[str, str]:
        return host_environment(self.config.raw_exec.denied_envvars)

    async def prepare(self, launch: Launch, progress: Callable[[str], None]) -> None:
        if not self.config.raw_exec.enabled:
            raise TaskError("raw_exec is not enabled on this node")
        if launch.mounts:
            raise TaskError("A raw_exec task cannot mount a volume: it sees the host's own paths")
        if self.cgroups_problem and (launch.cores or self.config.client.cgroup_parent):
            raise TaskError(f"The task needs a cgroup, and cannot have one: {self.cgroups_problem}")

    def task_invocation(self, launch: Launch, run_dir: Path) -> Invocation:
        config = _config(launch)
        invocation = self._invocation(launch, (), launch.sandbox.pid if launch.sandbox else 0)
        # A file in the task's directory takes precedence over PATH.
        own = (launch.task_dir / "local" / config.command, launch.task_dir / config.command)
        program = next((str(path) for path in own if make_executable(path, launch.task_dir)), None)
        if not (program := program or _which(config.command, invocation)):
            relative = not config.command.startswith("/")
            places = " in the task's directory or on its PATH" if relative else ""
            raise TaskError(f'There is no executable file "{config.command}"{places}')
        words = (program, *config.args)
        return replace(invocation, words=words, oom_score_adj=config.oom_score_adj)

    def session_invocation(
        self, launch: Launch, run: ProcessRun, command: Sequence[str]
    ) -> Invocation:
        invocation = self._invocation(launch, command, run.record.network_of)
        if not _which(command[0], invocation):
            raise TaskError(f"cannot run the command: {command[0]}: No such file or directory")
        return invocation

    def _invocation(self, launch: Launch, words: Sequence[str], network_of: int) -> Invocation:
        config, account = _config(launch), _other_account(launch.user)
        directory = launch.task_dir / config.work_dir
        if not os.path.isdir(directory):  # noqa: PTH112 (it never raises)
            raise TaskError(f'work_dir "{config.work_dir or directory}" is not a directory')
        wrappers = []
        if network_of:
            wrappers += [host_program("nsenter"), f"--net=/proc/{network_of}/ns/net", "--"]
        if account:
            wrappers += [*become(account), "--"]
        denied = self.config.raw_exec.denied_envvars + config.denied_envvars
        return Invocation(words, whole_environment(launch, account, denied), directory, wrappers)


def _config(launch: Launch) -> RawExecTaskConfig:
    assert isinstance(launch.config, RawExecTaskConfig)
    return launch.config


def _which(command: str, invocation: Invocation) -> str | None:
    wanted = str(invocation.directory / command) if "/" in command else command
    return None if "\0" in wanted else shutil.which(wanted, path=invocation.env.get("PATH"))


def _other_account(user: str) -> Account | None:
    """The task's account, or None if that is the agent's own."""
    if not user:
        return None
    account = account_of(user)
    if (account.uid, account.gid) == (os.geteuid(), os.getegid()):
        return None
    if os.geteuid() != 0:
        raise TaskError(f'Only an agent that runs as root can run a task as "{user}"')
    return account
