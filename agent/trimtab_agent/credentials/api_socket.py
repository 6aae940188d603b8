"""`secrets/api.sock`, through which a task reaches the API without knowing where the server is."""

import asyncio
import errno
import os
import socket
import stat
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from aiohttp import ClientSession, web

from trimtab_agent.confine import Confined
from trimtab_shared.listening import request_log
from trimtab_shared.proxy import proxy_session

SOCKET_NAME = "api.sock"
# A task must not use up the agent's file descriptors.
MAX_CONNECTIONS = 100

Forward = Callable[[web.BaseRequest, ClientSession], Awaitable[web.StreamResponse]]


@asynccontextmanager
async def serving_api(task_dir: Path, forward: Forward) -> AsyncIterator[None]:
    """Pass the requests on the task's socket to `forward`. Raises `OSError`."""
    async with proxy_session() as session:

        async def handle(request: web.BaseRequest) -> web.StreamResponse:
            return await forward(request, session)

        server = _LimitedServer(
            handle, access_log=None, logger=request_log, handler_cancellation=True
        )
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        try:
            with _bind(task_dir) as listener:
                await web.SockSite(runner, listener.dup()).start()
            yield
        finally:
            await runner.cleanup()


class _LimitedServer(web.Server):
    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self.connections) > MAX_CONNECTIONS:
            transport.abort()


def _bind(task_dir: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        with Confined(task_dir).directory("secrets") as directory:
            with suppress(FileNotFoundError):
                os.unlink(SOCKET_NAME, dir_fd=directory)
            # A socket's path holds only 107 bytes, which the task's directory may exceed.
            listener.bind(f"/proc/self/fd/{directory}/{SOCKET_NAME}")
            _open_to_all_users(directory)
    except OSError:
        listener.close()
        raise
    return listener


def _open_to_all_users(directory: int) -> None:
    """A running task may have put a link in the socket's place, which must not be followed."""
    descriptor = os.open(SOCKET_NAME, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory)
    try:
        if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            raise OSError(errno.ENOTSOCK, os.strerror(errno.ENOTSOCK), SOCKET_NAME)
        os.chmod(f"/proc/self/fd/{descriptor}", 0o666)  # noqa: PTH101
    finally:
        os.close(descriptor)
