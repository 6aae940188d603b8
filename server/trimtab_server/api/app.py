"""The HTTP application: every resource's routes, and what happens around each request."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from trimtab_server.api import (
    acl_policies,
    acl_tokens,
    agent,
    allocations,
    autoscaling,
    claims,
    client,
    client_exec,
    client_files,
    cluster_history,
    deployments,
    evaluations,
    events,
    health,
    job_commands,
    job_files,
    jobs,
    keyring,
    launches,
    namespaces,
    nodes,
    operations,
    scaling,
    search,
    services,
    snapshots,
    ui,
    ui_data,
    ui_session,
    use,
    variables,
    volumes,
)
from trimtab_server.api.bodies import MAX_BODY_BYTES
from trimtab_server.api.call import Api, Call, denied
from trimtab_server.api.callers import Callers, RightsChanged, TokenHolder, Unauthenticated
from trimtab_server.api.history import History
from trimtab_server.api.replies import Replies
from trimtab_server.api.routes import Route
from trimtab_server.api.turns import Turns
from trimtab_server.api.watch import Watches
from trimtab_server.api.writes import may_write, recording
from trimtab_server.control.plane import ControlPlane
from trimtab_server.state.errors import NotFound, Refused
from trimtab_shared.config import Config
from trimtab_shared.jobspec import JobError
from trimtab_shared.link.streams import StreamError
from trimtab_shared.proxy import EXPECTS_ACLS_HEADER, TASK_API_HEADER
from trimtab_shared.tokens import secret_of

API = web.AppKey("api", Api)
_PLAIN_TEXT = {"Content-Type": "text/plain; charset=utf-8"}

ROUTES: list[Route] = [
    *acl_policies.routes,
    *acl_tokens.routes,
    *agent.routes,
    *allocations.routes,
    *autoscaling.routes,
    *client.routes,
    *client_exec.routes,
    *client_files.routes,
    *cluster_history.routes,
    *deployments.routes,
    *evaluations.routes,
    *events.routes,
    *health.routes,
    *job_commands.routes,
    *job_files.routes,
    *jobs.routes,
    *keyring.routes,
    *launches.routes,
    *claims.routes,
    *namespaces.routes,
    *nodes.routes,
    *operations.routes,
    *scaling.routes,
    *search.routes,
    *services.routes,
    *snapshots.routes,
    *ui.routes,
    *ui_data.routes,
    *ui_session.routes,
    *use.routes,
    *variables.routes,
    *volumes.routes,
]


def build_api(
    plane: ControlPlane, config: Config, node_id: Callable[[], str] = lambda: ""
) -> web.Application:
    """Builds the HTTP application.

    `node_id` names the agent in this process, if any. On a reload, set `app[API].config`.
    """
    callers = Callers(plane, bool(config.acl.enabled))
    turns = Turns()
    watches, history = Watches(plane.state, turns), History(plane.state, turns)
    api = Api(plane, config, node_id, watches, history, callers, turns, Replies(turns))
    # No middleware: aiohttp caches every application that has some for the life of the process,
    # which would keep the whole state of each past term in memory.
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app[API] = api
    # A job's ID may hold slashes, so `/job/{id}/summary` has to be tried before `/job/{id}`.
    for route in sorted(ROUTES, key=lambda route: -route.literal_length):
        for method in route.methods:
            app.router.add_route(method, route.path, partial(_handle, api, _serving(api, route)))
    app.router.add_route("*", r"/{path:[\s\S]*}", partial(_handle, api, partial(_no_route, api)))
    declared = set(app.router.routes())
    plane.subscribe(api.replies.on_commit)
    plane.subscribe(callers.on_commit)
    plane.subscribe(api.watches.on_commit)
    plane.subscribe(api.history.on_commit)

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.setdefault("X-Content-Type-Options", "nosniff")
        response.headers.update(api.config.http_api_response_headers)

    async def end_waits(app: web.Application) -> None:
        api.watches.close()
        api.history.close()

    async def check_routes(app: web.Application) -> None:
        if undeclared := set(app.router.routes()) - declared:
            raise RuntimeError(f"these routes do not say who may use them: {undeclared}")

    app.on_startup.append(check_routes)
    app.on_response_prepare.append(add_headers)
    app.on_shutdown.append(end_waits)
    return app


async def _no_route(api: Api, request: web.Request) -> web.StreamResponse:
    """Answers 404 or 405. An unauthenticated caller does not learn which routes there are."""
    if isinstance(caller := api.callers.identify(request), Unauthenticated):
        raise denied(caller.reason)
    allowed: set[str] = set()
    for resource in request.app.router.resources():
        if resource is not request.match_info.route.resource:
            allowed |= (await resource.resolve(request))[1]
    if allowed:
        raise web.HTTPMethodNotAllowed(request.method, allowed)
    raise NotFound(f"trimtab has no route {request.path}")


def _serving(api: Api, route: Route) -> Handler:
    async def answer(call: Call) -> web.StreamResponse:
        call.authorize_url()
        _check_query(call)
        with recording(call) if may_write(call) else nullcontext():
            result = await route.handler(call)
        return result if isinstance(result, web.StreamResponse) else call.reply(result)

    async def serve(request: web.Request) -> web.StreamResponse:
        call = Call(api, request, route.need, api.callers.identify(request))
        if request.method != "GET" or not isinstance(call.caller, TokenHolder):
            return await answer(call)
        # A read may last for hours. When its caller's rights change, a blocking query starts
        # again under the new ones, and a stream or a WebSocket ends.
        try:
            async with api.callers.while_unchanged(request, call.caller):
                return await answer(call)
        except RightsChanged:
            if request.writer.output_size or "Upgrade" in request.headers:
                raise denied("the token's rights have changed") from None
        return await serve(request)

    return serve


def _check_query(call: Call) -> None:
    """Checks the parameters that all routes share, before a handler changes anything."""
    if not call.request.raw_path.isascii():
        try:
            call.request.raw_path.encode()
        except UnicodeEncodeError:
            raise Refused("the URL is not valid UTF-8") from None
    call.flag("pretty")
    # Nomad's CLI says "global" when it was told no region.
    region, own = call.text("region"), call.plane.settings.region
    if region not in ("", "global", own):
        raise Refused(f'there is no region "{region}": this is "{own}"')


async def _handle(api: Api, handler: Handler, request: web.Request) -> web.StreamResponse:
    """Runs around every handler, and turns its errors into plain-text replies."""
    try:
        if EXPECTS_ACLS_HEADER in request.headers and not api.config.acl.enabled:
            raise denied("acl.enabled is set where this request came in, but not on the server")
        if TASK_API_HEADER in request.headers:
            if not (secret := secret_of(request)):
                return web.Response(status=401, text="the task API needs a token")
            if isinstance(caller := api.callers.authenticate(secret), Unauthenticated):
                raise denied(caller.reason)
        return await handler(request)
    except (Refused, StreamError) as error:
        status, text = error.status, str(error)
    except JobError as error:
        status, text = 400, str(error)
    except ConnectionError:
        status, text = 400, "the connection was lost"
    if request.writer.output_size and request.transport:
        # The reply has begun, so only a broken connection can tell the client that it is
        # incomplete.
        request.transport.close()
    return web.Response(status=status, body=text.encode(errors="replace"), headers=_PLAIN_TEXT)
