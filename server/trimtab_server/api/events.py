"""The event stream: a line of JSON for each commit that concerns the subscriber."""

import asyncio
from collections.abc import Hashable, Iterator
from contextlib import suppress

from aiohttp import HttpVersion11, web

from trimtab_server.api.access import ANY_TOKEN, NODE_READ, in_namespace
from trimtab_server.api.call import Call
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.event import TOPICS, Event
from trimtab_server.state.errors import Forbidden, Refused

routes = Routes()

KEEP_ALIVE_SECONDS = 10.0
WRITE_SECONDS = 30.0  # a subscriber that reads nothing for this long is dropped
UNSENT_BYTES = 64 * 1024
ANY = "*"
# Nomad resumes after a gap without notice, and its clients expect no error. This header lets a
# client detect a gap.
OLDEST_HEADER = "X-Trimtab-Oldest-Index"
READ_JOB = in_namespace("read-job")
# Nomad also has these topics. A client may subscribe to them, and gets no events.
_TOPICS_WITHOUT_EVENTS = (
    *("ACLToken", "ACLPolicy", "ACLRole", "ACLAuthMethod", "ACLBindingRule"),
    *("NodePool", "HostVolume", "CSIVolume", "CSIPlugin", "Operator"),
)


class Gap(Exception):
    """The subscriber cannot be sent all of its events."""


class Subscription:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._keys: dict[str, set[str]] = {}  # by topic
        known = (*TOPICS.values(), "Service")
        for asked in call.request.query.getall("topic", [ANY]):
            topic, _, key = asked.partition(":")
            if topic not in (ANY, *known, *_TOPICS_WITHOUT_EVENTS):
                raise Refused(f'there is no topic "{topic}"; there are: {", ".join(known)}')
            for each in known if topic == ANY else (topic,):
                self._keys.setdefault(each, set()).add(key or ANY)
        if not any(self._allowed(topic, call.namespace) for topic in self._keys):
            raise Forbidden("Permission denied")
        topics = frozenset(call.request.query.getall("topic", [ANY]))
        self.key: Hashable = topics, call.namespace, call.caller.rights  # all that `wants` reads

    def wants(self, event: Event) -> bool:
        return (
            event.topic in self._keys
            and not self._keys[event.topic].isdisjoint((ANY, event.key, *event.filter_keys))
            and (not event.namespace or self._call.sees(event.namespace))
            and self._allowed(event.topic, event.namespace)
        )

    def _allowed(self, topic: str, namespace: str) -> bool:
        return self._call.may(NODE_READ) if topic == "Node" else self._call.may(READ_JOB, namespace)


class Feed:
    """Writes one subscriber's lines. It holds its place in the history, and no queue.

    It writes straight to the transport when its turn comes: waking a task for each subscriber and
    commit would cost more than all the rest. The task handles keep-alives and a full buffer.
    """

    def __init__(self, call: Call) -> None:
        self._request = call.request
        self._chunked = call.request.version >= HttpVersion11
        self._history = call.api.history
        self._turns = call.api.turns
        self._subscription = Subscription(call)
        self._loop = asyncio.get_running_loop()
        # When this is done, the task in `run` takes over.
        self._idle: asyncio.Future[None] = self._loop.create_future()
        self._written_at = self._loop.time()
        first = min(call.integer("index") or 0, call.state.index + 1)
        self._sent = max(first - 1, self._history.forgotten)
        self._line: Iterator[bytes] | None = None  # what is left of the next commit, once begun

    async def run(self) -> None:
        """Streams until the server stops. Raises `Gap`, or `TimeoutError` if nothing is read."""
        self._history.subscribers.add(self)
        try:
            while not self._history.closed:
                if self._sent < self._history.forgotten:
                    raise Gap
                async with asyncio.timeout(WRITE_SECONDS):
                    await self._request.writer.drain()
                self._idle = self._loop.create_future()
                if self._line is None and self._loop.time() >= self._quiet_until:
                    self._write(b"{}\n")
                self._turns.wake([self])
                quiet_for = self._quiet_until - self._loop.time()
                with suppress(TimeoutError):
                    async with asyncio.timeout(quiet_for if quiet_for > 0 else KEEP_ALIVE_SECONDS):
                        await self._idle
            if self._line is not None:
                raise Gap
        finally:
            self._history.subscribers.remove(self)
            self._idle.cancel()

    def set(self) -> None:
        """Called by `Turns`: writes as many pending events as this turn allows."""
        if self._idle.done():
            return
        history = self._history
        try:
            if history.closed or self._sent < history.forgotten or not self._catch_up():
                self._idle.set_result(None)
        except Exception as error:
            self._idle.set_exception(error)

    @property
    def _quiet_until(self) -> float:
        return self._written_at + KEEP_ALIVE_SECONDS

    def _catch_up(self) -> bool:
        """Writes events until the turn ends. Returns False if the write buffer is full."""
        history = self._history
        span = (self._sent, history.latest, self._subscription.key) if self._line is None else None
        if span is not None and span == history.last_span:
            unsent, self._sent = history.last_lines, history.latest
        else:
            unsent = self._next_parts()
            if span is not None and self._sent == history.latest:
                history.last_span, history.last_lines = span, unsent
        self._write(unsent)
        if self._sent < history.latest:
            self._turns.wake([self])
        return not self._request.protocol.writing_paused

    def _next_parts(self) -> bytes:
        parts = b""
        while self._sent < self._history.latest:
            if self._line is None:
                self._line = self._next_line()
            parts += next(self._line)
            if len(parts) > UNSENT_BYTES or self._turns.is_over():
                break
        return parts

    def _next_line(self) -> Iterator[bytes]:
        """Yields the next commit's line in parts. Subscribers resume only after whole commits."""
        commit, subscription = self._history.after(self._sent), self._subscription
        assert commit is not None
        opening = separator = b'{"Index":%d,"Events":[' % commit.number
        text = b""
        for number in range(commit.parts):
            if number:
                yield text
            text = self._history.part(commit, number).encoded(subscription.key, subscription.wants)
            if text:
                text, separator = separator + text, b","
        self._sent, self._line = commit.number, None
        yield text if separator is opening else text + b"]}\n"

    def _write(self, data: bytes) -> None:
        transport = self._request.transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError
        if data:
            transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)
            self._written_at = self._loop.time()


@routes.get("/v1/event/stream", ANY_TOKEN)
async def stream(call: Call) -> object:
    response = web.StreamResponse(headers=call.headers() | {"Cache-Control": "no-cache"})
    response.headers[OLDEST_HEADER] = str(call.api.history.forgotten + 1)
    feed = Feed(call)
    await response.prepare(call.request)
    await response.write(b"{}\n")
    try:
        await feed.run()
    except (Gap, TimeoutError):
        # Break the connection, so that the subscriber knows that it has missed events.
        if transport := call.request.transport:
            transport.abort()
    return response
