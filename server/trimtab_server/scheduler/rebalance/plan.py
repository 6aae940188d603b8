"""Planning moves that lower the cost: hot nodes, then each group's distribution, then the load."""

import math
from typing import NamedTuple

from trimtab_server.scheduler.placement.move_policy import NOT_HEALTHY
from trimtab_server.scheduler.placement.moves import describe
from trimtab_server.scheduler.rebalance.cooling import cool_hot_nodes
from trimtab_server.scheduler.rebalance.distribution import improve_distribution
from trimtab_server.scheduler.rebalance.layout import Layout, LayoutCache
from trimtab_server.scheduler.rebalance.load import even_load
from trimtab_server.scheduler.rebalance.packing import pack
from trimtab_server.scheduler.rebalance.projected_use import in_words
from trimtab_server.scheduler.rebalance.report import node_loads, stays
from trimtab_server.scheduler.rebalance.screening import misplaced_allocations
from trimtab_server.scheduler.rebalance.search import MoveSearch, TrialMove
from trimtab_server.state.records.allocation import Allocation, MoveReason
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.advice import MoveInfo, RebalancePlan

# Unless a full plan is asked for, it has only this many rounds of `max_parallel` moves.
ROUNDS_PLANNED = 20


class PlannedMove(NamedTuple):
    alloc: Allocation
    destination: int  # a node's key
    reason: MoveReason
    detail: str


class Proposal(NamedTuple):
    moves: list[PlannedMove]
    report: RebalancePlan
    unhealthy_jobs: set[int]  # they may move once they are healthy
    retry_at: int | None  # when a backoff that holds a move back ends
    is_final: bool  # waiting would give the same plan, unless the state changes


def propose(txn: Transaction, job: int | None, cache: LayoutCache, *, in_full: bool) -> Proposal:
    """Plans the moves of one pass, for one job or for all.

    With `in_full`, the plan has every move, and its report says what stays and the loads.
    """
    layout = Layout(txn, job, cache)
    enough = math.inf if in_full else ROUNDS_PLANNED * txn.settings.rebalance.max_parallel
    moves = plan_moves(layout, enough)
    chosen = layout.chosen()
    report = RebalancePlan(
        moves=tuple(_describe(txn, move) for move in moves),
        stays=tuple(stays(layout)) if in_full else (),
        nodes=tuple(node_loads(layout, txn.state.fleet.resources)) if in_full else (),
    )
    return Proposal(
        moves,
        report,
        unhealthy_jobs={group.profile.job for group in chosen if group.stays == NOT_HEALTHY},
        retry_at=layout.retry_at,
        is_final=not (layout.retry_at or layout.use.hot_rows or layout.use.has_refused)
        and all(g.last_moved <= layout.cooled_down_by for g in chosen),
    )


def plan_moves(layout: Layout, enough: float = math.inf) -> list[PlannedMove]:
    """Returns moves, in an order in which each destination has capacity when its turn comes.

    The layout is left as it will be after them.
    """
    search, groups = MoveSearch(layout), [group for group in layout.chosen() if not group.stays]
    if layout.use.hot_rows:
        unsure = (group for group in groups if group.well_distributed_at != layout.revision)
        misplaced = [group for group in unsure if misplaced_allocations(layout, group)]
        improve_distribution(search, misplaced, enough)
        cool_hot_nodes(search, enough)
    improve_distribution(search, groups, enough)
    if layout.binpack:
        pack(search, enough)
    else:
        even_load(search, groups, enough)
    return [
        PlannedMove(move.alloc, layout.fleet.node(move.destination).key, *_reason(layout, move))
        for move in search.moves
    ]


def _describe(txn: Transaction, move: PlannedMove) -> MoveInfo:
    state, alloc = txn.state, move.alloc
    ends = state.nodes[alloc.node], state.nodes[move.destination]
    return describe(state, alloc, *ends, move.reason, move.detail)


def _reason(layout: Layout, move: TrialMove) -> tuple[MoveReason, str]:
    change = move.change
    if move.makes_room_for:
        return "room", f"making room for {move.makes_room_for.profile.label}"
    if move.packs:
        return "load", "empties its node"
    if change.misplaced:
        return "constraint", "its node no longer meets its constraints"
    if move.cools:
        used = in_words(layout.use.of(move.alloc))
        return "hot", f"its node is hot, and it uses {used}"
    if change.single_host:
        return "spread", "all of its group was on one host"
    if change.affinity_and_spread:
        return "spread", "closer to its spread and affinity"
    if change.datacenter_imbalance:
        return "spread", "evens its group over datacenters"
    if change.host_imbalance:
        return "spread", "evens its group over hosts"
    return "load", "evens the load"
