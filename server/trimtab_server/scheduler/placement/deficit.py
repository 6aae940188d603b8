"""Which allocations must leave a node for another to fit. Moves and evictions both start here."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import accumulate, islice
from operator import attrgetter
from typing import NamedTuple

from trimtab_server.scheduler.placement.fit import Fit
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation

# How many sets of each size are examined on one node. If none of them frees enough, the set that
# takes the largest allocations first is used.
SETS_OF_A_SIZE = 60


class Candidate(NamedTuple):
    """An allocation that could leave its node."""

    alloc: Allocation
    profile: Profile


class Deficit:
    """What a node lacks, and the candidates that could make it up."""

    def __init__(
        self, fit: Fit, row: int, candidates: Sequence[Candidate], leaving: Sequence[Candidate] = ()
    ) -> None:
        """`leaving` are allocations that already move away, so their resources count as freed."""
        movable = (*candidates, *leaving) if fit.profile.static_ports else ()
        can_leave = {(port.number, port.address) for each in movable for port in each.alloc.ports}
        conflicts = fit.port_conflicts(row, can_leave)
        self.candidates = candidates
        self.sets_examined = 0
        self.largest_set = len(candidates)  # lower it to have `sets` end early
        self._forced = [each for each in candidates if conflicts and _binds(each, conflicts)]
        gone = [*self._forced, *leaving]
        self._frees_ports = sum(_binds(each, conflicts) for each in gone) >= len(conflicts)
        free, core_mhz = fit.fleet.resources.free(row), fit.fleet.resources.core_mhz(row)
        self._size = {of: of.size.on_node(core_mhz) for _, of in (*candidates, *leaving)}
        freed = [self._size[each.profile] for each in gone]
        lack = (
            (dimension, need - free[dimension] - sum(size[dimension] for size in freed))
            for dimension, need in enumerate(fit.size.on_node(core_mhz))
            if need
        )
        self._lack = [(dimension, amount) for dimension, amount in lack if amount > 0]
        useful = [
            (-usefulness, each.alloc.key, each)
            for each in candidates
            if each not in self._forced and (usefulness := self._usefulness(each))
        ]
        self._pool = [each for _, _, each in sorted(useful)]

    def fewest(self) -> int | None:
        """Returns a lower bound on the size of a set that frees enough, or None if no set does."""
        if not self._frees_ports or not self._enough(self._pool):
            return None
        count = 0
        for dimension, amount in self._lack:
            sizes = sorted(
                (self._size[each.profile][dimension] for each in self._pool), reverse=True
            )
            count = max(count, 1 + sum(total < amount for total in accumulate(sizes)))
        return len(self._forced) + count

    def sets(
        self, kind: Callable[[Candidate], Hashable] = attrgetter("profile")
    ) -> Iterator[list[Candidate]]:
        """Yields the sets of candidates that free enough and need every member, smallest first.

        Candidates of one `kind` are interchangeable, so sets that only swap them are left out.
        """
        fewest = self.fewest()
        if fewest is None:
            return
        greedy = self._pruned(self._pool)
        smallest = fewest - len(self._forced)
        by_kind: dict[Hashable, list[Candidate]] = {}
        for candidate in self._pool:
            by_kind.setdefault(kind(candidate), []).append(candidate)
        for size in range(smallest, min(len(self._pool), len(greedy) + 2) + 1):
            if len(self._forced) + size > self.largest_set:
                return
            if size == len(greedy):
                yield self._forced + greedy
            for chosen in islice(_combinations(list(by_kind.values()), size), SETS_OF_A_SIZE):
                self.sets_examined += 1
                if self._enough(chosen) and self._needs_all(chosen):
                    yield [*self._forced, *chosen]

    def _usefulness(self, candidate: Candidate) -> float:
        size = self._size[candidate.profile]
        return sum(min(size[dimension] / amount, 1) for dimension, amount in self._lack)

    def _enough(self, chosen: Sequence[Candidate]) -> bool:
        return all(
            sum([self._size[c.profile][d] for c in chosen]) >= amount for d, amount in self._lack
        )

    def _needs_all(self, chosen: Sequence[Candidate]) -> bool:
        return len(chosen) == 1 or len(self._pruned(chosen)) == len(chosen)

    def _pruned(self, chosen: Sequence[Candidate]) -> list[Candidate]:
        """Drop the candidates that are not needed, the least useful first."""
        surplus = {
            d: sum([self._size[c.profile][d] for c in chosen]) - amount for d, amount in self._lack
        }
        needed = []
        for candidate in reversed(chosen):
            size = self._size[candidate.profile]
            if all(size[d] <= left for d, left in surplus.items()):
                surplus = {d: left - size[d] for d, left in surplus.items()}
            else:
                needed.append(candidate)
        return needed


def _combinations(kinds: list[list[Candidate]], size: int) -> Iterator[tuple[Candidate, ...]]:
    """Each way to take `size` candidates, where those of a kind are taken in their order."""
    if not size:
        yield ()
    left = sum(map(len, kinds))
    for index, alike in enumerate(kinds):
        left -= len(alike)
        for taken in range(min(len(alike), size), max(size - left, 1) - 1, -1):
            for others in _combinations(kinds[index + 1 :] if taken < size else [], size - taken):
                yield (*alike[:taken], *others)


def _binds(candidate: Candidate, ports: list[tuple[int, str]]) -> int:
    return sum((port.number, port.address) in ports for port in candidate.alloc.ports)
