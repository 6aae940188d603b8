"""Planning moves that lower the one cost. A plan is checked whole, so moves end.

First come single moves for lines 1 to 5, the greatest gain first. Then those that need others to
step aside, where the gain outweighs what the others lose. Last come moves for load alone.
"""

from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush
from itertools import islice
from operator import add, sub
from typing import NamedTuple

import numpy as np

from trimtab_server.scheduler.clearing import Clearing, Tenant
from trimtab_server.scheduler.layout import Group, Layout, View
from trimtab_server.state.records.allocation import Allocation, MoveReason
from trimtab_server.state.room import Floats, Mask

# Bounds on the search for moves that need others to step aside.
CROWDED_NODES_TRIED = 6
SETS_TRIED = 24
MOST_STEPPING_ASIDE = 3
# A move for load is taken if it gains this much of what the best other group last offered.
GOOD_ENOUGH = 0.9
ROUNDING = 1e-6


class Delta(NamedTuple):
    """A change of the cost: line 1, and then the lines of `Cost`."""

    misplaced: int = 0
    one_host: int = 0
    wishes: int = 0
    datacenters: int = 0
    hosts: int = 0
    load: float = 0.0

    @property
    def shape(self) -> tuple[float, ...]:
        return self[:-1]


LEVEL = Delta().shape


class Step(NamedTuple):
    delta: Delta
    group: Group
    alloc: Allocation
    destination: int


class PlannedMove(NamedTuple):
    alloc: Allocation
    destination: int  # a node's key
    reason: MoveReason
    detail: str


def plan_moves(layout: Layout) -> list[PlannedMove]:
    """In an order in which each has room. The layout is left as it will be after them."""
    planner = _Planner(layout)
    while planner.descend(planner.best_for_shape) + planner.unblock():
        pass
    while not layout.binpack and planner.descend(planner.best_for_load):
        pass
    return planner.moves


