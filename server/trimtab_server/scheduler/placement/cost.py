"""The cost of placing one more allocation of a group, on each node.

Placement takes the node where that is least. A move is a removal and then a placement, and is worth
making only if the second adds less than the first took away. So the two cannot undo each other.
"""

from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trimtab_server.scheduler.placement.preferences import Preferences
from trimtab_server.scheduler.placement.zones import zone_codes
from trimtab_server.state.fleet import Fleet
from trimtab_server.state.profile import Profile
from trimtab_server.state.resources import Floats, Ints, Mask, ResourceTable

# Load is scaled to stay under this, so that it only breaks ties between whole allocations.
_LOAD_CEILING = 0.999


class Cost(NamedTuple):
    """Compared as a tuple: an earlier term always wins over all later ones."""

    single_host: int  # the group has several allocations, and all are on one host
    affinity_and_spread: int
    datacenter_imbalance: int
    host_imbalance: int
    load_imbalance: float


def added_load(cpu: Any, memory: Any, load: tuple[Any, Any, Any, Any]) -> Any:
    """What reserving this much adds to `load_imbalance`, on one node or on arrays of them.

    `load` is as `ResourceTable.load` gives it. A node costs its reservation squared, over its
    capacity.
    """
    cpu_used, cpu_total, memory_used, memory_total = load
    return (2 * cpu_used + cpu) * cpu / cpu_total + (
        2 * memory_used + memory
    ) * memory / memory_total


class GroupCost:
    def __init__(
        self,
        fleet: Fleet,
        profile: Profile,
        suits: Mask,
        rows: list[int],
        load: ResourceTable,
        binpack: bool,
    ) -> None:
        """`rows` has the fleet row of each of the group's allocations.

        `load` is not copied, so later changes to it affect the cost.
        """
        self._load = load
        self._binpack = binpack
        self._cpu, self._memory = profile.size.cpu, profile.size.memory
        # No allocation adds more than this to the load of a node on which it fits.
        self._load_scale = 1 / (3 * (self._cpu + self._memory) + 1)
        self._on_host = Counter(rows)
        taken = np.array(rows, np.int64)
        self._hosts = np.bincount(taken, minlength=len(fleet))
        self._preferences = Preferences.of(fleet, profile, suits, rows)
        self._datacenter = zone_codes(fleet)  # each zone counts as a datacenter
        in_datacenter = np.bincount(
            self._datacenter[taken], minlength=self._datacenter.max(initial=0) + 1
        )
        # One allocation in the same datacenter outweighs any number on the same host.
        self._weight = float(profile.group.count + len(rows) + 2)
        self._datacenters: Floats = np.multiply(in_datacenter, self._weight)[self._datacenter]
        self._increments: dict[int, Floats] = {}

    def count(self, row: int, change: int) -> None:
        """Records that an allocation of the group was added to a node (1) or removed (-1)."""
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
        if self._preferences:
            self._preferences.count(row, change)

    def of_adding(self, row: int) -> Cost:
        return Cost(
            single_host=int(row == self._only_host()),
            affinity_and_spread=self._preferences.added.item(row) if self._preferences else 0,
            datacenter_imbalance=round(self._datacenters.item(row) / self._weight),
            host_imbalance=0 if self._binpack else self._on_host[row],
            load_imbalance=self._added_load(self._load.load(row)),
        )

    def score(self, row: int) -> float:
        """Returns, as one number, the cost terms that change only when this node itself changes."""
        load = min(self._added_load(self._load.load(row)) * self._load_scale, _LOAD_CEILING)
        return load if self._binpack else self._on_host[row] + load

    def scores(self, among: Mask, *, removing: bool = False) -> Floats:
        """Returns each node's `score`, with infinity for nodes outside `among`.

        With `removing`, it is the score of the last allocation that the node got.
        """
        rows = among.nonzero()[0]
        cpu, cpu_total, memory, memory_total = self._load.loads(rows)
        if removing:
            cpu, memory = cpu - self._cpu, memory - self._memory
        load = self._added_load((cpu, cpu_total, memory, memory_total))
        score = np.minimum(load * self._load_scale, _LOAD_CEILING)
        scores = np.full(len(among), np.inf)
        scores[rows] = score if self._binpack else score + self._hosts[rows]
        return scores

    def cheapest(self, scores: Floats) -> int | None:
        """Returns the row with the lowest cost, or None if none of `scores` is finite."""
        if not len(scores):
            return None
        total = scores + self._datacenters
        only_host = self._only_host()
        fallback = None
        if only_host is not None and total[only_host] < np.inf:
            fallback, total[only_host] = only_host, np.inf
        if self._preferences:
            added = np.where(total < np.inf, self._preferences.added, np.iinfo(np.int64).max)
            total[added != added.min()] = np.inf
        row = int(total.argmin())
        return row if total[row] < np.inf else fallback

    def sort_keys(self, among: Mask) -> list[Any]:
        """Arrays for `numpy.lexsort` that put the nodes of the mask in the order of their cost."""
        rows = among.nonzero()[0]
        keys: list[Any] = [(self.scores(among) + self._datacenters)[rows]]
        if self._preferences:
            keys.append(self._preferences.added[rows])
        return [*keys, rows == self._only_host()]

    def costliest(self, scores: Floats) -> int | None:
        """Returns the row whose allocation costs the most, given `scores(removing=True)`."""
        total = np.where(scores < np.inf, scores + self._datacenters, -np.inf)
        if self._preferences:
            saved = np.where(total > -np.inf, self._preferences.saved(), np.iinfo(np.int64).min)
            total[saved != saved.max()] = -np.inf
        row = int(total.argmax())
        return row if total[row] > -np.inf else None

    def alike(self, row: int) -> Mask:
        """The nodes whose cost differs from this one's only by their `score`."""
        mask: Mask = self._datacenter == self._datacenter[row]
        for attribute in self._preference_attributes:
            mask &= attribute == attribute[row]
        return mask

    @cached_property
    def _preference_attributes(self) -> list[Ints]:
        return self._preferences.attributes() if self._preferences else []

    def _only_host(self) -> int | None:
        return next(iter(self._on_host)) if len(self._on_host) == 1 else None

    def _added_load(self, load: tuple[Any, Any, Any, Any]) -> Any:
        if not self._binpack:
            return added_load(self._cpu, self._memory, load)
        cpu, cpu_total, memory, memory_total = load
        fill = ((cpu + self._cpu) / cpu_total) ** 2 + ((memory + self._memory) / memory_total) ** 2
        return (1 - fill / 2) / self._load_scale * _LOAD_CEILING
