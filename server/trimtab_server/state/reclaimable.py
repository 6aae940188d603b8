"""The capacity that evictions or moves could free on each node, by priority.

With these arrays, "evicting cannot help" and "moving cannot help" are comparisons of vectors.
"""

from collections import defaultdict
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from trimtab_server.state.resources import Ints, lines_of
from trimtab_shared.model.job import Job
from trimtab_shared.model.size import DIMENSION_COUNT, Size

# Added to the priority of a system job, since those are evicted only after all other work.
SYSTEM_TIER = 1 << 16
_MOST_UNWRITTEN = 6_000


def eviction_tier(spec: Job) -> int:
    """Work of a lower tier is evicted first."""
    return spec.priority + SYSTEM_TIER * (spec.type == "system")


class VictimClass(NamedTuple):
    tier: int
    single: bool  # the group's count is 1, so an eviction leaves it with no allocation


class EvictableCapacity:
    def __init__(self) -> None:
        self._rows = 0
        # A column for each node: the sum of each resource, and last the number of allocations.
        self._totals: dict[VictimClass, Ints] = {}
        # A change is made, undone and made again, so only the net change goes into the arrays.
        self._unwritten: dict[tuple[int, bool, int, Size], int] = {}

    def add_rows(self, extra: int) -> None:
        self._rows += extra
        for victims, totals in self._totals.items():
            self._totals[victims] = np.pad(totals, ((0, 0), (0, extra)))

    def count(self, tier: int, single: bool, row: int, size: Size, change: int) -> None:
        """Records that an allocation has become evictable (1), or no longer is (-1)."""
        key, unwritten = (tier, single, row, size), self._unwritten
        if net := unwritten.pop(key, 0) + change:
            unwritten[key] = net
            if len(unwritten) > _MOST_UNWRITTEN:
                self._write_changes()

    def by_class(self) -> list[tuple[VictimClass, Ints]]:
        """Returns each class with its totals, the lowest tier first.

        The totals have a line for each resource, and a last line that counts allocations.
        """
        if self._unwritten:
            self._write_changes()
        return sorted(self._totals.items(), key=itemgetter(0))

    def _write_changes(self) -> None:
        by_class: dict[tuple[int, bool], list[int]] = defaultdict(list)
        for (tier, single, row, size), change in self._unwritten.items():
            by_class[tier, single] += (row, change, *size, 1)
        self._unwritten.clear()
        for key, numbers in by_class.items():
            victims = VictimClass(*key)
            if victims not in self._totals:
                self._totals[victims] = np.zeros((DIMENSION_COUNT + 1, self._rows), np.int64)
            totals = self._totals[victims]
            table = np.array(numbers, np.int64).reshape(-1, DIMENSION_COUNT + 3)
            np.add.at(totals.T, table[:, 0], table[:, 2:] * table[:, 1:2])
            if not totals[DIMENSION_COUNT].any():
                del self._totals[victims]


class MovableAllocations(NamedTuple):
    """Parallel arrays. An entry stands for one node's allocations of equal size and priority."""

    rows: Ints
    counts: Ints
    sizes: Ints  # a line for each resource


class MovableCapacity:
    """The allocations that may be moved, counted by node, priority and size.

    Sizes are not summed, as an allocation can move only if another node has the capacity for it.
    """

    # The lines of the table. From `_SIZE` on, there is one for each dimension.
    _ROW, _PRIORITY, _COUNT, _SIZE = 0, 1, 2, 3

    def __init__(self) -> None:
        self._table: Ints = np.zeros((self._SIZE + DIMENSION_COUNT, 0), np.int64)
        self._lines = lines_of(self._table)
        self._entries: dict[tuple[int, int, Size], int] = {}
        self._unused: list[int] = []

    def count(self, priority: int, row: int, size: Size, change: int) -> None:
        """Records that an allocation has become movable (1), or no longer is (-1)."""
        key = row, priority, size
        if (entry := self._entries.get(key)) is None:
            entry = self._entries[key] = self._unused_entry()
            for line, value in zip(self._lines, (row, priority, 0, *size), strict=True):
                line[entry] = value
        counts = self._lines[self._COUNT]
        counts[entry] += change
        if not counts[entry]:
            self._unused.append(self._entries.pop(key))

    def up_to(self, priority: float) -> MovableAllocations:
        table = self._table
        table = table[:, (table[self._COUNT] > 0) & (table[self._PRIORITY] <= priority)]
        return MovableAllocations(table[self._ROW], table[self._COUNT], table[self._SIZE :])

    def _unused_entry(self) -> int:
        if not self._unused:
            used = self._table.shape[1]
            extra = max(16, used // 2)
            self._table = np.pad(self._table, ((0, 0), (0, extra)))
            self._lines = lines_of(self._table)
            self._unused = list(range(used, used + extra))
        return self._unused.pop()
