"""A command run in a process task's context: `alloc exec`, a script check or a change script."""

import asyncio
import fcntl
import os
import signal
import subprocess
import termios
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress

from trimtab_agent.confine import describe
from trimtab_agent.core.driver import TaskError
from trimtab_agent.drivers.process.shim import ShimCommand
from trimtab_shared.link.requests import ExecInput, ExecOutput

_CHUNK_BYTES = 64 << 10
_POLL_SECONDS = 0.02
_END_OF_INPUT = b"\x04"  # Ctrl-D


@asynccontextmanager
async def exec_session(command: ShimCommand, tty: bool) -> AsyncIterator["ProcessSession"]:
    """Start a command. It is killed if it is still running when the block ends."""
    try:
        session = ProcessSession(command, tty)
    except (OSError, ValueError) as error:
        cause = describe(error) if isinstance(error, OSError) else error
        raise TaskError(f"cannot run the command: {cause}") from error
    try:
        yield session
    finally:
        await session.close()


class ProcessSession:
    def __init__(self, command: ShimCommand, tty: bool) -> None:
        self._tty = tty
        with ExitStack() as theirs, ExitStack() as ours:
            if tty:
                master, stdin = os.openpty()
                self._input, self._outputs = os.dup(master), {master: "stdout"}
                stdout = stderr = stdin
            else:
                (stdin, self._input), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
                self._outputs = {out: "stdout", err: "stderr"}
            for descriptor in {stdin, stdout, stderr}:
                theirs.callback(os.close, descriptor)
            self._open = {self._input, *self._outputs}
            for descriptor in self._open:
                os.set_blocking(descriptor, False)
                ours.callback(os.close, descriptor)
            self._process = subprocess.Popen(
                command.words,
                env=command.env,
                cwd="/",
                start_new_session=True,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                preexec_fn=_take_terminal if tty else None,
            )
            ours.pop_all()

    async def read(self) -> ExecOutput:
        loop = asyncio.get_running_loop()
        await asyncio.sleep(0)  # so that continuous output cannot starve the event loop
        while True:
            # The exit ends the session, even if a child of the command keeps its output open.
            code = self._process.poll()
            if pieces := {name: data for name, data in self._take_output() if data}:
                return ExecOutput(pieces.get("stdout", b""), pieces.get("stderr", b""))
            if code is not None:
                return ExecOutput(exit_code=code if code >= 0 else 128 - code)
            await _until_ready(list(self._outputs), loop.add_reader, loop.remove_reader)

    async def write(self, given: ExecInput) -> None:
        loop = asyncio.get_running_loop()
        data = given.data + (_END_OF_INPUT if given.close and self._tty else b"")
        with suppress(OSError):  # the command has closed its input
            if given.size and self._tty:
                termios.tcsetwinsize(self._input, given.size)
            while data and self._input in self._open:
                try:
                    data = data[os.write(self._input, data) :]
                except BlockingIOError:
                    await _until_ready([self._input], loop.add_writer, loop.remove_writer)
        if given.close and not self._tty and self._input in self._open:
            self._open.remove(self._input)
            os.close(self._input)

    async def close(self) -> None:
        while self._open:
            os.close(self._open.pop())
        if self._process.poll() is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            await asyncio.to_thread(self._process.wait)

    def _take_output(self) -> list[tuple[str, bytes]]:
        pieces = []
        for descriptor, name in list(self._outputs.items()):
            try:
                data = os.read(descriptor, _CHUNK_BYTES)
            except BlockingIOError:
                continue
            except OSError:  # a terminal raises this when its other end is closed
                data = b""
            if not data:
                del self._outputs[descriptor]
            pieces.append((name, data))
        return pieces


async def _until_ready(
    descriptors: Sequence[int],
    watch: Callable[[int, Callable[[], None]], None],
    unwatch: Callable[[int], object],
) -> None:
    """Wait until a descriptor is ready, or until it is time to poll for the command's exit."""
    ready = asyncio.Event()
    timer = asyncio.get_running_loop().call_later(_POLL_SECONDS, ready.set)
    for descriptor in descriptors:
        watch(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        timer.cancel()
        for descriptor in descriptors:
            unwatch(descriptor)


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
