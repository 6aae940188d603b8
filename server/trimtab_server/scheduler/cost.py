"""Lines 3 to 6 of the one cost, as what one more copy of a group would add on each node.

Placement takes the node where that is least. A move is a removal and then a placement, and is worth
making only if the second adds less than the first took away. So the two cannot undo each other.
"""

from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trimtab_server.scheduler.wishes import Wishes
from trimtab_server.state.attributes import DATACENTER
from trimtab_server.state.fleet import Fleet
from trimtab_server.state.profile import Profile
from trimtab_server.state.room import CPU, MEMORY, Floats, Ints, Mask, Room

# Load is scaled to stay under this, so that it only breaks ties between whole copies.
_LOAD_CEILING = 0.999


class Cost(NamedTuple):
    """Compared as a tuple: an earlier line always wins."""

    one_host: int
    wishes: int
    datacenters: int
    hosts: int
    load: float


class GroupCost:
    def __init__(
        self,
        fleet: Fleet,
        profile: Profile,
        suits: Mask,
        rows: list[int],
        load: Room,
        binpack: bool,
    ) -> None:
        """`rows` has the node of each copy. `load` is read as it is at each question."""
        self._load = load
        self._binpack = binpack
        self._cpu, self._memory = profile.size.cpu, profile.size.memory
        # No copy adds more to the load of a node that has room for it.
        self._load_scale = 1 / (3 * (self._cpu + self._memory) + 1)
        self._on_host = Counter(rows)
        taken = np.array(rows, np.int64)
        self._hosts = np.bincount(taken, minlength=len(fleet))
        self._wishes = Wishes.of(fleet, profile, suits, rows)
        datacenters = fleet.column(DATACENTER)
        self._datacenter = datacenters.codes
        in_datacenter = np.bincount(self._datacenter[taken], minlength=len(datacenters.values))
        # A copy in the same datacenter outweighs any number of copies on the same host.
        self._weight = float(profile.group.count + len(rows) + 2)
        self._datacenters: Floats = np.multiply(in_datacenter[self._datacenter], self._weight)
        self._increments: dict[int, Floats] = {}

    def count(self, row: int, change: int) -> None:
        """A copy has come (1) or gone (-1)."""
        self._hosts[row] += change
        self._on_host[row] += change
        if not self._on_host[row]:
            del self._on_host[row]
        code = self._datacenter.item(row)
        if code not in self._increments:
            self._increments[code] = (self._datacenter == code) * self._weight
        if change > 0:
            self._datacenters += self._increments[code]
        else:
            self._datacenters -= self._increments[code]
        if self._wishes:
            self._wishes.count(row, change)

    def of_adding(self, row: int) -> Cost:
        return Cost(
            one_host=int(row == self._only_host()),
            wishes=self._wishes.added.item(row) if self._wishes else 0,
            datacenters=round(self._datacenters.item(row) / self._weight),
            hosts=0 if self._binpack else self._on_host[row],
            load=self._added_load(*self._load.load(row)),
        )

    def score(self, row: int) -> float:
        """The part of the cost that only a change on this very node alters, as one number."""
        load = min(self._added_load(*self._load.load(row)) * self._load_scale, _LOAD_CEILING)
        return load if self._binpack else self._on_host[row] + load

    def scores(self, among: Mask, *, removing: bool = False) -> Floats:
        """`score` for every node; infinite outside the mask. `removing`: for its last copy."""
        rows, used, capacity = among.nonzero()[0], self._load.used, self._load.capacity
        load = self._added_load(
            used[CPU][rows] - removing * self._cpu,
            np.maximum(capacity[CPU][rows], 1),
            used[MEMORY][rows] - removing * self._memory,
            np.maximum(capacity[MEMORY][rows], 1),
        )
        score = np.minimum(load * self._load_scale, _LOAD_CEILING)
        scores = np.full(len(among), np.inf)
        scores[rows] = score if self._binpack else score + self._hosts[rows]
        return scores

    def cheapest(self, scores: Floats) -> int | None:
        if not len(scores):
            return None
        total = scores + self._datacenters
        only_host = self._only_host()
        fallback = None
        if only_host is not None and total[only_host] < np.inf:
            fallback, total[only_host] = only_host, np.inf
        if self._wishes:
            added = np.where(total < np.inf, self._wishes.added, np.iinfo(np.int64).max)
            total[added != added.min()] = np.inf
        row = int(total.argmin())
        return row if total[row] < np.inf else fallback

    def dearest(self, scores: Floats) -> int | None:
        """Given `scores(removing=True)`: the node whose copy adds the most."""
        total = np.where(scores < np.inf, scores + self._datacenters, -np.inf)
        if self._wishes:
            saved = np.where(total > -np.inf, self._wishes.saved(), np.iinfo(np.int64).min)
            total[saved != saved.max()] = -np.inf
        row = int(total.argmax())
        return row if total[row] > -np.inf else None

    @cached_property
    def zones(self) -> Ints:
        """Nodes of one zone differ in cost only by their `score`."""
        if not self._wishes:
            return self._datacenter
        traits = np.stack([self._datacenter, *self._wishes.traits()])
        return np.unique(traits, axis=1, return_inverse=True)[1].ravel()

    def _only_host(self) -> int | None:
        return next(iter(self._on_host)) if len(self._on_host) == 1 else None

    def _added_load(self, cpu: Any, cpu_total: Any, memory: Any, memory_total: Any) -> Any:
        """For one node or for arrays of them. A node's load is used squared over its total."""
        if self._binpack:
            fill = ((cpu + self._cpu) / cpu_total) ** 2 + (
                (memory + self._memory) / memory_total
            ) ** 2
            return (1 - fill / 2) / self._load_scale * _LOAD_CEILING
        return (2 * cpu + self._cpu) * self._cpu / cpu_total + (
            2 * memory + self._memory
        ) * self._memory / memory_total
