"""The capacity and the reserved resources of every node, in arrays that change in place."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from trimtab_shared.model.allocation import BoundPort
from trimtab_shared.model.size import CORES, CPU, DIMENSION_COUNT, MEMORY, Size

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

# A loop over this tuple is quicker than one over `zip` or `enumerate`.
_POSITIONS = tuple(range(DIMENSION_COUNT))


def lines_of(array: Ints) -> list[memoryview]:
    """A view of each line. For single cells, a memoryview is several times quicker than numpy."""
    return [memoryview(line) for line in array]


class ResourceTable:
    """The capacity, reservations and bound ports of every node.

    `capacity` and `used` are indexed by a dimension of `Size`, then by a node's `Fleet` row.
    """

    def __init__(self, capacity: Ints, used: Ints, ports: list[dict[int, tuple[str, ...]]]) -> None:
        self.capacity = capacity
        self.used = used
        self.ports = ports  # for each node: port number -> the addresses on which it is taken
        self._capacity = lines_of(capacity)
        self._used = lines_of(used)

    @classmethod
    def empty(cls) -> "ResourceTable":
        shape = DIMENSION_COUNT, 0
        return cls(np.zeros(shape, np.int64), np.zeros(shape, np.int64), [])

    def copy(self, extra_rows: int = 0) -> "ResourceTable":
        padding = ((0, 0), (0, extra_rows))
        ports = [dict(taken) for taken in self.ports] + [{} for _ in range(extra_rows)]
        return ResourceTable(np.pad(self.capacity, padding), np.pad(self.used, padding), ports)

    def reserve(self, row: int, size: Size, ports: Iterable[BoundPort] = ()) -> None:
        used = self._used
        for dimension in _POSITIONS:
            if amount := size[dimension]:
                used[dimension][row] += amount
                if dimension == CORES:
                    used[CPU][row] += amount * self.core_mhz(row)
        for port in ports:
            taken = self.ports[row]
            taken[port.number] = (*taken.get(port.number, ()), port.address)

    def release(self, row: int, size: Size, ports: Iterable[BoundPort] = ()) -> None:
        used = self._used
        for dimension in _POSITIONS:
            if amount := size[dimension]:
                used[dimension][row] -= amount
                if dimension == CORES:
                    used[CPU][row] -= amount * self.core_mhz(row)
        for port in ports:
            others = list(self.ports[row].pop(port.number))
            others.remove(port.address)
            if others:
                self.ports[row][port.number] = tuple(others)

    def set_capacity(self, row: int, capacity: Size) -> None:
        before = self.core_mhz(row)
        self.capacity[:, row] = capacity
        self._used[CPU][row] += self._used[CORES][row] * (self.core_mhz(row) - before)

    def core_mhz(self, row: int) -> int:
        """The CPU that a reserved core takes from this node, as in `NodeInfo.core_mhz`."""
        cores = self._capacity[CORES][row]
        return self._capacity[CPU][row] // cores if cores else 0

    def on_nodes(self, amounts: Ints | Size) -> Ints:
        """`Size.on_node` for every node. `amounts` is one size, or has a column for each node.

        The result may be a single column that stands for all nodes. Do not write to it.
        """
        columns = np.asarray(amounts).reshape(len(amounts), -1)
        if not columns[CORES].any():
            return columns
        cores = self.capacity[CORES]
        taken: Ints = np.broadcast_to(columns, (len(columns), len(cores))).copy()
        taken[CPU] += taken[CORES] * np.where(cores, self.capacity[CPU] // np.maximum(cores, 1), 0)
        return taken

    def free(self, row: int) -> Size:
        capacity, used = self._capacity, self._used
        return Size._make([capacity[each][row] - used[each][row] for each in _POSITIONS])

    def free_on(self, row: int, dimension: int) -> int:
        return self._capacity[dimension][row] - self._used[dimension][row]

    def free_of(self, dimension: int) -> Ints:
        """The free capacity of every node in one dimension; negative where it is overcommitted."""
        free: Ints = self.capacity[dimension] - self.used[dimension]
        return free

    def free_by_row(self) -> Ints:
        """The free capacity of every node in every dimension, as a new array."""
        return self.capacity - self.used

    def load(self, row: int) -> tuple[int, int, int, int]:
        """Used and total CPU, then used and total memory. No total is zero."""
        used, capacity = self._used, self._capacity
        return (
            used[CPU][row],
            capacity[CPU][row] or 1,
            used[MEMORY][row],
            capacity[MEMORY][row] or 1,
        )

    def loads(self, rows: Ints) -> tuple[Ints, Ints, Ints, Ints]:
        """Returns what `load` does, as arrays over the nodes of `rows`."""
        return (
            self.used[CPU][rows],
            np.maximum(self.capacity[CPU][rows], 1),
            self.used[MEMORY][rows],
            np.maximum(self.capacity[MEMORY][rows], 1),
        )
