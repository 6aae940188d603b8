"""A limit on the connections that one address may hold, counted from before their first byte."""

import asyncio
from collections import Counter
from collections.abc import Callable

_REFUSAL_SECONDS = 2.0  # how long a refused caller has to send its request and read the reason


class ConnectionLimit:
    """A protocol factory that wraps `serve`, and refuses an address's excess connections.

    `limit` returns the current limit, and `name` is its config key, for the refusal's message.
    """

    def __init__(
        self, serve: Callable[[], asyncio.Protocol], name: str, limit: Callable[[], int]
    ) -> None:
        self._serve = serve
        self._name = name
        self._limit = limit
        self._held: Counter[str] = Counter()

    def __call__(self) -> asyncio.Protocol:
        return _Counted(self)

    def admit(self, peer: str) -> asyncio.Protocol:
        self._held[peer] += 1
        if 0 < (limit := self._limit()) < self._held[peer]:
            return _Refusal(f"your address is over the limit of {limit} connections ({self._name})")
        return self._serve()

    def release(self, peer: str) -> None:
        self._held[peer] -= 1
        if not self._held[peer]:
            del self._held[peer]


class _Counted(asyncio.Protocol):
    __slots__ = ("_inner", "_limit", "_peer")

    def __init__(self, limit: ConnectionLimit) -> None:
        self._limit = limit
        self._inner: asyncio.Protocol

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._peer: str = (transport.get_extra_info("peername") or ("",))[0]
        self._inner = self._limit.admit(self._peer)
        self._inner.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if hasattr(self, "_inner"):  # not after a failed TLS handshake
            self._limit.release(self._peer)
            self._inner.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._inner.data_received(data)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()


class _Refusal(asyncio.Protocol):
    """Answers 429 and closes after a delay: closing with unread data would lose the answer."""

    def __init__(self, reason: str) -> None:
        self._answer = (
            "HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\nContent-Type: text/plain\r\n"
            f"Content-Length: {len(reason)}\r\n\r\n{reason}"
        ).encode()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._write: Callable[[bytes], None] = transport.write  # type: ignore[attr-defined]
        asyncio.get_running_loop().call_later(_REFUSAL_SECONDS, transport.close)

    def data_received(self, data: bytes) -> None:
        answer, self._answer = self._answer, b""
        self._write(answer)
