"""Rendering in a process of its own.

A template is a program from a user. In a thread it could hold the interpreter's lock or take all of
the agent's memory, and could not be stopped. The process also keeps the template libraries out of
an agent that has nothing to render.
"""

import asyncio
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from trimtab_agent.templates.host import InputSource
from trimtab_agent.templates.messages import (
    LENGTH_BYTES,
    MAX_CPU_SECONDS,
    RenderRequest,
    RenderResult,
    framed,
)
from trimtab_shared.config.client import TemplateConfig

IDLE_SECONDS = 30
_ATTEMPTS = 3  # a process may be killed from outside, through no fault of the template


class Renderer:
    """Renders all of an agent's templates, in a process that starts on demand and ends if idle."""

    def __init__(self, settings: Callable[[], TemplateConfig] = TemplateConfig) -> None:
        self._settings = settings
        self.consul: InputSource | None = None  # where Consul's functions read, if there is one
        self._queue: asyncio.Queue[tuple[RenderRequest, asyncio.Future[RenderResult]]] = (
            asyncio.Queue()
        )
        self._serving: asyncio.Task[None] | None = None
        self._process: Process | None = None

    async def render(self, request: RenderRequest) -> RenderResult:
        result: asyncio.Future[RenderResult] = asyncio.get_running_loop().create_future()
        settings = self._settings()
        denied = settings.function_denylist + settings.function_blacklist
        request = replace(request, denied_functions=denied, has_consul=self.consul is not None)
        self._queue.put_nowait((request, result))
        self._serving = self._serving or asyncio.create_task(self._serve())
        return await result

    async def close(self) -> None:
        if serving := self._serving:
            self._serving = None
            serving.cancel()
            await asyncio.wait([serving])
        await self._end_process()

    async def _serve(self) -> None:
        while True:
            try:
                async with asyncio.timeout(IDLE_SECONDS if self._process else None):
                    request, wanted = await self._queue.get()
            except TimeoutError:
                await self._end_process()
                continue
            if not wanted.cancelled():
                result = await self._render(request)
                if not wanted.cancelled():
                    wanted.set_result(result)

    async def _render(self, request: RenderRequest) -> RenderResult:
        try:
            message = framed(request)
        except UnicodeError:
            return RenderResult(error="the task's environment is not valid UTF-8")
        for _ in range(_ATTEMPTS):
            try:
                return await self._exchange(message)
            except (OSError, asyncio.IncompleteReadError) as error:
                status = await self._end_process()
                cause = str(error) if status is None else f"it ended with status {status}"
            if status == -signal.SIGPROF:
                cause = f"rendering took more than {MAX_CPU_SECONDS}s of processor time"
                return RenderResult(error=cause, used=tuple(request.values))
        return RenderResult(error=f"the render process failed: {cause}", used=tuple(request.values))

    async def _exchange(self, message: bytes) -> RenderResult:
        process = self._process = self._process or await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "trimtab_agent.templates.worker"),
            stdin=PIPE,
            stdout=PIPE,
            # Ctrl-C must reach only the agent. The worker exits when its input is closed.
            start_new_session=True,
        )
        assert process.stdin
        assert process.stdout
        if process.stdin.is_closing():
            raise BrokenPipeError
        process.stdin.write(message)
        length = int.from_bytes(await process.stdout.readexactly(LENGTH_BYTES))
        return msgspec.msgpack.decode(await process.stdout.readexactly(length), type=RenderResult)

    async def _end_process(self) -> int | None:
        if (process := self._process) is None:
            return None
        if process.stdout and not process.stdout.at_eof():  # else it is ending, with its own status
            with suppress(ProcessLookupError):
                process.kill()
        await process.communicate()
        self._process = None
        return process.returncode
