"""Replies that are lists: order, `filter`, paging, and encoding that lets other work run."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TypeVar
from urllib.parse import quote, unquote

import msgspec
from aiohttp import web

from trimtab_server.api.call import Call, encode
from trimtab_server.api.filters import parse_filter
from trimtab_server.state.record import Record

T = TypeVar("T")

TURN_SECONDS = 0.005  # how long a list may keep the event loop at a time
CHUNK_BYTES = 256 * 1024


def by_age(record: Record) -> str:
    return f"{record.key:016x}"


async def listing(
    call: Call,
    items: Iterable[T],
    render: Callable[[T], object],
    order: Callable[[T], str],
    *,
    filtered_as: Callable[[T], object] | None = None,
) -> web.StreamResponse:
    """`order` gives each item a text of its own, which is also its paging token.

    A filter sees an item as it is rendered, unless `filtered_as` gives it another form.
    """
    per_page, backwards = call.integer("per_page"), call.flag("reverse")
    ordered = sorted(items, key=order, reverse=backwards)
    if first := unquote(call.text("next_token")):
        ordered = [i for i in ordered if (order(i) <= first if backwards else order(i) >= first)]
    passes = parse_filter(call.text("filter")) if call.text("filter") else None
    if not (passes or per_page or call.flag("pretty")):
        return await _stream(call, ordered, render)
    page: list[msgspec.Raw] = []
    async for item in _in_turns(call, ordered):
        if passes is None or passes(msgspec.json.decode(encode((filtered_as or render)(item)))):
            if per_page and len(page) == per_page:
                call.next_token = quote(order(item), safe="")
                break
            page.append(msgspec.Raw(encode(render(item))))
    return call.reply(page)


async def _stream(call: Call, items: list[T], render: Callable[[T], object]) -> web.StreamResponse:
    """A long list is sent as it is made, at its reader's pace, and is never held whole."""
    headers = call.headers()
    response = web.StreamResponse(headers=headers)
    chunk, separator = bytearray(b"["), b""
    async for item in _in_turns(call, items):
        chunk += separator
        chunk += encode(render(item))
        separator = b","
        if len(chunk) > CHUNK_BYTES:
            await response.prepare(call.request)
            await response.write(chunk)
            chunk = bytearray()
    chunk += b"]"
    if not response.prepared:
        return web.Response(body=chunk, headers=headers)
    await response.write_eof(bytes(chunk))
    return response


async def _in_turns(call: Call, items: list[T]) -> AsyncIterator[T]:
    """The state moves on between turns, so a record is given as it is now, or not at all."""
    tables = call.state.tables
    turn_ends = time.monotonic() + TURN_SECONDS
    for item in items:
        if time.monotonic() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = time.monotonic() + TURN_SECONDS
        if not isinstance(item, Record):
            yield item
        elif (current := tables[type(item)].get(item.key)) is not None:
            yield current
