"""One run of a process task, started by this agent or adopted from an earlier one."""

import asyncio
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import psutil
from msgspec.structs import replace

from trimtab_agent.accounts import find_account
from trimtab_agent.cgroups import Cgroup, oom_kills, reached_own_limit, read_usage
from trimtab_agent.cgroups.tasks import kill_all, processes_in
from trimtab_agent.core.driver import Exit, Launch, Run, TaskKey, Usage, unknown_exit
from trimtab_agent.drivers.process.processes import ProcessKiller, find_shim, measure
from trimtab_agent.drivers.process.shim import LIVENESS_PIPE, STATUS, ShimCommand, read_status
from trimtab_agent.logs.pipes import KINDS, LogDestination, make_pipes, open_for_task, start_copiers
from trimtab_shared.model.allocation import Reservation

_RECORD = "run.json"
_SIGNALLED = 128  # a shell reports death by a signal as this plus the signal's number

# Gets a message when a task's output begins to be dropped.
OnDrop = Callable[[TaskKey, str], None]


class RunRecord(msgspec.Struct, frozen=True):
    """The content of run.json. Fields may be added, but their stored names must not change."""

    alloc: str
    task: str
    number: int
    started_at: int
    reservation: Reservation = msgspec.field(name="footprint")
    shim_pid: int = msgspec.field(name="keeper")  # 0 until the shim has been started
    network_of: int = 0
    cgroup: dict[str, str] = {}  # as in `Cgroup.directories`; empty if it has none
    memory_limit_mb: int = 0
    cores: tuple[int, ...] = ()
    has_init_process: bool = False  # see `ProcessDriver`


