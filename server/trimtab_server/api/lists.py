"""Replies that may be long: order, `filter` and paging, made in turns and shared by readers."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Hashable, Iterable
from contextlib import closing
from typing import TypeVar
from urllib.parse import quote, unquote

import msgspec
from aiohttp import web

from trimtab_server.api.call import Call, encode
from trimtab_server.api.filters import Names, parse_filter
from trimtab_server.api.replies import Chunk
from trimtab_server.api.turns import ordered
from trimtab_server.state.record import Record

T = TypeVar("T")
# Gives a list's items. Only the reader that makes the reply calls it. A plain iterable is read at
# once, so a test of each of many items belongs in the `where` of `listing`.
Source = Callable[[], Iterable[T] | AsyncIterable[T]]

CHUNK_BYTES = 256 * 1024


def by_age(record: Record) -> str:
    return f"{record.key:016x}"


async def listing(
    call: Call,
    source: Source[T],
    render: Callable[[T], Names],
    order: Callable[[T], str],
    *,
    where: Callable[[T], bool] | None = None,
    filtered_as: Callable[[T], Names] | None = None,
) -> web.StreamResponse:
    """Replies with a sorted, filtered and paged list.

    `order` gives each item a unique sort key, which is also its paging token. A filter sees an
    item's fields as they are rendered, unless `filtered_as` gives others.
    """

    async def chunks() -> AsyncIterator[Chunk]:
        per_page, backwards = call.integer("per_page"), call.flag("reverse")
        first, fields = unquote(call.text("next_token")), filtered_as or render
        passes = parse_filter(call.text("filter")) if call.text("filter") else None

        def is_asked_for(item: T) -> bool:
            if where is not None and not where(item):
                return False
            if first and (order(item) > first if backwards else order(item) < first):
                return False
            # Filtering here saves sorting. With paging the filter is applied later instead, since
            # the page may be full long before every item is tested.
            return passes is None or bool(per_page) or passes(fields(item))

        items = source()
        if isinstance(items, AsyncIterable):
            items = [item async for item in items]
        in_order = await ordered(call.each(items, is_asked_for), order, reverse=backwards)
        array, next_token = _Array(call.flag("pretty")), ""
        # A filter may yet be refused, and a page's token is a header: both must be known before
        # anything is sent. Any other list is sent as it is made, and need not be held whole.
        held: list[bytes] = []
        async for item in call.each_as_taken(in_order):
            if passes is not None and not passes(fields(item)):
                continue  # without paging, this happens only if the item has changed since
            if per_page and array.length == per_page:
                next_token = quote(order(item), safe="")
                break
            if full := array.add(render(item)):
                if passes or per_page:
                    held.append(full)
                else:
                    yield Chunk(full, last=False)
        for full in held:
            yield Chunk(full, last=False, next_token=next_token)
        yield Chunk(array.end(), last=True, next_token=next_token)

    return await _send(call, chunks)


async def shared(
    call: Call, make: Callable[[], Awaitable[object]], *, depends_on: Hashable = None
) -> web.StreamResponse:
    """Sends a costly reply that is made once for all callers who ask for the same.

    It may depend only on the state, the URL, the caller's rights and `depends_on`.
    """

    async def chunks() -> AsyncIterator[Chunk]:
        yield Chunk(call.encoded(await make()), last=True)

    return await _send(call, chunks, depends_on)


def encoded(item: object) -> msgspec.Raw:
    """Encodes a list item early, so that encoding its `shared` reply only has to copy it."""
    return msgspec.Raw(encode(item))


class _Array:
    """A JSON array, in chunks."""

    def __init__(self, pretty: bool) -> None:
        self.length = 0
        self._pretty = pretty
        self._chunk = bytearray(b"[")

    def add(self, item: object) -> bytes | None:
        """Appends an item. Returns the chunk if that is now full, and else None."""
        if self.length:
            self._chunk += b","
        self.length += 1
        if self._pretty:
            self._chunk += msgspec.json.format(encode([item]), indent=4)[1 : -len("\n]")]
        else:
            self._chunk += encode(item)
        if len(self._chunk) <= CHUNK_BYTES:
            return None
        full, self._chunk = bytes(self._chunk), bytearray()
        return full

    def end(self) -> bytes:
        if self._pretty:
            return bytes(self._chunk) + (b"\n]\n" if self.length else b"]\n")
        return bytes(self._chunk) + b"]"


async def _send(
    call: Call, make: Callable[[], AsyncIterator[Chunk]], depends_on: Hashable = None
) -> web.StreamResponse:
    url = call.request.rel_url
    # `index` and `wait` decide when to answer, and do not change the reply.
    options = tuple(pair for pair in url.query.items() if pair[0] not in ("index", "wait"))
    headers = call.headers()
    key = url.raw_path, options, call.caller.rights, depends_on
    with closing(call.api.replies.read(key, make)) as reader:
        chunk = await reader.next()
        if chunk.next_token:
            headers["X-Nomad-NextToken"] = chunk.next_token
        if chunk.last:
            return web.Response(body=chunk.data, headers=headers)
        response = web.StreamResponse(headers=headers)
        await response.prepare(call.request)
        while not chunk.last:
            await response.write(chunk.data)
            await call.api.turns.pause()
            chunk = await reader.next()
    await response.write_eof(chunk.data)
    return response
