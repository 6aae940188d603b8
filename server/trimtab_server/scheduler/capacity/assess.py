"""Capacity advice, for the cluster as it will be once its moves and drains have ended."""

from collections import Counter
from typing import NamedTuple

from trimtab_server.scheduler.capacity.grow import Growth, grow
from trimtab_server.scheduler.capacity.hot_nodes import nodes_for_cooling
from trimtab_server.scheduler.capacity.removal import RemovalCandidate
from trimtab_server.scheduler.capacity.shrink import shrink
from trimtab_server.scheduler.placement import moves
from trimtab_server.scheduler.schedule import schedule
from trimtab_server.state.changes import stop, update_allocation
from trimtab_server.state.cluster import State
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.capacity import INSTANCE_KEY, Capacity, ClassCapacity, RemovableNode
from trimtab_shared.model.node import NodeInfo


class RemovalScope(NamedTuple):
    """The nodes that may be offered for removal. None stands for any.

    A group of nodes must not be kept large for the sake of removing nodes that nobody will remove.
    """

    node_class: str | None = None
    datacenter: str | None = None

    def has(self, node: NodeInfo) -> bool:
        of_class = self.node_class in (None, node.node_class)
        return of_class and self.datacenter in (None, node.datacenter)


ALL_NODES = RemovalScope()
NO_NODES = RemovalScope(datacenter="")


def assess(txn: Transaction, scope: RemovalScope = ALL_NODES) -> Capacity:
    state = txn.state
    index = state.index
    txn.random.seed(0)  # so that one state has one answer
    _look_ahead(txn)

    before = txn.savepoint()
    growth = grow(txn)
    txn.roll_back(before)
    growth.added.extend(nodes_for_cooling(txn))
    hot = [state.nodes[key].info for key in txn.use.hot if key in state.nodes]
    too_small = set(map(_labels, growth.added + hot))
    candidates = [
        n for n in _staying(state) if scope.has(n.info) and _labels(n.info) not in too_small
    ]
    to_remove = shrink(txn, candidates)
    txn.roll_back(before)
    return Capacity(
        needed=len(growth.added),
        classes=_classes(state, growth, to_remove),
        removable=tuple(map(_removable, to_remove)),
        unplaceable=tuple(growth.unplaceable),
        index=index,
        time=txn.now,
    )


def _look_ahead(txn: Transaction) -> None:
    """Finish all moves and drains in the transaction, so that work they cannot place counts."""
    state = txn.state
    # The server may not have had time for every job that has changed.
    unscheduled = {each.job for each in state.evals.values() if each.status == "pending"}
    if state.scheduler.pause_eval_broker:
        unscheduled = set(state.jobs)
        resumed = state.settings.from_api | {"pause_eval_broker": False}
        txn.update(state.settings, from_api=resumed)
    for move in list(state.moves.values()):
        if replacement := state.allocs.get(move.replacement):
            update_allocation(txn, replacement, ready=True, healthy=True)
        moves.end(txn, move, "done")
    for node in sorted(state.draining):
        for alloc in list(state.allocs.of(node).values()):
            profile = state.profile(alloc)
            runs_on = profile.spec.runs_to_completion and profile.mobility == "never"
            if alloc.wanted and not runs_on and not profile.spec.is_system_or_sysbatch:
                stop(txn, alloc, "its node is draining", avoid_node=True)
    schedule(txn, unscheduled)


def _staying(state: State) -> list[Node]:
    return [n for n in state.nodes.values() if n.status == "ready" and not (n.drain or n.leaving)]


def _classes(
    state: State, growth: Growth, to_remove: list[RemovalCandidate]
) -> tuple[ClassCapacity, ...]:
    known = {_labels(each.info) for each in state.nodes.values()}
    known |= {_labels(each.info) for each in state.node_kinds.values()}
    nodes = Counter(_labels(node.info) for node in _staying(state))
    needed = Counter(map(_labels, growth.added))
    removable = Counter(_labels(each.node.info) for each in to_remove)
    return tuple(
        ClassCapacity(
            node_class=labels[0],
            datacenter=labels[1],
            nodes=nodes[labels],
            needed=needed[labels],
            removable=removable[labels],
        )
        for labels in sorted(known)
    )


def _removable(candidate: RemovalCandidate) -> RemovableNode:
    node = candidate.node
    return RemovableNode(
        id=node.id,
        name=node.name,
        node_class=node.info.node_class,
        datacenter=node.info.datacenter,
        instance_id=node.meta.get(INSTANCE_KEY, ""),
        allocations=len(candidate.allocs),
    )


def _labels(info: NodeInfo) -> tuple[str, str]:
    return info.node_class, info.datacenter
