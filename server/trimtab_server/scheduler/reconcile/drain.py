"""Draining a node: enforcing the deadline, stopping system jobs last, and ending the drain.

Services are moved away when their own jobs are reconciled.
"""

from collections.abc import Callable

from msgspec.structs import replace

from trimtab_server.scheduler.placement import handover
from trimtab_server.scheduler.placement.dependents import outages_caused
from trimtab_server.scheduler.placement.storage import explain_claim, fixing_claim
from trimtab_server.state.changes import (
    add_node_event,
    evaluate,
    interrupt,
    update_allocation,
)
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.base import SECOND

_BY_DEADLINE = "its node's drain reached its deadline"


def advance_drain(txn: Transaction, node: Node) -> None:
    drain = node.drain
    if drain is None:
        return
    ordinary, system = _remaining(txn.state, node)
    forced = drain.force_at and txn.due(node.key, drain.force_at)
    if ordinary and not forced:
        return
    reason = _BY_DEADLINE if ordinary else "its node is draining"
    for alloc in ordinary or system:
        if alloc.desired == "run":
            interrupt(txn, alloc, reason, avoid_node=True)
            if ordinary:
                evaluate(txn, alloc.job, "node-drain", node.id)
        elif alloc.keeps_reservation:
            # It is the source of a stop-first move, which can no longer return to this node.
            update_allocation(txn, alloc, keeps_reservation=False)
    left, _ = remaining = _remaining(txn.state, node)
    if ordinary and not left:
        advance_drain(txn, node)
    elif not any(remaining):
        _complete(txn, node)


def _complete(txn: Transaction, node: Node) -> None:
    state = txn.state
    assert node.last_drain is not None
    stopped = [a for a in state.allocs.of(node.key).values() if _lacks_replacement(state, a)]
    latest = (state.evals.latest(alloc.job) for alloc in stopped)
    if any(evaluation and evaluation.status == "pending" for evaluation in latest):
        txn.due(node.key, txn.now + SECOND // 10)  # its job has not had its turn yet
        return
    ids = tuple(sorted(alloc.id for alloc in stopped))  # names would need a right to read jobs
    last = replace(node.last_drain, status="complete", updated=txn.now, not_replaced=ids)
    message = f"Drain complete; {len(ids)} stopped with no replacement"
    add_node_event(
        txn, node, "Drain", message if ids else "Drain complete", drain=None, last_drain=last
    )


def _lacks_replacement(state: State, alloc: Allocation) -> bool:
    """Whether a deadline stopped the allocation, and its job still wants its slot filled."""
    if alloc.reason != _BY_DEADLINE or alloc.next or alloc.canary:
        return False
    version = state.current(state.jobs[alloc.job])
    group = version.spec.group(alloc.group)
    if version.stopped or version.spec.is_system_or_sysbatch or group is None:
        return False
    peers = state.allocs_of_group(alloc.job, alloc.group).values()
    return alloc.index < group.count and not any(
        peer.index == alloc.index and peer.desired == "run" for peer in peers
    )


def drain_blockers(
    state: State, node: Node, may_name: Callable[[str], bool] = lambda namespace: True
) -> list[str]:
    """What the node's drain is waiting for, a sentence for each allocation."""
    if node.drain is None:
        return []
    ordinary, system = _remaining(state, node)
    return [
        f"{state.name_of(alloc)}: {why_drain_waits(state, alloc)}{_outage_note(state, alloc)}"
        if may_name(state.jobs[alloc.job].namespace)
        else f"{alloc.id[:8]}: the token may not read its namespace"
        for alloc in ordinary or system
    ]


def _outage_note(state: State, alloc: Allocation) -> str:
    groups = outages_caused(state, alloc) if alloc.wanted else ()
    return f"; its move leaves {', '.join(groups)} with nothing serving for a time" * bool(groups)


def _remaining(state: State, node: Node) -> tuple[list[Allocation], list[Allocation]]:
    """Returns the allocations that the drain waits for: ordinary ones, and those of system jobs.

    Those are the allocations that have not exited, or that keep a reservation.
    """
    assert node.drain is not None
    ordinary: list[Allocation] = []
    system: list[Allocation] = []
    for _, alloc in sorted(state.allocs.of(node.key).items()):
        spec = state.profile(alloc).spec
        ignored = spec.is_system_or_sysbatch and node.drain.ignore_system
        if (alloc.keeps_reservation or not alloc.gone) and not ignored:
            (system if spec.type == "system" else ordinary).append(alloc)
    return ordinary, system


def why_drain_waits(state: State, alloc: Allocation) -> str:
    """Why this allocation has not yet left its draining node."""
    profile = state.profile(alloc)
    if alloc.unreachable:
        return "its node is down"
    if alloc.awaits_dependents:
        return handover.describe(state, alloc)
    if alloc.desired != "run" and not alloc.gone:
        return "it is stopping"
    if state.scheduler.pause_eval_broker:
        return "pause_eval_broker is on"
    for move in state.moves.of(alloc.job).values():
        if move.source == alloc.key and (replacement := state.allocs.get(move.replacement)):
            return f"its replacement on {state.nodes[replacement.node].name} is not healthy yet"
    if alloc.index >= profile.group.count:
        return "it is past the count, and stops when enough of the others are healthy"
    return (
        why_drain_cannot_move(state, alloc)
        or state.jobs[alloc.job].drain_blockers.get(alloc.group)
        or "it waits for its group's other moves"
    )


def why_drain_cannot_move(state: State, alloc: Allocation) -> str:
    """Why a drain leaves this allocation running, however much room other nodes have; or ""."""
    profile = state.profile(alloc)
    if profile.spec.runs_to_completion and profile.mobility == "never":
        return "batch work keeps running until it ends, or until the deadline"
    claim = fixing_claim(state, alloc)
    return explain_claim(state, claim) if claim else ""
