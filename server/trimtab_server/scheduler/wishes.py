"""Line 4 of the one cost: how far a group is from its own `spread` and `affinity` blocks.

A copy on a node that misses an affinity costs that affinity's weight. A spread costs, for each
value, its weight times half the square of the copies there over the copies that should be there. So
one more copy on a value that has just its share costs as much as missing an affinity of the same
weight. Costs are integers, so that equal layouts compare equal.
"""

from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from trimtab_server.scheduler.rules import matching
from trimtab_server.state.fleet import Fleet
from trimtab_server.state.profile import Profile
from trimtab_server.state.room import Ints, Mask
from trimtab_shared.model.placement import Affinity, Spread

_SCALE = 1 << 24
# The share of a value that should get none, relative to the smallest share of one that should.
_UNWANTED = 1 / 1024


class _Buckets(NamedTuple):
    """The nodes of a spread, sorted into the values that share a target."""

    of_row: Ints
    unit: Ints  # by bucket; it costs this times the square of its copies


class Wishes:
    def __init__(self, misses: Ints, spreads: list[_Buckets], rows: list[int]) -> None:
        self._misses = misses
        self._spreads = spreads
        self.added = misses.copy()  # by one more copy, on each node
        for buckets, unit in spreads:
            copies = np.bincount(buckets[rows], minlength=len(unit))
            self.added += (unit * (2 * copies + 1))[buckets]

    @classmethod
    def of(cls, fleet: Fleet, profile: Profile, suits: Mask, rows: list[int]) -> "Wishes | None":
        spec, group = profile.spec, profile.group
        affinities = [*spec.affinities, *group.affinities]
        affinities += [affinity for task in group.tasks for affinity in task.affinities]
        spreads = [_buckets(fleet, s, suits, group.count) for s in spec.spreads + group.spreads]
        return cls(_misses(fleet, affinities), spreads, rows) if affinities or spreads else None

    def count(self, row: int, change: int) -> None:
        for buckets, unit in self._spreads:
            bucket = buckets.item(row)
            self.added[buckets == bucket] += 2 * change * unit.item(bucket)

    def saved(self) -> Ints:
        """By one copy fewer, on each node."""
        return self.added - sum(2 * unit[buckets] for buckets, unit in self._spreads)

    def traits(self) -> list[Ints]:
        return [self._misses, *(spread.of_row for spread in self._spreads)]


def _misses(fleet: Fleet, affinities: list[Affinity]) -> Ints:
    misses = np.zeros(len(fleet), np.int64)
    for affinity in affinities:
        missed = matching(fleet, affinity) != (affinity.weight > 0)
        misses += missed * (2 * _SCALE * abs(affinity.weight))
    return misses


def _buckets(fleet: Fleet, spread: Spread, suits: Mask, count: int) -> _Buckets:
    """Bucket 0 holds the nodes that lack the attribute."""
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
    return _Buckets(of_row, np.rint(spread.weight * _SCALE / targets).astype(np.int64))
