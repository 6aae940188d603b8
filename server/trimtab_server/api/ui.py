"""The web page: its files, and the two routes that serve it alone and may change with it."""

import hashlib
import heapq
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from trimtab_server.api.access import ANY_TOKEN, NODE_READ, OPEN, in_namespace
from trimtab_server.api.call import Call
from trimtab_server.api.lists import encoded, shared
from trimtab_server.api.lookups import find_job
from trimtab_server.api.routes import Routes
from trimtab_server.api.turns import Smallest
from trimtab_server.api.views.allocation import alloc_stub
from trimtab_server.api.views.overview import job_line, move_line, node_bar, task_events
from trimtab_server.state.errors import Forbidden, NotFound
from trimtab_server.state.records.allocation import Allocation

routes = Routes()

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
async def redirect_to_page(call: Call) -> object:
    _check_enabled(call)
    return web.Response(status=307, headers={"Location": "/ui/"})


@routes.get("/ui/{view:.*}", OPEN)
async def page(call: Call) -> object:
    """Serves the same document for every view; its script reads the URL."""
    return _serve(call, "index.html")


@routes.get("/ui/static/{name:.+}", OPEN)
async def static_file(call: Call) -> object:
    return _serve(call, call.path["name"])


@routes.get("/v1/ui/overview", ANY_TOKEN)
async def overview(call: Call) -> object:
    """The cluster in one small reply. Jobs that the caller may not read show only as usage."""
    if not (call.may(NODE_READ) or call.may(READ_JOB)):
        raise Forbidden("Permission denied")
    # The page subscribes to events from the current index, so it sees changes made meanwhile.
    return await shared(call, partial(_overview, call))


async def _overview(call: Call) -> object:
    state, sees_nodes = call.state, call.may(NODE_READ)
    readable = {each.name for each in state.namespaces.values() if call.may(READ_JOB, each.name)}
    jobs = {
        job.key: encoded(job_line(state, job))
        async for job in call.each(state.jobs.values())
        if job.namespace in readable
        and not job.purged
        and not (job.parent and job.status == "dead")
    }
    lines, phases = [], dict[int, str]()
    async for move in call.each(state.moves.values()):
        # A node may be purged with its allocations, and the move ends only when its job is next
        # scheduled.
        if move.job in jobs and move.source in state.allocs and move.replacement in state.allocs:
            lines.append(move_line(state, move))
            phases.setdefault(move.source, "leaving")
            phases[move.replacement] = "arriving"
    nodes = [
        encoded(node_bar(state, node, jobs, phases))
        async for node in call.each(state.nodes.values() if sees_nodes else ())
    ]
    return {
        "Region": call.plane.settings.region,
        "ACL": bool(call.api.config.acl.enabled),
        "Jobs": list(jobs.values()),
        "Moves": lines,
        "Nodes": nodes if sees_nodes else None,
    }


@routes.get("/v1/ui/job/{id:.+}", READ_JOB)
async def job_activity(call: Call) -> object:
    """The first `limit` allocations that have every word of `match`, and the latest events."""
    state, words = call.state, call.text("match").lower().split()
    job = find_job(call)  # older allocations are those of a purged job of the same name

    def matches(alloc: Allocation) -> bool:
        text = f"{alloc.id} {state.name_of(alloc)} {state.nodes[alloc.node].name} {alloc.status}"
        return all(word in text.lower() for word in words)

    def live_first(alloc: Allocation) -> tuple[bool, int, str, int, int]:
        return alloc.gone, -alloc.modify_time * alloc.gone, alloc.group, alloc.index, alloc.key

    shown = Smallest(call.integer("limit") or ALLOCATIONS_SHOWN, live_first)
    recent = Smallest[Allocation](EVENTS_SHOWN, lambda alloc: -alloc.modify_time)
    async for alloc in call.each(state.allocs_of_job(job.key), matches if words else None):
        if alloc.create_index >= job.create_index:
            shown.add(alloc)
            recent.add(alloc)
    stubs = [encoded(alloc_stub(state, alloc)) async for alloc in call.each(shown.result())]
    events = [
        event async for each in call.each(recent.result()) for event in task_events(state, each)
    ]
    return {
        "Total": shown.added,
        "Allocations": stubs,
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
    """Returns the page's files by name.

    They are read once, so a request's path never reaches the disk, and an upgrade mixes no
    versions.
    """
    files = {}
    for path in _DIRECTORY.rglob("*"):
        if path.suffix in _TYPES:
            body = path.read_bytes()
            etag = f'"{hashlib.sha256(body).hexdigest()[:16]}"'
            files[path.relative_to(_DIRECTORY).as_posix()] = _File(body, _TYPES[path.suffix], etag)
    return files
