"""Forwards a follower's API calls to the leader."""

import asyncio
from collections.abc import Callable

from aiohttp import web

from trimtab_server.leadership.election import ElectionRunner
from trimtab_server.store.election import Member
from trimtab_shared.config import Config
from trimtab_shared.proxy import NODE_HEADER, forward, proxy_session
from trimtab_shared.tls import Dialling, TlsError, dialling

# Marks a forwarded call, which is never forwarded again: for a moment, two servers may each take
# the other for the leader.
FORWARDED = "X-Trimtab-Forwarded"


class Forwarder:
    def __init__(self, election: ElectionRunner, node_id: Callable[[], str]) -> None:
        self._election = election
        self._node_id = node_id
        self._session = proxy_session()
        self._dialling: tuple[Config, Dialling] | None = None
        self._under_way: dict[asyncio.Timeout, Member] = {}

    async def forward(self, request: web.Request, leader: Member) -> web.StreamResponse:
        node_id = request.headers.get(NODE_HEADER, self._node_id())
        try:
            options = self._dialling_options()
            async with asyncio.timeout(None) as limit:
                self._under_way[limit] = leader
                try:
                    url = f"{options.scheme}://{leader.http}"
                    headers = {FORWARDED: "1", NODE_HEADER: node_id}
                    return await forward(request, self._session, url, options, headers)
                finally:
                    self._under_way.pop(limit, None)
        except TlsError:
            problem = "this server cannot read its certificates"
        except TimeoutError:
            problem = "the leader changed before it answered"
        if request.writer.output_size and request.transport:
            request.transport.close()  # the reply has begun, and must not look whole
        return web.Response(status=503, text=problem)

    async def run(self) -> None:
        """Ends the calls to a leader that has been replaced. A frozen one would never answer."""
        while True:
            await self._election.changed()
            for limit, leader in list(self._under_way.items()):
                if leader != self._election.status.leader:
                    del self._under_way[limit]
                    limit.reschedule(0)

    async def aclose(self) -> None:
        await self._session.close()

    def _dialling_options(self) -> Dialling:
        config = self._election.config  # a new one after each reload
        if self._dialling is None or self._dialling[0] is not config:
            self._dialling = config, dialling(config, "http")
        return self._dialling[1]
