"""An allocation's logs and files. They flow from its agent no faster than the caller reads."""

import asyncio

from aiohttp import web

from trimtab_server.api.access import in_its_namespace
from trimtab_server.api.call import Call, encode
from trimtab_server.api.client import find_task
from trimtab_server.api.lookups import find_alloc
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.base import timestamp
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.allocation import Allocation
from trimtab_shared.link.requests import (
    FileChunk,
    FileInfo,
    ListFiles,
    ReadFile,
    ReadLogs,
    StatFile,
)
from trimtab_shared.link.streams import Stream

routes = Routes()

KEEP_ALIVE_SECONDS = 1
_READ_FS = in_its_namespace("read-fs")
_NOTHING = FileChunk("", 0, b"")


@routes.get("/v1/client/fs/logs/{id}", in_its_namespace("read-logs", "read-fs"))
async def logs(call: Call) -> object:
    alloc = find_alloc(call)
    task = find_task(call, alloc, call.text("task"))
    if call.text("type") not in ("stdout", "stderr"):
        raise Refused(f'type must be stdout or stderr, not "{call.text("type")}"')
    request = ReadLogs(
        alloc.id,
        task.name,
        "stdout" if call.text("type") == "stdout" else "stderr",
        follow=call.flag("follow"),
        from_end=_from_end(call),
        offset=call.integer("offset") or 0,
    )
    return await _relay(call, alloc, request, framed=not call.flag("plain"))


@routes.get("/v1/client/fs/ls/{id}", _READ_FS)
async def list_files(call: Call) -> object:
    alloc = find_alloc(call)
    request = ListFiles(alloc.id, call.text("path") or "/")
    files = await call.plane.sessions.streams(alloc.node).ask(request, list[FileInfo])
    return [_file_json(file) for file in files]


@routes.get("/v1/client/fs/stat/{id}", _READ_FS)
async def stat(call: Call) -> object:
    alloc = find_alloc(call)
    request = StatFile(alloc.id, _path(call))
    return _file_json(await call.plane.sessions.streams(alloc.node).ask(request, FileInfo))


@routes.get("/v1/client/fs/cat/{id}", _READ_FS)
async def cat(call: Call) -> object:
    alloc = find_alloc(call)
    return await _relay(call, alloc, ReadFile(alloc.id, _path(call)), framed=False)


@routes.get("/v1/client/fs/readat/{id}", _READ_FS)
async def read_at(call: Call) -> object:
    alloc = find_alloc(call)
    offset, limit = call.integer("offset") or 0, call.integer("limit", least=-1) or -1
    request = ReadFile(alloc.id, _path(call), offset=offset, limit=limit)
    return await _relay(call, alloc, request, framed=False)


@routes.get("/v1/client/fs/stream/{id}", _READ_FS)
async def stream_file(call: Call) -> object:
    alloc = find_alloc(call)
    request = ReadFile(
        alloc.id,
        _path(call),
        follow=call.flag("follow", default=True),
        from_end=_from_end(call),
        offset=call.integer("offset") or 0,
    )
    return await _relay(call, alloc, request, framed=True)


async def _relay(
    call: Call, alloc: Allocation, request: ReadLogs | ReadFile, *, framed: bool
) -> web.StreamResponse:
    # Never a type that a browser would run: a task chooses what its files hold.
    plain = {} if framed else {"Content-Type": "text/plain; charset=utf-8"}
    response = web.StreamResponse(headers=call.headers() | plain)
    with call.plane.sessions.streams(alloc.node).open(request) as stream:
        # Read first, so that a refusal can set the HTTP status.
        chunk = await stream.read(FileChunk)
        await response.prepare(call.request)
        while chunk is not None:
            await response.write(_frame(chunk) if framed else chunk.data)
            chunk = await (_next_or_nothing(stream) if framed else stream.read(FileChunk))
    return response


async def _next_or_nothing(stream: Stream) -> FileChunk | None:
    try:
        async with asyncio.timeout(KEEP_ALIVE_SECONDS):
            return await stream.read(FileChunk)
    except TimeoutError:
        return _NOTHING


def _frame(chunk: FileChunk) -> bytes:
    if not chunk.data:
        return b"{}"
    return encode({"Data": chunk.data, "File": chunk.file, "Offset": chunk.offset})


def _path(call: Call) -> str:
    if not call.text("path"):
        raise Refused("name a file with path")
    return call.text("path")


def _from_end(call: Call) -> bool:
    origin = call.text("origin") or "start"
    if origin not in ("start", "end"):
        raise Refused(f'origin must be start or end, not "{origin}"')
    return origin == "end"


def _file_json(file: FileInfo) -> object:
    return {
        "Name": file.name,
        "IsDir": file.is_dir,
        "Size": file.size,
        "FileMode": file.mode,
        "ModTime": timestamp(file.modified),
        "ContentType": file.content_type,
    }
