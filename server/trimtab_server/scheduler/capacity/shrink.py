"""Which nodes can be removed: those whose work fits on the rest, with no eviction or other move."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

from trimtab_server.scheduler.capacity.removal import RemovalCandidate, RemovalTest
from trimtab_server.scheduler.placement.reschedule import reschedule_time
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import Transaction

# These bound the time that one answer takes: the allocations on the nodes of one set, and the nodes
# and placements of all trials together. A large cluster is told to shrink in several steps.
MOST_MOVES = 1_000
MOST_TRIED = 20_000
MOST_TRIED_FOR_MORE = 4_000  # once some node is known to be removable


def shrink(txn: Transaction, nodes: Iterable[Node]) -> list[RemovalCandidate]:
    """Nodes that can all be drained together, cheapest first."""
    state = txn.state
    # Capacity is about to be needed: by moves that have not started, or to replace the allocations
    # of down nodes.
    if state.holds or any(state.nodes[key].replacement_deferred for key in state.down):
        return []
    movable = []
    for node in nodes:
        txn.checkpoint()
        if candidate := _as_candidate(state, node):
            movable.append(candidate)
    movable.sort(key=lambda candidate: _removal_cost(state, candidate))
    return _search(RemovalTest(txn), movable) if movable else []


def holds_data(state: State, node: Node) -> bool:
    """Whether it has a claim, a dynamic volume or the disk of an orphan."""
    info = node.info
    return bool(state.claims.on_node(node.key) or info.dynamic_volumes or info.has_orphan_disks)


def _as_candidate(state: State, node: Node) -> RemovalCandidate | None:
    """Returns the node with the work that would have to move, or None if it must stay.

    It must stay if it has data or orphans, or work that may not move, that a move would harm, or
    that awaits rescheduling.
    """
    if holds_data(state, node):
        return None
    allocs = []
    for alloc in state.allocs.of(node.key).values():
        profile = state.profile(alloc)
        if profile.spec.type == "system":
            continue
        if alloc.wanted:
            if profile.mobility == "never" or profile.migrate.max_parallel < 1 or alloc.canary:
                return None
            if profile.group.count == 1 and _is_harmed_by_a_move(profile, alloc):
                return None
            allocs.append(alloc)
        elif reschedule_time(state, alloc) is not None:
            return None
    return None if node.orphans else RemovalCandidate(node, allocs)


def _is_harmed_by_a_move(profile: Profile, only: Allocation) -> bool:
    """An operator's drain accepts this harm, but an autoscaler must not, just to save a host."""
    return only.wrote_data or (profile.mobility != "start_first" and bool(only.services))


def _removal_cost(state: State, candidate: RemovalCandidate) -> tuple[int, ...]:
    sizes = [state.profile(alloc).size for alloc in candidate.allocs]
    reserved = sum(size.cpu + size.memory for size in sizes)
    return len(sizes), reserved, candidate.node.eligible, -candidate.node.key


def _search(test: RemovalTest, rest: list[RemovalCandidate]) -> list[RemovalCandidate]:
    """Returns the candidates that can be drained together, preferring earlier ones.

    They are tried in batches that double after a success and halve after a failure. A node that
    fails by itself is skipped.
    """
    chosen: list[RemovalCandidate] = []
    step, tried = 1, 0
    while rest and tried + test.placements < (MOST_TRIED_FOR_MORE if chosen else MOST_TRIED):
        moves = accumulate(len(candidate.allocs) for candidate in chosen + rest[:step])
        allowed = max(1, bisect_right(list(moves), MOST_MOVES))
        if (step := allowed - len(chosen)) == 0:
            break  # the rest have at least as many allocations
        trial = chosen + rest[:step]
        tried += len(trial)
        if test.passes(trial):
            chosen, rest, step = trial, rest[step:], 2 * step
        elif step > 1:
            step //= 2
        else:
            rest = rest[1:]
    return chosen
