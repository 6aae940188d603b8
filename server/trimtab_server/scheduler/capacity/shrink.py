"""Which nodes can be removed: those whose work fits on the rest, with no eviction or other move."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from trimtab_server.scheduler.placement.allocate import Allocator, bind_ports
from trimtab_server.scheduler.placement.move_policy import rows_in_backoff
from trimtab_server.scheduler.placement.ranking import Ranking
from trimtab_server.scheduler.placement.reschedule import reschedule_time
from trimtab_server.state.changes import stop
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import Transaction

# These bound the time that one answer takes: the allocations on the nodes of one set, and on those
# of all trials together. A large cluster is told to shrink in several steps.
MOST_MOVES = 1_000
MOST_TRIED = 10_000


class RemovalCandidate(NamedTuple):
    node: Node
    allocs: list[Allocation]  # the work that would have to move


def shrink(txn: Transaction, nodes: Iterable[Node]) -> list[RemovalCandidate]:
    """Nodes that can all be drained together, cheapest first."""
    state = txn.state
    # Capacity is about to be needed: by moves that have not started, or to replace the allocations
    # of down nodes.
    if state.holds or any(state.nodes[key].replacement_deferred for key in state.down):
        return []
    movable = [candidate for node in nodes if (candidate := _as_candidate(state, node))]
    movable.sort(key=lambda candidate: _removal_cost(state, candidate))
    empty = [candidate for candidate in movable if not candidate.allocs]
    for candidate in empty:
        txn.update(candidate.node, eligible=False)
    return empty + _search(txn, movable[len(empty) :])


def _as_candidate(state: State, node: Node) -> RemovalCandidate | None:
    """Returns the node with the work that would have to move, or None if it must stay.

    It must stay if it has claims or orphans, or work that may not move or awaits rescheduling.
    """
    if state.claims.on_node(node.key):
        return None
    allocs = []
    for alloc in state.allocs.of(node.key).values():
        profile = state.profile(alloc)
        if profile.spec.type == "system":
            continue
        if alloc.wanted:
            if profile.mobility == "never" or profile.migrate.max_parallel < 1 or alloc.canary:
                return None
            allocs.append(alloc)
        elif reschedule_time(state, alloc) is not None:
            return None
    return None if node.orphans else RemovalCandidate(node, allocs)


def _removal_cost(state: State, candidate: RemovalCandidate) -> tuple[int, ...]:
    sizes = [state.profile(alloc).size for alloc in candidate.allocs]
    reserved = sum(size.cpu + size.memory for size in sizes)
    return len(sizes), reserved, candidate.node.eligible, -candidate.node.key


def _search(txn: Transaction, rest: list[RemovalCandidate]) -> list[RemovalCandidate]:
    """Returns the candidates that can be drained together, preferring earlier ones.

    They are tried in batches that double after a success and halve after a failure. A node that
    fails by itself is skipped.
    """
    chosen: list[RemovalCandidate] = []
    step, tried = 1, 0
    while rest and tried < MOST_TRIED:
        trial = chosen + rest[:step]
        moves = sum(len(candidate.allocs) for candidate in trial)
        allowed = moves <= MOST_MOVES or len(trial) == 1
        tried += moves
        if allowed and _can_drain(txn, trial):
            chosen, rest, step = trial, rest[step:], 2 * step
        elif step > 1:
            step //= 2
        else:
            rest = rest[1:]
    return chosen


def _can_drain(txn: Transaction, candidates: list[RemovalCandidate]) -> bool:
    state, before = txn.state, txn.savepoint()
    groups: dict[Profile, list[Allocation]] = defaultdict(list)
    for node, allocs in candidates:
        txn.update(node, eligible=False)
        for alloc in allocs:
            groups[state.profile(alloc)].append(alloc)
    # In the order in which the scheduler would take them.
    order = sorted(groups, key=lambda profile: (-profile.spec.priority, profile.job))
    placed = all(_place_again(txn, profile, groups[profile]) for profile in order)
    txn.roll_back(before)
    return placed


def _place_again(txn: Transaction, profile: Profile, allocs: list[Allocation]) -> bool:
    txn.checkpoint()
    fleet = txn.state.fleet
    ranking, allocator = Ranking(txn, profile), Allocator(txn, profile)
    in_backoff = rows_in_backoff(txn, profile, profile.job, for_drain=True)
    for alloc in allocs:
        stop(txn, alloc, "its node is removed")
        ranking.count(fleet.rows[alloc.node], -1)
        row = ranking.best(in_backoff)
        if row is None or (ports := bind_ports(ranking.fit, row, txn.random)) is None:
            return False
        allocator.create(fleet.node(row).key, alloc.index, ports, "node-drain")
        ranking.count(row, 1)
    return True
