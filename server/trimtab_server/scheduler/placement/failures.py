"""Learning from failures: which nodes a group avoids, and which nodes get no new work at all."""

from collections.abc import Collection
from itertools import islice
from operator import itemgetter

from trimtab_server.scheduler.placement.move_policy import backoff_ends
from trimtab_server.state.changes import add_node_event
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation, Backoff
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.base import MINUTE

# An allocation that fails this soon after it has moved counts as a failed move.
SOON_AFTER_A_MOVE = 10 * MINUTE
# A node is suspended when this many jobs that work elsewhere fail to start on it, and none starts.
JOBS_TO_SUSPEND = 3
SUSPENSION = 5 * MINUTE
_FAILED_STARTS_KEPT = 10
_PEERS_EXAMINED = 50


def learn_from_report(txn: Transaction, old: Allocation, new: Allocation) -> None:
    """Updates backoffs and the node's failed starts, after a report changed an allocation."""
    if new.desired != "run" or (not new.ended and old.healthy == new.healthy):
        return
    state = txn.state
    spec = state.profile(new).spec
    if new.ended and (new.status == "failed" or not spec.runs_to_completion):
        if spec.is_system_or_sysbatch:
            # A system job has no other node to go to, and its failure says nothing about this one.
            return
        # The end of a move in flight records its own failure.
        if all(move.replacement != new.key for move in state.moves.of(new.job).values()):
            moved = bool(new.move_reason) and txn.now - new.moved_at < SOON_AFTER_A_MOVE
            back_off(txn, new, after_move=moved)
        if not (new.has_started if spec.runs_to_completion else new.healthy):
            _note_failed_start(txn, new, works_elsewhere=_works_elsewhere(state, new))
    elif new.healthy or new.ended:
        # Batch work that started long ago does not show that the node can start anything now.
        if not new.ended or txn.now - new.create_time < SUSPENSION:
            resume(txn, state.nodes[new.node])
        previous = state.allocs.find(new.previous)
        if (
            previous is not None
            and previous.version == new.version
            and previous.job in state.nodes[previous.node].failed_starts
        ):
            _note_failed_start(txn, previous, works_elsewhere=True)


def back_off(txn: Transaction, alloc: Allocation, *, after_move: bool) -> None:
    """Record that the allocation's group has failed on its node."""
    job, group, node = alloc.job, alloc.group, alloc.node
    if known := txn.state.backoffs.find((job, group, node)):
        # Allocations that fail together, as in a reboot, must not double the backoff each.
        if txn.now >= backoff_ends(known) or (after_move and not known.after_move):
            txn.update(known, failures=known.failures + 1, failed_at=txn.now, after_move=after_move)
    else:
        txn.add(
            Backoff(
                key=txn.new_key(),
                job=job,
                group=group,
                node=node,
                failures=1,
                failed_at=txn.now,
                after_move=after_move,
            )
        )


def nodes_to_avoid(state: State, backoffs: Collection[Backoff]) -> list[set[int]]:
    """Sets of rows to leave out, to be tried in order until a node is found.

    The first has every node on which the group has failed. Each further one allows nodes with
    more failures, and the last is empty: a node that has failed is better than none.
    """
    levels = {state.fleet.rows[each.node]: each.failures.bit_length() for each in backoffs}
    return [
        {row for row, level in levels.items() if level > allowed}
        for allowed in sorted({0, *levels.values()})
    ]


def end_suspension_if_due(txn: Transaction, node: Node) -> None:
    if node.suspended_until and txn.due(node.key, node.suspended_until):
        resume(txn, node)


def resume(txn: Transaction, node: Node) -> Node:
    """Forget the node's failed starts, and let it take new work."""
    if node.suspended_until:
        message = "Node takes new work again"
        return add_node_event(txn, node, "Cluster", message, suspended_until=0, failed_starts={})
    return txn.update(node, failed_starts={}) if node.failed_starts else node


def _note_failed_start(txn: Transaction, alloc: Allocation, *, works_elsewhere: bool) -> None:
    """Records a failed start on the allocation's node, and suspends the node after too many.

    Only jobs that work elsewhere count against a node, so broken jobs cannot suspend one.
    """
    node = txn.state.nodes[alloc.node]
    known = node.failed_starts.get(alloc.job)
    if node.suspended_until or known or known == works_elsewhere:
        return
    starts = node.failed_starts | {alloc.job: works_elsewhere}
    starts = dict(sorted(starts.items(), key=itemgetter(1))[-_FAILED_STARTS_KEPT:])
    if sum(starts.values()) < JOBS_TO_SUSPEND:
        txn.update(node, failed_starts=starts)
        return
    message = (
        f"Node gets no new work for {SUSPENSION // MINUTE} minutes: "
        f"{JOBS_TO_SUSPEND} jobs that work elsewhere failed to start on it"
    )
    until = txn.now + SUSPENSION
    add_node_event(txn, node, "Cluster", message, suspended_until=until, failed_starts={})


def _works_elsewhere(state: State, alloc: Allocation) -> bool:
    peers = reversed(state.allocs_of_group(alloc.job, alloc.group).values())
    return any(
        peer.healthy and peer.ready and peer.version == alloc.version and peer.node != alloc.node
        for peer in islice(peers, _PEERS_EXAMINED)
    )
