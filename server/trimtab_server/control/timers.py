"""When to look at a job or a node again, though nothing has changed."""

from collections.abc import Mapping
from heapq import heapify, heappop, heappush

NEVER = 1 << 62


class Timers:
    """Keeps only the earliest timer for each key. When it fires, its owner sets the next one."""

    def __init__(self) -> None:
        self._times: dict[int, int] = {}
        self._heap: list[tuple[int, int]] = []

    def set(self, timers: Mapping[int, int]) -> None:
        for key, time in timers.items():
            if time < self._times.get(key, NEVER):
                self._times[key] = time
                heappush(self._heap, (time, key))
        if len(self._heap) > 2 * len(self._times) + 64:
            self._heap = [(time, key) for key, time in self._times.items()]
            heapify(self._heap)

    def wait(self, now: int) -> int:
        """Returns the nanoseconds until the earliest timer, or `NEVER` if there is none."""
        return self._heap[0][0] - now if self._heap else NEVER

    def take(self, now: int) -> list[int]:
        """Removes the timers that are due, and returns their keys."""
        due = []
        while self._heap and self._heap[0][0] <= now:
            time, key = heappop(self._heap)
            if self._times.get(key) == time:
                del self._times[key]
                due.append(key)
        return due
