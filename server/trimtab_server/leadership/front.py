"""What listens on a server's ports: each request goes to its own term, or to the leader."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from trimtab_server.api.bodies import MAX_BODY_BYTES
from trimtab_server.leadership.forwarding import FORWARDED, Forwarder
from trimtab_server.leadership.seat import Seat
from trimtab_shared.link import messages

# How long a request waits for a leader that is being chosen, or is loading the state.
HOLD_SECONDS = 5.0
# Their answer is that there is a leader, so a former one must not give it.
_ABOUT_THE_LEADER = ("/v1/status/leader", "/v1/agent/health")


class Front:
    def __init__(self, seat: Seat, forwarder: Forwarder) -> None:
        self._seat = seat
        self._forwarder = forwarder
        self.http = self._application(self._serve_api)
        self.rpc = self._application(self._serve_link)

    def _application(
        self, serve: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.Application:
        @web.middleware
        async def take_all(request: web.Request, handler: Handler) -> web.StreamResponse:
            if not self._seat.settled:
                with suppress(TimeoutError):
                    async with asyncio.timeout(HOLD_SECONDS):
                        await self._seat.until(lambda: self._seat.settled)
            return await serve(request)

        app = web.Application(middlewares=[take_all], client_max_size=MAX_BODY_BYTES)
        # Never reached. Without a route, aiohttp would prepare a 404 for every request.
        app.router.add_route("*", "/{path:.*}", serve)
        return app

    async def _serve_api(self, request: web.Request) -> web.StreamResponse:
        seat = self._seat
        # Reads go on while the database is away, from the state as it last was.
        reads_on = (
            seat.trouble and request.method == "GET" and request.path not in _ABOUT_THE_LEADER
        )
        if seat.term and (seat.leads or reads_on):
            return await seat.term.handle("http", request)
        if seat.standing.leader and FORWARDED not in request.headers:
            return await self._forwarder.forward(request, seat.standing.leader)
        return self._no_leader()

    async def _serve_link(self, request: web.Request) -> web.StreamResponse:
        seat = self._seat
        if seat.term and seat.leads:
            return await seat.term.handle("rpc", request)
        if leader := seat.standing.leader:
            scheme = "https" if seat.config.tls.rpc else "http"
            raise web.HTTPTemporaryRedirect(f"{scheme}://{leader.rpc}{messages.PATH}")
        return self._no_leader()

    def _no_leader(self) -> web.Response:
        """Nobody has been authenticated here, so the details are left to the log."""
        cause = "this server cannot use its database" if self._seat.trouble else "try again shortly"
        return web.Response(
            status=503, text=f"No cluster leader: {cause}", headers={"Retry-After": "1"}
        )
