"""Moves that improve how groups are distributed: every term of the cost but `load_imbalance`.

With enough free capacity, each group's best single moves lead to its best distribution. Where
groups compete for capacity, some are moved to make room for others, and who goes first matters.
Then other orders are tried too.
"""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from itertools import islice
from random import Random

import numpy as np

from trimtab_server.scheduler.placement.deficit import Candidate, Deficit
from trimtab_server.scheduler.rebalance.layout import GroupLayout
from trimtab_server.scheduler.rebalance.screening import (
    misplaced_allocations,
    note_well_distributed,
    possibly_improvable,
)
from trimtab_server.scheduler.rebalance.search import SAME_DISTRIBUTION, MoveSearch, TrialMove
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.resources import Mask

GROUPS_AT_ONCE = 150
# Bounds on the search for moves that need others to make room: for one move, and for a whole plan.
FULL_NODES_TRIED = 6
SETS_TRIED = 24
MOST_DISPLACED = 3
EVALUATIONS_TO_MAKE_ROOM = 12_000
# Other orders are tried this often, or until they have evaluated this many moves between them.
ORDERS_TRIED = 16
EVALUATIONS_OF_ORDERS = 4_000

ALL_TERMS = len(SAME_DISTRIBUTION)


def improve_distribution(search: MoveSearch, groups: list[GroupLayout], enough: float) -> None:
    """Adds moves that improve the groups' distribution, until the search has `enough` moves."""
    improvable = _improvable(search, groups)
    while len(search.moves) < enough and (batch := dict(islice(improvable, GROUPS_AT_ONCE))):
        _improve(search, batch)


def _improvable(search: MoveSearch, groups: list[GroupLayout]) -> Iterator[tuple[GroupLayout, int]]:
    """Yields the groups that would gain if no node were full.

    Each comes with the number of the first cost term that it could lower.
    """
    layout = search.layout
    for group in possibly_improvable(layout, groups):
        options = _options(search, group, layout.view(group).fit.large_enough(), ALL_TERMS)
        best = min((move.change.distribution for move in options), default=SAME_DISTRIBUTION)
        if best < SAME_DISTRIBUTION:
            yield group, next(term for term, change in enumerate(best, 1) if change)
        elif group not in layout.held_by_use and not misplaced_allocations(layout, group):
            note_well_distributed(layout, group)


def _improve(search: MoveSearch, groups: dict[GroupLayout, int]) -> None:
    start, first = len(search.moves), _Attempt(search, groups)
    first.run()
    if not (first.contested and search.moves[start:]) or search.evaluated > EVALUATIONS_OF_ORDERS:
        return
    best, limit = search.undo(start), search.evaluated + EVALUATIONS_OF_ORDERS
    for seed in range(ORDERS_TRIED):
        if search.evaluated < limit:
            random = Random(seed)
            attempt = _Attempt(search, groups, random)
            if seed % 2:
                _displace_at_random(search, *random.choice(first.contested), random)
            attempt.run()
            best = min(best, search.undo(start), key=_outcome)
    search.make(*best)


