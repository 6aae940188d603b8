"""A rebalance plan as an operator reads it: what moves, what stays and why, and the load after."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from trimtab_server.scheduler.layout import Group, Layout
from trimtab_server.scheduler.moves import describe
from trimtab_server.scheduler.rebalance import PlannedMove
from trimtab_server.state.room import CPU, MEMORY, Ints
from trimtab_shared.model.advice import MoveInfo, NodeLoad, RebalancePlan, Stay


def present(layout: Layout, moves: list[PlannedMove], used_before: Ints) -> RebalancePlan:
    """`layout` is as the moves left it."""
    return RebalancePlan(
        moves=tuple(describe_all(layout, moves)),
        stays=tuple(stay for group in layout.chosen() for stay in _stays(layout, group)),
        nodes=tuple(sorted(_loads(layout, used_before), key=lambda n: (n.datacenter, n.name))),
    )


def describe_all(layout: Layout, moves: list[PlannedMove]) -> Iterator[MoveInfo]:
    fleet = layout.fleet
    specs = {group.profile.job: group.profile.spec for group in layout.groups}
    for alloc, destination, reason, detail in moves:
        source, target = (fleet.node(fleet.rows[key]) for key in (alloc.node, destination))
        yield describe(specs[alloc.job], alloc, source, target, reason, detail)


def _stays(layout: Layout, group: Group) -> Iterator[Stay]:
    spec = group.profile.spec

    def stay(count: int, why: str) -> Stay:
        name = group.profile.group.name
        return Stay(namespace=spec.namespace, job_id=spec.id, group=name, count=count, why=why)

    unmoved = [alloc for alloc in group.copies if alloc.key not in group.moved]
    wrong = layout.view(group).fit.misplaced()
    misplaced = int(wrong[[layout.fleet.rows[alloc.node] for alloc in unmoved]].sum())
    if misplaced:
        why = group.stays or "no other node can take it"
        yield stay(misplaced, f"its node breaks its constraints, but {why}")
    if group.stays and len(unmoved) > misplaced:
        yield stay(len(unmoved) - misplaced, group.stays)
    elif cooling := sum(alloc.moved_at > layout.rested_by for alloc in unmoved):
        yield stay(cooling, "it moved not long ago, so it is not moved for load")


def _loads(layout: Layout, used_before: Ints) -> Iterator[NodeLoad]:
    fleet = layout.fleet
    capacity = np.maximum(fleet.room.capacity, 1)
    before, after = (used_before / capacity).tolist(), (fleet.room.used / capacity).tolist()
    copies = [(group, alloc) for group in layout.groups for alloc in group.copies]
    count_before = Counter(fleet.rows[alloc.node] for _, alloc in copies)
    count_after = Counter(layout.row_of(group, alloc) for group, alloc in copies)
    for row, node in fleet.among(fleet.present):
        if node.status == "ready":
            yield NodeLoad(
                id=node.id,
                name=node.name,
                datacenter=node.info.datacenter,
                cpu_before=before[CPU][row],
                cpu_after=after[CPU][row],
                memory_before=before[MEMORY][row],
                memory_after=after[MEMORY][row],
                allocations_before=count_before[row],
                allocations_after=count_after[row],
            )
