"""Which allocations must leave a node for a copy to fit. Moves and evictions both start here."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import accumulate, combinations, islice
from typing import NamedTuple, TypeVar

import numpy as np

from trimtab_server.scheduler.fit import Fit
from trimtab_server.scheduler.ranking import Ranking
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.room import Floats

T = TypeVar("T")

# Sets of each size that are looked at for one node; beyond it the largest-first set is taken.
SETS_OF_A_SIZE = 300


class Tenant(NamedTuple):
    alloc: Allocation
    profile: Profile


class Clearing:
    """What a node lacks, and the tenants that could make it up."""

    def __init__(
        self, fit: Fit, row: int, tenants: Sequence[Tenant], leaving: Sequence[Tenant] = ()
    ) -> None:
        """`leaving` are on their way out already."""
        in_the_way = fit.ports_in_the_way(row)
        self._forced = [tenant for tenant in tenants if in_the_way and _holds(tenant, in_the_way)]
        gone = [*self._forced, *leaving]
        self._ports_clear = sum(_holds(tenant, in_the_way) for tenant in gone) >= len(in_the_way)
        free = fit.fleet.room.free(row)
        lack = (
            (dimension, need - free[dimension] - sum(t.profile.size[dimension] for t in gone))
            for dimension, need in enumerate(fit.size)
            if need
        )
        self._lack = [(dimension, amount) for dimension, amount in lack if amount > 0]
        others = [t for t in tenants if t not in self._forced] if self._forced else tenants
        self._pool = sorted(
            filter(self._worth, others), key=lambda t: (-self._worth(t), t.alloc.key)
        )

    def fewest(self) -> int | None:
        """No set is smaller than this. None if there is no set at all."""
        if not self._ports_clear or not self._enough(self._pool):
            return None
        count = 0
        for dimension, amount in self._lack:
            sizes = sorted((tenant.profile.size[dimension] for tenant in self._pool), reverse=True)
            count = max(count, 1 + sum(total < amount for total in accumulate(sizes)))
        return len(self._forced) + count

    def sets(self) -> Iterator[list[Tenant]]:
        """Sets that are enough, and of which no member could stay. Smaller ones come first."""
        fewest = self.fewest()
        if fewest is None:
            return
        greedy = self._pruned(self._pool)
        smallest = fewest - len(self._forced)
        for size in range(smallest, min(len(self._pool), len(greedy) + 2) + 1):
            if size == len(greedy):
                yield self._forced + greedy
            for chosen in islice(combinations(self._pool, size), SETS_OF_A_SIZE):
                if self._enough(chosen) and len(self._pruned(chosen)) == size:
                    yield [*self._forced, *chosen]

    def _worth(self, tenant: Tenant) -> float:
        size = tenant.profile.size
        return sum(min(size[dimension] / amount, 1) for dimension, amount in self._lack)

    def _enough(self, tenants: Sequence[Tenant]) -> bool:
        return all(sum(t.profile.size[d] for t in tenants) >= amount for d, amount in self._lack)

    def _pruned(self, tenants: Sequence[Tenant]) -> list[Tenant]:
        """Lets each stay that can, the least useful first."""
        spare = {d: sum(t.profile.size[d] for t in tenants) - amount for d, amount in self._lack}
        needed = []
        for tenant in reversed(tenants):
            if all(tenant.profile.size[d] <= left for d, left in spare.items()):
                spare = {d: left - tenant.profile.size[d] for d, left in spare.items()}
            else:
                needed.append(tenant)
        return needed


def _holds(tenant: Tenant, ports: list[tuple[int, str]]) -> int:
    return sum((port.number, port.address) in ports for port in tenant.alloc.ports)


def search(
    ranking: Ranking,
    prices: Floats,
    solve: Callable[[int], tuple[float, T] | None],
    but: Collection[int],
) -> T | None:
    """The solution on the node with the lowest price, and among those the lowest placement cost.

    `prices` start as lower bounds, and are corrected here as nodes are solved, so that few are.
    """
    allowed = ranking.fit.within_limits()
    allowed[list(but)] = False
    while (lowest := prices.min(initial=np.inf, where=allowed)) < np.inf:
        row = ranking.cost.cheapest(ranking.cost.scores(allowed & (prices == lowest)))
        assert row is not None
        solved = solve(row)
        prices[row] = np.inf if solved is None else solved[0]
        if solved is not None and solved[0] <= lowest:
            return solved[1]
    return None
