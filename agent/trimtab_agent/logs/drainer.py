"""The log drainer, which reads tasks' pipes while the agent is down, so that no task blocks.

While the agent runs, the drainer is only a shell that waits on a pipe from the agent. However the
agent exits, that pipe closes, and the shell executes `drain`. It runs until an agent stops it or
the last task has exited. A lock on the directory ensures that only one process reads the pipes.
"""

import asyncio
import fcntl
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from trimtab_agent.logs.pipes import PipeCopier, mark_dropped, start_copiers

# A named pipe on which any byte stops the drainer. Its name must not change: an upgraded agent has
# to stop the drainer that the previous version started.
_STOP_PIPE = ".recall"
_ENTRY_POINT = "trimtab_agent.logs.stand_in"
_LOCK_RETRY_SECONDS = 0.02


class LogDrainer:
    """The agent's control of the drainer for the pipes in the subdirectories of `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock: int | None = None
        self._shell: subprocess.Popen[bytes] | None = None

    async def take_over(self) -> None:
        """Stop any running drainer and take the lock, after which the agent may read the pipes."""
        while (lock := _try_lock(self._root)) is None:
            with suppress(OSError):  # the drainer has not opened the pipe yet, or has exited
                stop_pipe = os.open(self._root / _STOP_PIPE, os.O_WRONLY | os.O_NONBLOCK)
                try:
                    os.write(stop_pipe, b"\n")
                finally:
                    os.close(stop_pipe)
            await asyncio.sleep(_LOCK_RETRY_SECONDS)
        self._lock = lock

    def start_standby(self) -> None:
        """Start the shell that becomes the drainer when the agent exits, unless it is running."""
        if self._shell is None or self._shell.poll() is not None:
            program = (sys.executable, "-P", "-m", _ENTRY_POINT, str(self._root))
            self._shell = subprocess.Popen(
                ("/bin/sh", "-c", 'read -r _; exec "$@"', "trimtab-log-drainer", *program),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )

    def hand_over(self, *, needed: bool) -> None:
        """Release the lock. The drainer takes over if it is `needed`, and is killed otherwise."""
        if self._lock is not None:
            os.close(self._lock)
        if self._shell and self._shell.stdin:
            if not needed:
                self._shell.kill()
                self._shell.wait()
            self._shell.stdin.close()


def _try_lock(root: Path) -> int | None:
    descriptor = os.open(root, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _start_marking_copiers(directory: Path) -> list[PipeCopier]:
    return start_copiers(directory, lambda _: mark_dropped(directory))


async def drain(root: Path) -> None:
    """Copy all runs' output to their logs, until an agent takes over or every task has exited."""
    if _try_lock(root) is None:
        return  # a new agent already holds the lock
    with suppress(FileExistsError):
        os.mkfifo(root / _STOP_PIPE, 0o600)
    copiers = []
    for directory in root.iterdir():
        with suppress(OSError, msgspec.DecodeError):
            copiers += _start_marking_copiers(directory)

    def stop() -> None:
        for copier in copiers:
            copier.close()

    asyncio.get_running_loop().add_reader(os.open(root / _STOP_PIPE, os.O_RDWR), stop)
    for copier in copiers:
        await copier.closed.wait()
