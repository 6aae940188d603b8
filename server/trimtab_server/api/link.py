"""The `rpc` port, where each agent keeps one WebSocket."""

import asyncio
import hmac
import logging
from collections import deque

import msgspec
from aiohttp import WSMessage, WSMsgType, web

from trimtab_server.api.agent_requests import AgentRequests
from trimtab_server.api.call import Api
from trimtab_server.control.sessions import AgentSession
from trimtab_server.state.errors import Forbidden, Refused
from trimtab_shared.config import Config
from trimtab_shared.link import messages
from trimtab_shared.link.messages import Hello, Refusal, ToAgent, ToServer
from trimtab_shared.model.base import SECOND
from trimtab_shared.tls import names_in, role_name

log = logging.getLogger(__name__)

# How many bytes may wait for an agent that does not read, besides its largest single message. Past
# that its link is closed, which loses nothing: the next connection sends everything again.
BACKLOG_BYTES = 8 << 20

# A refused agent retries every second or two. The same refusal is logged once in this time.
REFUSAL_LOG_SECONDS = 60.0


def build_link(api: Api) -> web.Application:
    """Builds the rpc application. It shares the HTTP API's watches and its current config."""
    endpoint = _LinkEndpoint(api)
    app = web.Application()
    app.router.add_get(messages.PATH, endpoint.accept)
    app.router.add_route("*", "/{rest:.*}", _wrong_port)
    app.on_shutdown.append(endpoint.close_all)
    return app


async def _wrong_port(request: web.Request) -> web.Response:
    text = "This is the rpc port, for agents. The API is on its http port, 4646 by default."
    return web.Response(status=404, text=text)


class _Connection:
    """An agent's WebSocket. `send` only queues; a task writes for as long as anything is queued."""

    def __init__(
        self, socket: web.WebSocketResponse, transport: asyncio.Transport, peer: str
    ) -> None:
        self.peer = peer
        self._socket = socket
        self._transport = transport
        self._queue: deque[bytes] = deque()
        self._queued_bytes = 0
        self._largest = 0
        self._writer: asyncio.Task[None] | None = None
        self._closed = False

    def send(self, message: ToAgent) -> None:
        transport = self._transport
        if self._closed or transport.is_closing():
            return
        if self._queued_bytes + transport.get_write_buffer_size() > BACKLOG_BYTES + self._largest:
            log.warning("the agent at %s has stopped reading: closing its link", self.peer)
            transport.abort()
            return
        data = messages.encode(message)
        self._largest = max(self._largest, len(data))
        self._queue.append(data)
        self._queued_bytes += len(data)
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_queued())

    def close(self) -> None:
        """Closes the link, after sending as much of the queue as the socket takes at once."""
        self._closed = True
        if self._writer is None:
            self._close_transport()
        else:
            asyncio.get_running_loop().call_soon(self._close_transport)  # after the writer's turn

    async def wait_for_writer(self) -> None:
        if self._writer is not None:
            await asyncio.wait([self._writer])

    async def _write_queued(self) -> None:
        try:
            while self._queue:
                data = self._queue.popleft()
                self._queued_bytes -= len(data)
                await self._socket.send_bytes(data)
        except OSError:
            self._transport.abort()
        finally:
            self._writer = None

    def _close_transport(self) -> None:
        if self._transport.is_closing():
            return
        # A graceful close would keep the backlog for as long as the agent does not read it.
        if self._transport.get_write_buffer_size():
            self._transport.abort()
        else:
            self._transport.close()


class _LinkEndpoint:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._sessions = api.plane.sessions
        self._requests = AgentRequests(api)
        self._connections: set[_Connection] = set()
        self._logged: set[str] = set()

    async def accept(self, request: web.Request) -> web.StreamResponse:
        peer = request.remote or ""
        # Any web page may open a WebSocket to this host, and only browsers send this header.
        if "Origin" in request.headers:
            raise web.HTTPForbidden(text="this port is for agents, not for browsers")
        socket = web.WebSocketResponse(compress=False, max_msg_size=messages.MAX_MESSAGE_BYTES)
        if request.transport is None:
            raise web.HTTPBadRequest(text="the connection is closed")
        connection = _Connection(socket, request.transport, peer)
        self._connections.add(connection)
        try:
            await socket.prepare(request)
            await self._serve(socket, connection)
        except ConnectionError:
            pass
        finally:
            self._connections.remove(connection)
        return socket

    async def close_all(self, app: web.Application) -> None:
        for connection in self._connections:
            connection.close()

    async def _serve(self, socket: web.WebSocketResponse, connection: _Connection) -> None:
        session = None
        try:
            session = await self._handshake(socket, connection)
            while session is not None and (message := _decode(await socket.receive())):
                self._sessions.receive(session, message)
        except Refused as error:
            self._log_refusal(f"refused the agent at {connection.peer}: {error}")
            connection.send(Refusal(str(error)))
        finally:
            if session is not None:
                self._sessions.close(session)
            connection.close()
        # Otherwise aiohttp would close the socket before a refusal is sent.
        await connection.wait_for_writer()

    def _log_refusal(self, message: str) -> None:
        if message not in self._logged:
            log.warning("%s", message)
            self._logged.add(message)
            asyncio.get_running_loop().call_later(REFUSAL_LOG_SECONDS, self._logged.remove, message)

    async def _handshake(
        self, socket: web.WebSocketResponse, connection: _Connection
    ) -> AgentSession | None:
        """Reads the agent's Hello and opens its session. None if the agent disconnects first."""
        config = self._api.config
        try:
            async with asyncio.timeout(config.limits.rpc_handshake_timeout / SECOND or None):
                hello = _decode(await socket.receive())
        except TimeoutError:
            raise Refused("no greeting came within rpc_handshake_timeout") from None
        if hello is None:
            return None
        if not isinstance(hello, Hello):
            raise Refused(f"a link opens with Hello, not with {type(hello).__name__}")
        _check_membership(config, hello, names_in(socket.get_extra_info("peercert")))
        http_address = f"{'https' if config.tls.http else 'http'}://{config.advertised('http')}"
        return await self._sessions.open(
            hello, connection, self._requests.serve, http_address, self._api.link_addresses()
        )


def _check_membership(config: Config, hello: Hello, certified: set[str]) -> None:
    """Checks that the agent belongs to the cluster. Its node's secret is checked later."""
    # The authority also signs certificates for people, which must not open a link.
    roles = (role_name("client", config.region), role_name("server", config.region))
    if config.tls.rpc and config.tls.verify_server_hostname and certified.isdisjoint(roles):
        raise Forbidden(f"tls.cert_file does not name {roles[0]}")
    token = config.server.join_token.encode()
    if token and not hmac.compare_digest(hello.join_token.encode(), token):
        problem = "is not the server's" if hello.join_token else "is required by this server"
        raise Forbidden(f"client.join_token {problem}")


def _decode(frame: WSMessage) -> ToServer | None:
    """Returns the frame's message, or None at the end of the connection. Raises `Refused`."""
    if frame.type is WSMsgType.BINARY:
        try:
            return messages.decode(messages.to_server, frame.data)
        except msgspec.DecodeError as error:
            raise Refused(
                f"a message is not of link protocol {messages.PROTOCOL_VERSION}: {error}"
            ) from None
    if frame.type is WSMsgType.TEXT:
        raise Refused("the link carries binary messages only")
    return None
