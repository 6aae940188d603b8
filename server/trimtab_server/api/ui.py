"""The web page: its files, and the two routes that serve it alone and may change with it."""

import asyncio
import hashlib
import heapq
from functools import cache
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from trimtab_server.api.access import ANY_TOKEN, NODE_READ, OPEN, in_namespace
from trimtab_server.api.call import Call
from trimtab_server.api.lookups import find_job
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.allocation import alloc_stub
from trimtab_server.api.views.overview import job_line, move_line, node_bar, task_events
from trimtab_server.state.errors import Forbidden, NotFound
from trimtab_server.state.records.allocation import Allocation

routes = Routes()

NODES_IN_A_TURN = 100
ALLOCATIONS_SHOWN = 25
EVENTS_SHOWN = 30
READ_JOB = in_namespace("read-job")

_DIRECTORY = Path(__file__).parents[1] / "ui"
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{kind} 'none'" for kind in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    # With no Trusted Types policy to be had, the browser refuses to parse any string as markup.
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class _File(NamedTuple):
    body: bytes
    content_type: str
    etag: str


@routes.get("/", OPEN)
@routes.get("/ui", OPEN)
async def front_door(call: Call) -> object:
    _check_enabled(call)
    return web.Response(status=307, headers={"Location": "/ui/"})


@routes.get("/ui/{view:.*}", OPEN)
async def page(call: Call) -> object:
    """Every view is the same document, whose script reads the address."""
    return _serve(call, "index.html")


@routes.get("/ui/static/{name:.+}", OPEN)
async def static_file(call: Call) -> object:
    return _serve(call, call.path["name"])


@routes.get("/v1/ui/overview", ANY_TOKEN)
async def overview(call: Call) -> object:
    """The cluster in one small reply. Work that the caller may not read shows only as used room."""
    state, sees_nodes = call.state, call.may(NODE_READ)
    if not (sees_nodes or call.may(READ_JOB)):
        raise Forbidden("Permission denied")
    call.index = state.index  # the page listens from here, so it hears what changes between turns
    readable = {each.name for each in state.namespaces.values() if call.may(READ_JOB, each.name)}
    jobs = {
        job.key: job_line(state, job)
        for job in state.jobs.values()
        if job.namespace in readable
        and not job.purged
        and not (job.parent and job.status == "dead")
    }
    moves = [move for move in state.moves.values() if move.job in jobs]
    lines = [move_line(state, move) for move in moves]
    phases = {move.source: "leaving" for move in moves} | {move.copy: "arriving" for move in moves}
    nodes = []
    for count, key in enumerate(list(state.nodes) if sees_nodes else (), start=1):
        if node := state.nodes.get(key):
            nodes.append(node_bar(state, node, jobs, phases))
        if count % NODES_IN_A_TURN == 0:
            await asyncio.sleep(0)
    return {
        "Region": call.plane.settings.region,
        "ACL": call.api.config.acl.enabled,
        "Jobs": list(jobs.values()),
        "Moves": lines,
        "Nodes": nodes if sees_nodes else None,
    }


@routes.get("/v1/ui/job/{id:.+}", READ_JOB)
async def job_activity(call: Call) -> object:
    """The first `limit` allocations that have every word of `match`, and the latest events."""
    state, words = call.state, call.text("match").lower().split()
    job = find_job(call)  # older allocations are those of a purged job of the same name
    allocs = [
        each for each in state.allocs_of_job(job.key) if each.create_index >= job.create_index
    ]

    def matches(alloc: Allocation) -> bool:
        text = f"{alloc.id} {state.name_of(alloc)} {state.nodes[alloc.node].name} {alloc.status}"
        return all(word in text.lower() for word in words)

    def live_first(alloc: Allocation) -> tuple[bool, int, str, int, int]:
        return alloc.gone, -alloc.modify_time * alloc.gone, alloc.group, alloc.index, alloc.key

    found = list(filter(matches, allocs)) if words else allocs
    shown = heapq.nsmallest(call.integer("limit") or ALLOCATIONS_SHOWN, found, key=live_first)
    recent = heapq.nlargest(EVENTS_SHOWN, found, key=lambda alloc: alloc.modify_time)
    events = (event for alloc in recent for event in task_events(state, alloc))
    return {
        "Total": len(found),
        "Allocations": [alloc_stub(state, alloc) for alloc in shown],
        "Events": heapq.nlargest(EVENTS_SHOWN, events, key=lambda event: event["Time"]),
    }


def _check_enabled(call: Call) -> None:
    if not call.api.config.ui.enabled:
        raise NotFound("the web page is turned off by ui { enabled = false }")


def _serve(call: Call, name: str) -> web.Response:
    _check_enabled(call)
    if (file := _files().get(name)) is None:
        raise NotFound(f'the web page has no file "{name}"')
    headers = _HEADERS | {"ETag": file.etag}
    if call.request.headers.get("If-None-Match") == file.etag:
        return web.Response(status=304, headers=headers)
    return web.Response(
        body=file.body, content_type=file.content_type, charset="utf-8", headers=headers
    )


@cache
def _files() -> dict[str, _File]:
    """Read once, so a request's path never reaches the disk and an upgrade mixes no versions."""
    files = {}
    for path in _DIRECTORY.rglob("*"):
        if path.suffix in _TYPES:
            body = path.read_bytes()
            etag = f'"{hashlib.sha256(body).hexdigest()[:16]}"'
            files[path.relative_to(_DIRECTORY).as_posix()] = _File(body, _TYPES[path.suffix], etag)
    return files
