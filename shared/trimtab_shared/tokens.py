"""Where a request carries its ACL token."""

from aiohttp import web


def secret_of(request: web.BaseRequest) -> str:
    """Never from the URL, which proxies log."""
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    bearer = credentials if scheme.lower() == "bearer" else ""
    return (request.headers.get("X-Nomad-Token") or bearer).strip()
