"""The agent's end of the link: a WebSocket to the server, reconnected whenever it is lost."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import aiohttp
import msgspec
import tenacity

from trimtab_agent import last_stamp
from trimtab_agent.core.changes import Changes, cancel
from trimtab_agent.servers import Servers
from trimtab_shared.config import Config
from trimtab_shared.config.kinds import with_port
from trimtab_shared.failures import cause_of
from trimtab_shared.link import messages
from trimtab_shared.link.messages import Assign, Heartbeat, Hello, Refusal, ToServer, Welcome
from trimtab_shared.link.requests import Request
from trimtab_shared.link.streams import Stream, StreamError, Streams
from trimtab_shared.model.base import SECOND
from trimtab_shared.tls import dialling

log = logging.getLogger(__name__)

# A frozen server accepts connections but never answers. These timeouts are short enough for an
# agent to reach the next server within the grace period that a new leader gives it.
CONNECT_SECONDS = 3
ANSWER_SECONDS = 5
LONGEST_PAUSE_SECONDS = 2

_FAILURES = (aiohttp.ClientError, OSError, msgspec.DecodeError)


class LinkOwner(Protocol):
    """The agent, as the link calls it."""

    def hello(self) -> Hello: ...

    def heartbeat(self) -> Heartbeat: ...

    def connected(self, welcome: Welcome) -> None: ...

    def assign(self, message: Assign) -> None: ...

    async def answer(self, request: Request, stream: Stream) -> None: ...

    def disconnected(self, since_last_message: int, /) -> None: ...


class Link:
    def __init__(self, owner: LinkOwner, config: Callable[[], Config]) -> None:
        self.servers = Servers(config().client_state_dir / "servers.json")
        self.welcome: Welcome | None = None  # the latest, kept while the link is down
        self.address = ""  # of the server that sent it
        self.changes = Changes()
        self._owner = owner
        self._config = config
        self._outbox: asyncio.Queue[ToServer] = asyncio.Queue()
        self._streams: Streams | None = None
        self._last_message_at = 0.0
        self._stamp_file = config().client_state_dir / "stamp.json"
        self._seen = last_stamp.load(self._stamp_file)
        self._reconnect_requested = asyncio.Event()
        self._problems: dict[str, str] = {}

    @property
    def up(self) -> bool:
        return self._streams is not None

    def send(self, message: ToServer) -> None:
        """Queue a message. If the link is down it is dropped: reconnecting resends all state."""
        if self.up:
            self._outbox.put_nowait(message)

    def open(self, request: Request) -> AbstractContextManager[Stream]:
        """Open a stream to the server. Raises `StreamError` if the link is down."""
        if self._streams is None:
            raise StreamError(503, "the agent is not connected to a server")
        return self._streams.open(request)

    def reconnect(self) -> None:
        """Close the current connection, so that the next one starts with a new `Hello`."""
        self._reconnect_requested.set()

    async def run(self) -> None:
        """Keep the link connected until cancelled."""
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as http:
            while True:
                retrying = tenacity.AsyncRetrying(
                    retry=tenacity.retry_if_exception_type(_FAILURES),
                    wait=tenacity.wait_random_exponential(0.1, LONGEST_PAUSE_SECONDS),
                )
                await retrying(self._try_each_server, http)

    async def _try_each_server(self, http: aiohttp.ClientSession) -> None:
        """Try each known server once. Returns when a working connection has ended.

        Raises `ConnectionError` if there was none.
        """
        configured = self._config().server_addresses()
        for _ in self.servers.known(configured):
            address = self.servers.next(configured)
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    socket, welcome = await self._connect(http, address)
            except _FAILURES as error:
                self._log_failure(address, error)
                continue
            self._problems.clear()
            self.servers.learn(configured, welcome.servers)
            # A follower redirects to its leader, so only the socket knows who has answered.
            peer = socket.get_extra_info("peername")
            self.address = with_port(*peer[:2]) if peer else address
            self.welcome = welcome
            joined_at = _now()
            await self._serve(socket, welcome)
            # A connection that ends at once counts as a failure, so that the retries back off.
            if _now() - joined_at > LONGEST_PAUSE_SECONDS:
                return
        raise ConnectionError("no server accepted the agent")

    async def _connect(
        self, http: aiohttp.ClientSession, address: str
    ) -> tuple[aiohttp.ClientWebSocketResponse, Welcome]:
        how = dialling(self._config(), "rpc")
        socket = await http.ws_connect(
            f"{how.scheme}://{address}{messages.PATH}",
            ssl=how.ssl,
            server_hostname=how.server_hostname,
            max_msg_size=messages.MAX_MESSAGE_BYTES,
            timeout=aiohttp.ClientWSTimeout(ws_close=0.1),
        )
        try:
            self._reconnect_requested.clear()
            hello = msgspec.structs.replace(self._owner.hello(), seen=self._seen)
            await socket.send_bytes(messages.encode(hello))
            answer = await _receive(socket)
            if not isinstance(answer, Welcome):
                reason = answer.reason if isinstance(answer, Refusal) else "it sent no welcome"
                raise ConnectionError(f"refused: {reason}")
        except BaseException:
            await socket.close()
            raise
        return socket, answer

    async def _serve(self, socket: aiohttp.ClientWebSocketResponse, welcome: Welcome) -> None:
        """Exchange messages until the connection fails or `reconnect` is called."""
        log.info("joined the server at %s", self.address)
        outbox = self._outbox = asyncio.Queue()
        streams = self._streams = Streams(outbox.put_nowait, self._owner.answer, dialled=True)
        self._last_message_at = _now()
        self._owner.connected(welcome)
        self.changes.notify()
        tasks: list[asyncio.Task[object]] = [
            asyncio.create_task(self._reconnect_requested.wait()),
            asyncio.create_task(self._read(socket, streams)),
            asyncio.create_task(self._write(socket)),
            asyncio.create_task(self._send_heartbeats(welcome.heartbeat_interval / SECOND)),
        ]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            errors = [task.exception() for task in tasks if task in ended]
            if error := next(filter(None, errors), None):
                fault = None if isinstance(error, _FAILURES) else error
                cause = cause_of(error)
                log.warning("lost the server at %s: %s", self.address, cause, exc_info=fault)
        finally:
            self._streams = None
            streams.abort()
            self._owner.disconnected(int((_now() - self._last_message_at) * SECOND))
            self.changes.notify()
            await cancel(*tasks)
            await socket.close()

    async def _read(self, socket: aiohttp.ClientWebSocketResponse, streams: Streams) -> None:
        while True:
            message = await _receive(socket)
            self._last_message_at = _now()
            if isinstance(message, Assign):
                self._seen = message.stamp
                last_stamp.save(self._stamp_file, message.stamp)
                self._owner.assign(message)
            elif isinstance(message, messages.KnownServers):
                self.servers.learn(self._config().server_addresses(), message.servers)
            elif isinstance(message, Refusal):
                raise ConnectionError(message.reason)
            elif not isinstance(message, Heartbeat | Welcome):
                streams.receive(message)

    async def _write(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        while True:
            await socket.send_bytes(messages.encode(await self._outbox.get()))

    async def _send_heartbeats(self, interval: float) -> None:
        """Send heartbeats, and raise `ConnectionError` if the server stops answering.

        The wait is counted in completed sleeps and not by the clock, so that a stall of this
        process is not blamed on the server.
        """
        pause = min(interval, 1.0)
        due, asked_at, unanswered_for = _now() + interval, 0.0, 0.0
        while unanswered_for < ANSWER_SECONDS:
            await asyncio.sleep(pause)
            unanswered_for = unanswered_for + pause if self._last_message_at < asked_at else 0
            if _now() + pause / 2 >= due:
                asked_at, due = _now(), _now() + interval
                self.send(self._owner.heartbeat())
        raise ConnectionError(f"no answer to a heartbeat within {ANSWER_SECONDS}s")

    def _log_failure(self, address: str, error: Exception) -> None:
        """Log why a connection failed, unless the cause is the same as the last time."""
        cause = _explain(error, address, self._config().tls.rpc)
        if self._problems.get(address) != cause:
            self._problems[address] = cause
            log.warning("cannot join the server at %s, and will keep trying: %s", address, cause)


def _explain(error: Exception, address: str, with_tls: bool) -> str:
    cause = cause_of(error)
    match error:
        case aiohttp.WSServerHandshakeError(status=503):
            return "it knows of no leader; its own log says why"
        case aiohttp.WSServerHandshakeError():
            return f"it answered {error.status}; is that the rpc port of a server?"
        case aiohttp.ClientConnectorCertificateError():
            return f"{cause} (tls.ca_file must hold the server's CA)"
        case aiohttp.ClientConnectorError():
            reached = with_port(error.host, error.port or 0)
            return cause if reached == address.lower() else f"{cause}, at its leader {reached}"
        case aiohttp.ServerDisconnectedError() | aiohttp.ClientOSError():
            # When TLS does not match, the server closes the connection and gives no reason.
            question = "trust the CA of tls.cert_file" if with_tls else "want tls.rpc"
            return f"it hung up; does it {question}?"
    return cause


async def _receive(socket: aiohttp.ClientWebSocketResponse) -> messages.ToAgent:
    frame = await socket.receive()
    if frame.type is not aiohttp.WSMsgType.BINARY:
        raise ConnectionError("the connection was closed")
    return messages.decode(messages.to_agent, frame.data)


def _now() -> float:
    return asyncio.get_running_loop().time()
