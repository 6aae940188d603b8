"""Writing a container's log entries to the allocation's log files, each of them once.

A bookmark on disk names an entry, and records where the files ended once that entry was written.
Anything beyond those ends was written after the bookmark, so the next agent process skips that many
bytes. This works at whatever point the last agent process was killed.
"""

import os
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trimtab_agent.drivers.docker.log_entries import STREAMS, LogMark
from trimtab_agent.logs.rotation import LogEnd, RotatingLog
from trimtab_shared.model.task import LogConfig

# The bookmark is stored: a mark for each stream, and then a position for each. The first release
# wrote no positions, and both marks. Now the last entry's mark is the only one.
_MARK = struct.Struct("<30sI")
_POSITION = struct.Struct("<QQ")
_MARKS_SIZE = len(STREAMS) * _MARK.size
_BATCH_BYTES = 64 << 10


class LogWriter:
    """Writes one container's log entries. Its files are open from `open` to `close`.

    Its methods block, and only one thread may use it at a time.
    """

    def __init__(
        self, task_dir: Path, container: str, limits: LogConfig, on_drop: Callable[[str], None]
    ) -> None:
        self.bookmark = task_dir / "private" / f"docker-{container}.bookmark"
        self._logs = {
            stream: RotatingLog(task_dir, kind, limits, on_drop) for stream, kind in STREAMS.items()
        }
        self._batches = {stream: bytearray() for stream in STREAMS}
        self._unsaved = 0  # bytes taken since the bookmark was saved
        marks, self._saved_ends = _read_bookmark(self.bookmark)
        self.last = max((mark for mark in marks if mark.stamp), default=None)
        # For each stream, `_copied` is the last entry that the first release copied, and `_written`
        # is the number of bytes after the bookmark that are already in the files.
        self._copied = {mark.stream: mark for mark in marks if mark != self.last}
        self._written: dict[int, int] = {}
        self._opened = False

    def open(self) -> None:
        for log in self._logs.values():
            log.open()
        if self._saved_ends:
            ends, self._saved_ends = self._saved_ends, {}
            self._written = {
                stream: self._logs[stream].bytes_since(ends[stream]) for stream in ends
            }
        elif not (self._opened or self._copied):
            self._save()  # the files may hold the output of earlier runs
        self._opened = True

    def add(self, mark: LogMark, text: bytes) -> None:
        """Take the entry that follows `last`. It reaches its file by the next `flush`."""
        self.last = mark
        if self._copied and self._was_copied(mark):
            return
        if written := self._written.get(mark.stream):
            self._written[mark.stream] = max(written - len(text), 0)
            text = text[written:]
        self._batches[mark.stream] += text
        self._unsaved += len(text)
        if self._unsaved >= _BATCH_BYTES:
            self._save()

    def skip_gap(self) -> None:
        """Call this if the engine has discarded the entries that follow `last`."""
        self._written = {}

    def flush(self) -> None:
        for stream, batch in self._batches.items():
            if batch:
                self._logs[stream].write(bytes(batch))
                batch.clear()

    def close(self) -> None:
        if self._unsaved:
            self._save()
        for log in self._logs.values():
            log.close()

    def _was_copied(self, mark: LogMark) -> bool:
        copied = self._copied.get(mark.stream)
        if copied is None:
            return False
        if copied.stamp and mark <= copied:
            return True
        # The first release could not read this log's stamps, and only counted its entries.
        if not copied.stamp and copied.part:
            self._copied[mark.stream] = copied._replace(part=copied.part - 1)
            return True
        del self._copied[mark.stream]
        return False

    def _save(self) -> None:
        self.flush()
        if any(self._written.values()):
            return  # the files are still ahead of `last`
        self._unsaved, last = 0, self.last
        marks = (last[:2] if last and last.stream == stream else (b"", 0) for stream in STREAMS)
        with suppress(OSError):
            data = b"".join(_MARK.pack(*mark) for mark in marks)
            data += b"".join(_POSITION.pack(*log.end()) for log in self._logs.values())
            descriptor = os.open(self.bookmark, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                os.write(descriptor, data)
            finally:
                os.close(descriptor)


def _read_bookmark(path: Path) -> tuple[list[LogMark], dict[int, LogEnd]]:
    try:
        data = path.read_bytes()
        stored = zip(STREAMS, _MARK.iter_unpack(data[:_MARKS_SIZE]), strict=False)
        marks = [LogMark(stamp.rstrip(b"\0"), part, to) for to, (stamp, part) in stored if part]
        ends = zip(STREAMS, _POSITION.iter_unpack(data[_MARKS_SIZE:]), strict=False)
        return marks, {stream: LogEnd(*end) for stream, end in ends}
    except (OSError, struct.error):
        return [], {}
