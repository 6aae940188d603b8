"""What becomes of the allocations on a node that has gone silent.

They are "unknown" while they are waited for, and "lost" once they are given up. Either way they
stay wanted until a successor has a place, so a node that returns before then has lost nothing.
"""

from trimtab_server.state.changes import stop, touch
from trimtab_server.state.cluster import State
from trimtab_server.state.draft import Draft
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_shared.model.base import MINUTE

STATEFUL_WAIT = 10 * MINUTE


def mark(draft: Draft, alloc: Allocation) -> None:
    """For an allocation on a node that is down."""
    node = draft.state.nodes[alloc.node]
    if alloc.gone:
        return
    if alloc.held:
        if not node.spared:
            stop(draft, alloc, "its node went silent before it could start")
        return
    wait = _wait_until_lost(draft.state.profile(alloc)) if _is_awaited(draft.state, alloc) else 0
    lost = not node.spared and wait is not None and _waited(draft, alloc, wait)
    # While a whole site is silent the fault may well be ours, so its services stay listed.
    services = alloc.services if node.spared else ()
    status = "lost" if lost else "unknown"
    if (alloc.status, alloc.services) != (status, services):
        ended_at, description = draft.now if lost else 0, "its node is silent"
        fields = {"ready": False, "services": services, "description": description}
        touch(draft, alloc, status=status, ended_at=ended_at, **fields)


def is_to_be_replaced(draft: Draft, alloc: Allocation) -> bool:
    node = draft.state.nodes[alloc.node]
    if node.status != "down" or node.spared:
        return False
    policy = draft.state.profile(alloc).group.disconnect
    if policy is None:
        return alloc.status == "lost"
    # An agent that stops its tasks when cut off is given the time to have done so.
    return policy.replace and _waited(draft, alloc, policy.stop_on_client_after or 0)


def is_disk_given_up(state: State, alloc: Allocation, now: int) -> bool:
    """An ended allocation's disk is waited for as long as a running one would be."""
    node = state.nodes.get(alloc.node)
    if node is None:
        return True
    if node.status != "down" or node.spared:
        return False
    wait = _wait_until_lost(state.profile(alloc))
    return wait is not None and now >= node.status_since + (wait or STATEFUL_WAIT)


def _is_awaited(state: State, alloc: Allocation) -> bool:
    """One that was told to stop may not have heard, so what must not overlap it waits as well."""
    if alloc.desired == "run":
        return True
    profile, stopped = state.profile(alloc), state.current(state.jobs[alloc.job]).stopped
    return profile.mobility != "start_first" and not profile.spec.runs_everywhere and not stopped


def _wait_until_lost(profile: Profile) -> int | None:
    policy = profile.group.disconnect
    if policy is not None:
        return policy.lost_after if policy.replace else None
    return STATEFUL_WAIT if profile.stateful and not profile.spec.runs_everywhere else 0


def _waited(draft: Draft, alloc: Allocation, wait: int) -> bool:
    return not wait or draft.overdue(alloc.job, draft.state.nodes[alloc.node].status_since + wait)
