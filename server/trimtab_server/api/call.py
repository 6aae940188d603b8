"""One request, as a handler sees it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from aiohttp import web

from trimtab_server.api.access import EVERY_NAMESPACE, Need
from trimtab_server.api.bodies import INTEGERS, MAX_BODY_BYTES, SMALL_BODY_BYTES, decode_body
from trimtab_server.api.callers import Caller, Callers, Unauthenticated
from trimtab_server.api.history import History
from trimtab_server.api.replies import Replies
from trimtab_server.api.turns import Turns
from trimtab_server.api.watch import Subject, Watches
from trimtab_server.control.plane import ControlPlane
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Forbidden, Refused
from trimtab_server.state.record import Record
from trimtab_server.store.election import PeerServer
from trimtab_shared.config import Config
from trimtab_shared.durations import parse_duration
from trimtab_shared.model.base import MINUTE, SECOND
from trimtab_shared.proxy import BADLY_ENCODED, NODE_HEADER

T = TypeVar("T")

LONGEST_WAIT = 5 * MINUTE
# A turn can end only after each step of this many items, so a short list never waits.
ITEMS_IN_A_STEP = 8
_FLAGS = {"": True, "1": True, "t": True, "true": True, "0": False, "f": False, "false": False}

encode = msgspec.json.Encoder().encode


class TooLarge(Refused):
    status = 413


@dataclass
class Api:
    """What all requests share."""

    plane: ControlPlane
    config: Config
    node_id: Callable[[], str]  # of the agent in this process; empty if there is none
    watches: Watches
    history: History
    callers: Callers
    turns: Turns
    replies: Replies
    # The `ElectionRunner` sets these two.
    peers: Callable[[], Sequence[PeerServer]] = tuple  # the other servers
    restore: Callable[[State, bytes], Awaitable[None]] | None = None  # with the token's hash

    def link_addresses(self) -> tuple[str, ...]:
        """Returns the rpc address of every live server, this one first."""
        others = (peer.member.rpc for peer in self.peers() if peer.alive)
        return self.config.advertised("rpc"), *others


def denied(reason: str = "") -> Forbidden:
    return Forbidden(f"Permission denied{reason and ': '}{reason}")  # clients match these words


class Call:
    """One request, with its caller and its parameters.

    A query parameter that cannot be read raises `Refused`, which is answered with 400.
    """

    def __init__(self, api: Api, request: web.Request, need: Need, caller: Caller) -> None:
        self.api = api
        self.plane = api.plane
        self.state = api.plane.state
        self.request = request
        self.path = request.match_info
        self.need = need
        self.caller = caller
        self.index: int | None = None  # set by `watch`; else the reply has the state's
        # For the history: the namespace and variable path that were last authorized, and whether a
        # PUT turns out only to read.
        self.authorized: tuple[str, str | None] | None = None
        self.changes_nothing = False
        self._seen: dict[str, bool] = {}  # by namespace: a list asks for each of its rows

    @property
    def namespace(self) -> str:
        return self.text("namespace") or "default"

    @property
    def node_id(self) -> str:
        """The node of the host that the caller contacted, before any forwarding. May be empty."""
        return self.request.headers.get(NODE_HEADER, self.api.node_id())

    def text(self, name: str, default: str = "") -> str:
        return self.request.query.get(name, default)

    def flag(self, name: str, default: bool = False) -> bool:
        """Reads a boolean query parameter. A key with no value is true."""
        given = self.request.query.get(name)
        if given is not None and given.lower() not in _FLAGS:
            raise Refused(f'{name} must be true or false, not "{given}"')
        return default if given is None else _FLAGS[given.lower()]

    def integer(self, name: str, least: int = 0) -> int | None:
        if not (given := self.text(name)):
            return None
        try:
            number = int(given)
        except ValueError:
            raise Refused(f'{name} must be a whole number, not "{given}"') from None
        if not least <= number < INTEGERS.stop:
            raise Refused(f"{name} must be from {least} to {INTEGERS.stop - 1}, not {given}")
        return number

    def duration(self, name: str) -> int | None:
        try:
            return parse_duration(given) if (given := self.text(name)) else None
        except ValueError as error:
            raise Refused(f"{name}: {error}") from None

    async def body(self, kind: type[T]) -> T:
        try:
            if (self.request.content_length or 0) <= MAX_BODY_BYTES:
                return await self._decoded(await self.read(), kind)
        except web.HTTPRequestEntityTooLarge:
            pass
        except web.RequestPayloadError:
            raise Refused(BADLY_ENCODED) from None
        raise TooLarge(f"the request body is over the limit of {MAX_BODY_BYTES >> 20} MiB")

    async def _decoded(self, body: bytes, kind: type[T]) -> T:
        if len(body) <= SMALL_BODY_BYTES:
            return decode_body(body, kind)
        decoded = await self.plane.world.compute(lambda: decode_body(body, kind))
        self.authorize_again()
        return decoded

    async def read(self) -> bytes:
        body = await self.request.read()
        self.authorize_again()
        return body

    def authorize_again(self) -> None:
        """Checks the caller's rights again, as they may have changed while its body was read."""
        self.caller = self.api.callers.identify(self.request)
        self._seen.clear()
        self.authorize_url()

    def authorize_url(self) -> None:
        """Refuse the call unless the need is met, as far as the URL alone can tell."""
        self.authorize(EVERY_NAMESPACE if self.need.deferred else self.namespace)

    def may(self, need: Need, namespace: str = EVERY_NAMESPACE, path: str | None = None) -> bool:
        return self.caller.may(need, namespace, path)

    def authorize(self, namespace: str, path: str | None = None) -> None:
        """Refuse the call unless the route's need is met in this namespace."""
        if not self.may(self.need, namespace, path):
            if isinstance(self.caller, Unauthenticated):
                raise denied(self.caller.reason)
            raise denied(f"this needs {self.need}")
        if namespace != EVERY_NAMESPACE:
            self.authorized = namespace, path

    def sees(self, namespace: str, path: str | None = None) -> bool:
        """Whether a list shows what is in this namespace: it was asked for, and is allowed."""
        if path is None and namespace in self._seen:
            return self._seen[namespace]
        asked = self.namespace in (namespace, EVERY_NAMESPACE)
        seen = asked and self.may(self.need, namespace, path)
        if path is None:
            self._seen[namespace] = seen
        return seen

    def each(
        self, items: Iterable[T], where: Callable[[T], bool] | None = None
    ) -> AsyncIterator[T]:
        """Iterates over many items, and pauses for other work. `items` itself is read at once.

        The state can change during a pause, so a record is yielded in its current version, or
        skipped if it was deleted.
        """
        return self.each_as_taken(list(items), where)

    async def each_as_taken(
        self, items: Iterable[T], where: Callable[[T], bool] | None = None
    ) -> AsyncIterator[T]:
        """Like `each`, but reads `items` lazily, so `items` must not read the state."""
        turns, tables = self.api.turns, self.state.tables
        for count, item in enumerate(items, start=1):
            if count % ITEMS_IN_A_STEP == 0 and turns.is_over():
                await turns.pause()
            current = tables[type(item)].get(item.key) if isinstance(item, Record) else item
            if current is not None and (where is None or where(current)):
                yield current

    async def watch(self, *subjects: Subject) -> None:
        """Make this a blocking query on these subjects. Read the state only afterwards."""
        beyond, wait = self.integer("index"), self.duration("wait")
        if beyond:
            seconds = min(wait or LONGEST_WAIT, LONGEST_WAIT) / SECOND
            await self.api.watches.wait(subjects, beyond, seconds)
        self.index = self.api.watches.index(subjects)

    def headers(self) -> dict[str, str]:
        return {
            "Content-Type": "application/json",
            "X-Nomad-Index": str(self.index or self.state.index),
            "X-Nomad-KnownLeader": "true",
            "X-Nomad-LastContact": "0",
        }

    def encoded(self, value: object) -> bytes:
        body = encode(value)
        return msgspec.json.format(body, indent=4) + b"\n" if self.flag("pretty") else body

    def reply(self, value: object, status: int = 200) -> web.Response:
        return web.Response(body=self.encoded(value), status=status, headers=self.headers())
