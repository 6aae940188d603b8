"""The event stream: a line of JSON for each commit that concerns the subscriber."""

import asyncio
from collections.abc import Hashable

from aiohttp import web

from trimtab_server.api.access import ANY_TOKEN, NODE_READ, in_namespace
from trimtab_server.api.call import Call
from trimtab_server.api.history import Commit
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.event import TOPICS, Event
from trimtab_server.state.errors import Forbidden, Refused

routes = Routes()

KEEP_ALIVE_SECONDS = 10.0
WRITE_SECONDS = 30.0  # a subscriber that takes nothing for so long is dropped
ANY = "*"
# Nomad resumes after a gap without a word, and its clients expect no refusal. This tells of one.
OLDEST_HEADER = "X-Trimtab-Oldest-Index"
READ_JOB = in_namespace("read-job")
# Nomad has these too. Subscribing to one is no mistake, but it stays silent.
_SILENT_TOPICS = (
    *("ACLToken", "ACLPolicy", "ACLRole", "ACLAuthMethod", "ACLBindingRule"),
    *("NodePool", "HostVolume", "CSIVolume", "CSIPlugin", "Operator"),
)


class TooSlow(Exception):
    pass


class Subscription:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._keys: dict[str, set[str]] = {}  # by topic
        known = (*TOPICS.values(), "Service")
        for asked in call.request.query.getall("topic", [ANY]):
            topic, _, key = asked.partition(":")
            if topic not in (ANY, *known, *_SILENT_TOPICS):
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
    """Writes one subscriber's lines. It holds its place in the history, and no queue."""

    def __init__(self, call: Call, response: web.StreamResponse) -> None:
        self._request = call.request
        self._history = call.api.history
        self._turns = call.api.turns
        self._subscription = Subscription(call)
        self._response = response
        self._loop = asyncio.get_running_loop()
        self._work = asyncio.Event()
        self._quiet_until = 0.0
        self._writing_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        first = min(call.integer("index") or 0, call.state.index + 1)
        self._sent = max(first - 1, self._history.forgotten)

    async def run(self) -> None:
        history = self._history
        history.subscribers.add(self._work)
        self._timer = self._loop.call_later(KEEP_ALIVE_SECONDS, self._check_time)
        try:
            while not history.closed:
                self._check_place()
                if self._loop.time() >= self._quiet_until:
                    await self._write(b"{}\n")
                elif commit := history.after(self._sent):
                    await self._send(commit)
                    self._sent = commit.number
                    if self._sent < history.latest:
                        await self._turns.pause()
                else:
                    self._work.clear()
                    await self._work.wait()
        finally:
            history.subscribers.remove(self._work)
            self._timer.cancel()

    async def _send(self, commit: Commit) -> None:
        """However large the commit, it is one line: a subscriber resumes after whole ones."""
        subscription, line, begun = self._subscription, b"", False
        for number in range(commit.parts):
            if number:
                await self._write(line)
                line = b""
                await self._turns.pause()
                self._check_place()
            part = self._history.part(commit, number)
            if events := part.encoded(subscription.key, subscription.wants):
                line = (b"," if begun else b'{"Index":%d,"Events":[' % commit.number) + events
                begun = True
        if begun:
            await self._write(line + b"]}\n")

    async def _write(self, data: bytes) -> None:
        if data:
            self._writing_since = self._loop.time()
            await self._response.write(data)
            self._writing_since = None
            self._quiet_until = self._loop.time() + KEEP_ALIVE_SECONDS

    def _check_time(self) -> None:
        """One timer serves both limits: a timeout around each write would cost more than it."""
        now = self._loop.time()
        if self._writing_since is not None and now - self._writing_since >= WRITE_SECONDS:
            _drop(self._request)
        elif now >= self._quiet_until:
            self._turns.wake([self._work])
        left = self._quiet_until - now
        self._timer = self._loop.call_later(
            left if left > 0 else KEEP_ALIVE_SECONDS, self._check_time
        )

    def _check_place(self) -> None:
        if self._sent < self._history.forgotten:
            raise TooSlow


def _drop(request: web.Request) -> None:
    """A broken connection, never a silent gap, tells a subscriber that it has missed events."""
    if transport := request.transport:
        transport.abort()


@routes.get("/v1/event/stream", ANY_TOKEN)
async def stream(call: Call) -> object:
    response = web.StreamResponse(headers=call.headers() | {"Cache-Control": "no-cache"})
    response.headers[OLDEST_HEADER] = str(call.api.history.forgotten + 1)
    feed = Feed(call, response)
    await response.prepare(call.request)
    try:
        await feed.run()
    except TooSlow:
        _drop(call.request)
    return response
