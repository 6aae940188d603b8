"""The raw_exec driver. It keeps a directory and a `ProcessRun` for each task's latest run."""

import asyncio
import logging
import shutil
import signal
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path

import psutil

from trimtab_agent.confine import describe
from trimtab_agent.core.driver import Exit, Launch, Run, TaskError, TaskKey, TaskSession, Usage
from trimtab_agent.core.records import HostProcess
from trimtab_agent.drivers.base import DriverFingerprint, ImageVolume
from trimtab_agent.drivers.raw_exec.command import host_environment, process_context
from trimtab_agent.drivers.raw_exec.processes import ProcessKiller
from trimtab_agent.drivers.raw_exec.run import OnDrop, ProcessRun
from trimtab_agent.drivers.raw_exec.session import exec_session
from trimtab_agent.logs.drainer import LogDrainer
from trimtab_agent.logs.pipes import take_dropped_mark
from trimtab_shared.config import Config
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.node import DriverInfo

log = logging.getLogger(__name__)

_PAUSE_CHECK_SECONDS = 1
_DROPPED_MEANWHILE = "Some of its output could not be written while the agent was down"
_NETWORK_LOST = "Killed: the pause container of its network had exited"


class RawExecDriver:
    """Runs tasks as processes. Call `open` first.

    When disabled it starts no tasks, but still manages the running ones.
    """

    def __init__(self, config: Config, on_dropped_logs: OnDrop) -> None:
        self._on_dropped_logs = on_dropped_logs
        self._settings = config.raw_exec
        # Not in the state directory: runs must be found again even when that is lost.
        self._root = config.alloc_dir / ".raw_exec"
        self._drainer = LogDrainer(self._root)
        self._killer = ProcessKiller()
        self._runs: dict[TaskKey, ProcessRun] = {}

    async def open(self) -> None:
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

    async def fingerprint(self) -> DriverFingerprint:
        if self._settings.enabled:
            return DriverFingerprint(DriverInfo(description="Healthy"), {"driver.raw_exec": "1"})
        return DriverFingerprint(DriverInfo(False, False, "not enabled"), {})

    def reload(self, config: Config) -> None:
        self._settings = config.raw_exec

    def has_exited(self, process: HostProcess) -> bool:
        """Always False: this driver sets no `Run.process`, because `wait` sees every exit."""
        return False

    async def image_volumes(self, allocs: Collection[str]) -> list[ImageVolume]:
        return []

    async def collect_garbage(self) -> None:
        """There is nothing to collect: `remove` deletes all of a run's files."""

    def inherited_environment(self) -> Mapping[str, str]:
        return host_environment(self._settings.denied_envvars)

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

    async def prepare(self, launch: Launch, progress: Callable[[str], None]) -> None:
        if not self._settings.enabled:
            raise TaskError("raw_exec is not enabled on this node")
        if launch.mounts:
            raise TaskError("A raw_exec task cannot mount a volume: it sees the host's own paths")

    async def start(self, launch: Launch) -> Run:
        run = self._runs.get(launch.key)
        if run is None or run.record.number != launch.number:
            await self.remove(launch.key)
            network_of = launch.sandbox.pid if launch.sandbox else 0
            context = process_context(launch, self._settings.denied_envvars, network_of)
            try:
                self._drainer.start_standby()
                directory = self._directory(launch.key)
                run = ProcessRun.start(
                    directory, launch, context, self._killer, self._on_dropped_logs
                )
            except OSError as error:
                raise TaskError(f"Cannot start: {describe(error)}", retryable=True) from error
            except ValueError as error:
                raise TaskError(f"Cannot start: {error}") from error
            self._runs[launch.key] = run
            await run.started.wait()
        return run.describe()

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
            self._runs.pop(key, None)
        elif directory.exists():
            await self._killer.kill_remaining(key, None)
        shutil.rmtree(directory, ignore_errors=True)

    def exec(
        self, launch: Launch, command: tuple[str, ...], tty: bool
    ) -> AbstractAsyncContextManager[TaskSession]:
        network_of = self._run(launch.key).record.network_of
        context = process_context(launch, self._settings.denied_envvars, network_of)
        return exec_session(context, command, tty)

    async def usage(self, key: TaskKey) -> Usage:
        return await self._run(key).usage()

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
