"""The server's writes to an agent's WebSocket."""

import asyncio

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from trimtab_server.api import link
from trimtab_shared.link import messages


def exchange(server_side, agent_side):
    async def scenario():
        served = asyncio.Event()

        async def accept(request):
            socket = web.WebSocketResponse(compress=False)
            await socket.prepare(request)
            connection = link._Connection(socket, request.transport, "peer")
            await server_side(connection, request.transport)
            served.set()  # first, as the end of the connection cancels this handler
            await connection.wait_for_writer()
            return socket

        app = web.Application()
        app.router.add_get("/", accept)
        async with asyncio.timeout(30), TestClient(TestServer(app)) as client:
            result = await agent_side(await client.ws_connect("/"))
            await served.wait()
            return result

    return asyncio.run(scenario())


def test_messages_queued_before_a_close_arrive_in_order():
    sent = [messages.Refusal(str(number)) for number in range(100)]

    async def send_and_close(connection, transport):
        for message in sent:
            connection.send(message)
        connection.close()

    async def read(socket):
        return [frame.data async for frame in socket]

    assert exchange(send_and_close, read) == [messages.encode(message) for message in sent]


def test_an_agent_that_stops_reading_is_disconnected(caplog):
    async def send_until_closed(connection, transport):
        while not transport.is_closing():
            await asyncio.sleep(0)
            connection.send(messages.Refusal("x" * 100_000))

    async def never_read(socket):
        return socket

    exchange(send_until_closed, never_read)
    assert "has stopped reading" in caplog.text
