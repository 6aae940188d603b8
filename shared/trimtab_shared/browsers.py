"""Keeps web pages from using a visitor's browser to reach a port."""

from collections.abc import Callable
from functools import lru_cache
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from trimtab_shared.config.exposure import authenticates, is_loopback
from trimtab_shared.config.root import Config, Listener


def refusing_foreign_pages(config: Callable[[], Config], listener: Listener) -> Middleware:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        if origin is not None and not _is_own_origin(origin, host or "", config()):
            raise web.HTTPForbidden(text="Permission denied: the request is from a foreign Origin")
        if host is not None and not _is_own_host(host, config(), listener):
            raise web.HTTPForbidden(
                text="Permission denied: the request names a foreign Host. Use localhost or "
                "127.0.0.1, or turn ACLs on."
            )
        return await handler(request)

    return guard


def _is_own_origin(origin: str, host: str, config: Config) -> bool:
    """Whether `origin` is this port's own, or the one that the config allows for CORS.

    The scheme is not compared, since a proxy in front may terminate TLS.
    """
    headers = {name.lower(): value for name, value in config.http_api_response_headers.items()}
    if origin == headers.get("access-control-allow-origin"):
        return True
    return bool(host) and origin.lower().partition("://")[2] == host.lower()


def _is_own_host(host: str, config: Config, listener: Listener) -> bool:
    """Whether the Host header is acceptable. On a port that authenticates, any host is.

    This stops DNS rebinding, in which a page passes the Origin check but sends its own Host.
    """
    if authenticates(config, listener) or config.allow_unauthenticated:
        return True
    name, is_local = _name_in(host)
    return is_local or (bool(name) and name == _name_in(config.advertised(listener))[0])


@lru_cache(maxsize=16)
def _name_in(host: str) -> tuple[str, bool]:
    """The host name without its port (empty if malformed), and whether it is loopback."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return "", False
    return name, is_loopback(name)