class _Planner:
    def __init__(self, layout: Layout) -> None:
        self.moves: list[PlannedMove] = []
        self._layout = layout
        self._groups = [group for group in layout.chosen() if not group.stays]
        self._crowded: set[Group] = set()  # those that some usable node has no room for

    def descend(self, best: Callable[[Group], Step | None]) -> int:
        """Take the best move of any group until none is left. Offers are renewed only when due."""
        before = len(self.moves)
        offers = [(s.delta, i) for i, group in enumerate(self._groups) if (s := best(group))]
        heapify(offers)
        while offers:
            _, position = heappop(offers)
            if step := best(self._groups[position]):
                if not offers or _rivals(step.delta, offers[0][0]):
                    self._take(step, *_reason(step.delta))
                heappush(offers, (step.delta, position))
        return len(self.moves) - before

    def best_for_shape(self, group: Group) -> Step | None:
        view = self._layout.view(group)
        with_room = view.fit.with_room()
        if (with_room != view.fit.usable).any():
            self._crowded.add(group)
        return next(self._shape_steps(group, with_room), None)

    def best_for_load(self, group: Group) -> Step | None:
        layout = self._layout
        outliers = layout.outliers
        if group.profile.spec.runs_to_completion or not outliers.any():
            return None
        view = layout.view(group)
        sources, with_room = view.has_rested & layout.fleet.open, view.fit.with_room()
        for off, to in ((sources & outliers, with_room), (sources, with_room & outliers)):
            steps = self._steps(group, view, off, to) if off.any() and to.any() else iter(())
            if step := next((s for s in steps if s.delta < Delta(load=-ROUNDING)), None):
                return step
        return None

    def unblock(self) -> int:
        crowded = [group for group in self._groups if group in self._crowded]
        self._crowded.clear()
        return sum(map(self._unblock, crowded))

    def _shape_steps(self, group: Group, destinations: Mask) -> Iterator[Step]:
        view = self._layout.view(group)
        misplaced = view.has_movable & view.fit.misplaced()
        # An ineligible node keeps what it has, unless that is in the wrong place.
        others = view.has_movable & self._layout.fleet.open & ~misplaced
        for sources in (misplaced, others):
            steps = self._steps(group, view, sources, destinations) if sources.any() else iter(())
            yield from (step for step in steps if step.delta.shape < LEVEL)

    def _steps(self, group: Group, view: View, sources: Mask, destinations: Mask) -> Iterator[Step]:
        """The best move out of each zone, from the dearest zone on."""
        scores = self._scores(group, view, destinations)
        candidates = view.cost.scores(sources, removing=True)
        while (source := view.cost.dearest(candidates)) is not None:
            if step := self._best_from(group, view, group.movable_on(source)[0], scores):
                yield step
            # With limits, each node frees a different value, so none stands for its zone.
            zones = view.cost.zones
            candidates[source if view.fit.limits else zones == zones[source]] = np.inf

    def _scores(self, group: Group, view: View, destinations: Mask) -> Floats:
        scores = view.cost.scores(destinations)
        scores[group.barred] = np.inf
        return scores

    def _best_from(
        self, group: Group, view: View, alloc: Allocation, scores: Floats
    ) -> Step | None:
        fit, cost, load = view.fit, view.cost, self._layout.load
        source = self._layout.fleet.rows[alloc.node]
        fit.count(source, -1)
        cost.count(source, -1)
        load.give(source, fit.size)
        scores = np.where(fit.within_limits(), scores, np.inf) if fit.limits else scores.copy()
        scores[source] = np.inf
        step = None
        if (destination := cost.cheapest(scores)) is not None:
            misplaced = not (fit.suits[source] and fit.is_within_limits(source))
            change = map(sub, cost.of_adding(destination), cost.of_adding(source))
            step = Step(Delta(-misplaced, *change), group, alloc, destination)
        load.take(source, fit.size)
        cost.count(source, 1)
        fit.count(source, 1)
        return step

    def _unblock(self, group: Group) -> bool:
        """Try the moves that the group would make if there were room."""
        fit = self._layout.view(group).fit
        crowded = fit.large_enough() & ~fit.with_room()
        for _ in range(CROWDED_NODES_TRIED):
            wish = next(self._shape_steps(group, crowded), None)
            if wish is None:
                return False
            crowded[wish.destination] = False
            others = [(g, a) for g, a in self._layout.tenants(wish.destination) if g is not group]
            groups = {alloc.key: other for other, alloc in others}
            tenants = [Tenant(alloc, other.profile) for other, alloc in others]
            for aside in islice(Clearing(fit, wish.destination, tenants).sets(), SETS_TRIED):
                if len(aside) <= MOST_STEPPING_ASIDE and self._try(
                    wish, [(groups[tenant.alloc.key], tenant.alloc) for tenant in aside]
                ):
                    return True
        return False

    def _try(self, wish: Step, aside: list[tuple[Group, Allocation]]) -> bool:
        """Keep these moves, and then the wish, if together they lower lines 1 to 5."""
        layout, total = self._layout, Delta()
        only = np.arange(len(layout.fleet)) == wish.destination
        taken: list[Step] = []
        for group, alloc in [*aside, (wish.group, wish.alloc)]:
            view = layout.view(group)
            allowed = view.fit.with_room() & (only if group is wish.group else ~only)
            step = self._best_from(group, view, alloc, self._scores(group, view, allowed))
            if step is None:
                break
            reason = (
                _reason(step.delta)
                if group is wish.group
                else ("room", f"making room for {wish.group.profile.label}")
            )
            self._take(step, *reason)
            taken.append(step)
            total = Delta(*map(add, total, step.delta))
        if len(taken) > len(aside) and total.shape < LEVEL:
            return True
        for step in reversed(taken):
            layout.undo(step.group, step.alloc)
            self.moves.pop()
        return False

    def _take(self, step: Step, reason: MoveReason, detail: str) -> None:
        self._layout.move(step.group, step.alloc, step.destination)
        node = self._layout.fleet.node(step.destination).key
        self.moves.append(PlannedMove(step.alloc, node, reason, detail))


def _rivals(offer: Delta, best_other: Delta) -> bool:
    if offer.shape != LEVEL or best_other.shape != LEVEL:
        return offer.shape <= best_other.shape
    return offer.load <= GOOD_ENOUGH * best_other.load


def _reason(delta: Delta) -> tuple[MoveReason, str]:
    if delta.misplaced:
        return "constraint", "its node no longer meets its constraints"
    details = (
        "every copy was on one host",
        "closer to its spread and affinity",
        "evens its group over datacenters",
        "evens its group over hosts",
    )
    for change, detail in zip(delta.shape[1:], details, strict=True):
        if change:
            return "spread", detail
    return "load", "evens the load"
