"""The cost term `affinity_and_spread`: how far a group is from what those blocks ask for.

An allocation on a node that misses an affinity costs that affinity's weight. A spread costs, for
each value, its weight times half the square of the allocations there, over the number that should
be there. So one more allocation on a value that has just its share costs as much as missing an
affinity of the same weight. Each allocation's cost is rounded to an integer, so that equal layouts
compare equal.
"""

from fnmatch import fnmatchcase
from typing import Self

import numpy as np

from trimtab_server.scheduler.placement.node_filters import matching
from trimtab_server.state.fleet import Fleet
from trimtab_server.state.profile import Profile
from trimtab_server.state.resources import Floats, Ints, Mask
from trimtab_shared.model.placement import Affinity, Spread

_SCALE = 1 << 24
# The share of a value that should get none, relative to the smallest share of one that should.
_UNWANTED = 1 / 1024


def has_preferences(profile: Profile) -> bool:
    return bool(profile.spec.spreads or profile.group.spreads or _affinities(profile))


class _Buckets:
    """The nodes of a spread, sorted into the values that share a target."""

    def __init__(self, of_row: Ints, unit: Floats, rows: list[int]) -> None:
        self.of_row = of_row
        self._unit = unit  # by bucket: a bucket costs this times the square of its count
        self._counts = np.bincount(of_row[rows], minlength=len(unit))

    def step(self, change: int) -> Ints:
        """Returns, by bucket, the cost of one more allocation (1), or that of the last one (-1)."""
        return np.rint(self._unit * (2 * self._counts + change)).astype(np.int64)

    def count(self, row: int, change: int) -> None:
        self._counts[self.of_row[row]] += change


class Preferences:
    def __init__(self, misses: Ints, spreads: list[_Buckets]) -> None:
        self._misses = misses
        self._spreads = spreads
        self.added = self._step(1)  # the cost that one more allocation adds, on each node

    @classmethod
    def of(cls, fleet: Fleet, profile: Profile, suits: Mask, rows: list[int]) -> Self | None:
        spec, group = profile.spec, profile.group
        affinities = _affinities(profile)
        spreads = [
            _Buckets(*_buckets(fleet, spread, suits, group.count), rows)
            for spread in spec.spreads + group.spreads
        ]
        return cls(_misses(fleet, affinities), spreads) if affinities or spreads else None

    def count(self, row: int, change: int) -> None:
        for spread in self._spreads:
            spread.count(row, change)
        self.added = self._step(1)

    def saved(self) -> Ints:
        """Returns the cost that removing one allocation saves, on each node."""
        return self._step(-1)

    def _step(self, change: int) -> Ints:
        return sum((spread.step(change)[spread.of_row] for spread in self._spreads), self._misses)

    def attributes(self) -> list[Ints]:
        """Returns arrays by row. Nodes that are equal in all of them cost the same."""
        return [self._misses, *(spread.of_row for spread in self._spreads)]


def spread_costs(fleet: Fleet, profile: Profile, suits: Mask, rows: list[int]) -> list[float]:
    """What each of the group's spreads costs, with an allocation on each of `rows`."""
    spreads = profile.spec.spreads + profile.group.spreads
    buckets = (_buckets(fleet, spread, suits, profile.group.count) for spread in spreads)
    return [
        float(unit @ np.bincount(of_row[rows], minlength=len(unit)) ** 2)
        for of_row, unit in buckets
    ]


def _affinities(profile: Profile) -> list[Affinity]:
    of_tasks = [affinity for task in profile.group.tasks for affinity in task.affinities]
    return [*profile.spec.affinities, *profile.group.affinities, *of_tasks]


def _misses(fleet: Fleet, affinities: list[Affinity]) -> Ints:
    misses = np.zeros(len(fleet), np.int64)
    for affinity in affinities:
        missed = matching(fleet, affinity) != (affinity.weight > 0)
        misses += missed * (2 * _SCALE * abs(affinity.weight))
    return misses


def _buckets(fleet: Fleet, spread: Spread, suits: Mask, count: int) -> tuple[Ints, Floats]:
    """Returns each node's bucket and each bucket's unit. Nodes without the attribute are in 0."""
    column = fleet.column(spread.attribute)
    if spread.targets:
        named = [target for target in spread.targets if target.value != "*"]
        rest = next((t.percent for t in spread.targets if t.value == "*"), None)
        rest = 100 - sum(target.percent for target in named) if rest is None else rest
        shares = np.array([0, rest, *(target.percent for target in named)]) / 100

        def bucket(value: str) -> int:
            matches = (i for i, target in enumerate(named, 2) if fnmatchcase(value, target.value))
            return next(matches, 1)

        of_row = np.array([0 if v is None else bucket(v) for v in column.values])[column.codes]
    else:
        in_use = np.count_nonzero(np.bincount(column.codes[suits], minlength=1)[1:])
        shares = np.full(len(column.values), 1 / max(int(in_use), 1))
        shares[0], of_row = 0, column.codes
    smallest = shares[shares > 0].min(initial=1)
    targets = np.maximum(shares, smallest * _UNWANTED) * max(count, 1)
    return of_row, spread.weight * _SCALE / targets
