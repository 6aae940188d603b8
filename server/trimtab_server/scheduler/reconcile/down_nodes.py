"""What happens to the allocations on a node that is down.

Their status is "unknown" while the scheduler waits for the node, and "lost" after that. Either way
they stay wanted until a replacement is placed, so a node that returns before then keeps its
allocations.
"""

from trimtab_server.scheduler.placement.storage import claim_used_by
from trimtab_server.state.changes import stop, update_allocation
from trimtab_server.state.cluster import State
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.base import MINUTE

STATEFUL_WAIT = 10 * MINUTE


def mark(txn: Transaction, alloc: Allocation) -> None:
    """Set an allocation on a down node to "unknown" or "lost". A held one is stopped instead."""
    node = txn.state.nodes[alloc.node]
    if alloc.gone:
        return
    if alloc.held:
        if not node.replacement_deferred:
            stop(txn, alloc, "its node went down before it could start")
        return
    wait = _wait_until_lost(txn.state, alloc) if _is_awaited(txn.state, alloc) else 0
    lost = not node.replacement_deferred and wait is not None and _waited(txn, alloc, wait)
    # When many nodes are down together, the fault may well be in the server's network, so their
    # services stay in the catalogue.
    services = alloc.services if node.replacement_deferred else ()
    status = "lost" if lost else "unknown"
    if (alloc.status, alloc.services) != (status, services):
        ended_at, description = txn.now if lost else 0, "its node is down"
        fields = {"ready": False, "services": services, "description": description}
        update_allocation(txn, alloc, status=status, ended_at=ended_at, **fields)


def is_to_be_replaced(txn: Transaction, alloc: Allocation) -> bool:
    """Whether an unreachable allocation is to be replaced now."""
    node = txn.state.nodes[alloc.node]
    if node.status != "down" or node.replacement_deferred:
        return False
    policy = txn.state.profile(alloc).group.disconnect
    if policy is None:
        return alloc.status == "lost"
    # With `stop_on_client_after`, wait until the disconnected agent has stopped the tasks.
    return policy.replace and _waited(txn, alloc, policy.stop_on_client_after or 0)


def is_disk_given_up(state: State, alloc: Allocation, now: int) -> bool:
    """Whether to stop waiting for the disk of an ended allocation whose node is down or deleted.

    The wait is as long as it would be for a running allocation. A claim makes it endless.
    """
    node = state.nodes.get(alloc.node)
    if node is None:
        return True
    if node.status != "down" or node.replacement_deferred or alloc.keep_disk:
        return False
    wait = _wait_until_lost(state, alloc)
    return wait is not None and now >= node.status_since + (wait or STATEFUL_WAIT)


def _is_awaited(state: State, alloc: Allocation) -> bool:
    """Whether to wait for its node before marking the allocation lost.

    Its agent may not have received a request to stop it, so the wait also applies to a stopped
    allocation that must not overlap its replacement.
    """
    if alloc.desired == "run":
        return True
    profile, stopped = state.profile(alloc), state.current(state.jobs[alloc.job]).stopped
    return (
        profile.mobility != "start_first" and not profile.spec.is_system_or_sysbatch and not stopped
    )


def _wait_until_lost(state: State, alloc: Allocation) -> int | None:
    """How long after its node goes down an allocation is marked lost. None for never."""
    profile = state.profile(alloc)
    policy = profile.group.disconnect
    has_limit = policy is not None and policy.lost_after > 0
    if alloc.desired == "run" and not has_limit and claim_used_by(state, alloc):
        return None
    if policy is not None:
        return policy.lost_after if policy.replace else None
    return STATEFUL_WAIT if profile.stateful and not profile.spec.is_system_or_sysbatch else 0


def _waited(txn: Transaction, alloc: Allocation, wait: int) -> bool:
    return not wait or txn.overdue(alloc.job, txn.state.nodes[alloc.node].status_since + wait)
