"""The event stream: a line of JSON for each commit that concerns the subscriber."""

import asyncio
from collections.abc import Iterator
from functools import partial

from aiohttp import web

from trimtab_server.api.access import ANY_TOKEN, NODE_READ, in_namespace
from trimtab_server.api.call import Call, encode
from trimtab_server.api.history import Commit
from trimtab_server.api.routes import Routes
from trimtab_server.api.services import service_json
from trimtab_server.api.views.event import TOPICS, Event, event_of
from trimtab_server.state.errors import Forbidden, Refused

routes = Routes()

KEEP_ALIVE_SECONDS = 10.0
WRITE_SECONDS = 30.0  # a subscriber that takes nothing for so long is dropped
EVENTS_IN_A_TURN = 100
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
        self._history = call.api.history
        self._keys: dict[str, set[str]] = {}  # by topic
        known = (*TOPICS.values(), "Service")
        for asked in call.request.query.getall("topic", [ANY]):
            topic, _, key = asked.partition(":")
            if topic not in (ANY, *known, *_SILENT_TOPICS):
                raise Refused(f'there is no topic "{topic}"; there are: {", ".join(known)}')
            for each in known if topic == ANY else (topic,):
                self._keys.setdefault(each, set()).add(key or ANY)
        self._kinds = {kind for kind, topic in TOPICS.items() if topic in self._keys}
        if not any(self._allowed(topic, call.namespace) for topic in self._keys):
            raise Forbidden("Permission denied")

    def events(self, commit: Commit) -> Iterator[Event | None]:
        """None for a change that is passed over, so that the reader can count its work."""
        for old, new in commit.changes:
            if type(new or old) in self._kinds:
                event = event_of(self._history, old, new)
                yield event if event and self._wants(event) else None
        for registration, listed in commit.services if "Service" in self._keys else ():
            event = Event(
                "Service",
                "ServiceRegistration" if listed else "ServiceDeregistration",
                registration.id,
                registration.job.namespace,
                (registration.job.id, registration.service.name),
                partial(service_json, registration),
            )
            yield event if self._wants(event) else None

    def _wants(self, event: Event) -> bool:
        return (
            not self._keys[event.topic].isdisjoint((ANY, event.key, *event.filter_keys))
            and (not event.namespace or self._call.sees(event.namespace))
            and self._allowed(event.topic, event.namespace)
        )

    def _allowed(self, topic: str, namespace: str) -> bool:
        return self._call.may(NODE_READ) if topic == "Node" else self._call.may(READ_JOB, namespace)


class Feed:
    """Writes one subscriber's lines. It holds its place in the history, and no queue."""

    def __init__(self, call: Call, response: web.StreamResponse) -> None:
        self._history = call.api.history
        self._subscription = Subscription(call)
        self._response = response
        self._quiet_until = 0.0
        first = min(call.integer("index") or 0, call.state.index + 1)
        self._sent = max(first - 1, self._history.forgotten)

    async def run(self) -> None:
        history = self._history
        while not history.closed:
            self._check_place()
            if asyncio.get_running_loop().time() >= self._quiet_until:
                await self._write(b"{}\n")
            elif commit := history.after(self._sent):
                await self._send(commit)
                self._sent = commit.number
                await asyncio.sleep(0)
            else:
                try:
                    async with asyncio.timeout_at(self._quiet_until):
                        await history.grown()
                except TimeoutError:
                    self._quiet_until = 0.0

    async def _send(self, commit: Commit) -> None:
        """However large the commit, it is one line: a subscriber resumes after whole ones."""
        opening = separator = b'{"Index":%d,"Events":[' % commit.number
        chunk = bytearray()
        for count, event in enumerate(self._subscription.events(commit), start=1):
            if event:
                chunk += separator + encode(event.json(commit.number))
                separator = b","
            if count % EVENTS_IN_A_TURN == 0:
                await self._write(bytes(chunk))
                chunk.clear()
                await asyncio.sleep(0)
                self._check_place()
        if separator is not opening:
            await self._write(bytes(chunk) + b"]}\n")

    async def _write(self, data: bytes) -> None:
        if data:
            async with asyncio.timeout(WRITE_SECONDS):
                await self._response.write(data)
            self._quiet_until = asyncio.get_running_loop().time() + KEEP_ALIVE_SECONDS

    def _check_place(self) -> None:
        if self._sent < self._history.forgotten:
            raise TooSlow


@routes.get("/v1/event/stream", ANY_TOKEN)
async def stream(call: Call) -> object:
    response = web.StreamResponse(headers=call.headers() | {"Cache-Control": "no-cache"})
    response.headers[OLDEST_HEADER] = str(call.api.history.forgotten + 1)
    feed = Feed(call, response)
    await response.prepare(call.request)
    try:
        await feed.run()
    except (TooSlow, TimeoutError):
        # A broken connection, never a silent gap, tells it that it has missed events.
        if transport := call.request.transport:
            transport.abort()
    return response
