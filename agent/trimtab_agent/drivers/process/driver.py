"""The base of the process drivers. It keeps a `ProcessRun` for each task's latest run."""

import asyncio
import logging
import os
import shutil
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path

import psutil

from trimtab_agent.cgroups.hierarchy import cgroup_mounts
from trimtab_agent.cgroups.tasks import TaskCgroups, TaskLimits, destroy, pin
from trimtab_agent.confine import describe
from trimtab_agent.core.driver import Exit, Launch, Run, TaskError, TaskKey, TaskSession, Usage
from trimtab_agent.core.records import HostProcess
from trimtab_agent.drivers.base import ImageVolume
from trimtab_agent.drivers.process.processes import ProcessKiller
from trimtab_agent.drivers.process.run import OnDrop, ProcessRun, RunRecord, create_run_directory
from trimtab_agent.drivers.process.session import exec_session
from trimtab_agent.drivers.process.shim import (
    Invocation,
    read_start_errors,
    session_command,
    shim_command,
)
from trimtab_agent.logs.drainer import LogDrainer
from trimtab_agent.logs.pipes import take_dropped_mark
from trimtab_shared.config import Config
from trimtab_shared.model.base import SECOND

log = logging.getLogger(__name__)

# The agent's systemd unit sets this to the cgroup that systemd delegates for tasks.
_PARENT_VARIABLE = "TRIMTAB_CGROUP_PARENT"
_PAUSE_CHECK_SECONDS = 1
_DROPPED_MEANWHILE = "Some of its output could not be written while the agent was down"
_NETWORK_LOST = "Killed: the pause container of its network had exited"


