"""A server that leads again and again."""

import asyncio
import gc
import weakref

import aiohttp
import msgspec

from trimtab_server.server import open_server
from trimtab_shared.config import Config


def test_the_state_of_a_term_that_has_ended_is_freed(free_ports):
    config = msgspec.convert({"ports": {"http": free_ports[0], "rpc": free_ports[1]}}, Config)
    url = f"http://127.0.0.1:{free_ports[0]}/v1/operator/snapshot"

    async def restore_thrice(server):
        running, states = asyncio.create_task(server.run()), []
        await server.ready.wait()
        async with aiohttp.ClientSession(raise_for_status=True) as http:
            for _ in range(3):
                snapshot = await (await http.get(url)).read()
                states.append(weakref.ref(server._seat.term.api.plane.state))
                await http.put(url, data=snapshot)
            await (await http.get(url)).read()
        gc.collect()
        kept = [state() for state in states]
        running.cancel()
        await asyncio.wait([running])
        return kept

    with open_server(config, {}, str, durable=False) as server:
        assert asyncio.run(restore_thrice(server)) == [None] * 3
