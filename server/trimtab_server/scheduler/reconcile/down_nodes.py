"""What becomes of the allocations on a node that has gone silent.

They are "unknown" while they are waited for, and "lost" once they are given up. Either way they
stay wanted until a successor has a place, so a node that returns before then has lost nothing.
"""

from trimtab_server.state.changes import stop, update_allocation
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.base import MINUTE

STATEFUL_WAIT = 10 * MINUTE


def mark(txn: Transaction, alloc: Allocation) -> None:
    """For an allocation on a node that is down."""
    node = txn.state.nodes[alloc.node]
    if alloc.gone:
        return
    if alloc.held:
        if not node.replacement_deferred:
            stop(txn, alloc, "its node went silent before it could start")
        return
    wait = _wait_until_lost(txn.state.profile(alloc)) if _is_awaited(txn.state, alloc) else 0
    lost = not node.replacement_deferred and wait is not None and _waited(txn, alloc, wait)
    # While a whole site is silent the fault may well be ours, so its services stay listed.
    services = alloc.services if node.replacement_deferred else ()
    status = "lost" if lost else "unknown"
    if (alloc.status, alloc.services) != (status, services):
        ended_at, description = txn.now if lost else 0, "its node is silent"
        fields = {"ready": False, "services": services, "description": description}
        update_allocation(txn, alloc, status=status, ended_at=ended_at, **fields)


def is_to_be_replaced(txn: Transaction, alloc: Allocation) -> bool:
    node = txn.state.nodes[alloc.node]
    if node.status != "down" or node.replacement_deferred:
        return False
    policy = txn.state.profile(alloc).group.disconnect
    if policy is None:
        return alloc.status == "lost"
    # An agent that stops its tasks when cut off is given the time to have done so.
    return policy.replace and _waited(txn, alloc, policy.stop_on_client_after or 0)


def is_disk_given_up(state: State, alloc: Allocation, now: int) -> bool:
    """An ended allocation's disk is waited for as long as a running one would be."""
    node = state.nodes.get(alloc.node)
    if node is None:
        return True
    if node.status != "down" or node.replacement_deferred:
        return False
    wait = _wait_until_lost(state.profile(alloc))
    return wait is not None and now >= node.status_since + (wait or STATEFUL_WAIT)


def _is_awaited(state: State, alloc: Allocation) -> bool:
    """One that was told to stop may not have heard, so what must not overlap it waits as well."""
    if alloc.desired == "run":
        return True
    profile, stopped = state.profile(alloc), state.current(state.jobs[alloc.job]).stopped
    return (
        profile.mobility != "start_first" and not profile.spec.is_system_or_sysbatch and not stopped
    )


def _wait_until_lost(profile: Profile) -> int | None:
    policy = profile.group.disconnect
    if policy is not None:
        return policy.lost_after if policy.replace else None
    return STATEFUL_WAIT if profile.stateful and not profile.spec.is_system_or_sysbatch else 0


def _waited(txn: Transaction, alloc: Allocation, wait: int) -> bool:
    return not wait or txn.overdue(alloc.job, txn.state.nodes[alloc.node].status_since + wait)
