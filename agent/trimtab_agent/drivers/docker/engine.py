"""Calling the Docker SDK, which blocks, from the event loop."""

import asyncio
import json
import os
import re
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from http.client import BadStatusLine, HTTPException, parse_headers
from io import BufferedReader
from typing import Any, NamedTuple, TypeVar

import docker
import requests
import tenacity
import urllib3
from docker.errors import APIError, DockerException, StreamParseError
from docker.utils import kwargs_from_env

from trimtab_agent.core.driver import TaskError
from trimtab_shared.config.plugins import DockerPluginConfig

T = TypeVar("T")
Json = dict[str, Any]

CALL_TIMEOUT = 60.0  # seconds
RECONNECT_DELAY = 0.5  # before a stream that broke is opened again
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] (\d{3})")
# What a proxy in front of the engine answers when the engine is down.
_GATEWAY_FAILURES = (502, 503, 504)
_NO_ANSWER = (
    OSError,
    DockerException,
    StreamParseError,
    HTTPException,
    urllib3.exceptions.HTTPError,
)


class EngineUnreachable(TaskError):
    """The engine did not answer. The call may have taken effect, and containers may still run."""

    def __init__(self, cause: BaseException, engine: str) -> None:
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        super().__init__(f"The {engine} engine does not answer: {cause}", retryable=True)
        self.timed_out = isinstance(cause, TimeoutError)


class EngineError(TaskError):
    """The engine answered with an error."""

    def __init__(self, status: int, reason: str, engine: str) -> None:
        super().__init__(f"{engine}: {reason}", retryable=status != 400)
        self.status = status
        self.reason = reason


class Client(docker.APIClient):
    """The SDK's client, whose streams have a time limit and can be aborted from another thread."""

    stream_timeout: float | None = CALL_TIMEOUT  # for calls that the SDK would let wait for ever
    engine_name: str
    _aborted = False
    _socket: socket.socket | None = None

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if options.get("timeout") is None:
            options["timeout"] = self.stream_timeout
        response = super().send(request, **options)
        if options.get("stream") and response.raw.connection:
            self._socket = response.raw.connection.sock
        if self._aborted:
            response.close()
            raise ConnectionAbortedError
        return response

    def open_stream(self, method: str, path: str, **options: Any) -> requests.Response:
        """Return a raw streaming response, for routes where the SDK's own parsing loses data."""
        self.close()  # close idle connections, which would stay open as long as the stream
        url = f"{self.base_url}/v{self.api_version}{path}"
        response = self.request(method, url, stream=True, **options)
        try:
            response.raise_for_status()
        except requests.HTTPError as error:
            docker.errors.create_api_error_from_http_exception(error)
        return response

    def upgrade(self, path: str, body: Json) -> "RawStream":
        """Make a POST request after which the connection carries plain bytes both ways.

        The SDK and urllib3 both lose the bytes that arrive together with the reply's headers. So
        they only connect, with a ping, and the request is written to that connection.
        """
        ping = self.open_stream("HEAD", "/_ping")
        assert self._socket is not None
        content = json.dumps(body)
        request = (
            f"POST /v{self.api_version}{path} HTTP/1.1\r\nHost: docker\r\n"
            "Connection: Upgrade\r\nUpgrade: tcp\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(content)}\r\n\r\n{content}"
        )
        stream = RawStream(self._socket, self._socket.makefile("rb"), ping)
        with ExitStack() as on_error:
            on_error.callback(stream.close)
            stream.socket.sendall(request.encode())
            if not (status := _STATUS_LINE.match(line := stream.reader.readline())):
                raise BadStatusLine(repr(line))
            headers = parse_headers(stream.reader)
            if (code := int(status[1])) >= 400:
                reason = stream.reader.read(int(headers.get("Content-Length", 0)))
                raise EngineError(code, reason.decode(errors="replace").strip(), self.engine_name)
            on_error.pop_all()
        stream.socket.settimeout(None)
        return stream

    def abort(self) -> None:
        self._aborted = True
        if self._socket:
            shut_down(self._socket, socket.SHUT_RDWR)

    @property
    def reusable(self) -> bool:
        return not self._aborted and self._socket is None


class RawStream(NamedTuple):
    socket: socket.socket
    reader: BufferedReader
    response: requests.Response  # owns the socket

    def close(self) -> None:
        self.reader.close()
        self.response.close()


def shut_down(connection: socket.socket, how: int) -> None:
    """Shut down the plain socket. A TLS socket's `shutdown` would also end further reading."""
    with suppress(OSError):
        socket.socket.shutdown(connection, how)


class Engine:
    """Makes calls to the Docker engine.

    Each call has a thread and a client to itself, since the SDK is not thread-safe.
    """

    name = "Docker"
    idle_clients = 4

    def __init__(self, settings: DockerPluginConfig) -> None:
        self._settings = settings
        self.endpoint = settings.endpoint
        self._version: str | None = None
        self._idle: list[Client] = []

    async def call(self, work: Callable[[Client], T]) -> T:
        """Return the result of `work`, or raise `EngineUnreachable` or `EngineError`.

        Cancelling aborts a stream that `work` is reading.
        """
        client = self._idle.pop() if self._idle else await self.in_thread(self._connect)
        try:
            return await self.in_thread(lambda: work(client))
        except EngineUnreachable:
            self._version = None  # it may come back as another release
            client.abort()
            self.close()
            raise
        except asyncio.CancelledError:
            client.abort()
            raise
        finally:
            if client.reusable and len(self._idle) < self.idle_clients:
                client.stream_timeout = CALL_TIMEOUT
                self._idle.append(client)
            else:
                client.close()

    async def call_to_completion(self, work: Callable[[Client], T]) -> T:
        """Like `call`, but a cancellation waits until the call has finished."""
        calling = asyncio.create_task(self.call(work))
        try:
            return await asyncio.shield(calling)
        except asyncio.CancelledError:
            await asyncio.gather(calling, return_exceptions=True)
            raise

    async def call_with_retry(self, work: Callable[[Client], T]) -> T:
        """Call until the engine answers. `work` must be safe to repeat."""
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(EngineUnreachable),
            wait=tenacity.wait_random_exponential(0.1, max=3),
        )
        return await retrying(self.call, work)

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Run a piece of the SDK in a daemon thread, so that a hung engine cannot delay an exit."""
        result: Future[T] = Future()

        def run() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(work())
                except Exception as error:
                    result.set_exception(_translated(error, self.name))

        threading.Thread(target=run, name="docker", daemon=True).start()
        return await asyncio.wrap_future(result)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _connect(self) -> Client:
        # The SDK's `from_env` is avoided, since it also follows the docker command's context.
        settings = self._settings
        where: Json = {"base_url": settings.endpoint} if settings.endpoint else _from_environment()
        if (tls := settings.tls).ca or tls.cert:
            pair = (tls.cert, tls.key) if tls.cert else None
            where["tls"] = docker.TLSConfig(pair, tls.ca or None, verify=True)
        client = Client(version=self._version, timeout=int(CALL_TIMEOUT), **where)
        client.engine_name = self.name
        client.trust_env = False  # an HTTP proxy is for the internet
        self._version = client.api_version
        return client


def _from_environment() -> Json:
    return dict(kwargs_from_env()) if os.environ.get("DOCKER_HOST") else {}


def _translated(error: Exception, engine: str) -> Exception:
    if isinstance(error, APIError) and error.status_code not in _GATEWAY_FAILURES:
        return EngineError(error.status_code or 500, str(error.explanation or error), engine)
    return EngineUnreachable(error, engine) if isinstance(error, _NO_ANSWER) else error
