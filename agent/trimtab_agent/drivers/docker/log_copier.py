"""Copying a container's output from the engine to the allocation's log files.

The engine keeps the output while the agent is away. Its entries have no numbers, and a stream that
follows them can skip or repeat a file when the engine rotates its own. So every request starts
before the last entry that was copied, and only what comes after that entry is taken. A stream is
followed only while output is slow and in order. Otherwise the log is polled, and each reply is one
consistent piece of it.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import chain, islice

from docker.errors import DockerException
from docker.utils import parse_bytes

from trimtab_agent.core.changes import cancel
from trimtab_agent.drivers.docker.containers import Container
from trimtab_agent.drivers.docker.copier import Copier
from trimtab_agent.drivers.docker.engine import RECONNECT_DELAY, Client, Engine, EngineError, Json
from trimtab_agent.drivers.docker.frames import STDOUT, frames
from trimtab_agent.drivers.docker.log_entries import (
    STREAMS,
    LogEntry,
    LogMark,
    entries,
    with_line_ends,
)

# How many of the newest entries to ask for, in turn, before asking for all of them.
_TAILS = (256, 4096, 65_536)
_ENTRY_OVERHEAD = 70  # bytes that the engine stores with each entry, about
_FAST = 64 << 10  # of the engine's bytes in a second: output that is too fast to follow


class LogCopier(Copier):
    def __init__(
        self, engine: Engine, container: Container, on_drop: Callable[[str], None]
    ) -> None:
        self._engine = engine
        self._id = container.id
        self._tty = container.details["Config"]["Tty"]
        self._retained = _bytes_retained(container.details["HostConfig"]["LogConfig"])
        self._drops_line_ends = container.details["HostConfig"]["LogConfig"].get("Type") == "local"
        super().__init__(container, on_drop)

    async def _keep_copying(self) -> None:
        while True:
            is_last = self._ending.is_set()
            try:
                if await self._catch_up() < _FAST * RECONNECT_DELAY and not is_last:
                    await self._follow_until_ending()
            except EngineError as error:
                if error.status in (404, 501):  # it is gone, or its log driver cannot be read
                    return
                if is_last:
                    self._report(f"The end of its output could not be read: {error}")
            if is_last:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ending.wait(), RECONNECT_DELAY)

    async def _catch_up(self) -> int:
        """Copy all that the engine has now. Returns about how many of its bytes that was."""
        for tail in (*_TAILS, None):
            copied = await self._engine.call_with_retry(partial(self._copy_new, tail=tail))
            if copied is not None:
                return copied
        return await self._engine.call_with_retry(self._copy_after_gap)

    async def _follow_until_ending(self) -> None:
        following = asyncio.create_task(self._engine.call_with_retry(self._follow))
        ending = asyncio.create_task(self._ending.wait())
        try:
            await asyncio.wait([following, ending], return_when=asyncio.FIRST_COMPLETED)
            if following.done():
                following.result()
        finally:
            await cancel(following, ending)

    # The rest runs in threads.

    def _copy_new(self, client: Client, tail: int | None) -> int | None:
        """Copy the new entries among the newest `tail`, and return about how many bytes they had.

        Returns None if the last entry that was copied is not among them.
        """
        with self._reading(client, tail) as (last, reply):
            if last is None:
                copied = self._copy(reply)
                if copied >= self._retained:
                    self._report("Docker may have discarded its first output before it was copied")
                return copied
            if (first := next(reply, None)) is None:
                return 0
            # The reply must start before the last copied entry, or the parts of a long line would
            # be miscounted.
            if tail and first[0].stamp >= last.stamp:
                return None
            return self._copy(reply) if _skip_to(last, chain([first], reply)) else None

    def _copy_after_gap(self, client: Client) -> int:
        with self._reading(client, None) as (last, reply):
            assert last is not None
            later = (entry for entry in reply if entry[0].stamp > last.stamp)
            if (first := next(later, None)) is None:
                return 0
            self._writer.skip_gap()
            self._report(
                "Docker discarded output before it was copied: any lines between "
                f"{last.stamp.decode()} and {first[0].stamp.decode()} are missing"
            )
            return self._copy(chain([first], reply))

    def _follow(self, client: Client) -> None:
        """Copy entries as they come, until output is too fast or out of order.

        In either case the engine may have rotated its log, and skipped or repeated entries.
        """
        client.stream_timeout = None
        with self._reading(client, _TAILS[0], follow=True) as (last, reply):
            if last and not _skip_to(last, islice(reply, _TAILS[0])):
                return
            latest = dict.fromkeys(STREAMS, last.stamp if last else b"")
            second, volume = time.monotonic(), 0
            for mark, text in reply:
                if (now := time.monotonic()) > second + 1:
                    second, volume = now, 0
                volume += len(text) + _ENTRY_OVERHEAD
                # A stamp that does not advance may be a repeated entry, the next part of a long
                # line, or a step of the clock. Only a poll can tell which, so stop following.
                if volume > _FAST or mark.stamp <= latest[mark.stream]:
                    return
                latest[mark.stream] = mark.stamp
                self._writer.add(mark, text)
                self._writer.flush()

    def _copy(self, reply: Iterator[LogEntry]) -> int:
        copied = 0
        for mark, text in reply:
            self._writer.add(mark, text)
            copied += len(text) + _ENTRY_OVERHEAD
        return copied

    @contextmanager
    def _reading(
        self, client: Client, tail: int | None, *, follow: bool = False
    ) -> Iterator[tuple[LogMark | None, Iterator[LogEntry]]]:
        """Request the log, and yield the last copied entry's mark and the entries of the reply.

        If nothing has been copied yet, the mark is None and the whole log is requested.
        """
        with self._writing, closing(self._writer):
            last = self._writer.last
            # The SDK's `logs` does not say which stream a line came from.
            query = {"stdout": 1, "stderr": 1, "timestamps": 1, "follow": int(follow)}
            if tail and last:
                query["tail"] = tail
            path = f"/containers/{self._id}/logs"
            with client.open_stream("GET", path, params=query) as response:
                self._writer.open()
                chunks = response.iter_content(None)
                pieces = ((STDOUT, chunk) for chunk in chunks) if self._tty else frames(chunks)
                reply = entries(pieces)
                yield last, with_line_ends(reply) if self._drops_line_ends else reply


def _skip_to(last: LogMark, reply: Iterator[LogEntry]) -> bool:
    return any(mark == last for mark, _ in reply)


def _bytes_retained(log_config: Json) -> float:
    """Return how many bytes of log the engine keeps at least, or infinity if that is unknown."""
    options = log_config.get("Config") or {}
    try:
        size, files = parse_bytes(options["max-size"]), int(options.get("max-file", 1))
    except (KeyError, ValueError, DockerException):
        return float("inf")
    return 0.9 * size * max(files - 1, 1) if size > 0 else float("inf")
