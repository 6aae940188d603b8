"""Reading the entries of an untrusted archive, and writing them to disk safely."""

import errno
import io
import os
import stat
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Literal

from trimtab_agent.confine import Confined, ForbiddenPath, Owner

CHUNK_BYTES = 256 << 10
_HEADER_BYTES = 1 << 20  # tarfile keeps a header in memory, however long it claims to be

Read = Callable[[int], bytes]


@dataclass(frozen=True)
class Entry:
    path: str
    kind: Literal["file", "directory", "link", "hard link"]
    mode: int = 0o644
    owner: Owner | None = None
    modified: float | None = None
    target: str = ""  # of a link
    read: Read = lambda _: b""  # a file's content; valid until the next entry is read


class _LimitedReader(io.RawIOBase):
    """Raises when more than `budget` bytes are read, which limits the size of a tar header."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self.budget = _HEADER_BYTES

    def read(self, size: int = -1) -> bytes:
        data = self._read(size)
        self.budget -= len(data)
        if self.budget < 0:
            raise tarfile.ReadError("a header is too long")
        return data


def tar_entries(read: Read) -> Iterator[Entry]:
    """Read an uncompressed tar archive in one pass. Devices and FIFOs are left out."""
    try:
        yield from _tar_entries(_LimitedReader(read))
    except RecursionError:  # tarfile recurses for each header that extends the next one
        raise tarfile.ReadError("an entry has too many headers") from None


def _tar_entries(source: _LimitedReader) -> Iterator[Entry]:
    with tarfile.open(fileobj=source, mode="r|") as archive:
        while member := archive.next():
            # tarfile would otherwise keep every member in memory.
            archive.members.clear()  # type: ignore[attr-defined]
            source.budget = _HEADER_BYTES + (member.size if member.isfile() else 0)
            facts = (member.mode, (member.uid, member.gid), member.mtime, member.linkname)
            if member.isdir():
                yield Entry(member.name, "directory", *facts)
            elif member.issym():
                yield Entry(member.name, "link", *facts)
            elif member.islnk():
                yield Entry(member.name, "hard link", *facts)
            elif member.isfile() and (content := archive.extractfile(member)):
                yield Entry(member.name, "file", *facts, content.read)


def put(entry: Entry, files: Confined, on_data: Callable[[int], None]) -> None:
    """Create an entry. `on_data` is told the size of each piece before it is written."""
    if entry.path.startswith("/") or ".." in PurePosixPath(entry.path).parts:
        raise ForbiddenPath(entry.path, "the entry's name leads out of the archive")
    try:
        match entry.kind:
            case "directory":
                files.make_directory(entry.path, entry.mode | stat.S_IRWXU, entry.owner)
            case "link":
                files.make_link(entry.path, entry.target, entry.owner)
            case "file":
                with files.create(entry.path, entry.mode, entry.owner) as file:
                    _copy(entry.read, file, entry.modified, on_data)
            case "hard link":
                with (
                    files.open(entry.target) as original,
                    files.create(entry.path, entry.mode, entry.owner) as file,
                ):
                    _copy(original.read, file, entry.modified, on_data)
    except (OverflowError, ValueError) as error:
        raise OSError(errno.EINVAL, f"the entry is not valid: {error}", entry.path) from error


def _copy(
    read: Read, file: IO[bytes], modified: float | None, on_data: Callable[[int], None]
) -> None:
    while data := read(CHUNK_BYTES):
        on_data(len(data))
        file.write(data)
    if modified is not None:
        file.flush()
        os.utime(file.fileno(), (modified, modified))
