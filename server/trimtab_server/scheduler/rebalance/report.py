"""What an operator reads beside a plan's moves: what stays and why, and each node's load."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain

import numpy as np

from trimtab_server.scheduler.rebalance.cooling import WORTHWHILE_RELIEF
from trimtab_server.scheduler.rebalance.layout import GroupLayout, Layout
from trimtab_server.scheduler.rebalance.projected_use import in_words
from trimtab_server.scheduler.rebalance.screening import misplaced_allocations
from trimtab_server.state.resources import ResourceTable
from trimtab_shared.model.advice import NodeLoad, Stay
from trimtab_shared.model.size import CPU, MEMORY


def stays(layout: Layout) -> Iterator[Stay]:
    """Yields what does not move, and why. `layout` must be as the planned moves left it."""
    for group in layout.chosen():
        layout.checkpoint()
        spec, name = group.profile.spec, group.profile.group.name
        for count, why in _reasons_to_stay(layout, group):
            if count:
                yield Stay(
                    namespace=spec.namespace, job_id=spec.id, group=name, count=count, why=why
                )


def _reasons_to_stay(layout: Layout, group: GroupLayout) -> Iterator[tuple[int, str]]:
    misplaced = 0
    if group.well_distributed_at != layout.revision:
        misplaced = misplaced_allocations(layout, group)
        why = group.stays or "no other node can take it"
        yield misplaced, f"its node breaks its constraints, but {why}"
    if group.stays:
        yield len(group.unmoved()) - misplaced, group.stays
    elif group.last_moved > layout.cooled_down_by:
        recent = sum(alloc.moved_at > layout.cooled_down_by for alloc, _ in group.unmoved())
        yield recent, "it moved not long ago, so it is not moved for load"
    if group in layout.held_by_use and not group.moved:
        yield 1, "the nodes that would improve its distribution are too busy"
    if layout.use.hot_rows:
        yield from ((1, why) for why in _left_on_hot_nodes(layout, group))


def _left_on_hot_nodes(layout: Layout, group: GroupLayout) -> Iterator[str]:
    """Names the allocations that use much of a node that the plan leaves hot."""
    use = layout.use
    for alloc, row in group.unmoved():
        if alloc.node in use.snapshot.hot and (used := use.measured(alloc)):
            share = (used / use.capacity[:, row])[use.excess(row) > 0]
            if share.max(initial=0) < WORTHWHILE_RELIEF:
                continue
            node = layout.fleet.node(row)
            what = f"index {alloc.index} uses {in_words(used)} on the hot node {node.name}"
            if use.overheats_any_node(alloc):
                yield f"{what}, and would overheat any node"
            elif not (group.stays or alloc.moved_at > layout.cooled_down_by):
                why = (
                    "no node that it fits on would stay cool"
                    if node.is_open
                    else "it is ineligible"
                )
                yield f"{what}, but {why}"


def node_loads(layout: Layout, before: ResourceTable) -> list[NodeLoad]:
    """Returns each ready node's load before and after the plan.

    `layout` is as the planned moves left it, and `before` has the reservations without them.
    """
    fleet = layout.fleet
    capacity = np.maximum(fleet.resources.capacity, 1)
    share_before, share_after = (
        (before.used / capacity).tolist(),
        (fleet.resources.used / capacity).tolist(),
    )
    count_before = Counter(chain.from_iterable(group.homes for group in layout.groups))
    count_after = Counter(chain.from_iterable(group.rows() for group in layout.groups))
    used_before, used_after = (
        [[None if math.isnan(share) else share for share in line] for line in shares.tolist()]
        for shares in (layout.use.before, layout.use.after) / layout.use.capacity
    )
    loads = (
        NodeLoad(
            id=node.id,
            name=node.name,
            datacenter=node.info.datacenter,
            cpu_before=share_before[CPU][row],
            cpu_after=share_after[CPU][row],
            memory_before=share_before[MEMORY][row],
            memory_after=share_after[MEMORY][row],
            allocations_before=count_before[row],
            allocations_after=count_after[row],
            hot=node.key in layout.use.snapshot.hot,
            used_cpu_before=used_before[0][row],
            used_cpu_after=used_after[0][row],
            used_memory_before=used_before[1][row],
            used_memory_after=used_after[1][row],
        )
        for row, node in fleet.among(fleet.present)
        if node.status == "ready"
    )
    return sorted(loads, key=lambda load: (load.datacenter, load.name))
