"""Where a request carries its ACL token."""

from aiohttp import web


def secret_of(request: web.BaseRequest) -> str:
    """The token in the request's headers, or "". The URL is ignored, since proxies log it."""
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    bearer = credentials if scheme.lower() == "bearer" else ""
    return (request.headers.get("X-Nomad-Token") or bearer).strip()
