"""A command that runs in a task's container."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from trimtab_agent.core.driver import TaskError
from trimtab_agent.drivers.docker.engine import (
    Client,
    Engine,
    Json,
    RawStream,
    shut_down,
)
from trimtab_agent.drivers.docker.frames import STDERR, STDOUT, frames
from trimtab_shared.link.requests import ExecInput, ExecOutput

_CHUNK = 32 << 10
_POLL = 0.05  # seconds; the engine may end the output before it has noted the exit
_CLEAN_UP = 5  # seconds


@asynccontextmanager
async def session_in(
    engine: Engine, container: str, command: tuple[str, ...], tty: bool
) -> AsyncIterator["DockerSession"]:
    def start(client: Client) -> DockerSession:
        id = client.exec_create(container, list(command), stdin=True, tty=tty)["Id"]
        return DockerSession(engine, id, client.upgrade(f"/exec/{id}/start", {"Tty": tty}), tty)

    session = await engine.call(start)
    try:
        yield session
    finally:
        await session.close()


class DockerSession:
    def __init__(self, engine: Engine, id: str, stream: RawStream, tty: bool) -> None:
        self._engine = engine
        self._id = id
        self._tty = tty
        self._stream = stream
        self._socket = stream.socket
        chunks = self._chunks()
        self._pieces = ((STDOUT, chunk) for chunk in chunks) if tty else frames(chunks)
        self._exited = False

    async def read(self) -> ExecOutput:
        if piece := await self._engine.in_thread(lambda: next(self._pieces, None)):
            stream, data = piece
            return ExecOutput(stderr=data) if stream == STDERR else ExecOutput(stdout=data)
        while (code := (state := await self._inspect())["ExitCode"]) is None or state["Running"]:
            await asyncio.sleep(_POLL)
        self._exited = True
        return ExecOutput(exit_code=code)

    async def write(self, given: ExecInput) -> None:
        with suppress(TaskError):  # the command has ended, as `read` will say
            if (size := given.size) and self._tty:
                await self._engine.call(lambda client: client.exec_resize(self._id, *size))
            # Closing a terminal's input would make the engine close its output too, so send Ctrl-D.
            data = given.data + (b"\x04" if given.close and self._tty else b"")
            if data:
                await self._engine.in_thread(lambda: self._socket.sendall(data))
        if given.close and not self._tty:
            shut_down(self._socket, socket.SHUT_WR)

    async def close(self) -> None:
        shut_down(self._socket, socket.SHUT_RDWR)
        with suppress(TaskError, TimeoutError):
            async with asyncio.timeout(_CLEAN_UP):
                await self._engine.in_thread(self._stream.close)
                if not self._exited and (state := await self._inspect())["Running"]:
                    await self._engine.in_thread(lambda: _kill(state["Pid"], state["ContainerID"]))

    def _chunks(self) -> Iterator[bytes]:
        with suppress(ConnectionResetError):  # it exited with input unread
            while chunk := self._stream.reader.read1(_CHUNK):
                yield chunk

    async def _inspect(self) -> Json:
        return await self._engine.call(lambda client: client.exec_inspect(self._id))


def _kill(pid: int, container: str) -> None:
    """Kill an exec command and its children from the host.

    The engine has no call for that, so script checks that time out would otherwise pile up.
    """
    with suppress(OSError, psutil.Error):
        # The engine may be on another host, where the number means another process.
        if container in Path(f"/proc/{pid}/cgroup").read_text():
            command = psutil.Process(pid)
            for process in (command, *command.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
