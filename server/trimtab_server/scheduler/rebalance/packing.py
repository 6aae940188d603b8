"""Under `binpack`: moves that empty a node into others that are in use, so that it can be removed.

A node is emptied whole or not at all, and no group's distribution may get worse.
"""

import numpy as np

from trimtab_server.scheduler.rebalance.layout import Layout
from trimtab_server.scheduler.rebalance.search import SAME_DISTRIBUTION, MoveSearch
from trimtab_server.state.resources import Ints, Mask
from trimtab_shared.model.size import CPU, MEMORY

# The emptiest nodes are tried first, so after this many failures the rest are unlikely to succeed.
MOST_FAILURES = 25


def pack(search: MoveSearch, enough: float) -> None:
    """Adds moves that empty nodes, until none can be emptied or the search has `enough` moves."""
    layout, failures = search.layout, 0
    resources, counts = layout.fleet.resources, _allocations_by_row(layout)
    fill = (resources.used / np.maximum(resources.capacity, 1))[[CPU, MEMORY]].sum(axis=0)
    in_use = (counts > 0) & layout.fleet.open
    for row in sorted(in_use.nonzero()[0].tolist(), key=lambda row: fill[row]):
        if len(search.moves) >= enough or failures >= MOST_FAILURES:
            return
        movable = [a for _, a in layout.movable_on(row) if a.moved_at <= layout.cooled_down_by]
        if len(movable) == counts[row]:
            start, in_use[row] = len(search.moves), False
            if _empty(search, row, in_use):
                np.add.at(counts, [move.destination for move in search.moves[start:]], 1)
            else:
                search.undo(start)
                in_use[row] = True
                failures += 1


def _allocations_by_row(layout: Layout) -> Ints:
    """Counts each node's allocations, without those of system jobs."""
    groups = (group for group in layout.groups if not group.profile.spec.is_system_or_sysbatch)
    rows = [row for group in groups for row in group.rows()]
    return np.bincount(np.array(rows, np.int64), minlength=len(layout.fleet))


def _empty(search: MoveSearch, row: int, destinations: Mask) -> bool:
    movable = search.layout.movable_on(row)
    movable.sort(key=lambda each: (-each[0].profile.size.memory, -each[0].profile.size.cpu))
    for group, alloc in movable:
        move = search.best_for(group, alloc, destinations)
        if move is None or move.change.distribution > SAME_DISTRIBUTION:
            return False
        search.make(move._replace(packs=True))
    return True
