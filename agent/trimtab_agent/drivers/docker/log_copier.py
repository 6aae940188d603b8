"""Copying a container's output from the engine to the allocation's log files.

The engine keeps the output while the agent is away. A bookmark on disk says how much of it has
been copied, so that an agent's restart neither loses nor repeats a line.
"""

import asyncio
import os
import re
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from trimtab_agent.core.changes import cancel
from trimtab_agent.drivers.docker.containers import Container
from trimtab_agent.drivers.docker.engine import RECONNECT_DELAY, Client, Engine, EngineError
from trimtab_agent.drivers.docker.frames import STDERR, STDOUT, frames
from trimtab_agent.logs.rotation import RotatingLog

_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z) ")
_MARK = struct.Struct("<30sI")
_STREAMS = {STDOUT: "stdout", STDERR: "stderr"}
# Seconds. Each stream gets its own timestamps, so the engine's log is not quite in order.
_OVERLAP = 2
_CATCH_UP = 10  # seconds for a follower to reach the end, once its container has exited


class _Mark(NamedTuple):
    """A place in one stream. The parts of a long line have the same stamp."""

    stamp: bytes = b""
    part: int = 0

    def next(self, stamp: bytes) -> "_Mark":
        return _Mark(stamp, self.part + 1 if stamp == self.stamp else 1)


class LogCopier:
    def __init__(self, engine: Engine, container: Container) -> None:
        self._engine = engine
        self._id = container.id
        self._tty = container.details["Config"]["Tty"]
        self._task_dir = Path(container.label.task_dir)
        self._limits = container.label.logs
        self._bookmark = self._task_dir / "private" / f"docker-{self._id}.bookmark"
        self._marks = _read_bookmark(self._bookmark)
        self._writing = threading.Lock()  # an aborted thread may still be writing for a moment
        self._ending = asyncio.Event()
        self._following = asyncio.create_task(self._follow())

    async def finish(self) -> None:
        """Copy the rest, now that the container has exited."""
        self._ending.set()
        await asyncio.wait([self._following], timeout=_CATCH_UP)
        await self.close()
        with suppress(EngineError):  # A follower's stream may end before the last lines.
            await self._engine.call_with_retry(lambda client: self._copy(client, follow=False))

    async def forget(self) -> None:
        await self.close()
        with suppress(OSError):
            self._bookmark.unlink()

    async def close(self) -> None:
        await cancel(self._following)

    async def _follow(self) -> None:
        while not self._ending.is_set():
            try:
                await self._engine.call_with_retry(lambda client: self._copy(client, follow=True))
            except EngineError as error:
                if error.status in (404, 501):  # it is gone, or its log driver cannot be read
                    return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ending.wait(), RECONNECT_DELAY)

    def _copy(self, client: Client, *, follow: bool) -> None:
        # The SDK's `logs` does not say which stream a line came from.
        query = {"stdout": 1, "stderr": 1, "timestamps": 1, "follow": int(follow)}
        if latest := max(self._marks.values()).stamp:
            query["since"] = int(datetime.fromisoformat(latest.decode()).timestamp()) - _OVERLAP
        if follow:
            client.stream_timeout = None
        with client.open_stream("GET", f"/containers/{self._id}/logs", params=query) as response:
            chunks = response.iter_content(None)
            pieces = ((STDOUT, chunk) for chunk in chunks) if self._tty else frames(chunks)
            with self._writing:
                self._write(pieces)

    def _write(self, pieces: Iterable[tuple[int, bytes]]) -> None:
        with ExitStack() as stack:
            logs = {
                stream: RotatingLog(self._task_dir, kind, self._limits)
                for stream, kind in _STREAMS.items()
            }
            for one in logs.values():
                stack.enter_context(closing(one)).open()
            bookmark = None
            with suppress(OSError):
                bookmark = os.open(self._bookmark, os.O_WRONLY | os.O_CREAT, 0o600)
                stack.callback(os.close, bookmark)
            for stream, mark, text in _unseen(pieces, dict(self._marks)):
                logs[stream].write(text)
                self._marks[stream] = mark
                if bookmark is not None:
                    with suppress(OSError):
                        os.pwrite(bookmark, _MARK.pack(*mark), (stream - STDOUT) * _MARK.size)


def _unseen(
    pieces: Iterable[tuple[int, bytes]], copied: dict[int, _Mark]
) -> Iterator[tuple[int, _Mark, bytes]]:
    """Each piece that lies beyond what was `copied`, without its stamp."""
    reached = dict.fromkeys(_STREAMS, _Mark())
    for stream, piece in pieces:
        if stream not in reached:
            continue
        stamp, text = reached[stream].stamp, piece
        if found := _STAMP.match(piece):
            stamp, text = found[1], piece[found.end() :]
        mark = reached[stream] = reached[stream].next(stamp)
        if stream not in copied or mark > copied[stream]:
            copied.pop(stream, None)  # from here on all is new, even if the clock steps back
            yield stream, mark, text


def _read_bookmark(path: Path) -> dict[int, _Mark]:
    marks = dict.fromkeys(_STREAMS, _Mark())
    with suppress(OSError, struct.error):
        for stream, (stamp, part) in enumerate(_MARK.iter_unpack(path.read_bytes()), STDOUT):
            if stream in marks and _STAMP.match(stamp + b" "):
                marks[stream] = _Mark(stamp, part)
    return marks
