"""The exact best layout for every cost term but load, and the fewest moves to it, by a MILP.

It asks only that the layout fits in the end, and not that each move fits on the way. So its
optimum may be out of any scheduler's reach.
"""

from collections import Counter, defaultdict
from itertools import count

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from tests.simulation.cost import meets
from trimtab_shared.model.size import CPU, MEMORY

OBJECTIVES = ("misplaced", "one_host", "affinity_and_spread", "datacenters", "hosts", "moves")


class _Program:
    """Integer variables, and linear sums as {variable: factor}."""

    def __init__(self):
        self.objectives = {objective: defaultdict(float) for objective in OBJECTIVES}
        self._bounds, self._rows, self._numbers = [], [], count()

    def variable(self, low, high):
        self._bounds.append((low, high))
        return next(self._numbers)

    def require(self, terms, low=-np.inf, high=np.inf):
        self._rows.append((terms, low, high))

    def square(self, variables, most):
        """The square of their sum, as steps that cost 1, 3, 5...: the cheapest are used."""
        steps = {self.variable(0, 1): 2 * step + 1 for step in range(most)}
        self.require(dict.fromkeys(variables, 1) | dict.fromkeys(steps, -1), 0, 0)
        return steps

    def excess(self, variable, over, most):
        excess = self.variable(0, most)
        self.require({variable: 1, excess: -1}, high=over)
        return {excess: 1}

    def charge(self, objective, terms, factor=1):
        for variable, amount in terms.items():
            self.objectives[objective][variable] += amount * factor

    def solve(self):
        """Yield each objective's minimum in turn, with the earlier ones held at theirs."""
        for objective in self.objectives.values():
            terms, lows, highs = zip(*self._rows, strict=True)
            best = milp(
                self._dense(objective),
                constraints=LinearConstraint([self._dense(row) for row in terms], lows, highs),
                bounds=Bounds(*zip(*self._bounds, strict=True)),
                integrality=1,
                options={"mip_rel_gap": 0},
            ).fun
            self.require(objective, high=best + 1e-4)
            yield best

    def _dense(self, terms):
        row = np.zeros(len(self._bounds))
        row[list(terms)] = list(terms.values())
        return row


def optimum(layout):
    """The best possible value of each of `OBJECTIVES`, in order."""
    program, fleet = _Program(), layout.fleet
    nodes = dict(fleet.among(fleet.present))
    counts = {group: _add_group(program, layout, group, nodes) for group in layout.chosen()}
    for row in nodes:
        for dimension in (CPU, MEMORY):
            sizes = {on[row]: group.profile.size[dimension] for group, on in counts.items()}
            program.require(sizes, high=fleet.resources.capacity[dimension, row])
    return tuple(program.solve())


def _add_group(program, layout, group, nodes):
    spec, total = group.profile.group, len(group.allocs)
    now = Counter(group.rows())
    distinct = any(c.operand == "distinct_hosts" for c in spec.constraints)
    on, in_datacenter = {}, defaultdict(list)
    for row, node in nodes.items():
        suits = all(meets(node, c) for c in spec.constraints if c.operand == "=")
        most = now[row] if group.stays or not suits else 1 if distinct else total
        here = on[row] = program.variable(0, most)
        in_datacenter[node.info.datacenter].append(here)
        program.charge("misplaced", {here: not suits})
        program.charge("one_host", program.excess(here, total - 1, 1), total > 1)
        missed = sum(affinity.weight for affinity in spec.affinities if not meets(node, affinity))
        program.charge("affinity_and_spread", {here: missed})
        program.charge("hosts", program.square([here], total))
        program.charge("moves", program.excess(here, now[row], total))
    program.require(dict.fromkeys(on.values(), 1), total, total)
    for name, variables in in_datacenter.items():
        square = program.square(variables, total)
        program.charge("datacenters", square)
        for spread in spec.spreads:
            (percent,) = (target.percent for target in spread.targets if target.value == name)
            weight = spread.weight * 100 / (2 * percent * spec.count)
            program.charge("affinity_and_spread", square, weight)
    return on
