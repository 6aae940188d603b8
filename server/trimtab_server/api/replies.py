"""Replies that are made once, for all who ask the same with the same rights at the same index."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from trimtab_server.api.turns import Signal, Turns
from trimtab_server.state.transaction import ChangeSet

BYTES_KEPT = 16 << 20  # for readers that are yet to come
BYTES_BESIDE_A_REPLY = 4096  # so that very many short replies count too


class Chunk(NamedTuple):
    data: bytes
    last: bool
    next_token: str = ""  # the first chunk's is sent


@dataclass(slots=True)
class _Place:
    """A linked list, so that a chunk is freed when its last reader has passed it."""

    ahead: "tuple[Chunk, _Place] | None" = None


class _Reply:
    """It is made at the pace of its fastest reader."""

    def __init__(self, chunks: AsyncIterator[Chunk], made: Signal) -> None:
        self.readers = 0
        self.abandoned = False
        self._chunks = chunks
        self._made = made
        self._making: asyncio.Task[None] | None = None
        self._error: Exception | None = None

    async def after(self, place: _Place) -> tuple[Chunk, _Place]:
        while place.ahead is None:
            if self._error is not None:
                raise self._error
            if self._making is None:
                # In a task of its own, as any one reader may hang up.
                self._making = asyncio.create_task(self._make(place))
            await self._made.wait()
        return place.ahead

    def leave(self) -> None:
        self.readers -= 1
        if self._making is not None and not self.readers:
            self._making.cancel()
            self.abandoned = True

    async def _make(self, place: _Place) -> None:
        try:
            place.ahead = await anext(self._chunks), _Place()
        except Exception as error:
            self._error = error
        self._making = None
        self._made.send()


class Replies:
    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._kept: dict[Hashable, tuple[_Reply, _Place]] = {}  # those begun at this index
        self._bytes = 0

    def read(self, key: Hashable, make: Callable[[], AsyncIterator[Chunk]]) -> "Reader":
        """`key` holds all that the reply depends on, beside the state."""
        if key not in self._kept or self._kept[key][0].abandoned:
            self._count(BYTES_BESIDE_A_REPLY)
            self._kept[key] = _Reply(self._counted(make()), Signal(self._turns)), _Place()
        return Reader(*self._kept[key])

    def on_commit(self, plan: ChangeSet) -> None:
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
    """One request's place in a reply. It must be closed."""

    def __init__(self, reply: _Reply, place: _Place) -> None:
        self._reply, self._place = reply, place
        reply.readers += 1

    async def next(self) -> Chunk:
        chunk, self._place = await self._reply.after(self._place)
        return chunk

    def close(self) -> None:
        self._reply.leave()
