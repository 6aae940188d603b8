"""The nodes to add so that hot nodes can be cooled, where no present node could take their work."""

from typing import NamedTuple

import numpy as np

from trimtab_server.scheduler.placement.move_policy import why_it_stays
from trimtab_server.scheduler.placement.ranking import live_fit
from trimtab_server.scheduler.rebalance.projected_use import WELL_UNDER, ProjectedUse
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.node import Node, kind_of
from trimtab_server.state.resources import Floats
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.node import NodeInfo

# This bounds the time that one answer takes. The next answer asks for the rest.
MOST_ALLOCATIONS = 1_000


class _NewNode(NamedTuple):
    info: NodeInfo
    room: Floats  # the MHz and MB that it may still use


def nodes_for_cooling(txn: Transaction) -> list[NodeInfo]:
    """Each is like the hot node whose work it would take."""
    use, fleet = ProjectedUse(txn), txn.state.fleet
    added: list[_NewNode] = []
    budget = MOST_ALLOCATIONS
    for row in (row for row in use.hot_rows if fleet.open[row]):
        node = fleet.node(row)
        room = _room_when_empty(txn, use, node)
        for alloc in _movable(txn, use, node)[:budget]:
            budget -= 1
            own = np.array(use.of(alloc))
            helps = (own[use.excess(row) > 0] > 0).any()
            if helps and (
                _move_to_present_node(txn, use, alloc) or _move_to_new_node(own, node, room, added)
            ):
                use.after[:, row] -= own
    return [each.info for each in added]


def _movable(txn: Transaction, use: ProjectedUse, node: Node) -> list[Allocation]:
    """The node's measured allocations that rebalancing may move, the largest first."""
    capacity = use.capacity[:, txn.state.fleet.rows[node.key]]
    allocs = [
        alloc
        for alloc in txn.state.allocs.of(node.key).values()
        if alloc.wanted and use.measured(alloc) and not why_it_stays(txn, alloc.job, alloc.group)
    ]
    return sorted(allocs, key=lambda alloc: (-(use.of(alloc) / capacity).max(), alloc.key))


def _move_to_present_node(txn: Transaction, use: ProjectedUse, alloc: Allocation) -> bool:
    txn.checkpoint()
    fit = live_fit(txn.state, txn.state.profile(alloc))
    # A node that has just joined has no samples yet. It must count, or another would be asked for.
    share = np.nan_to_num(use.share_with(alloc))
    takers = fit.with_capacity() & fit.distinct_nodes() & (share <= WELL_UNDER * use.mark)
    if takers.any():
        use.after[:, np.where(takers, share, np.inf).argmin()] += use.of(alloc)
    return bool(takers.any())


def _move_to_new_node(own: Floats, like: Node, room: Floats, added: list[_NewNode]) -> bool:
    """Returns False if even an empty node would be too hot with it."""
    if (own > room).any():
        return False
    of_kind = (each for each in added if kind_of(each.info) == kind_of(like.info))
    if (taker := next((each for each in of_kind if (own <= each.room).all()), None)) is None:
        added.append(taker := _NewNode(like.info, room.copy()))
    taker.room[:] -= own
    return True


def _room_when_empty(txn: Transaction, use: ProjectedUse, node: Node) -> Floats:
    """What a new node like this one could use, beside its host's own use and its system jobs."""
    state = txn.state
    room: Floats = WELL_UNDER * use.mark * use.capacity[:, state.fleet.rows[node.key]]
    room -= use.snapshot.nodes[node.key].other
    for alloc in state.allocs.of(node.key).values():
        if alloc.wanted and state.profile(alloc).spec.type == "system":
            room -= use.of(alloc)
    return room
