"""Single moves on a layout: what each would change of the one cost, and taking them back."""

from collections.abc import Callable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from operator import sub
from typing import NamedTuple

import numpy as np

from trimtab_server.scheduler.layout import Group, Layout
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.room import Floats, Mask

# A move for load is taken if it gains this much of what the best other group last offered.
GOOD_ENOUGH = 0.9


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
    destination: int  # a row
    aside_for: Group | None = None


class Path:
    """The steps taken so far. The layout shows them."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.steps: list[Step] = []
        self.weighed = 0  # how many steps were looked at: a measure of work that needs no clock

    def take(self, *steps: Step) -> None:
        for step in steps:
            self.layout.move(step.group, step.alloc, step.destination)
            self.steps.append(step)

    def take_back(self, since: int = 0) -> list[Step]:
        undone = self.steps[since:]
        del self.steps[since:]
        for step in reversed(undone):
            self.layout.undo(step.group, step.alloc)
        return undone

    def descend(self, groups: Sequence[Group], best: Callable[[Group], Step | None]) -> int:
        """Take the best step of any group until none is left. Offers are renewed only when due."""
        before = len(self.steps)
        offers = [(step.delta, i) for i, group in enumerate(groups) if (step := best(group))]
        heapify(offers)
        while offers:
            _, position = heappop(offers)
            if step := best(groups[position]):
                if not offers or _rivals(step.delta, offers[0][0]):
                    self.take(step)
                heappush(offers, (step.delta, position))
        return len(self.steps) - before

    def options(self, group: Group, sources: Mask, destinations: Mask) -> Iterator[Step]:
        """The best step out of each zone, from the dearest zone on."""
        if not (sources.any() and destinations.any()):
            return
        view, scores = self.layout.view(group), self._scores(group, destinations)
        candidates = view.cost.scores(sources, removing=True)
        while (source := view.cost.dearest(candidates)) is not None:
            if step := self._weigh(group, group.movable_on(source)[0], scores):
                yield step
            # With limits, each node frees a different value, so none stands for its zone.
            zones = view.cost.zones
            candidates[source if view.fit.limits else zones == zones[source]] = np.inf

    def best_for(self, group: Group, alloc: Allocation, among: Mask) -> Step | None:
        """The best step of one copy to a node with room, whether it gains or loses."""
        with_room = self.layout.view(group).fit.with_room()
        return self._weigh(group, alloc, self._scores(group, with_room & among))

    def _scores(self, group: Group, destinations: Mask) -> Floats:
        scores = self.layout.view(group).cost.scores(destinations)
        scores[group.barred] = np.inf
        return scores

    def _weigh(self, group: Group, alloc: Allocation, scores: Floats) -> Step | None:
        self.weighed += 1
        view, load = self.layout.view(group), self.layout.load
        fit, cost, source = view.fit, view.cost, self.layout.fleet.rows[alloc.node]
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


def _rivals(offer: Delta, best_other: Delta) -> bool:
    if offer.shape != LEVEL or best_other.shape != LEVEL:
        return offer.shape <= best_other.shape
    return offer.load <= GOOD_ENOUGH * best_other.load
