"""The exec driver. A task is a child of bubblewrap's init process, in that one's namespaces."""

import asyncio
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from trimtab_agent.core.driver import Launch, TaskError
from trimtab_agent.drivers.base import DriverFingerprint
from trimtab_agent.drivers.exec.mounts import mount_arguments
from trimtab_agent.drivers.exec.privileges import allow_list_of, capabilities_of, drop_privileges
from trimtab_agent.drivers.exec.root import mounts_of
from trimtab_agent.drivers.process.command import (
    account_of,
    host_environment,
    host_program,
    make_executable,
    whole_environment,
)
from trimtab_agent.drivers.process.driver import ProcessDriver
from trimtab_agent.drivers.process.run import ProcessRun
from trimtab_agent.drivers.process.shim import SHELL, Invocation
from trimtab_shared.config.plugins import ExecPluginConfig
from trimtab_shared.model.drivers.exec import ExecTaskConfig, IsolatedTaskConfig
from trimtab_shared.model.node import DriverInfo

_PROBE_SECONDS = 20
# What setpriv needs in order to enter the task's root and change the user. It drops them.
_FOR_SETPRIV = ("dac_read_search", "setgid", "setpcap", "setuid")
# Opens the mount namespace of process $0. A task with uid 0 can make that process enter one with a
# false setpriv, but only by way of a user namespace, which a process can never leave again.
_OPEN_MOUNTS = (
    'exec 5<"/proc/$0/ns/mnt" && [ "/proc/$0/ns/user" -ef /proc/self/ns/user ] && exec "$@"'
)
_KERNEL_MOUNTS = (
    *("--proc", "/proc", "--dev", "/dev", "--mqueue", "/dev/mqueue"),
    *("--perms", "1777", "--tmpfs", "/dev/shm"),
)


class ExecDriver(ProcessDriver):
    name = "exec"
    has_init_process = True
    _attributes: Mapping[str, str] | None = None  # once the host is known to be able to run tasks

    @property
    def settings(self) -> ExecPluginConfig:
        return self.config.plugin.exec.config

    async def fingerprint(self) -> DriverFingerprint:
        try:
            self._check_enabled()
            if self._attributes is None:
                self._attributes = await asyncio.to_thread(self.probe)
        except TaskError as error:
            return DriverFingerprint(DriverInfo(False, False, str(error)), {})
        info = DriverInfo(description="Healthy", allow_list=allow_list_of(self.settings))
        return DriverFingerprint(info, self._attributes)

    def probe(self) -> Mapping[str, str]:
        """Return the driver's attributes, or raise `TaskError` if it cannot work. It blocks."""
        isolated = ["--unshare-pid", "--unshare-ipc", "--ro-bind", "/", "/", *_KERNEL_MOUNTS]
        run_probe(host_program("bwrap"), *isolated, host_program("setpriv"), "--version")
        return {f"driver.{self.name}": "1"}

    def inherited_environment(self) -> Mapping[str, str]:
        return host_environment(self.config.client.options.denied_envvars)

    async def prepare(self, launch: Launch, progress: Callable[[str], None]) -> None:
        self._check_enabled()

    def command(self, launch: Launch) -> tuple[Sequence[str], Sequence[Path]]:
        """The task's command, and the paths of the host that its root needs for that."""
        config, task_dir = launch.config, launch.task_dir
        assert isinstance(config, ExecTaskConfig)
        # A file in the task's directory takes precedence over PATH.
        for folder in ("/local", "/"):
            path = PurePosixPath(folder, config.command)
            on_host = task_dir.parent if path.is_relative_to("/alloc") else task_dir
            if make_executable(on_host / str(path).lstrip("/"), task_dir):
                return (str(path), *config.args), ()
        return (config.command, *config.args), ()

    def task_invocation(self, launch: Launch, run_dir: Path) -> Invocation:
        config, settings = _config(launch), self.settings
        capabilities = capabilities_of(config, settings, account_of(launch.user))
        words, needed = self.command(launch)
        wrappers = []
        if launch.sandbox:
            pause = f"--target={launch.sandbox.pid}"
            wrappers += [host_program("nsenter"), pause, "--net", "--uts", "--"]
        wrappers += [host_program("bwrap"), "--new-session", "--chdir", "/", "--cap-drop", "ALL"]
        for name in dict.fromkeys((*_FOR_SETPRIV, *capabilities)):
            wrappers += ["--cap-add", f"CAP_{name.upper()}"]
        if launch.spec.network.mode == "none":
            wrappers.append("--unshare-net")
        if (config.ipc_mode or settings.default_ipc_mode) == "private":
            wrappers.append("--unshare-ipc")
        if (config.pid_mode or settings.default_pid_mode) == "private":
            wrappers.append("--unshare-pid")
        else:  # a descriptor to hold is only a reason for bubblewrap to have an init process
            wrappers = [
                SHELL,
                "-c",
                'exec "$@" 5</dev/null',
                "trimtab",
                *wrappers,
                "--sync-fd",
                "5",
            ]
        wrappers += mount_arguments(mounts_of(launch, self.config, run_dir, needed))
        return self._invocation(launch, words, [*wrappers, *_KERNEL_MOUNTS, "--"])

    def session_invocation(
        self, launch: Launch, run: ProcessRun, command: Sequence[str]
    ) -> Invocation:
        # Not the task's own process: that may have moved into namespaces of its own making.
        if (init := run.init_process()) is None:
            raise TaskError(f'task "{launch.key.task}" is not running')
        namespaces = ("--mount=/proc/self/fd/5", "--pid", "--ipc", "--net", "--uts")
        enter = [SHELL, "-c", _OPEN_MOUNTS, str(init)]
        enter += [host_program("nsenter"), f"--target={init}", *namespaces, "--"]
        return self._invocation(launch, command, enter)

    def _invocation(self, launch: Launch, words: Sequence[str], enter: list[str]) -> Invocation:
        config, account = _config(launch), account_of(launch.user)
        drop = drop_privileges(account, capabilities_of(config, self.settings, account))
        env = whole_environment(launch, account, self.config.client.options.denied_envvars)
        return Invocation(words, env, PurePosixPath("/", config.work_dir), enter + drop)

    def _check_enabled(self) -> None:
        if self.cgroups_problem:
            raise TaskError(f"The {self.name} driver needs cgroups: {self.cgroups_problem}")


def run_probe(*words: str) -> str:
    """Run a program of the host, and return all that it prints. Raises `TaskError`."""
    try:
        done = subprocess.run(
            words, capture_output=True, stdin=subprocess.DEVNULL, timeout=_PROBE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TaskError(f"Cannot run {words[0]}: {error}") from error
    output = (done.stdout + done.stderr).decode(errors="replace").strip()
    if done.returncode:
        raise TaskError(f"{words[0]} does not work on this host: {output}")
    return output


def _config(launch: Launch) -> IsolatedTaskConfig:
    assert isinstance(launch.config, IsolatedTaskConfig)
    return launch.config