class ProcessRun:
    """One run of a task, watched through its shim.

    `adopt` and `start` raise `OSError`, or `ValueError` for a damaged record or a bad argument.
    """

    def __init__(
        self, directory: Path, record: RunRecord, killer: ProcessKiller, on_drop: OnDrop
    ) -> None:
        self.record = record
        self.key = TaskKey(record.alloc, record.task)
        directories = {controller: Path(path) for controller, path in record.cgroup.items()}
        self.cgroup = Cgroup(directories) if directories else None
        self.started = asyncio.Event()  # also set if the shim exits first
        self.executed = False  # this agent process has seen the task's command being executed
        self._directory = directory
        self._killer = killer
        self._child: subprocess.Popen[bytes] | None = None
        self._shim_exited = asyncio.Event()
        self._copiers = start_copiers(directory, partial(on_drop, self.key))
        self._liveness_pipe = os.open(directory / LIVENESS_PIPE, os.O_RDONLY | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(self._liveness_pipe, self._listen)
        self._listen()
        # If the shim has already exited, its pid may be the ID of an unrelated session by now.
        self._session = None if self._shim_exited.is_set() else record.shim_pid
        self.ended = asyncio.create_task(self._wait_for_exit())

    @classmethod
    def adopt(cls, directory: Path, killer: ProcessKiller, on_drop: OnDrop) -> "ProcessRun":
        record = msgspec.json.decode((directory / _RECORD).read_bytes(), type=RunRecord)
        if not record.shim_pid:  # the agent was killed as it started the shim
            record = replace(record, shim_pid=find_shim(directory))
            if not record.shim_pid and read_status(directory).pid is None:
                raise ValueError("it was never started")
        return cls(directory, record, killer, on_drop)

    @classmethod
    def start(
        cls,
        directory: Path,
        record: RunRecord,
        shim: ShimCommand,
        killer: ProcessKiller,
        on_drop: OnDrop,
    ) -> "ProcessRun":
        """Start a run in a directory that `create_run_directory` has made."""
        # Save before starting, or after a crash the next agent process would start the task again.
        _save(directory, record)
        with ExitStack() as stack:
            streams: dict[str, Any] = {}
            for stream, name in zip(("stdin", *KINDS), (LIVENESS_PIPE, *KINDS), strict=True):
                streams[stream] = open_for_task(directory / name)
                stack.callback(os.close, streams[stream])
            child = subprocess.Popen(
                shim.words, env=shim.env, cwd=directory, start_new_session=True, **streams
            )
            record = replace(record, shim_pid=child.pid)
            try:
                _save(directory, record)
                run = cls(directory, record, killer, on_drop)
            except OSError:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
                raise
        run._child = child
        return run

    def describe(self) -> Run:
        record, running = self.record, not self._shim_exited.is_set()
        return Run(
            self.key,
            record.number,
            record.started_at,
            record.reservation,
            running,
            cores=record.cores,
        )

    def signal(self, number: int) -> None:
        """Signal the task's main process only. Raises `psutil.AccessDenied`."""
        with suppress(psutil.NoSuchProcess):
            if main := self._main():
                main.send_signal(number)

    async def kill(self) -> None:
        with suppress(psutil.AccessDenied):
            self.signal(signal.SIGKILL)
        # Give the shim a second to record the exit code.
        if not (await asyncio.wait([self.ended], timeout=1))[0]:
            await self._kill_remaining()
        await asyncio.shield(self.ended)

    async def usage(self) -> Usage:
        """Raises `OSError`."""
        if self.cgroup:
            used = read_usage(self.cgroup)
            return Usage(
                used.cpu_seconds, used.memory_bytes, used.throttled_seconds, used.oom_kills
            )
        pid = main.pid if (main := self._main()) else None
        return await asyncio.to_thread(measure, self.record.shim_pid, pid)

    def detach(self) -> None:
        """Stop watching the task, and leave it running."""
        self.ended.cancel()
        self._stop_listening()
        for copier in self._copiers:
            copier.close()

    def init_process(self) -> int | None:
        """The pid of the process that is the parent of the task's main process, in its cgroup."""
        first = self._first_process()
        return self._first_child(first.pid) if first else None

    def _main(self) -> psutil.Process | None:
        """Find the main process. Raises `psutil.NoSuchProcess`."""
        if not self.record.has_init_process:
            return self._first_process()
        init = self.init_process()
        return psutil.Process(pid) if init and (pid := self._first_child(init)) else None

    def _first_process(self) -> psutil.Process | None:
        """The shim's child. Its pid is verified, since a task may be able to write the status."""
        pid = read_status(self._directory).pid
        with suppress(psutil.NoSuchProcess):
            if pid and not self._shim_exited.is_set():
                process = psutil.Process(pid)
                return process if process.ppid() == self.record.shim_pid else None
        return None

    def _first_child(self, parent: int) -> int | None:
        """An init process also adopts orphans, which have higher pids in its namespace."""
        children = []
        for pid in processes_in(self.cgroup) if self.cgroup else ():
            with suppress(OSError):
                status = Path(f"/proc/{pid}/status").read_bytes()
                found = re.search(rb"\nPPid:\t(\d+)\n.*\nNSpid:[\t\d]*\t(\d+)\n", status, re.DOTALL)
                if found and int(found[1]) == parent:
                    children.append((int(found[2]), pid))
        return min(children)[1] if children else None

    async def _kill_remaining(self) -> None:
        if self.cgroup is None:
            await self._killer.kill_remaining(self.key, self._session)
            return
        await kill_all(self.cgroup)
        if self._session:  # the shim and its `sleep`, which are outside the cgroup
            with suppress(OSError):
                os.killpg(self._session, signal.SIGKILL)

    def _listen(self) -> None:
        with suppress(BlockingIOError):
            while os.read(self._liveness_pipe, 4096):
                self.executed = True
                self.started.set()
            self._stop_listening()

    def _stop_listening(self) -> None:
        if not self._shim_exited.is_set():
            asyncio.get_running_loop().remove_reader(self._liveness_pipe)
            os.close(self._liveness_pipe)
            self._shim_exited.set()
            self.started.set()

    async def _wait_for_exit(self) -> Exit:
        await self._shim_exited.wait()
        await self._kill_remaining()
        if self._child and self._child.poll() is None:
            await asyncio.to_thread(self._child.wait)
        for copier in self._copiers:
            copier.close()
        return self._exit()

    def _exit(self) -> Exit:
        code, at = read_status(self._directory).code, time.time_ns()
        if code is None:
            return unknown_exit(at)
        with suppress(OSError):
            at = max((self._directory / STATUS).stat().st_mtime_ns, self.record.started_at)
        number = code - _SIGNALLED if 0 < code - _SIGNALLED < signal.NSIG else 0
        with suppress(OSError):
            # A task that succeeds has got over the loss of a child.
            if code and self.cgroup and oom_kills(self.cgroup):
                limit = self.record.memory_limit_mb
                cause = "the host, or the cgroup of all its process tasks, ran out"
                if limit and reached_own_limit(self.cgroup):
                    cause = f"it reached its memory limit of {limit} MB"
                return Exit(code, at, number, oom_killed=True, message=f"OOM Killed: {cause}")
        return Exit(code, at, number)


def _save(directory: Path, record: RunRecord) -> None:
    temporary = directory / f"{_RECORD}.new"
    temporary.write_bytes(msgspec.json.encode(record))
    temporary.replace(directory / _RECORD)


def create_run_directory(directory: Path, launch: Launch) -> None:
    directory.mkdir()
    directory.chmod(0o711)
    make_pipes(directory, LogDestination(str(launch.task_dir), launch.task.logs))
    os.mkfifo(directory / LIVENESS_PIPE, 0o600)
    (directory / STATUS).touch(0o600)
    if os.geteuid() == 0 and launch.user and (account := find_account(launch.user)):
        for name in KINDS:  # or the task could not open /dev/stdout
            os.chown(directory / name, account.uid, account.gid)
