"""The terms of a lone server."""

import asyncio
import gc
import time
import weakref
from contextlib import asynccontextmanager

import aiohttp
import msgspec
import pytest

from trimtab_server.server import open_server
from trimtab_shared.config import Config


@pytest.fixture
def serving(free_ports):
    """Runs a server, and gives its election runner and a client."""
    config = msgspec.convert({"ports": {"http": free_ports[0], "rpc": free_ports[1]}}, Config)

    @asynccontextmanager
    async def serve():
        with open_server(config, {}, str, durable=False) as server:
            running = asyncio.create_task(server.run())
            await server.ready.wait()
            url = f"http://127.0.0.1:{free_ports[0]}"
            async with aiohttp.ClientSession(url, raise_for_status=True) as http:
                yield server._election, http
            running.cancel()
            await asyncio.wait([running])

    return serve


def test_the_state_of_a_term_that_has_ended_is_freed(serving):
    async def scenario():
        route, states = "/v1/operator/snapshot", []
        async with serving() as (election, http):
            for _ in range(3):
                snapshot = await (await http.get(route)).read()
                states.append(weakref.ref(election.term.api.plane.state))
                await http.put(route, data=snapshot)
            await (await http.get(route)).read()
            gc.collect()
            assert [state() for state in states] == [None] * 3

    asyncio.run(scenario())


def test_it_has_no_lease_to_lose_in_a_stall(serving, monkeypatch):
    monkeypatch.setattr("trimtab_server.leadership.poller.POLL_SECONDS", 10**6)

    async def scenario():
        async with serving() as (_, http):
            clock = time.monotonic
            monkeypatch.setattr(time, "monotonic", lambda: clock() + 60)
            assert await (await http.get("/v1/jobs")).json() == []

    asyncio.run(scenario())
