"""Choosing among the nodes that moves or evictions might free, while examining only a few."""

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

import numpy as np

from trimtab_server.scheduler.placement.cost import Cost
from trimtab_server.scheduler.placement.ranking import Ranking, charge_for_scan
from trimtab_server.state.resources import Floats
from trimtab_server.state.transaction import Transaction

T = TypeVar("T")

# After the first node that has a solution, this many more are compared with it.
ALTERNATIVES = 7


class Prospects(NamedTuple):
    """Estimates for each node, from the fleet's arrays, of what freeing it would take."""

    least_harm: Floats  # a lower bound on a solution's harm; infinite where there is none
    expected: Floats  # an estimate of how far the best solution's harm is above that bound


def least_harmful(
    txn: Transaction,
    ranking: Ranking,
    prospects: Prospects,
    solve: Callable[[int], tuple[float, T] | None],
    excluded: Collection[int],
    most_effort: float = np.inf,
) -> T | None:
    """The solution with the least harm, and among those the lowest placement cost.

    `solve` gives a node's harm and solution. Unless `most_effort` runs out, the answer is None only
    if no node has a solution.
    """
    allowed = (prospects.least_harm < np.inf) & ranking.fit.distinct_nodes()
    allowed[list(excluded)] = False
    rows = allowed.nonzero()[0]
    if not len(rows):
        return None
    charge_for_scan(txn)
    keys = [*ranking.cost.sort_keys(allowed), prospects.expected[rows], prospects.least_harm[rows]]
    best: tuple[tuple[float, Cost], T] | None = None
    alternatives, give_up_at = ALTERNATIVES, txn.effort + most_effort
    for row in rows[np.lexsort(keys)].tolist():
        cost = ranking.cost.of_adding(row)
        # Among many nodes, the estimate is trusted enough to skip a node unexamined.
        guess = prospects.expected[row] if len(rows) > ALTERNATIVES + 1 else 0
        could_win = best is None or (prospects.least_harm[row] + guess, cost) < best[0]
        solved = solve(row) if could_win else None
        if solved and (best is None or (solved[0], cost) < best[0]):
            best = (solved[0], cost), solved[1]
        alternatives -= best is not None
        if alternatives < 0 or txn.effort > give_up_at:
            break
    return best[1] if best else None
