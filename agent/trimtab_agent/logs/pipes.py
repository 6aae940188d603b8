"""Output that a process writes into named pipes.

A task holds its pipes open for reading too, so it never gets SIGPIPE, and whoever opens them next
finds what was written meanwhile. Plain files would not do: `echo > /dev/stderr` empties one.
"""

import asyncio
import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from trimtab_agent.logs.rotation import RotatingLog
from trimtab_shared.model.task import LogConfig

KINDS = ("stdout", "stderr")
# Large enough to buffer output while the agent and the log drainer take over from each other.
PIPE_BYTES = 256 << 10
_DESTINATION = "destination.json"
_DROPPED = "dropped"


class LogDestination(msgspec.Struct, frozen=True):
    """Where a run's output goes. It is stored beside the pipes: field names must not change."""

    task_dir: str
    config: LogConfig


def make_pipes(directory: Path, destination: LogDestination) -> None:
    (directory / _DESTINATION).write_bytes(msgspec.json.encode(destination))
    for kind in KINDS:
        os.mkfifo(directory / kind, 0o600)


def mark_dropped(directory: Path) -> None:
    """Create a marker that tells the next agent process that output was dropped.

    The marker is a hard link, which needs no free block or inode, so it works on a full disk.
    """
    with suppress(OSError):
        os.link(directory / _DESTINATION, directory / _DROPPED)


def take_dropped_mark(directory: Path) -> bool:
    try:
        (directory / _DROPPED).unlink()
    except OSError:
        return False
    return True


def open_for_task(pipe: Path) -> int:
    descriptor = os.open(pipe, os.O_RDWR)
    with suppress(OSError):  # the user's pipe quota is used up
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    return descriptor


class PipeCopier:
    """Copies one pipe into its log, for as long as the pipe has a writer."""

    def __init__(self, pipe: Path, log: RotatingLog) -> None:
        self._descriptor = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
        self._log = log
        self.closed = asyncio.Event()
        log.open()
        asyncio.get_running_loop().add_reader(self._descriptor, self._copy)
        self._copy()  # a pipe that has no writer left never turns readable

    def close(self) -> None:
        """Copy what is in the pipe now, then close the pipe and the log."""
        if not self.closed.is_set():
            self._copy()
            self._close()

    def _copy(self) -> None:
        with suppress(BlockingIOError):
            if data := os.read(self._descriptor, PIPE_BYTES):
                self._log.write(data)
            else:
                self._close()

    def _close(self) -> None:
        if not self.closed.is_set():
            asyncio.get_running_loop().remove_reader(self._descriptor)
            os.close(self._descriptor)
            self._log.close()
            self.closed.set()


def start_copiers(directory: Path, on_drop: Callable[[str], None]) -> list[PipeCopier]:
    """Start copying a run's pipes to its logs. Raises `OSError` or `msgspec.DecodeError`."""
    to = msgspec.json.decode((directory / _DESTINATION).read_bytes(), type=LogDestination)
    logs = {kind: RotatingLog(Path(to.task_dir), kind, to.config, on_drop) for kind in KINDS}
    return [PipeCopier(directory / kind, log) for kind, log in logs.items()]
