"""The cost of a whole layout, computed in the slow and obvious way."""

from collections import Counter
from fractions import Fraction
from typing import NamedTuple

from trimtab_shared.model.size import CPU, MEMORY


class LayoutCost(NamedTuple):
    misplaced: int
    hot_nodes: Fraction
    single_host: int
    affinity_and_spread: Fraction
    datacenter_imbalance: int
    host_imbalance: int
    load_imbalance: Fraction  # under binpack, the number of nodes in use


def meets(node, test):
    """Simulated jobs only ask for `${meta.KEY}` to equal a value."""
    return node.meta.get(test.left.removeprefix("${meta.").removesuffix("}")) == test.right


def cost_of(layout):
    misplaced = single_host = affinity_and_spread = datacenter_imbalance = host_imbalance = 0
    for group in layout.chosen():
        spec = group.profile.group
        nodes = [layout.fleet.node(row) for row in group.rows()]
        on_host = Counter(node.key for node in nodes)
        in_datacenter = Counter(node.info.datacenter for node in nodes)
        misplaced += _misplaced(spec, nodes)
        single_host += len(nodes) > 1 and len(on_host) == 1
        affinity_and_spread += sum(
            a.weight for a in spec.affinities for node in nodes if not meets(node, a)
        )
        affinity_and_spread += sum(_spread(s, spec.count, in_datacenter) for s in spec.spreads)
        in_zone = Counter(_zone(layout, node) for node in nodes)
        datacenter_imbalance += sum(count**2 for count in in_zone.values())
        host_imbalance += 0 if layout.binpack else sum(count**2 for count in on_host.values())
    used = layout.load.used[[CPU, MEMORY]].ravel().tolist()
    capacity = layout.load.capacity[[CPU, MEMORY]].ravel()
    load_imbalance = sum(
        Fraction(u * u, c) for u, c in zip(used, capacity.tolist(), strict=True) if c
    )
    if layout.binpack:
        load_imbalance = len({row for group in layout.chosen() for row in group.rows()})
    return LayoutCost(
        misplaced,
        round(_above_the_mark(layout), 6),  # measured use is in floating point
        single_host,
        affinity_and_spread,
        datacenter_imbalance,
        host_imbalance,
        load_imbalance,
    )


def _above_the_mark(layout):
    """The MHz and MB by which the nodes of known use are above the mark for hot nodes."""
    use, fleet = layout.use, layout.fleet
    if not (use.mark and use.snapshot.nodes):
        return 0
    known = (key for key in use.snapshot.nodes if key in fleet.rows)
    used = {fleet.rows[key]: list(map(Fraction, use.snapshot.nodes[key].other)) for key in known}
    for group in layout.groups:
        for alloc, row in zip(group.allocs, group.rows(), strict=True):
            if row in used:
                used[row] = [a + Fraction(b) for a, b in zip(used[row], use.of(alloc), strict=True)]
    return sum(
        max(amount - Fraction(use.mark * fleet.resources.capacity.item(dimension, row)), 0)
        for row, amounts in used.items()
        for dimension, amount in zip((CPU, MEMORY), amounts, strict=True)
    )


def _zone(layout, node):
    datacenter, zone = node.info.datacenter, node.info.zone
    peers = (n.info for n in layout.fleet.nodes if n and n.info.datacenter == datacenter)
    return datacenter, zone and (zone if all(peer.zone is not None for peer in peers) else None)


def _misplaced(spec, nodes):
    tests = [c for c in spec.constraints if c.operand == "="]
    suited = [node.key for node in nodes if all(meets(node, test) for test in tests)]
    distinct = any(c.operand == "distinct_hosts" for c in spec.constraints)
    return len(nodes) - len(set(suited) if distinct else suited)


def _spread(spread, count, in_datacenter):
    return sum(
        Fraction(spread.weight * in_datacenter[t.value] ** 2 * 100, 2 * t.percent * count)
        for t in spread.targets
    )