class ProcessDriver(ABC):
    """Runs tasks as processes, each in a cgroup where the host allows that. Call `open` first."""

    name: str
    # The task's main process is not the shim's child. It is a grandchild of that, below an init.
    has_init_process = False

    def __init__(self, config: Config, on_dropped_logs: OnDrop) -> None:
        self.config = config
        self.cgroups_problem = ""  # why its tasks cannot have cgroups
        self._on_dropped_logs = on_dropped_logs
        parent = config.client.cgroup_parent or os.environ.get(_PARENT_VARIABLE) or "trimtab"
        self._cgroups = TaskCgroups(parent, cgroup_mounts())
        self._shared_cores = tuple(sorted(os.sched_getaffinity(0)))
        # Not in the state directory: runs must be found again even when that is lost.
        self._root = config.alloc_dir / f".{self.name}"
        self._drainer = LogDrainer(self._root)
        self._killer = ProcessKiller()
        self._runs: dict[TaskKey, ProcessRun] = {}

    @abstractmethod
    def task_invocation(self, launch: Launch, run_dir: Path) -> Invocation:
        """Say how to run the task. Files that it needs may be put in `run_dir`."""

    @abstractmethod
    def session_invocation(
        self, launch: Launch, run: ProcessRun, command: Sequence[str]
    ) -> Invocation:
        """Say how to run a command beside the task."""

    async def open(self) -> None:
        if os.geteuid() != 0:
            self.cgroups_problem = "the agent does not run as root"
        else:
            try:
                self._cgroups.prepare()
            except OSError as error:
                self.cgroups_problem = describe(error)
        self._root.mkdir(mode=0o700, exist_ok=True)
        await self._drainer.take_over()
        for directory in filter(Path.is_dir, self._root.iterdir()):
            try:
                run = ProcessRun.adopt(directory, self._killer, self._on_dropped_logs)
            except (OSError, ValueError) as error:
                log.warning("cannot adopt the run in %s: %s", directory, error)
            else:
                self._runs[run.key] = run
        if self._runs:
            self._drainer.start_standby()

    async def close(self) -> None:
        needed = any(run.describe().running for run in self._runs.values())
        for run in self._runs.values():
            run.detach()
        self._drainer.hand_over(needed=needed)

    def reload(self, config: Config) -> None:
        self.config = config

    async def share_cores(self, cores: tuple[int, ...]) -> None:
        self._shared_cores = cores
        for run in self._runs.values():
            if run.cgroup and not run.record.cores:
                with suppress(FileNotFoundError):  # it has ended, or the host has no cpusets
                    pin(run.cgroup, cores)

    def has_exited(self, process: HostProcess) -> bool:
        """Always False: this driver sets no `Run.process`, because `wait` sees every exit."""
        return False

    async def image_volumes(self, allocs: Collection[str]) -> list[ImageVolume]:
        return []

    async def collect_garbage(self) -> None:  # noqa: B027
        """There is nothing to collect: `remove` deletes all of a run's files."""

    async def runs(self) -> list[Run]:
        return [run.describe() for run in self._runs.values()]

    async def find(self, key: TaskKey) -> Run | None:
        if run := self._runs.get(key):
            # This is reported here because `open` runs before any task can be given an event.
            if take_dropped_mark(self._directory(key)):
                self._on_dropped_logs(key, _DROPPED_MEANWHILE)
            return run.describe()
        # Kill any run that could not be adopted, so that the task never runs twice at once.
        await self.remove(key)
        return None

    async def start(self, launch: Launch) -> Run:
        run = self._runs.get(launch.key)
        if run is None or run.record.number != launch.number:
            await self.remove(launch.key)
            try:
                run = self._runs[launch.key] = self._start(launch)
            except OSError as error:
                raise TaskError(f"Cannot start: {describe(error)}", retryable=True) from error
            except ValueError as error:
                raise TaskError(f"Cannot start: {error}") from error
            await run.started.wait()
            if not run.executed and (errors := read_start_errors(self._directory(launch.key))):
                # The last shell exits with 127 for a mistake in the job. Else the host is at fault.
                retryable = (await asyncio.shield(run.ended)).code != 127
                raise TaskError(f"Cannot start: {errors}", retryable=retryable)
        return run.describe()

    def _start(self, launch: Launch) -> ProcessRun:
        key, directory = launch.key, self._directory(launch.key)
        self._drainer.start_standby()
        create_run_directory(directory, launch)
        invocation = self.task_invocation(launch, directory)
        cgroup = None if self.cgroups_problem else self._cgroups.locate(directory.name)
        if cgroup:
            limits = TaskLimits(launch.cpu, launch.task.resources.memory_mb, launch.memory_limit_mb)
            self._cgroups.create(directory.name, limits)
            if launch.cores:
                pin(cgroup, launch.cores)
            else:
                with suppress(FileNotFoundError):  # the host has no cpusets
                    pin(cgroup, self._shared_cores)
        record = RunRecord(
            *key,
            number=launch.number,
            started_at=time.time_ns(),
            reservation=launch.spec.reservation,
            shim_pid=0,
            network_of=launch.sandbox.pid if launch.sandbox else 0,
            cgroup={name: str(path) for name, path in cgroup.directories.items()} if cgroup else {},
            memory_limit_mb=launch.memory_limit_mb,
            cores=launch.cores,
            has_init_process=self.has_init_process,
        )
        shim = shim_command(invocation, cgroup, f"{key.alloc}/{key.task}")
        return ProcessRun.start(directory, record, shim, self._killer, self._on_dropped_logs)

    async def wait(self, key: TaskKey) -> Exit:
        run = self._run(key)
        # A task that outlives its group's pause container would never have a network again.
        while (pause := run.record.network_of) and not run.ended.done():
            if not psutil.pid_exists(pause) and run.describe().running:
                await run.kill()
                return replace(run.ended.result(), message=_NETWORK_LOST)
            await asyncio.wait([run.ended], timeout=_PAUSE_CHECK_SECONDS)
        return await asyncio.shield(run.ended)

    async def signal(self, key: TaskKey, name: str) -> None:
        try:
            self._run(key).signal(_signal_number(name))
        except psutil.AccessDenied:
            raise TaskError("the agent may not signal the task's process") from None

    async def stop(self, key: TaskKey, signal: str, timeout: int) -> None:
        if run := self._runs.get(key):
            with suppress(TaskError):
                await self.signal(key, signal or "SIGINT")
            await asyncio.wait([run.ended], timeout=timeout / SECOND)
            await run.kill()

    async def remove(self, key: TaskKey) -> None:
        directory = self._directory(key)
        if run := self._runs.get(key):
            await run.kill()
            if run.cgroup:
                await destroy(run.cgroup)
            self._runs.pop(key, None)
        elif directory.exists():
            if not self.cgroups_problem:
                await destroy(self._cgroups.locate(directory.name))
            await self._killer.kill_remaining(key, None)
        shutil.rmtree(directory, ignore_errors=True)

    def exec(
        self, launch: Launch, command: tuple[str, ...], tty: bool
    ) -> AbstractAsyncContextManager[TaskSession]:
        run = self._run(launch.key)
        if not command:
            raise TaskError("cannot run the command: it is empty")
        invocation = self.session_invocation(launch, run, command)
        return exec_session(session_command(invocation, run.cgroup), tty)

    async def usage(self, key: TaskKey) -> Usage:
        try:
            return await self._run(key).usage()
        except OSError as error:
            raise TaskError(f"cannot read the task's cgroup: {describe(error)}") from error

    def _run(self, key: TaskKey) -> ProcessRun:
        if key not in self._runs:
            raise TaskError(f'task "{key.task}" is not running')
        return self._runs[key]

    def _directory(self, key: TaskKey) -> Path:
        # The task's name is hashed, since it may already have the maximum length of a file name.
        return self._root / f"{key.alloc}.{blake2b(key.task.encode(), digest_size=8).hexdigest()}"


def _signal_number(name: str) -> int:
    if name.upper() not in signal.Signals.__members__:
        raise TaskError(f'there is no signal "{name}"')
    return signal.Signals[name.upper()]
