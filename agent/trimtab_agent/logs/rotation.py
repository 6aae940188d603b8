"""Log rotation: a task's stdout or stderr as numbered files, of which the oldest are deleted."""

import logging
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from trimtab_agent.confine import Confined, describe
from trimtab_shared.model.task import LogConfig

log = logging.getLogger(__name__)

LOG_DIRECTORY = "alloc/logs"
# A file ends at the first line break this close to its limit, so that few lines span two files.
_LINE_SLACK_BYTES = 16 << 10


class LogEnd(NamedTuple):
    number: int  # of a file
    offset: int


class RotatingLog:
    """Writes one stream of a task's output, appending to the files of any earlier run or agent.

    `kind` is "stdout" or "stderr".
    """

    def __init__(
        self,
        task_dir: Path,
        kind: str,
        config: LogConfig,
        on_drop: Callable[[str], None] | None = None,
    ) -> None:
        """`on_drop` gets a message whenever output begins to be dropped."""
        self._kind = kind
        self._on_drop = on_drop
        self._files = Confined(task_dir.parent)
        self._prefix = f"{task_dir.name}.{kind}."
        self._config = config
        self._limit = max(config.max_file_size_mb, 1) << 20
        self._file: BinaryIO | None = None
        self._bytes_left = 0
        self._failing = False

    def open(self) -> None:
        """Create the file before there is any output, so that it can already be tailed."""
        self.write(b"")

    def write(self, data: bytes) -> None:
        """Append output. On an error it is dropped, since a full disk must not stop the task."""
        if self._config.disabled:
            return
        try:
            self._write(data)
        except OSError as error:
            self.close()
            if not self._failing:
                log.warning("dropping output in %s: %s", self._files.root, describe(error))
                if self._on_drop:
                    self._on_drop(f"Its {self._kind} cannot be written: {describe(error)}")
            self._failing = True
        else:
            self._failing = self._failing and not data

    def end(self) -> LogEnd:
        """Return the position at which the log now ends. Raises `OSError`."""
        return LogEnd(*max(log_sizes(self._files, self._prefix).items(), default=(0, 0)))

    def bytes_since(self, position: LogEnd) -> int:
        """Return how many bytes were written after `position`, or 0 if that is unknown."""
        with suppress(OSError):
            sizes = log_sizes(self._files, self._prefix)
            later = sum(size for number, size in sizes.items() if number > position.number)
            return later + max(sizes.get(position.number, 0) - position.offset, 0)
        return 0

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _write(self, data: bytes) -> None:
        file = self._file or self._open(fresh=False)
        while data:
            if self._bytes_left <= 0:
                file = self._open(fresh=True)
            line_end = (
                data.find(b"\n", max(self._bytes_left - _LINE_SLACK_BYTES, 0), self._bytes_left) + 1
            )
            written = file.write(data[: line_end or self._bytes_left])
            self._bytes_left = 0 if line_end and written == line_end else self._bytes_left - written
            data = data[written:]

    def _open(self, *, fresh: bool) -> BinaryIO:
        self.close()
        self._files.make_directory(LOG_DIRECTORY)
        sizes = log_sizes(self._files, self._prefix)
        number = max(sizes, default=-1) + 1 if fresh else max(sizes, default=0)
        for old in sizes:
            if old <= number - max(self._config.max_files, 1):
                self._files.remove(f"{LOG_DIRECTORY}/{self._prefix}{old}")
        self._file = self._files.append(f"{LOG_DIRECTORY}/{self._prefix}{number}")
        self._bytes_left = self._limit - sizes.get(number, 0)
        return self._file


def log_sizes(files: Confined, prefix: str) -> dict[int, int]:
    """The size of each file of one log, by its number, oldest first."""
    sizes = {}
    with suppress(FileNotFoundError):
        for name, status in files.entries(LOG_DIRECTORY).items():
            number = name.removeprefix(prefix)
            ours = number.isascii() and number.isdigit() and name == f"{prefix}{int(number)}"
            if ours and stat.S_ISREG(status.st_mode):
                sizes[int(number)] = status.st_size
    return dict(sorted(sizes.items()))
