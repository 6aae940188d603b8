"""Moves that cool hot nodes: the fewest that do, to nodes that then stay well under the mark."""

from collections.abc import Iterator

import numpy as np

from trimtab_server.scheduler.rebalance.layout import GroupLayout, Layout
from trimtab_server.scheduler.rebalance.projected_use import WELL_UNDER
from trimtab_server.scheduler.rebalance.search import MoveSearch, TrialMove
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.resources import Floats

# If a node cannot be cooled, a move is still worth making if it frees this share of the node.
WORTHWHILE_RELIEF = 0.05
# A node is left as it is once this many of its allocations have found no destination.
MOST_FAILURES = 30
# Allocations that cool a node equally well are compared for their groups' distribution.
ALTERNATIVES = 4


def cool_hot_nodes(search: MoveSearch, enough: float) -> None:
    """Adds moves off hot nodes, the hottest first, until the search has `enough` moves."""
    layout, use = search.layout, search.layout.use
    # An ineligible node keeps what it has.
    rows = [row for row in use.hot_rows if layout.fleet.open[row]]
    for row in sorted(rows, key=lambda row: -(use.after[:, row] / use.capacity[:, row]).max()):
        if len(search.moves) < enough:
            _cool(search, row)


def _cool(search: MoveSearch, row: int) -> None:
    use, start = search.layout.use, len(search.moves)
    over = use.excess(row) > 0
    failed: set[int] = set()
    while use.excess(row).any() and (move := _next_move(search, row, failed)):
        search.make(move)
    if use.excess(row).any():
        for move in search.undo(start):
            if (use.of(move.alloc) / use.capacity[:, row])[over].max() >= WORTHWHILE_RELIEF:
                search.make(move)


def _next_move(search: MoveSearch, row: int, failed: set[int]) -> TrialMove | None:
    """Returns the move that helps most. It adds allocations with no destination to `failed`."""
    moves: list[TrialMove] = []
    for suffices, group, alloc in _candidates(search.layout, row, failed):
        if len(failed) >= MOST_FAILURES or (moves and not suffices):
            break
        if move := search.coolest_for(group, alloc):
            moves.append(move._replace(cools=True))
            if len(moves) == ALTERNATIVES:
                break
        else:
            failed.add(alloc.key)
    return min(moves, key=lambda move: move.change.distribution, default=None)


def _candidates(
    layout: Layout, row: int, failed: set[int]
) -> Iterator[tuple[bool, GroupLayout, Allocation]]:
    """Yields the allocations whose move would help, each with whether it alone cools the node.

    First come those that take it well under the mark, the smallest first. The largest of the others
    follow.
    """
    use = layout.use
    excess, to_margin = use.excess(row), use.excess(row, WELL_UNDER)
    ranked = []
    for group, alloc in layout.movable_on(row):
        measured = use.measured(alloc)
        if measured and alloc.key not in failed and alloc.moved_at <= layout.cooled_down_by:
            own: Floats = np.array(measured)
            if relief := float((np.minimum(own, excess) / use.capacity[:, row]).sum()):
                size = float((own / use.capacity[:, row])[excess > 0].sum())
                ample = bool((own >= to_margin)[excess > 0].all())
                order = -relief, not ample, size if ample else -size, alloc.key
                ranked.append((order, bool((own >= excess).all()), group, alloc))
    for _, suffices, group, alloc in sorted(ranked, key=lambda each: each[0]):
        yield suffices, group, alloc
