"""One term as leader: a control plane on the loaded state, with its http and rpc applications."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from trimtab_server.api.app import API, build_api
from trimtab_server.api.link import build_link
from trimtab_server.control.plane import ControlPlane
from trimtab_shared.config import Config
from trimtab_shared.config.root import Listener


class Term:
    """A control plane and its applications, for as long as this server leads.

    A term listens on no port: the server's listeners pass requests to `handle`.
    """

    def __init__(self, plane: ControlPlane, config: Config, node_id: Callable[[], str]) -> None:
        app = build_api(plane, config, node_id)
        app.on_response_prepare.append(self._mark_stale)
        self.api = app[API]
        self._runners = {"http": web.AppRunner(app), "rpc": web.AppRunner(build_link(self.api))}
        self._stopped = False

    @property
    def active(self) -> bool:
        return self.api.plane.ready.is_set() and not self._stopped

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Runs the control plane during the block.

        Afterwards commits and links have ended, but reads still work.
        """
        for runner in self._runners.values():
            await runner.setup()
        try:
            async with asyncio.TaskGroup() as tasks:
                plane = tasks.create_task(self.api.plane.run())
                yield
                self._stopped = True
                plane.cancel()
        finally:
            self._stopped = True
            await self._runners["rpc"].cleanup()

    async def reload(self, config: Config) -> None:
        before, self.api.config = self.api.config, config
        if config.server.join_token != before.server.join_token:
            # This closes the links, so that every agent must present its token again.
            await self._runners["rpc"].app.shutdown()
        if self.active:
            await self.api.plane.reload(config.control_settings())

    async def end_waits(self) -> None:
        """Ends blocking queries and event streams, whose clients then ask the next leader."""
        await self._runners["http"].app.shutdown()

    async def close(self) -> None:
        await self._runners["http"].cleanup()

    async def handle(self, listener: Listener, request: web.Request) -> web.StreamResponse:
        server = self._runners[listener].server
        assert server is not None
        request = request.clone()  # the original keeps the route that the listener matched
        try:
            response = await server.request_handler(request)
        except web.HTTPException as error:
            response = web.Response(status=error.status, text=error.text, headers=error.headers)
        with suppress(ConnectionError):
            await response.prepare(request)  # with the headers that this application adds
        return response

    async def _mark_stale(self, request: web.Request, response: web.StreamResponse) -> None:
        if self._stopped:
            response.headers["X-Nomad-KnownLeader"] = "false"
