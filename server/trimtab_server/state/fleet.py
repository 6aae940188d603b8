"""All nodes as rows of arrays, so that one operation can test or score every node."""

from collections.abc import Callable, Hashable, Iterator
from copy import copy
from heapq import heappop, heappush
from typing import Any, TypeVar

import numpy as np

from trimtab_server.state.attributes import value_of
from trimtab_server.state.reclaimable import EvictableCapacity, MovableCapacity
from trimtab_server.state.records.node import Node
from trimtab_server.state.resources import Mask, ResourceTable
from trimtab_shared.model.node import NodeInfo
from trimtab_shared.model.size import Size

T = TypeVar("T")

MAX_CACHED_COLUMNS = 256
MAX_CACHED_RESULTS = 2048


class Column:
    """One attribute of every node. Equal values share a code, so each is tested only once."""

    def __init__(self, rows: int) -> None:
        self.codes = np.zeros(rows, np.int64)
        self.values: list[str | None] = [None]
        self._code_of: dict[str | None, int] = {None: 0}

    def set(self, row: int, value: str | None) -> None:
        if value not in self._code_of:
            self._code_of[value] = len(self.values)
            self.values.append(value)
        self.codes[row] = self._code_of[value]

    def where(self, test: Callable[[str | None], bool]) -> Mask:
        return np.array([test(value) for value in self.values], np.bool_)[self.codes]


class Fleet:
    def __init__(self) -> None:
        self.nodes: list[Node | None] = []  # by row; an unused row is None, and in no mask
        self.rows: dict[int, int] = {}  # by the node's key
        self.resources = ResourceTable.empty()
        self.evictable = EvictableCapacity()
        self.movable = MovableCapacity()
        self.revision = 0  # rises with every change to a node
        self.present = np.zeros(0, np.bool_)  # nodes that have not left the cluster
        self.open = np.zeros(0, np.bool_)  # nodes that are ready and eligible
        self._unused_rows: list[int] = []
        self._columns: dict[str, Column] = {}
        self._cache: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.nodes)

    def node(self, row: int) -> Node:
        node = self.nodes[row]
        assert node is not None
        return node

    def among(self, mask: Mask) -> Iterator[tuple[int, Node]]:
        return ((row, self.node(row)) for row in np.flatnonzero(mask).tolist())

    def column(self, target: str) -> Column:
        if target not in self._columns:
            if len(self._columns) >= MAX_CACHED_COLUMNS:
                self._columns.clear()
            column = self._columns[target] = Column(len(self))
            for row, node in self.among(self.present):
                column.set(row, value_of(node, target))
        return self._columns[target]

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The result of `compute`, cached until a node's attributes change. Do not modify it."""
        known: T | None = self._cache.get(key)
        if known is None:
            if len(self._cache) >= MAX_CACHED_RESULTS:
                self._cache.clear()
            known = self._cache[key] = compute()
        return known

    def copy(self) -> "Fleet":
        """A copy whose reservations may be changed freely. It is valid until a node changes."""
        other = copy(self)
        other.resources = self.resources.copy()
        return other

    def put(self, node: Node) -> None:
        if node.key not in self.rows:
            self.rows[node.key] = self._take_unused_row()
        row = self.rows[node.key]
        old, self.nodes[row] = self.nodes[row], node
        self.present[row], self.open[row] = not node.left, node.is_open
        self.revision += 1
        if (
            old is None
            or old.info is not node.info
            or old.dynamic_meta is not node.dynamic_meta
            or old.left != node.left
            or old.suspended_until != node.suspended_until
        ):
            self.resources.set_capacity(row, capacity_of(node.info))
            self._cache.clear()
            for target, column in self._columns.items():
                column.set(row, value_of(node, target))
        self._count_orphans(row, old, self.resources.release)
        self._count_orphans(row, node, self.resources.reserve)

    def remove(self, node: Node) -> None:
        row = self.rows.pop(node.key)
        self._count_orphans(row, node, self.resources.release)
        self.nodes[row] = None
        self.present[row] = self.open[row] = False
        self.resources.set_capacity(row, Size(0, 0, 0, 0))
        heappush(self._unused_rows, row)
        self.revision += 1
        self._cache.clear()
        self._columns.clear()  # otherwise they would keep the values of every node that ever joined

    def _count_orphans(self, row: int, node: Node | None, count: Callable[..., None]) -> None:
        for orphan in node.orphans if node else ():
            size = Size(orphan.cpu, orphan.memory_mb, orphan.disk_mb, ports=0, cores=orphan.cores)
            count(row, size, orphan.ports)

    def _take_unused_row(self) -> int:
        if not self._unused_rows:
            extra = max(4, len(self) // 4)
            self._unused_rows = list(range(len(self), len(self) + extra))
            self.nodes += [None] * extra
            self.resources = self.resources.copy(extra)
            self.evictable.add_rows(extra)
            self.present, self.open = (np.pad(m, (0, extra)) for m in (self.present, self.open))
            self._columns.clear()
        return heappop(self._unused_rows)


def capacity_of(info: NodeInfo) -> Size:
    """What a node offers to allocations: its resources, less those reserved for the host."""
    low, high = info.min_dynamic_port, info.max_dynamic_port
    reserved_ports = sum(low <= port <= high for port in set(info.reserved_ports))
    return Size(
        cpu=max(0, info.cpu - info.reserved_cpu),
        memory=max(0, info.memory_mb - info.reserved_memory_mb),
        disk=max(0, info.disk_mb - info.reserved_disk_mb),
        ports=max(0, high - low + 1 - reserved_ports),
        cores=len(info.reservable_cores),
    )
