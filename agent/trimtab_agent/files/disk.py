"""Moving an ephemeral disk (`alloc/data` and each task's `local`) to a replacement allocation."""

import asyncio
import concurrent.futures
import errno
import hashlib
import os
import stat
import tarfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path

from trimtab_agent.confine import Confined, describe
from trimtab_agent.files.entries import CHUNK_BYTES, put, tar_entries
from trimtab_agent.files.threads import Checkpoint, in_thread
from trimtab_shared.link.streams import Stream, StreamError

_STAGING = ".incoming"
_CHECKSUM = ".sha256"  # the last member of an archive


async def export_disk(alloc_dir: Path | None, stream: Stream) -> None:
    """Send an ended allocation's disk as the pieces of a tar archive, or raise `StreamError`.

    If `alloc_dir` is None, the disk was never used, and an empty one is sent.
    """
    try:
        with closing(_coalesced(_archive(Confined(alloc_dir) if alloc_dir else None))) as pieces:
            while piece := await in_thread(lambda _: next(pieces, b"")):
                await stream.write(piece)
    except OSError as error:
        status = 404 if isinstance(error, FileNotFoundError) else 502
        raise StreamError(status, f"cannot read the disk: {describe(error)!a}") from error


async def import_disk(alloc_dir: Path, stream: Stream) -> None:
    """Receive what `export_disk` sends, into directories that already exist.

    Nothing reaches them unless all of it is verified. Raises `StreamError` or `OSError`.
    """
    files = Confined(alloc_dir)
    loop = asyncio.get_running_loop()

    def receive(checkpoint: Checkpoint) -> None:
        source = _StreamReader(stream, loop, checkpoint)
        files.remove(_STAGING)
        files.make_directory(_STAGING, 0o700)
        staged = Confined(alloc_dir / _STAGING)
        try:
            for entry in tar_entries(source.read):
                checkpoint()
                put(entry, staged, lambda _: checkpoint())
            while source.read(CHUNK_BYTES):
                pass  # read to the end, where an error on the sender's side is raised
            _verify(staged, checkpoint)
            _move_disk(staged, files)
        except tarfile.TarError as error:
            raise StreamError(502, f"the disk arrived damaged: {error}") from error
        finally:
            files.remove(_STAGING)

    await in_thread(receive)


async def take_over_disk(old_alloc_dir: Path, alloc_dir: Path) -> None:
    """Move the disk of an ended allocation on this node into directories that already exist.

    Raises `OSError`. If it was interrupted, calling it again moves the rest.
    """
    await in_thread(lambda _: _move_disk(Confined(old_alloc_dir), Confined(alloc_dir)))


def _disk(files: Confined) -> dict[str, os.stat_result]:
    """Return the disk's directories, except any that a task has replaced with a symbolic link."""
    found = {}
    for name in files.entries("."):
        path = "alloc/data" if name == "alloc" else f"{name}/local"
        with suppress(FileNotFoundError, NotADirectoryError):
            if stat.S_ISDIR((status := files.stat(path, follow=False)).st_mode):
                found[path] = status
    return found


def _move_disk(old: Confined, new: Confined) -> None:
    wanted = _disk(new)
    for path, status in _disk(old).items():
        if path not in wanted:
            continue  # the task is no longer in the group
        with old.directory(path) as source, new.directory(path) as destination:
            for name in old.entries(path):
                new.remove(f"{path}/{name}")
                os.rename(name, name, src_dir_fd=source, dst_dir_fd=destination)
            os.fchown(destination, status.st_uid, status.st_gid)
            os.fchmod(destination, stat.S_IMODE(status.st_mode))
            os.fsync(destination)
            os.fsync(source)


def _archive(files: Confined | None) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for header, content in _members(files, digest.update) if files else ():
        yield header.tobuf()
        yield from content
        yield bytes(-header.size % tarfile.BLOCKSIZE)
    last = tarfile.TarInfo(_CHECKSUM)
    last.size = digest.digest_size
    yield last.tobuf() + digest.digest().ljust(tarfile.BLOCKSIZE, b"\0")
    yield bytes(2 * tarfile.BLOCKSIZE)


def _verify(staged: Confined, checkpoint: Checkpoint) -> None:
    """Sync what has arrived, read it back, and compare it with what the sender read."""
    digest = hashlib.sha256()
    for header, content in _members(staged, digest.update):
        checkpoint()
        if header.isdir():
            with staged.directory(header.name) as directory:
                os.fsync(directory)
        elif header.isfile():
            with staged.open(header.name) as file:
                os.fsync(file.fileno())
        for _ in content:
            checkpoint()
    # An agent of an older release sends no checksum.
    if _CHECKSUM in staged.entries(".") and staged.read(_CHECKSUM, 64) != digest.digest():
        raise StreamError(502, "the disk arrived damaged: its checksum is wrong")


def _members(
    files: Confined, hash: Callable[[bytes], None]
) -> Iterator[tuple[tarfile.TarInfo, Iterator[bytes]]]:
    """Yield a tar header and the content for each entry of the disk.

    Names, kinds and contents are also passed to `hash`.
    """
    for directory, top in _disk(files).items():
        for path, status in chain([(directory, top)], files.tree(directory)):
            header = tarfile.TarInfo(path)
            header.mode = stat.S_IMODE(status.st_mode)
            header.uid, header.gid, header.mtime = status.st_uid, status.st_gid, status.st_mtime
            if stat.S_ISDIR(status.st_mode):
                header.type = tarfile.DIRTYPE
            elif stat.S_ISLNK(status.st_mode):
                header.type, header.linkname = tarfile.SYMTYPE, files.read_link(path)
            elif stat.S_ISREG(status.st_mode):
                header.size = status.st_size
            else:
                continue
            hash(header.type + os.fsencode(f"{path}\0{header.linkname}\0{header.size}\0"))
            yield header, _content(files, path, header.size, hash)


def _content(
    files: Confined, path: str, size: int, hash: Callable[[bytes], None]
) -> Iterator[bytes]:
    if size:
        with files.open(path) as file:
            while size:
                if not (data := file.read(min(size, CHUNK_BYTES))):
                    raise OSError(errno.EIO, "the file shrank while it was read", path)
                size -= len(data)
                hash(data)
                yield data


def _coalesced(pieces: Iterator[bytes]) -> Generator[bytes]:
    """Join pieces into larger ones, so that small files do not take a message each."""
    gathered = bytearray()
    for piece in pieces:
        gathered += piece
        if len(gathered) >= CHUNK_BYTES:
            yield bytes(gathered)
            gathered.clear()
    yield bytes(gathered)


class _StreamReader:
    """A blocking reader of a stream's bytes, for use in a worker thread."""

    def __init__(
        self, stream: Stream, loop: asyncio.AbstractEventLoop, checkpoint: Checkpoint
    ) -> None:
        self._stream = stream
        self._loop = loop
        self._checkpoint = checkpoint
        self._unread = memoryview(b"")

    def read(self, size: int) -> bytes:
        if not self._unread:
            piece = asyncio.run_coroutine_threadsafe(self._stream.read(bytes), self._loop)
            try:
                while not concurrent.futures.wait([piece], timeout=0.1).done:
                    self._checkpoint()
                self._unread = memoryview(piece.result() or b"")
            finally:
                piece.cancel()
        data, self._unread = self._unread[:size], self._unread[size:]
        return bytes(data)
