"""Single moves on a layout: what each would change of the cost, making them and undoing them."""

from collections.abc import Iterator
from operator import sub
from typing import NamedTuple

import numpy as np

from trimtab_server.scheduler.rebalance.layout import GroupLayout, Layout
from trimtab_server.scheduler.rebalance.projected_use import WELL_UNDER
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.resources import Floats, Mask


class CostChange(NamedTuple):
    """How a move changes the number of misplaced allocations, and then each term of `Cost`.

    Hot nodes are not in it: moves that cool them are made first, and no other move heats one.
    """

    misplaced: int = 0
    single_host: int = 0
    affinity_and_spread: int = 0
    datacenter_imbalance: int = 0
    host_imbalance: int = 0
    load_imbalance: float = 0.0

    @property
    def distribution(self) -> tuple[float, ...]:
        """The terms that depend only on where the group's own allocations are."""
        return self[:-1]


SAME_DISTRIBUTION = CostChange().distribution


class TrialMove(NamedTuple):
    change: CostChange
    group: GroupLayout
    alloc: Allocation
    destination: int  # a row
    makes_room_for: GroupLayout | None = None
    cools: bool = False  # it is made to cool its source
    packs: bool = False  # it is made to empty its source


class MoveSearch:
    """The moves made so far in a search. Each is also applied to the layout."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.moves: list[TrialMove] = []
        self.evaluated = 0  # how many moves were looked at: a measure of work that needs no clock

    def make(self, *moves: TrialMove) -> None:
        for move in moves:
            self.layout.move(move.group, move.alloc, move.destination)
            self.moves.append(move)

    def undo(self, since: int) -> list[TrialMove]:
        undone = self.moves[since:]
        del self.moves[since:]
        for move in reversed(undone):
            self.layout.undo(move.group, move.alloc)
        return undone

    def options(self, group: GroupLayout, sources: Mask, destinations: Mask) -> Iterator[TrialMove]:
        """The best move out of each set of alike nodes, the costliest set first."""
        if not (sources.any() and destinations.any()):
            return
        view, scores = self.layout.view(group), self._scores(group, destinations)
        candidates = view.cost.scores(sources, removing=True)
        while (source := view.cost.costliest(candidates)) is not None:
            alloc = view.next_to_move(source)
            if alloc and (move := self._within_use(group, alloc, scores, with_margin=False)):
                yield move
            candidates[view.cost.alike(source) & view.fit.same_properties(source)] = np.inf

    def best_for(self, group: GroupLayout, alloc: Allocation, among: Mask) -> TrialMove | None:
        """The best move of one allocation to a node with capacity, whether it gains or loses.

        That node stays well under the mark for hot nodes.
        """
        with_capacity = self.layout.view(group).fit.with_capacity()
        scores = self._scores(group, with_capacity & among)
        return self._within_use(group, alloc, scores, with_margin=True)

    def coolest_for(self, group: GroupLayout, alloc: Allocation) -> TrialMove | None:
        """Like `best_for`, but to a node of known use, and use takes the place of load."""
        layout = self.layout
        share = layout.use.share_with(alloc)
        cool = share <= WELL_UNDER * layout.use.mark
        scores = self._scores(group, layout.view(group).fit.with_capacity() & cool)
        if not layout.binpack:
            scores[cool] = np.floor(scores[cool]) + share[cool]
        return self._evaluate(group, alloc, scores)

    def _within_use(
        self, group: GroupLayout, alloc: Allocation, scores: Floats, with_margin: bool
    ) -> TrialMove | None:
        """The best move that overheats no node. A misplaced allocation moves even if it must."""
        layout, best = self.layout, self._evaluate(group, alloc, scores)
        if best is None or not layout.use.mark:
            return best
        # Use is unknown after a restart, and a group must not return to a hot node just then.
        cooled = layout.view(group).has_left_hot_node
        overheated = layout.use.overheated_by(
            alloc, with_margin=with_margin or cooled, or_unknown=cooled
        )
        if overheated is None or not overheated[best.destination]:
            return best
        layout.use.has_refused |= best.change < CostChange()
        if best.change.distribution < SAME_DISTRIBUTION and not best.change.misplaced:
            layout.held_by_use.add(group)
        other = self._evaluate(group, alloc, np.where(overheated, np.inf, scores))
        return other or (best if best.change.misplaced else None)

    def _scores(self, group: GroupLayout, destinations: Mask) -> Floats:
        scores = self.layout.view(group).cost.scores(destinations)
        if group.excluded_rows:
            scores[group.excluded_rows] = np.inf
        return scores

    def _evaluate(self, group: GroupLayout, alloc: Allocation, scores: Floats) -> TrialMove | None:
        self.evaluated += 1
        self.layout.checkpoint()
        view, load = self.layout.view(group), self.layout.load
        fit, cost, source = view.fit, view.cost, self.layout.fleet.rows[alloc.node]
        fit.count(source, -1)
        cost.count(source, -1)
        load.release(source, fit.size)
        scores = np.where(fit.distinct_nodes(), scores, np.inf) if fit.distinct else scores.copy()
        scores[source] = np.inf
        move = None
        if (destination := cost.cheapest(scores)) is not None:
            misplaced = not (fit.suits[source] and fit.is_distinct(source))
            change = map(sub, cost.of_adding(destination), cost.of_adding(source))
            move = TrialMove(CostChange(-misplaced, *change), group, alloc, destination)
        load.reserve(source, fit.size)
        cost.count(source, 1)
        fit.count(source, 1)
        return move