class _Attempt:
    """One order of moves, which lowers one cost term after another.

    The move with the greatest gain goes first or, with `random`, any move that gains.
    """

    def __init__(
        self, search: MoveSearch, groups: dict[GroupLayout, int], random: Random | None = None
    ) -> None:
        """`groups` maps each group to the number of the first cost term that it could lower."""
        self.contested: list[tuple[int, GroupLayout]] = []  # full nodes, and who would gain there
        self._search = search
        self._layout = search.layout
        self._groups = groups
        self._random = random
        self._start = len(search.moves)

    def run(self) -> None:
        moves, before = self._search.moves, -1
        while len(moves) > before:
            before = len(moves)
            # An allocation that was moved to make room may now miss its affinity, for instance.
            first_terms = self._groups | {move.group: 1 for move in moves[self._start :]}
            for terms in range(1, ALL_TERMS + 1):
                groups = [group for group, first in first_terms.items() if first <= terms]
                while self._descend(groups, terms) + sum(self._make_room(g, terms) for g in groups):
                    pass

    def _descend(self, groups: list[GroupLayout], terms: int) -> int:
        """Make moves to nodes with capacity until none gains. Returns how many it made."""
        search, before = self._search, len(self._search.moves)
        if self._random is None:
            self._descend_greedily(groups, terms)
        else:
            self._random.shuffle(groups)
            remaining = list(groups)
            while remaining:
                group = self._random.choice(remaining)
                if move := self._gain_with_capacity(group, terms):
                    search.make(move)
                else:
                    remaining.remove(group)
        return len(search.moves) - before

    def _descend_greedily(self, groups: list[GroupLayout], terms: int) -> None:
        """Makes the move with the greatest gain, until none gains.

        A group's gain is computed again only when it seems to be the greatest.
        """
        moves = (self._gain_with_capacity(group, terms) for group in groups)
        gains = [(move.change.distribution, index) for index, move in enumerate(moves) if move]
        heapify(gains)
        while gains:
            _, index = heappop(gains)
            if move := self._gain_with_capacity(groups[index], terms):
                if not gains or move.change.distribution <= gains[0][0]:
                    self._search.make(move)
                heappush(gains, (move.change.distribution, index))

    def _gain_with_capacity(self, group: GroupLayout, terms: int) -> TrialMove | None:
        return _gain(self._search, group, self._layout.view(group).fit.with_capacity(), terms)

    def _make_room(self, group: GroupLayout, terms: int) -> bool:
        """Make a move that the group would make if its node were not full, with the least harm."""
        if self._search.evaluated > EVALUATIONS_TO_MAKE_ROOM:
            return False
        ways = list(self._ways_to_make_room(group, terms))
        if ways and self._random and self._random.random() < 1 / 3:
            ways = [self._random.choice(ways)]
        self._search.make(*min(ways, key=_outcome, default=[]))
        return bool(ways)

    def _ways_to_make_room(self, group: GroupLayout, terms: int) -> Iterator[list[TrialMove]]:
        fit = self._layout.view(group).fit
        full = fit.large_enough() & ~fit.with_capacity()
        for _ in range(FULL_NODES_TRIED):
            if (wanted := _gain(self._search, group, full, terms)) is None:
                return
            row = wanted.destination
            full[row] = False
            self.contested.append((row, group))
            others = {a.key: (g, a) for g, a in self._layout.movable_on(row) if g is not group}
            candidates = [Candidate(alloc, other.profile) for other, alloc in others.values()]
            sets = islice(Deficit(fit, row, candidates).sets(), SETS_TRIED)
            # Allocations of one group are interchangeable.
            distinct = {tuple(each.profile for each in displaced): displaced for displaced in sets}
            for displaced in distinct.values():
                if len(displaced) <= MOST_DISPLACED and (
                    way := self._try(wanted, [others[each.alloc.key] for each in displaced])
                ):
                    yield way

    def _try(
        self, wanted: TrialMove, displaced: list[tuple[GroupLayout, Allocation]]
    ) -> list[TrialMove]:
        """Returns the moves of `displaced` and then `wanted`, if together they gain.

        Otherwise it returns none. Either way the layout is left unchanged.
        """
        search, before = self._search, len(self._search.moves)
        there = np.arange(len(self._layout.fleet)) == wanted.destination
        for group, alloc in displaced:
            if (move := search.best_for(group, alloc, ~there)) is None:
                break
            search.make(move._replace(makes_room_for=wanted.group))
        else:
            if move := search.best_for(wanted.group, wanted.alloc, there):
                search.make(move)
        way = search.undo(before)
        return way if len(way) > len(displaced) and _outcome(way)[0] < SAME_DISTRIBUTION else []


def _gain(search: MoveSearch, group: GroupLayout, to: Mask, terms: int) -> TrialMove | None:
    """Returns the group's best move to a node of `to` that lowers the first `terms` cost terms."""
    options = _options(search, group, to, terms)
    return next((m for m in options if m.change[:terms] < SAME_DISTRIBUTION[:terms]), None)


def _options(search: MoveSearch, group: GroupLayout, to: Mask, terms: int) -> Iterator[TrialMove]:
    view = search.layout.view(group)
    misplaced = view.has_movable & view.fit.misplaced()
    yield from search.options(group, misplaced, to)
    if terms > 1:
        # An ineligible node keeps what it has, unless that is misplaced.
        yield from search.options(
            group, view.has_movable & search.layout.fleet.open & ~misplaced, to
        )


def _displace_at_random(search: MoveSearch, row: int, for_: GroupLayout, random: Random) -> None:
    """Moves a random allocation off `row`, although that gains nothing by itself.

    If it leads to no gain later, another order of moves wins.
    """
    movable = search.layout.movable_on(row)
    if movable and (move := search.best_for(*random.choice(movable), search.layout.fleet.open)):
        search.make(move._replace(makes_room_for=for_))


def _outcome(moves: list[TrialMove]) -> tuple[tuple[float, ...], int]:
    """Returns a sort key for a series of moves, where less is better.

    It is the total change of each term of the distribution, and then the number of moves.
    """
    terms = zip(SAME_DISTRIBUTION, *(move.change.distribution for move in moves), strict=True)
    return tuple(map(sum, terms)), len(moves)
