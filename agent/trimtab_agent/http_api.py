"""The agent's `http` port. It serves health and metrics, and forwards the rest to the server."""

from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import ClientSession, web

from trimtab_agent.link import Link
from trimtab_agent.metrics_auth import MetricsAuthorizer
from trimtab_shared.config import Config
from trimtab_shared.metrics import (
    FormatError,
    Metric,
    check_format,
    hide_names,
    namespaces_of,
    render,
)
from trimtab_shared.proxy import NODE_HEADER, forward, proxy_session
from trimtab_shared.tls import TlsError, dialling
from trimtab_shared.tokens import secret_of

_SESSION = web.AppKey("session", ClientSession)
_NOT_JOINED = "the agent is not connected to a server"


def build_http_app(
    node_id: str,
    link: Link,
    config: Callable[[], Config],
    measure: Callable[[], Awaitable[list[Metric]]],
) -> web.Application:
    authorizer = MetricsAuthorizer(link, acl_enabled=bool(config().acl.enabled))

    async def health(request: web.Request) -> web.Response:
        problems = {"client": "" if link.up else _NOT_JOINED}
        asked = request.query.getall("type", None) or problems
        problems = {role: problems.get(role, f"{role} not enabled") for role in asked}
        return web.json_response(
            {role: {"ok": not text, "message": text or "ok"} for role, text in problems.items()},
            status=503 if any(problems.values()) else 200,
        )

    known = frozenset[str]()  # the namespaces in the last measurement

    async def readable(request: web.Request, namespaces: frozenset[str]) -> frozenset[str]:
        """Return those of `namespaces` whose jobs the caller may name, or refuse the scrape."""
        if (rights := await authorizer.rights(secret_of(request), namespaces)) is None:
            raise web.HTTPServiceUnavailable(text="no server can be reached to check the token")
        if not rights.allowed:
            raise web.HTTPForbidden(text="Permission denied")
        return rights.namespaces

    async def metrics(request: web.Request) -> web.Response:
        nonlocal known
        await readable(request, known)  # before any measuring, which takes work
        format = request.query.get("format", "")
        try:
            check_format(format, prometheus_enabled=config().telemetry.prometheus_metrics)
        except FormatError as error:
            return web.Response(status=error.status, text=str(error))
        pretty = request.query.get("pretty", "0").lower() not in ("0", "f", "false")
        measured = await measure()
        known = frozenset(namespaces_of(measured))
        namespaces = await readable(request, known)
        shown = (hide_names(metric, namespaces.__contains__) for metric in measured)
        page = render(shown, format, pretty=pretty)
        return web.Response(body=page.body, headers={"Content-Type": page.content_type})

    async def to_server(request: web.Request) -> web.StreamResponse:
        return await forward_to_server(request, request.app[_SESSION], node_id, link, config(), {})

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(config().http_api_response_headers)

    app = web.Application()
    app.router.add_get("/v1/agent/health", health)
    app.router.add_get("/v1/metrics", metrics)
    app.router.add_route("*", "/{path:.*}", to_server)
    app.on_response_prepare.append(add_headers)
    app.cleanup_ctx.append(_with_session)
    return app


async def forward_to_server(
    request: web.BaseRequest,
    session: ClientSession,
    node_id: str,
    link: Link,
    config: Config,
    headers: dict[str, str],
) -> web.StreamResponse:
    if link.welcome is None:
        return web.Response(status=503, text=_NOT_JOINED)
    url = link.welcome.http_address
    if request.headers.get(NODE_HEADER) == node_id:
        text = f"the server advertises {url}, which from here is this agent: set advertise.http"
        return web.Response(status=502, text=text)
    try:
        how = dialling(config, "http")
    except TlsError as error:
        return web.Response(status=503, text=str(error))
    return await forward(request, session, url, how, headers | {NODE_HEADER: node_id})


async def _with_session(app: web.Application) -> AsyncIterator[None]:
    async with proxy_session() as app[_SESSION]:
        yield
