"""What each node would use after a layout's moves."""

from functools import cached_property

import numpy as np

from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.resources import Floats, Mask
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.base import MINUTE
from trimtab_shared.model.size import CPU, MEMORY

# A node is well under the mark at this share of it. The gap keeps work from moving to and fro.
WELL_UNDER = 0.9
# An allocation that is this new and has no sample counts at an estimate. An older one cannot be
# measured, and is part of its host's own use.
NEW_FOR = 2 * MINUTE


class ProjectedUse:
    """Arrays have a line for CPU and one for memory, and NaN for a node whose use is unknown."""

    def __init__(self, txn: Transaction) -> None:
        self._state, self._now = txn.state, txn.now
        self.snapshot = txn.use
        self.mark = txn.settings.rebalance.hot
        fleet = self._state.fleet
        hot = self.snapshot.hot if self.mark else ()
        self.hot_rows = sorted(fleet.rows[key] for key in hot if key in fleet.rows)
        self.has_refused = False  # some move was ruled out by use, which may change at any time
        self._sources = {move.source for move in self._state.moves.values()}
        self._replacements = {move.replacement for move in self._state.moves.values()}

    @cached_property
    def capacity(self) -> Floats:
        return np.maximum(self._state.fleet.resources.capacity[[CPU, MEMORY]], 1.0)

    @cached_property
    def before(self) -> Floats:
        """MHz and MB once the moves in flight have ended, and without the planned ones."""
        state = self._state
        used = np.full(self.capacity.shape, np.nan)
        for key, node in self.snapshot.nodes.items():
            if key in state.nodes:
                cpu, memory = node.other
                for alloc in state.allocs.of(key).values():
                    if alloc.wanted and alloc.key not in self._sources:
                        own = self.of(alloc)
                        cpu, memory = cpu + own[0], memory + own[1]
                used[:, state.fleet.rows[key]] = cpu, memory
        return used

    @cached_property
    def after(self) -> Floats:
        return self.before.copy()

    def measured(self, alloc: Allocation) -> tuple[float, float] | None:
        node = self.snapshot.nodes.get(alloc.node)
        return node.allocs.get(alloc.key) if node else None

    def of(self, alloc: Allocation) -> tuple[float, float]:
        """Its use, or else that of the allocation that it replaces, or else its reservation."""
        if own := self.measured(alloc):
            return own
        is_new = alloc.status == "pending" or self._now - alloc.create_time < NEW_FOR
        if not is_new and alloc.key not in self._replacements:
            return 0.0, 0.0
        previous, size = self._state.allocs.find(alloc.previous), self._state.profile(alloc).size
        return (previous and self.measured(previous)) or (size.cpu, size.memory)

    def shift(self, alloc: Allocation, source: int, destination: int) -> None:
        if self.snapshot.nodes:
            self.after[:, source] -= self.of(alloc)
            self.after[:, destination] += self.of(alloc)

    def share_with(self, alloc: Allocation) -> Floats:
        """Each node's higher share, of CPU or of memory, if it took the allocation."""
        own = np.array(self.of(alloc))[:, np.newaxis]
        share: Floats = ((self.after + own) / self.capacity).max(axis=0)
        return share

    def excess(self, row: int, share: float = 1.0) -> Floats:
        """The MHz and MB by which a node is above this share of the mark."""
        limit = share * self.mark * self.capacity[:, row]
        # A rounding error is no excess.
        over: Floats = np.maximum(self.after[:, row] - limit, 0).round(6)
        return over

    def overheated_by(
        self, alloc: Allocation, *, with_margin: bool, or_unknown: bool
    ) -> Mask | None:
        """The nodes that the allocation would take above the mark, or `with_margin` near it.

        The result is None where there is plainly no such node.
        """
        if not (self.snapshot.nodes or or_unknown):
            return None
        share = self.share_with(alloc)
        limit = self.mark * (WELL_UNDER if with_margin else 1)
        return ~(share <= limit) if or_unknown else share > limit

    def overheats_any_node(self, alloc: Allocation) -> bool:
        """Whether its use alone is too much for a move to any node."""
        own = np.array(self.of(alloc))[:, np.newaxis]
        limits = WELL_UNDER * self.mark * self.capacity[:, self._state.fleet.open]
        return bool((own > limits).any(axis=0).all())


def in_words(used: tuple[float, float]) -> str:
    return f"{used[0]:,.0f} MHz and {used[1]:,.0f} MB"


def left_hot_node(alloc: Allocation) -> bool:
    return alloc.move_reason.startswith("hot:")
