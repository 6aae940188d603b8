"""The http and rpc listeners. Each request goes to this server's term, or to the leader."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from trimtab_server.api.bodies import MAX_BODY_BYTES
from trimtab_server.leadership.election import ElectionRunner
from trimtab_server.leadership.forwarding import FORWARDED, Forwarder
from trimtab_shared.link import messages

# How long a request waits for a leader that is being chosen, or is loading the state.
HOLD_SECONDS = 5.0
# A successful reply on these paths means that there is a leader, so a former leader must not serve
# them.
_LEADER_ONLY_PATHS = ("/v1/status/leader", "/v1/agent/health")


class Listeners:
    def __init__(self, election: ElectionRunner, forwarder: Forwarder) -> None:
        self._election = election
        self._forwarder = forwarder
        self.http = self._application(self._serve_api)
        self.rpc = self._application(self._serve_link)

    def _application(
        self, serve: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.Application:
        @web.middleware
        async def route_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            if not self._election.can_route:
                with suppress(TimeoutError):
                    async with asyncio.timeout(HOLD_SECONDS):
                        await self._election.until(lambda: self._election.can_route)
            return await serve(request)

        app = web.Application(middlewares=[route_request], client_max_size=MAX_BODY_BYTES)
        # Never reached. Without a route, aiohttp would prepare a 404 for every request.
        app.router.add_route("*", "/{path:.*}", serve)
        return app

    async def _serve_api(self, request: web.Request) -> web.StreamResponse:
        election = self._election
        if election.term and (election.leads or self._may_read_from_memory(request)):
            return await election.term.handle("http", request)
        if election.status.leader and FORWARDED not in request.headers:
            return await self._forwarder.forward(request, election.status.leader)
        return self._no_leader()

    def _may_read_from_memory(self, request: web.Request) -> bool:
        """Whether to serve a request from the last known state, while the database is unavailable.

        Once the lease has lapsed, another server may have changed values or revoked tokens. Where
        there are no tokens a snapshot may still be saved, in case the database is lost for good.
        """
        election = self._election
        if not election.database_error or request.method != "GET":
            return False
        if election.in_lease:
            return request.path not in _LEADER_ONLY_PATHS
        return request.path == "/v1/operator/snapshot" and not election.config.acl.enabled

    async def _serve_link(self, request: web.Request) -> web.StreamResponse:
        election = self._election
        if election.term and election.leads:
            return await election.term.handle("rpc", request)
        if leader := election.status.leader:
            scheme = "https" if election.config.tls.rpc else "http"
            raise web.HTTPTemporaryRedirect(f"{scheme}://{leader.rpc}{messages.PATH}")
        return self._no_leader()

    def _no_leader(self) -> web.Response:
        """Returns a 503 reply. The caller is not authenticated, so details are left to the log."""
        cause = (
            "this server cannot use its database"
            if self._election.database_error
            else "try again shortly"
        )
        return web.Response(
            status=503, text=f"No cluster leader: {cause}", headers={"Retry-After": "1"}
        )
