"""Draining a node: enforcing the deadline, stopping system jobs last, and ending the drain.

Services are moved away when their own jobs are reconciled.
"""

from msgspec.structs import replace

from trimtab_server.scheduler.placement.storage import explain_claim, fixing_claim
from trimtab_server.state.changes import add_node_event, stop, update_allocation
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import Transaction


def advance_drain(txn: Transaction, node: Node) -> None:
    drain = node.drain
    if drain is None:
        return
    ordinary, system = _remaining(txn.state, node)
    forced = drain.force_at and txn.due(node.key, drain.force_at)
    if ordinary and not forced:
        return
    reason = "its node's drain reached its deadline" if ordinary else "its node is draining"
    for alloc in ordinary or system:
        if alloc.desired == "run":
            stop(txn, alloc, reason, avoid_node=True)
        elif alloc.keeps_reservation:
            # It is the source of a stop-first move, which can no longer return to this node.
            update_allocation(txn, alloc, keeps_reservation=False)
    left, _ = remaining = _remaining(txn.state, node)
    if ordinary and not left:
        advance_drain(txn, node)
    elif not any(remaining):
        assert node.last_drain is not None
        last = replace(node.last_drain, status="complete", updated=txn.now)
        add_node_event(txn, node, "Drain", "Drain complete", drain=None, last_drain=last)


def drain_blockers(state: State, node: Node) -> list[str]:
    """What the node's drain is waiting for, a sentence for each allocation."""
    if node.drain is None:
        return []
    ordinary, system = _remaining(state, node)
    return [
        f"{state.name_of(alloc)}: {why_drain_waits(state, alloc)}" for alloc in ordinary or system
    ]


def _remaining(state: State, node: Node) -> tuple[list[Allocation], list[Allocation]]:
    """The allocations that have not exited or keep a reservation: ordinary, then system jobs'."""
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
    if alloc.desired != "run" and not alloc.gone:
        return "it is stopping"
    if state.scheduler.pause_eval_broker:
        return "pause_eval_broker is on"
    for move in state.moves.of(alloc.job).values():
        if move.source == alloc.key and (replacement := state.allocs.get(move.replacement)):
            return f"its replacement on {state.nodes[replacement.node].name} is not healthy yet"
    if profile.spec.runs_to_completion and profile.mobility == "never":
        return "batch work keeps running until it ends, or until the deadline"
    if claim := fixing_claim(state, alloc):
        return explain_claim(state, claim)
    return (
        state.jobs[alloc.job].drain_blockers.get(alloc.group)
        or "it waits for its group's other moves"
    )
