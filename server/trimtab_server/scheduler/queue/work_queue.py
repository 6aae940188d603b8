"""The jobs and drains that await their turn. The queue outlives a commit."""

from collections.abc import Iterable
from heapq import heappop, heappush

from trimtab_server.state.transaction import Transaction
from trimtab_server.state.waiting import LAST_POSITION, key_at

SORTED_AT_ONCE = 1_000


class WorkQueue:
    """A queue of keys, ordered by `queue_position`. A key that is added twice comes up once."""

    def __init__(self) -> None:
        self._unsorted: set[int] = set()
        self._heap: list[int] = []
        self._positions: dict[int, int] = {}

    def add(self, keys: Iterable[int]) -> None:
        self._unsorted.update(keys)

    def clear(self) -> None:
        self._unsorted, self._heap, self._positions = set(), [], {}

    def discard(self, key: int) -> None:
        self._positions.pop(key, None)

    def next_position(self) -> int:
        """Returns the position of the first key, or `LAST_POSITION` if the queue is empty.

        While some keys are unsorted it returns 0, since any of them may be first.
        """
        if self._unsorted:
            return 0
        while self._heap and self._positions.get(key_at(self._heap[0])) != self._heap[0]:
            heappop(self._heap)
        return self._heap[0] if self._heap else LAST_POSITION

    def take(self, txn: Transaction) -> int | None:
        """The key at `next_position`, or None if this call has only sorted new keys in."""
        if not self._unsorted:
            key = key_at(heappop(self._heap))
            del self._positions[key]
            return key
        keys = [self._unsorted.pop() for _ in range(min(len(self._unsorted), SORTED_AT_ONCE))]
        txn.effort += 2 * len(keys)
        for key in keys:
            position = txn.state.queue_position(key)
            if position is not None and self._positions.get(key) != position:
                self._positions[key] = position
                heappush(self._heap, position)
        return None
