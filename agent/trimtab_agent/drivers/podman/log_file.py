"""Copying a container's output from Podman's log file to the allocation's log files.

The API is of no use for this: Podman 4 stamps entries to the second, and cannot rotate its file.
So the agent reads the file, and frees the disk space of what it has copied.
"""

import asyncio
import mmap
import os
import re
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from trimtab_agent.drivers.docker.containers import Container
from trimtab_agent.drivers.docker.copier import Copier
from trimtab_agent.drivers.docker.frames import STDERR, STDOUT
from trimtab_agent.drivers.docker.log_entries import LogMark

# The time, the stream, whether the line is full or partial, and the text.
_ENTRY = re.compile(rb"\S+ (stdout|stderr) ([FP]) (.*\n)")
_POLL_SECONDS = 0.25
_BATCH_BYTES = 1 << 20
KEPT_BYTES = 16 << 20  # a file of up to twice this stays whole, for `podman logs`


class LogFileCopier(Copier):
    """An entry's mark has the offset of its end as the stamp, and the file's inode as the part."""

    def __init__(self, container: Container, on_drop: Callable[[str], None]) -> None:
        self._path = Path(container.details["LogPath"])
        self._freed = 0
        super().__init__(container, on_drop)

    async def close(self) -> None:
        await super().close()
        await asyncio.to_thread(self._writing.acquire)
        self._writing.release()

    async def _keep_copying(self) -> None:
        while True:
            is_last = self._ending.is_set()
            try:
                while self._has_more() and await asyncio.to_thread(self._copy_batch):
                    pass
            except OSError as error:
                if is_last:
                    self._report(f"Podman's log of its output could not be read: {error}")
            if is_last:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ending.wait(), _POLL_SECONDS)

    def _has_more(self) -> bool:
        status = self._path.stat()
        return status.st_size > self._offset_in(status)

    def _offset_in(self, status: os.stat_result) -> int:
        """How much of the file has been copied. Podman replaces it at `log_size_max`, if set."""
        last = self._writer.last
        if last and last.part == _part(status) and int(last.stamp) <= status.st_size:
            return int(last.stamp)
        return 0

    def _copy_batch(self) -> bool:
        """Copy some whole entries, and return whether there were any. It blocks."""
        with self._writing, self._path.open("r+b") as file:
            status = os.fstat(file.fileno())
            start = self._offset_in(status)
            # If the bookmark was lost, the file may begin with a hole.
            offset = file.seek(start, os.SEEK_DATA)
            lines = [line for line in file.readlines(_BATCH_BYTES) if line.endswith(b"\n")]
            if lines and self._writer.last and not start:
                self._report("Podman cut its log at log_size_max: some output may be missing")
                self._writer.skip_gap()
                self._freed = 0
            with closing(self._writer):
                self._writer.open()
                for line in lines:
                    offset += len(line)
                    stream, text = _parse(line)
                    self._writer.add(LogMark(b"%d" % offset, _part(status), stream), text)
            self._free(file, offset)
            return bool(lines)

    def _free(self, file: BinaryIO, copied: int) -> None:
        """Punch a hole in the file. Podman's offset in it stays valid, as it would not if cut."""
        end = (copied // KEPT_BYTES - 1) * KEPT_BYTES
        if end > self._freed:
            start, self._freed = self._freed, end
            with suppress(OSError), mmap.mmap(file.fileno(), end - start, offset=start) as mapped:
                mapped.madvise(mmap.MADV_REMOVE)


def _part(status: os.stat_result) -> int:
    return status.st_ino % (2**32 - 1) + 1  # a bookmark has 32 bits for it, and 0 means none


def _parse(line: bytes) -> tuple[int, bytes]:
    """A line that is no entry, as after a full disk, is passed on as it is."""
    if not (entry := _ENTRY.match(line)):
        return STDERR, line
    stream = STDOUT if entry[1] == b"stdout" else STDERR
    return stream, entry[3] if entry[2] == b"F" else entry[3][:-1]
