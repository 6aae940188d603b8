"""One run of a raw_exec task, started by this agent or adopted from an earlier one."""

import asyncio
import os
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
import psutil

from trimtab_agent.core.driver import Exit, Launch, Run, TaskKey, Usage
from trimtab_agent.drivers.raw_exec.command import Surroundings, config_of, find_program
from trimtab_agent.drivers.raw_exec.keeper import LIFELINE, STATUS, plan_keeper, read_status
from trimtab_agent.drivers.raw_exec.processes import Sweeper, measure
from trimtab_agent.logs.pipes import KINDS, Destination, make_pipes, open_for_task, start_pumps
from trimtab_shared.model.allocation import Reservation

_RECORD = "run.json"
_SIGNALLED = 128  # a shell reports death by a signal as this plus the signal's number
_UNKNOWN_CODE = 255


class RunRecord(msgspec.Struct, frozen=True):
    """It is stored: only ever add fields."""

    alloc: str
    task: str
    number: int
    started_at: int
    footprint: Reservation
    keeper: int
    network_of: int = 0


class ProcessRun:
    """Both constructors raise `OSError`, or `ValueError` for what cannot be read or passed on."""

    def __init__(self, directory: Path, record: RunRecord, sweeper: Sweeper) -> None:
        self.record = record
        self.key = TaskKey(record.alloc, record.task)
        self.started = asyncio.Event()
        self._directory = directory
        self._sweeper = sweeper
        self._child: subprocess.Popen[bytes] | None = None
        self._keeper_gone = asyncio.Event()
        self._pumps = start_pumps(directory)
        self._lifeline = os.open(directory / LIFELINE, os.O_RDONLY | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(self._lifeline, self._listen)
        self._listen()
        # The number of a keeper that died unseen may be another session's by now.
        self._session = None if self._keeper_gone.is_set() else record.keeper
        self.ended = asyncio.create_task(self._see_out())

    @classmethod
    def adopt(cls, directory: Path, sweeper: Sweeper) -> "ProcessRun":
        record = msgspec.json.decode((directory / _RECORD).read_bytes(), type=RunRecord)
        return cls(directory, record, sweeper)

    @classmethod
    def start(
        cls, directory: Path, launch: Launch, surroundings: Surroundings, sweeper: Sweeper
    ) -> "ProcessRun":
        key, config = launch.key, config_of(launch)
        keeper = plan_keeper(
            (find_program(launch, surroundings), *config.args),
            surroundings.env,
            surroundings.directory,
            config.oom_score_adj,
            f"{key.alloc}/{key.task}",
        )
        _furnish(directory, launch, surroundings)
        with ExitStack() as stack:
            streams = {}
            for stream, name in zip(("stdin", *KINDS), (LIFELINE, *KINDS), strict=True):
                streams[stream] = open_for_task(directory / name)
                stack.callback(os.close, streams[stream])
            child = surroundings.spawn(keeper.words, env=keeper.env, cwd=directory, **streams)
            record = RunRecord(
                *key,
                number=launch.number,
                started_at=time.time_ns(),
                footprint=launch.spec.reservation,
                keeper=child.pid,
                network_of=surroundings.network_of,
            )
            try:
                (directory / _RECORD).write_bytes(msgspec.json.encode(record))
                run = cls(directory, record, sweeper)
            except OSError:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
                raise
        run._child = child
        return run

    def describe(self) -> Run:
        record, running = self.record, not self._keeper_gone.is_set()
        return Run(self.key, record.number, record.started_at, record.footprint, running)

    def signal(self, number: int) -> None:
        """Only the task's main process gets it. Raises `psutil.AccessDenied`."""
        with suppress(psutil.NoSuchProcess):
            if main := self._main():
                main.send_signal(number)

    async def kill(self) -> None:
        with suppress(psutil.AccessDenied):
            self.signal(signal.SIGKILL)
        # The keeper gets a moment to write the exit code down.
        if not (await asyncio.wait([self.ended], timeout=1))[0]:
            await self._sweeper.sweep(self.key, self._session)
        await asyncio.shield(self.ended)

    async def usage(self) -> Usage:
        pid = main.pid if (main := self._main()) else None
        return await asyncio.to_thread(measure, self.record.keeper, pid)

    def let_go(self) -> None:
        """Stop watching. The task runs on."""
        self.ended.cancel()
        self._stop_listening()
        for pump in self._pumps:
            pump.close()

    def _main(self) -> psutil.Process | None:
        """The task's user can write to the status file, so the pid in it is checked."""
        pid = read_status(self._directory).pid
        with suppress(psutil.NoSuchProcess):
            if pid and not self._keeper_gone.is_set():
                process = psutil.Process(pid)
                return process if process.ppid() == self.record.keeper else None
        return None

    def _listen(self) -> None:
        with suppress(BlockingIOError):
            while os.read(self._lifeline, 4096):
                self.started.set()
            self._stop_listening()

    def _stop_listening(self) -> None:
        if not self._keeper_gone.is_set():
            asyncio.get_running_loop().remove_reader(self._lifeline)
            os.close(self._lifeline)
            self._keeper_gone.set()
            self.started.set()

    async def _see_out(self) -> Exit:
        await self._keeper_gone.wait()
        await self._sweeper.sweep(self.key, self._session)
        if self._child and self._child.poll() is None:
            await asyncio.to_thread(self._child.wait)
        for pump in self._pumps:
            pump.close()
        return self._exit()

    def _exit(self) -> Exit:
        code, at = read_status(self._directory).code, time.time_ns()
        if code is None:
            message = "Its exit code is unknown: the host restarted, or its parent was killed"
            return Exit(_UNKNOWN_CODE, at, message=message)
        with suppress(OSError):
            at = max((self._directory / STATUS).stat().st_mtime_ns, self.record.started_at)
        return Exit(code, at, code - _SIGNALLED if 0 < code - _SIGNALLED < signal.NSIG else 0)


def _furnish(directory: Path, launch: Launch, surroundings: Surroundings) -> None:
    directory.mkdir()
    directory.chmod(0o711)
    make_pipes(directory, Destination(str(launch.task_dir), launch.task.logs))
    os.mkfifo(directory / LIFELINE, 0o600)
    (directory / STATUS).touch(0o600)
    if account := surroundings.account:
        for name in (STATUS, *KINDS):  # the pipes too, or it could not open /dev/stdout
            os.chown(directory / name, account.uid, account.gid)
