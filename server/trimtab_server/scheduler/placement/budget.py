"""A group's disruption budget: how many of its allocations may be out of service at once.

There is one count for all nodes and all causes. Each cause compares it with its own limit, such as
`update.max_parallel` or `migrate.max_parallel`.
"""

from operator import attrgetter

from trimtab_server.scheduler.placement.reschedule import reschedule_time
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.transaction import Transaction


def is_available(alloc: Allocation) -> bool:
    """Whether the allocation is in service: its wait for health is over, and it is well now."""
    if alloc.desired != "run" or alloc.status != "running":
        return False
    if alloc.restart_state in ("restarting", "failed"):
        return False
    if alloc.health is None:
        return alloc.ready or bool(alloc.healthy)
    if alloc.healthy and alloc.health.source == "task_states":
        return True
    return alloc.ready and alloc.healthy is not None


def unavailable_slots(txn: Transaction, profile: Profile) -> set[int]:
    """The group's slots whose allocation is starting, unhealthy or about to be rescheduled.

    A slot that waits for capacity or for its node is left out. It may wait for ever, and a group
    that does not fit could then never be updated to a size that does.
    """
    state, is_system = txn.state, profile.spec.is_system_or_sysbatch
    if profile.spec.runs_to_completion:
        return set()
    slot_of = attrgetter("node" if is_system else "index")
    count = current_count(txn, profile)
    available, unavailable = set(), set()
    for alloc in state.allocs_of_group(profile.job, profile.group.name).values():
        if alloc.desired != "run" or alloc.unreachable:
            continue
        if alloc.node in state.draining if is_system else alloc.canary or alloc.index >= count:
            continue
        if is_available(alloc):
            available.add(slot_of(alloc))
        elif not alloc.ended or (reschedule_time(state, alloc) or 0) > txn.now:
            unavailable.add(slot_of(alloc))
    return unavailable - available


def disruptions_allowed(
    txn: Transaction,
    profile: Profile,
    limit: int,
    alloc: Allocation | None = None,
    *,
    with_handovers: bool = True,
) -> int:
    """How many more of the group's allocations may be taken out of service now, out of `limit`.

    Moves in flight and `unavailable_slots` use up the limit, except for the slot of `alloc`. An
    allocation that is not ready serves nobody, so it may be stopped or restarted whatever this
    returns. A restart passes `with_handovers=False` to leave out moves that only wait for
    dependents, since those may be waiting for the restart. This function reads the whole group.
    Call it after the group's empty slots have been filled.
    """
    state = txn.state
    disrupted = unavailable_slots(txn, profile)
    for move in state.moves.of(profile.job).values():
        if move.handover and not with_handovers:
            continue
        if move.group == profile.group.name and (arriving := state.allocs.get(move.replacement)):
            disrupted.add(arriving.index)
    if alloc is not None:
        disrupted.discard(alloc.node if profile.spec.is_system_or_sysbatch else alloc.index)
    return max(limit - len(disrupted), 0)


def current_count(txn: Transaction, profile: Profile) -> int:
    """The group's count in the job's current version, which `profile` need not be."""
    current = txn.state.current(txn.state.jobs[profile.job]).profiles.get(profile.group.name)
    return current.group.count if current else 0
