"""Passing an HTTP request on to a server, and its answer back: streams and WebSockets too."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from trimtab_shared.failures import cause_of
from trimtab_shared.tls import Dialling

# The node whose agent the caller asked: what "this node" means to the server.
NODE_HEADER = "X-Trimtab-Node"
# A proxy with ACLs on sends this. Its port may face a network, so a server that has ACLs off must
# refuse the request.
EXPECTS_ACLS_HEADER = "X-Trimtab-Expects-ACLs"
# Marks a request from a task's API socket, which needs a token even if ACLs are off.
TASK_API_HEADER = "X-Trimtab-Task-API"
CONNECT_SECONDS = 5
BADLY_ENCODED = "the request body is not encoded as its headers say"

# These headers concern a single connection, or were checked by the port that the caller reached.
_NOT_PASSED_ON = frozenset(
    ("connection", "expect", "host", "keep-alive", "origin", "te", "transfer-encoding", "upgrade")
)
_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class _SocketRefused(Exception):
    def __init__(self, response: web.Response) -> None:
        self.response = response


def proxy_session() -> aiohttp.ClientSession:
    """Create a session for `forward`. It leaves bodies as they are, and has no connection limit."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        raise_for_status=_raise_socket_refusal,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
    )


async def forward(
    request: web.BaseRequest,
    session: aiohttp.ClientSession,
    url: str,
    how: Dialling,
    headers: Mapping[str, str] | None = None,
) -> web.StreamResponse:
    """Forward `request` to the server at `url`, which has no path, and relay the response.

    `headers` override the caller's. The response is a 503 if the server cannot be reached.
    """
    target = URL(url + request.rel_url.raw_path_qs, encoded=True)
    passed = _end_to_end(request.headers)
    if passed.popall("Content-Encoding", None):  # aiohttp has decoded the body by now
        passed.popall("Content-Length", None)
    passed.update(headers or {})
    if how.expects_acls:
        passed[EXPECTS_ACLS_HEADER] = "true"
    try:
        if request.headers.get("Upgrade", "").lower() == "websocket":
            return await _forward_socket(request, session, target, how, passed)
        async with session.request(
            request.method,
            target,
            headers=passed,
            data=request.content if request.body_exists else None,
            allow_redirects=False,
            ssl=how.ssl,
            server_hostname=how.server_hostname,
        ) as answer:
            return await _relay(request, answer)
    except _SocketRefused as refusal:
        return refusal.response
    except (aiohttp.ClientError, OSError) as error:
        if isinstance(request.content.exception(), web.RequestPayloadError):
            return web.Response(status=400, text=BADLY_ENCODED)
        return web.Response(status=503, text=f"cannot reach the server at {url}: {cause_of(error)}")


async def _relay(request: web.BaseRequest, answer: aiohttp.ClientResponse) -> web.StreamResponse:
    response = web.StreamResponse(status=answer.status, headers=_end_to_end(answer.headers))
    try:
        await response.prepare(request)
        async for piece in answer.content.iter_any():
            await response.write(piece)
    except (aiohttp.ClientError, OSError):
        if request.transport:  # only a broken connection tells a reader that a reply is not whole
            request.transport.close()
    return response


async def _forward_socket(
    request: web.BaseRequest,
    session: aiohttp.ClientSession,
    target: URL,
    how: Dialling,
    headers: CIMultiDict[str],
) -> web.StreamResponse:
    async with session.ws_connect(
        target, headers=headers, ssl=how.ssl, server_hostname=how.server_hostname
    ) as server:
        caller = web.WebSocketResponse(compress=False)
        await caller.prepare(request)
        async with asyncio.TaskGroup() as sides:
            sides.create_task(_copy(caller, server))
            sides.create_task(_copy(server, caller))
        return caller


async def _raise_socket_refusal(answer: aiohttp.ClientResponse) -> None:
    """Raise `_SocketRefused` with the server's response if it refuses a WebSocket.

    aiohttp's own error would not keep the response's text.
    """
    if "Upgrade" in answer.request_info.headers and answer.status >= 400:
        headers, body = _end_to_end(answer.headers), await answer.read()
        raise _SocketRefused(web.Response(status=answer.status, headers=headers, body=body))


async def _copy(source: _Socket, sink: _Socket) -> None:
    with suppress(ConnectionError):
        while (frame := await source.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
            await (sink.send_str if frame.type is WSMsgType.TEXT else sink.send_bytes)(frame.data)
        if frame.type is WSMsgType.CLOSE:
            await sink.close(
                code=frame.data or WSCloseCode.OK, message=(frame.extra or "").encode()
            )
        elif frame.type is not WSMsgType.CLOSING:  # which means that the other direction closed it
            await sink.close(code=WSCloseCode.INTERNAL_ERROR, message=b"the connection was lost")


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if name.lower() not in _NOT_PASSED_ON and not name.lower().startswith("sec-websocket-")
    )
