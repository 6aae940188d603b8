"""Time slices for readers, so that neither a long read nor many at once block the event loop.

A turn is the time that all readers together get in one pass of the event loop.
"""

import asyncio
import heapq
import time
from collections import OrderedDict
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")

TURN_SECONDS = 0.004  # for all readers together, in one pass of the event loop
WOKEN_IN_A_TURN = 16  # readers
SORTED_AT_ONCE = 2048  # items in each run that `ordered` sorts
SELECTED_AT_ONCE = 512  # extra items that may collect before a selection is trimmed again


class Waiter(Protocol):
    """An `asyncio.Event`, or an object that does a little work when `set` is called."""

    def set(self) -> None: ...


class Turns:
    """Readers that have work to do wait in one queue, and each pass of the loop admits a few."""

    def __init__(self) -> None:
        self._queue: OrderedDict[Waiter, None] = OrderedDict()
        self._ends: float | None = None  # None until this turn's first work
        self._next_is_scheduled = False

    def wake(self, waiters: Iterable[Waiter]) -> None:
        """Queues the waiters. Each one's `set` is called when its turn comes."""
        for waiter in waiters:
            self._queue[waiter] = None
        if self._queue:
            self._schedule_next()

    async def pause(self) -> None:
        """Wait for a later turn if this one is used up."""
        if self.is_over():
            waiter = asyncio.Event()
            self.wake([waiter])
            await waiter.wait()

    def is_over(self) -> bool:
        """Whether this turn's time is used up. The first call in a turn starts its clock."""
        if self._ends is None:
            self._ends = time.monotonic() + TURN_SECONDS
            self._schedule_next()
        return time.monotonic() >= self._ends

    def _schedule_next(self) -> None:
        if not self._next_is_scheduled:
            self._next_is_scheduled = True
            asyncio.get_running_loop().call_soon(self._begin_next)

    def _begin_next(self) -> None:
        self._ends, self._next_is_scheduled = None, False
        for _ in range(min(WOKEN_IN_A_TURN, len(self._queue))):
            self._queue.popitem(last=False)[0].set()
        if self._queue:
            self._schedule_next()


class Broadcast:
    """A notification that many readers wait for. They are woken a few in each turn."""

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._waiters: set[asyncio.Event] = set()

    async def wait(self) -> None:
        waiter = asyncio.Event()
        self._waiters.add(waiter)
        try:
            await waiter.wait()
        finally:
            self._waiters.discard(waiter)

    def send(self) -> None:
        if len(self._waiters) == 1:  # a lone reader need not queue behind other requests
            next(iter(self._waiters)).set()
        else:
            self._turns.wake(self._waiters)


async def ordered(
    items: AsyncIterable[T], key: Callable[[T], Any], *, reverse: bool = False
) -> Iterator[T]:
    """`sorted` in short steps: runs are sorted as items come, and merged as they are taken."""
    runs: list[list[tuple[Any, T]]] = [[]]
    first = itemgetter(0)
    async for item in items:
        runs[-1].append((key(item), item))
        if len(runs[-1]) == SORTED_AT_ONCE:
            runs[-1].sort(key=first, reverse=reverse)
            runs.append([])
    runs[-1].sort(key=first, reverse=reverse)
    return map(itemgetter(1), heapq.merge(*runs, key=first, reverse=reverse))


class Smallest(Generic[T]):
    """`heapq.nsmallest` in short steps. It keeps few items, however many are added."""

    def __init__(self, count: int, key: Callable[[T], Any]) -> None:
        self._count, self._key = count, key
        self._kept: list[T] = []
        self.added = 0

    def add(self, item: T) -> None:
        self.added += 1
        self._kept.append(item)
        if len(self._kept) > 2 * self._count + SELECTED_AT_ONCE:
            self._kept = self.result()

    def result(self) -> list[T]:
        return heapq.nsmallest(self._count, self._kept, key=self._key)
