"""Replies that are made once, for all who ask the same with the same rights at the same index."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from trimtab_server.api.turns import Broadcast, Turns
from trimtab_server.state.transaction import ChangeSet

BYTES_KEPT = 16 << 20  # how much of past replies is kept for later readers
BYTES_BESIDE_A_REPLY = 4096  # added for each reply, so that very many short ones count too


class Chunk(NamedTuple):
    data: bytes
    last: bool
    next_token: str = ""  # sent as a header, from the first chunk only


@dataclass(slots=True)
class _Position:
    """A linked list, so that a chunk is freed when its last reader has passed it."""

    ahead: "tuple[Chunk, _Position] | None" = None


class _Reply:
    """A shared reply. Its chunks are made as fast as its fastest reader takes them."""

    def __init__(self, chunks: AsyncIterator[Chunk], made: Broadcast) -> None:
        self.readers = 0
        self.abandoned = False
        self._chunks = chunks
        self._made = made
        self._making: asyncio.Task[None] | None = None
        self._error: Exception | None = None

    async def after(self, position: _Position) -> tuple[Chunk, _Position]:
        while position.ahead is None:
            if self._error is not None:
                raise self._error
            if self._making is None:
                # In a task of its own, as any one reader may hang up.
                self._making = asyncio.create_task(self._make(position))
            await self._made.wait()
        return position.ahead

    def leave(self) -> None:
        self.readers -= 1
        if self._making is not None and not self.readers:
            self._making.cancel()
            self.abandoned = True

    async def _make(self, position: _Position) -> None:
        try:
            position.ahead = await anext(self._chunks), _Position()
        except Exception as error:
            self._error = error
        self._making = None
        self._made.send()


class Replies:
    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._kept: dict[Hashable, tuple[_Reply, _Position]] = {}  # those begun at this index
        self._bytes = 0

    def read(self, key: Hashable, make: Callable[[], AsyncIterator[Chunk]]) -> "Reader":
        """Returns a reader of the reply with this key, and starts that reply with `make` if needed.

        `key` must hold all that the reply depends on, beside the state.
        """
        if key not in self._kept or self._kept[key][0].abandoned:
            self._count(BYTES_BESIDE_A_REPLY)
            self._kept[key] = _Reply(self._counted(make()), Broadcast(self._turns)), _Position()
        return Reader(*self._kept[key])

    def on_commit(self, change_set: ChangeSet) -> None:
        self._forget()

    async def _counted(self, chunks: AsyncIterator[Chunk]) -> AsyncIterator[Chunk]:
        async for chunk in chunks:
            self._count(len(chunk.data))
            yield chunk

    def _count(self, size: int) -> None:
        self._bytes += size
        if self._bytes > BYTES_KEPT:
            self._forget()

    def _forget(self) -> None:
        self._kept.clear()
        self._bytes = 0


class Reader:
    """One request's position in a reply. It must be closed."""

    def __init__(self, reply: _Reply, position: _Position) -> None:
        self._reply, self._position = reply, position
        reply.readers += 1

    async def next(self) -> Chunk:
        chunk, self._position = await self._reply.after(self._position)
        return chunk

    def close(self) -> None:
        self._reply.leave()
