"""Moves for lines 1 to 5 of the one cost, an earlier line before a later one.

With room enough, each group's best single steps lead to its best shape. Where groups compete for
room, some step aside for others, and who goes first matters. Then other orders are tried too.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from random import Random

import numpy as np

from trimtab_server.scheduler.clearing import Clearing, Tenant
from trimtab_server.scheduler.layout import Group
from trimtab_server.scheduler.steps import LEVEL, Path, Step
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.room import Mask

# Bounds on the search for moves that need others to step aside.
CROWDED_NODES_TRIED = 6
SETS_TRIED = 24
MOST_STEPPING_ASIDE = 3
# Other orders are tried this often, or until they have weighed this many steps between them.
ORDERS_TRIED = 16
STEPS_WEIGHED = 4_000

ALL_LINES = len(LEVEL)


def mend_shape(path: Path, groups: list[Group]) -> None:
    view = path.layout.view
    wishful = [g for g in groups if _gain(path, g, view(g).fit.large_enough(), ALL_LINES)]
    first = _Attempt(path)
    first.run(wishful)
    if not (first.contested and path.steps) or path.weighed > STEPS_WEIGHED:
        return
    best, limit = path.take_back(), path.weighed + STEPS_WEIGHED
    for seed in range(ORDERS_TRIED):
        if path.weighed < limit:
            random = Random(seed)
            if seed % 2:
                _unsettle(path, *random.choice(first.contested), random)
            _Attempt(path, random).run(wishful)
            best = min(best, path.take_back(), key=_merit)
    path.take(*best)


class _Attempt:
    """The greatest gain goes first; with `random`, any."""

    def __init__(self, path: Path, random: Random | None = None) -> None:
        self.contested: list[tuple[int, Group]] = []  # full nodes, each with a group that wants it
        self._path = path
        self._layout = path.layout
        self._random = random

    def run(self, wishful: list[Group]) -> None:
        steps, before = self._path.steps, -1
        while len(steps) > before:
            before = len(steps)
            # One that has stepped aside may have wishes now.
            groups = list(dict.fromkeys([*wishful, *(step.group for step in steps)]))
            for lines in range(1, ALL_LINES + 1):
                while self._descend(groups, lines) + sum(self._unblock(g, lines) for g in groups):
                    pass

    def _descend(self, groups: list[Group], lines: int) -> int:
        path, before = self._path, len(self._path.steps)
        best = partial(self._gain_with_room, lines=lines)
        if self._random is None:
            return path.descend(groups, best)
        self._random.shuffle(groups)
        hopeful = list(groups)
        while hopeful:
            group = self._random.choice(hopeful)
            if step := best(group):
                path.take(step)
            else:
                hopeful.remove(group)
        return len(path.steps) - before

    def _gain_with_room(self, group: Group, lines: int) -> Step | None:
        return _gain(self._path, group, self._layout.view(group).fit.with_room(), lines)

    def _unblock(self, group: Group, lines: int) -> bool:
        """Make a move that the group would make if there were room, with the least harm."""
        ways = list(self._ways(group, lines))
        if ways and self._random and self._random.random() < 1 / 3:
            ways = [self._random.choice(ways)]
        self._path.take(*min(ways, key=_merit, default=[]))
        return bool(ways)

    def _ways(self, group: Group, lines: int) -> Iterator[list[Step]]:
        fit = self._layout.view(group).fit
        crowded = fit.large_enough() & ~fit.with_room()
        for _ in range(CROWDED_NODES_TRIED):
            if (wish := _gain(self._path, group, crowded, lines)) is None:
                return
            row = wish.destination
            crowded[row] = False
            self.contested.append((row, group))
            others = [(g, alloc) for g, alloc in self._layout.tenants(row) if g is not group]
            owners = {alloc.key: other for other, alloc in others}
            tenants = [Tenant(alloc, other.profile) for other, alloc in others]
            sets = islice(Clearing(fit, row, tenants).sets(), SETS_TRIED)
            # Copies of one group stand for each other.
            distinct = {tuple(tenant.profile for tenant in aside): aside for aside in sets}
            for aside in distinct.values():
                if len(aside) <= MOST_STEPPING_ASIDE and (
                    way := self._try(wish, [(owners[t.alloc.key], t.alloc) for t in aside])
                ):
                    yield way

    def _try(self, wish: Step, aside: list[tuple[Group, Allocation]]) -> list[Step]:
        """These moves and then the wish, if together they would lower lines 1 to 5."""
        path, before = self._path, len(self._path.steps)
        there = np.arange(len(self._layout.fleet)) == wish.destination
        for group, alloc in aside:
            if (step := path.best_for(group, alloc, ~there)) is None:
                break
            path.take(step._replace(aside_for=wish.group))
        else:
            if step := path.best_for(wish.group, wish.alloc, there):
                path.take(step)
        way = path.take_back(before)
        return way if len(way) > len(aside) and _merit(way)[0] < LEVEL else []


def _gain(path: Path, group: Group, destinations: Mask, lines: int) -> Step | None:
    """The group's best step that lowers the first so many lines."""
    view = path.layout.view(group)
    misplaced = view.has_movable & view.fit.misplaced()
    # An ineligible node keeps what it has, unless that is in the wrong place.
    others = view.has_movable & path.layout.fleet.open & ~misplaced
    for sources in (misplaced, others) if lines > 1 else (misplaced,):
        for step in path.options(group, sources, destinations):
            if step.delta[:lines] < LEVEL[:lines]:
                return step
    return None


def _unsettle(path: Path, row: int, wisher: Group, random: Random) -> None:
    """Start with a step that gains nothing by itself. If it leads nowhere, another order wins."""
    tenants = path.layout.tenants(row)
    if tenants and (step := path.best_for(*random.choice(tenants), path.layout.fleet.open)):
        path.take(step._replace(aside_for=wisher))


def _merit(steps: list[Step]) -> tuple[tuple[float, ...], int]:
    """Less is better: the change of lines 1 to 5, and then the number of moves."""
    lines = zip(LEVEL, *(step.delta.shape for step in steps), strict=True)
    return tuple(map(sum, lines)), len(steps)
