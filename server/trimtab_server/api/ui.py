"""The web page's files."""

import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from trimtab_server.api.access import OPEN
from trimtab_server.api.call import Call
from trimtab_server.api.routes import Routes
from trimtab_server.state.errors import NotFound

routes = Routes()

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
