"""A rebalance plan as an operator reads it: what moves, what stays and why, and the load after."""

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

    unmoved = group.unmoved()
    misplaced = int(layout.view(group).fit.misplaced()[group.homes[unmoved]].sum())
    if misplaced:
        why = group.stays or "no other node can take it"
        yield stay(misplaced, f"its node breaks its constraints, but {why}")
    if group.stays and (others := int(unmoved.sum()) - misplaced):
        yield stay(others, group.stays)
    elif cooling := int((group.moved_at[unmoved] > layout.rested_by).sum()):
        yield stay(cooling, "it moved not long ago, so it is not moved for load")


def _loads(layout: Layout, used_before: Ints) -> Iterator[NodeLoad]:
    fleet = layout.fleet
    capacity = np.maximum(fleet.room.capacity, 1)
    before, after = (used_before / capacity).tolist(), (fleet.room.used / capacity).tolist()
    count_before = _tally([group.homes for group in layout.groups], len(fleet))
    count_after = _tally([group.rows() for group in layout.groups], len(fleet))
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


def _tally(rows: list[Ints], nodes: int) -> list[int]:
    every = np.concatenate([np.zeros(0, np.int64), *rows])
    counts: list[int] = np.bincount(every, minlength=nodes).tolist()
    return counts
