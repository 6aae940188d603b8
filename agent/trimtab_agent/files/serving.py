"""Answers to `alloc logs` and `alloc fs`."""

import asyncio
import codecs
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from trimtab_agent.confine import Confined, Names, describe
from trimtab_agent.logs.rotation import LOG_DIRECTORY, log_sizes
from trimtab_shared.link.requests import (
    FileChunk,
    FileInfo,
    ListFiles,
    ReadFile,
    ReadLogs,
    StatFile,
)
from trimtab_shared.link.streams import Stream, StreamError

CHUNK_BYTES = 64 << 10
POLL_SECONDS = 0.1


async def serve(
    request: ReadLogs | ReadFile | ListFiles | StatFile,
    alloc_dir: Path,
    stream: Stream,
    task_ended: Callable[[str], bool],
) -> None:
    """Answer one request, or raise `StreamError`.

    `task_ended` returns whether a task will write no more logs. Following its logs ends then.
    """
    files = Confined(alloc_dir, _is_private)
    try:
        match request:
            case ReadLogs():
                await _send_logs(request, files, stream, task_ended)
            case ReadFile():
                await _send_file(request, files, stream)
            case ListFiles():
                await stream.write(await asyncio.to_thread(_list, files, request.path))
            case StatFile():
                await stream.write(await asyncio.to_thread(_stat, files, request.path))
    except FileNotFoundError as error:
        raise StreamError(404, _printable(describe(error))) from error
    except PermissionError as error:
        raise StreamError(403, _printable(describe(error))) from error
    except OSError as error:
        raise StreamError(400, _printable(describe(error))) from error


def _is_private(names: Names) -> bool:
    return len(names) > 1 and names[0] != "alloc" and names[1] in ("secrets", "private")


def _printable(name: str) -> str:
    """Replace the bytes of a file name that are not UTF-8, since the link carries only UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def _info(name: str, status: os.stat_result, content_type: str = "") -> FileInfo:
    return FileInfo(
        name=_printable(name),
        is_dir=stat.S_ISDIR(status.st_mode),
        size=status.st_size,
        mode=stat.filemode(status.st_mode),
        modified=status.st_mtime_ns,
        content_type=content_type,
    )


def _list(files: Confined, path: str) -> list[FileInfo]:
    return [_info(name, status) for name, status in files.entries(path).items()]


def _stat(files: Confined, path: str) -> FileInfo:
    status = files.stat(path)
    content_type = ""
    if stat.S_ISREG(status.st_mode):
        with files.open(path) as file:
            content_type = _content_type(file.read(512))
    return _info(PurePosixPath(path).name or "/", status, content_type)


def _content_type(start: bytes) -> str:
    """Classify a file as plain text or binary, never as a type that a browser would execute."""
    with suppress(UnicodeDecodeError):
        if "\0" not in codecs.getincrementaldecoder("utf-8")().decode(start):
            return "text/plain; charset=utf-8"
    return "application/octet-stream"


async def _send_rest(file: BinaryIO, name: str, stream: Stream, limit: int) -> int:
    """Send up to `limit` bytes from the file's position, and return how many were sent."""
    sent = 0
    while sent < limit:
        data = await asyncio.to_thread(file.read, min(CHUNK_BYTES, limit - sent))
        if not data:
            break
        sent += len(data)
        await stream.write(FileChunk(name, file.tell(), data))
    return sent


def _unread(file: BinaryIO) -> int:
    """Return the number of unread bytes. A truncated file is rewound to its start."""
    size = os.fstat(file.fileno()).st_size
    if size < file.tell():
        file.seek(0)
    return size - file.tell()


async def _send_file(request: ReadFile, files: Confined, stream: Stream) -> None:
    file = files.open(request.path)
    try:
        size = os.fstat(file.fileno()).st_size
        offset = min(max(request.offset, 0), size)
        file.seek(size - offset if request.from_end else offset)
        await stream.write(FileChunk(request.path, file.tell(), b""))
        left = request.limit if request.limit > 0 else 1 << 63
        while True:
            left -= await _send_rest(file, request.path, stream, min(left, _unread(file)))
            if not request.follow or not left:
                return
            await asyncio.sleep(POLL_SECONDS)
            if _unread(file):
                continue
            try:
                if not os.path.samestat(files.stat(request.path), os.fstat(file.fileno())):
                    file.close()  # it was replaced, for example by a template
                    file = files.open(request.path)
            except FileNotFoundError:
                return
    finally:
        file.close()


def _log_start(request: ReadLogs, sizes: dict[int, int]) -> tuple[int, int]:
    """The number of the file in which to start, and the position in it."""
    if not sizes:
        return 0, 0
    newest = max(sizes)
    offset = max(request.offset, 0)
    if request.from_end:
        if not offset:
            return newest, 0  # what `nomad alloc logs -f` asks, and it expects the newest file
        offset = max(sum(sizes.values()) - offset, 0)
    for number, size in sizes.items():
        if offset < size:
            return number, offset
        offset -= size
    return newest, sizes[newest]


async def _send_logs(
    request: ReadLogs, files: Confined, stream: Stream, task_ended: Callable[[str], bool]
) -> None:
    prefix = f"{request.task}.{request.kind}."
    sizes = await asyncio.to_thread(log_sizes, files, prefix)
    number, position = _log_start(request, sizes)
    await stream.write(FileChunk(f"{LOG_DIRECTORY}/{prefix}{number}", position, b""))
    while True:
        # Check for the task's end before listing the files, so that the listing has all its output.
        # Likewise, a file is complete once the listing shows a later one.
        last_pass = not request.follow or task_ended(request.task)
        sizes = await asyncio.to_thread(log_sizes, files, prefix)
        for later in (n for n in sizes if n >= number):
            if later > number:
                number, position = later, 0
            name = f"{LOG_DIRECTORY}/{prefix}{number}"
            with suppress(FileNotFoundError), files.open(name) as file:  # rotated away meanwhile
                file.seek(position)
                await _send_rest(file, name, stream, _unread(file))
                position = file.tell()
        if last_pass:
            return
        await asyncio.sleep(POLL_SECONDS)
