"""Many requests at once over one link, none of which can hold up another or grow without bound."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import TypeVar

import msgspec

from trimtab_shared.link.messages import Close, Credit, Data, Frame, Open, encode
from trimtab_shared.link.requests import Exec, Request

T = TypeVar("T")
log = logging.getLogger(__name__)

# How much a writer may send ahead of its reader. A slow reader slows the writer, and nothing else.
WINDOW_BYTES = 256 << 10
# The bytes charged for each value on top of its size, so that the window also limits how many tiny
# values can wait.
FRAME_BYTES = 64
MOST_SERVED = 10_000  # the most requests from the other side that are served at once


class ProtocolError(ConnectionError):
    """The other side broke the rules of streams, so the connection has to end."""


class StreamError(Exception):
    """A request failed. Raised by a handler, it is raised again on the side that asked."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Stream:
    def __init__(self, number: int, send: Callable[[Frame], None], *, readable: bool) -> None:
        self._number = number
        self._send = send
        self._inbox: asyncio.Queue[Data | Close] = asyncio.Queue()
        self._credit = WINDOW_BYTES
        self._peer_credit = WINDOW_BYTES if readable else 0  # what the other side may still send
        self._may_write = asyncio.Event()
        self._closed: Close | None = None

    async def write(self, value: object) -> None:
        while self._credit <= 0 and self._closed is None:
            self._may_write.clear()
            await self._may_write.wait()
        if self._closed is not None:
            raise StreamError(502, self._closed.error or "the other side closed the stream")
        data = encode(value)
        self._credit -= _cost(data)
        self._send(Data(self._number, data))

    async def read(self, kind: type[T]) -> T | None:
        """The next value, or None at the end. Raises `StreamError` if the other side failed."""
        frame = await self._inbox.get()
        if isinstance(frame, Close):
            self._inbox.put_nowait(frame)
            if frame.error or frame.status != 200:
                status = frame.status if 400 <= frame.status < 600 else 502
                raise StreamError(status, frame.error or "the request failed")
            return None
        self._peer_credit += _cost(frame.data)
        if self._closed is None:
            self._send(Credit(self._number, _cost(frame.data)))
        try:
            return msgspec.msgpack.decode(frame.data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise StreamError(502, f"the other side sent an unreadable value: {error}") from None

    async def values(self, kind: type[T]) -> AsyncIterator[T]:
        while (value := await self.read(kind)) is not None:
            yield value

    def deliver(self, frame: Data | Credit | Close) -> None:
        if isinstance(frame, Credit):
            if not 0 < frame.size <= WINDOW_BYTES - self._credit:
                raise ProtocolError(f"stream {self._number} got credit for what it never sent")
            self._credit += frame.size
        elif isinstance(frame, Data):
            if self._peer_credit <= 0:
                raise ProtocolError(f"stream {self._number} got more than it gave credit for")
            self._peer_credit -= _cost(frame.data)
            self._inbox.put_nowait(frame)
        else:
            self._closed = frame
            self._inbox.put_nowait(frame)
        self._may_write.set()


def _cost(data: bytes) -> int:
    return len(data) + FRAME_BYTES


# Answers one request. It is cancelled when the requester closes the stream.
Handler = Callable[[Request, Stream], Awaitable[None]]


class Streams:
    """The streams of one connection. `send` must queue the frame and return at once."""

    def __init__(self, send: Callable[[Frame], None], handler: Handler, *, dialled: bool) -> None:
        self._send = send
        self._handler = handler
        self._numbers = count(1 if dialled else 2, 2)
        # the other side's stream numbers go up from here, in twos
        self._last_served = 0 if dialled else -1
        self._open: dict[int, Stream] = {}
        self._serving: dict[int, asyncio.Task[None]] = {}
        self._lost = False

    @contextmanager
    def open(self, request: Request) -> Iterator[Stream]:
        if self._lost:
            raise StreamError(503, "the link is down")
        number = next(self._numbers)
        stream = self._open[number] = Stream(number, self._send, readable=True)
        self._send(Open(number, request))
        try:
            yield stream
        finally:
            self._close(Close(number))

    async def ask(self, request: Request, kind: type[T]) -> T:
        with self.open(request) as stream:
            answer = await stream.read(kind)
        if answer is None:
            raise StreamError(502, f"{type(request).__name__} got no answer")
        return answer

    async def tell(self, request: Request) -> None:
        """Wait until a request that has no answer has been carried out."""
        with self.open(request) as stream:
            await stream.read(object)

    def receive(self, frame: Frame) -> None:
        """Deliver a frame to its stream, or raise `ProtocolError`.

        A frame for a closed stream is ignored: it was sent before the `Close` arrived.
        """
        if isinstance(frame, Open):
            self._accept(frame)
        elif stream := self._open.get(frame.stream):
            stream.deliver(frame)
            if isinstance(frame, Close):
                del self._open[frame.stream]
                if serving := self._serving.get(frame.stream):
                    serving.cancel()

    def abort(self) -> None:
        """The connection is gone: fail every stream."""
        self._lost = True
        for number in list(self._open):
            self.receive(Close(number, 503, "the link was lost"))

    def _accept(self, frame: Open) -> None:
        number = frame.stream
        if number <= self._last_served or (number - self._last_served) % 2:
            raise ProtocolError(f"stream {number} is not one that the other side may open")
        self._last_served = number
        if self._lost:
            return
        if len(self._serving) >= MOST_SERVED:
            self._send(Close(number, 429, f"{MOST_SERVED} requests are under way on this link"))
            return
        takes_input = isinstance(frame.request, Exec)
        stream = self._open[number] = Stream(number, self._send, readable=takes_input)
        task = self._serving[number] = asyncio.create_task(self._serve(frame, stream))
        task.add_done_callback(lambda _: self._serving.pop(number))

    async def _serve(self, frame: Open, stream: Stream) -> None:
        ending = Close(frame.stream)
        try:
            await self._handler(frame.request, stream)
        except StreamError as error:
            ending = Close(frame.stream, error.status, str(error))
        except Exception as error:
            log.exception("%s failed", type(frame.request).__name__)
            ending = Close(frame.stream, 502, f"{type(error).__name__}: {error}")
        self._close(ending)

    def _close(self, frame: Close) -> None:
        if stream := self._open.pop(frame.stream, None):
            stream.deliver(frame)  # so that no task of ours waits on it for ever
            self._send(frame)
