"""The process that empties tasks' pipes while no agent does, so that no task blocks on its output.

While the agent runs, its stand-in is a shell that sleeps on a pipe from the agent. However the
agent ends, that pipe closes, and the shell becomes this module. It lasts until an agent calls it
back or the last task has exited. One lock says who may read the pipes.
"""

import asyncio
import fcntl
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from trimtab_agent.logs.pipes import start_pumps

_RECALL = ".recall"  # a named pipe, on which a byte tells the stand-in to leave
_RECALL_SECONDS = 0.02


class PipeDuty:
    """The agent's right and duty to read the pipes in the subdirectories of `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock: int | None = None
        self._shell: subprocess.Popen[bytes] | None = None

    async def take(self) -> None:
        while (lock := _try_lock(self._root)) is None:
            with suppress(OSError):  # it is not listening yet, or no longer
                recall = os.open(self._root / _RECALL, os.O_WRONLY | os.O_NONBLOCK)
                try:
                    os.write(recall, b"\n")
                finally:
                    os.close(recall)
            await asyncio.sleep(_RECALL_SECONDS)
        self._lock = lock

    def post_stand_in(self) -> None:
        if self._shell is None or self._shell.poll() is not None:
            program = (sys.executable, "-P", "-m", __name__, str(self._root))
            self._shell = subprocess.Popen(
                ("/bin/sh", "-c", 'read -r _; exec "$@"', "trimtab-stand-in", *program),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )

    def hand_over(self, *, needed: bool) -> None:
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


async def _stand_in(root: Path) -> None:
    if _try_lock(root) is None:
        return  # the next agent was quicker
    with suppress(FileExistsError):
        os.mkfifo(root / _RECALL, 0o600)
    pumps = []
    for directory in root.iterdir():
        with suppress(OSError, msgspec.DecodeError):
            pumps += start_pumps(directory)

    def leave() -> None:
        for pump in pumps:
            pump.close()

    asyncio.get_running_loop().add_reader(os.open(root / _RECALL, os.O_RDWR), leave)
    for pump in pumps:
        await pump.closed.wait()


if __name__ == "__main__":
    asyncio.run(_stand_in(Path(sys.argv[1])))
