"""Assigning a group's allocations to slots, so that each slot has one owner.

A slot is an allocation index or, for a system or sysbatch job, a node.
"""

from collections import defaultdict
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from operator import attrgetter

from trimtab_server.scheduler.placement.handover import must_wait_for, stop_after_dependents
from trimtab_server.scheduler.placement.storage import claim_used_by, claimed_disk
from trimtab_server.scheduler.reconcile.claims import may_write_to_disk, use_claim
from trimtab_server.state.changes import awaits_agents, stop, update_allocation
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.job import Job


def slot_finder(spec: Job) -> Callable[[Allocation], int]:
    """A function that gives the slot of any allocation of this job."""
    return attrgetter("node" if spec.is_system_or_sysbatch else "index")


@dataclass
class Slots:
    # An allocation that has failed or is unreachable owns its slot until a replacement is placed.
    # That keeps its reschedule history while the replacement waits for capacity.
    owners: dict[int, Allocation] = field(default_factory=dict)
    canaries: dict[int, Allocation] = field(default_factory=dict)
    last: dict[int, Allocation] = field(default_factory=dict)  # the latest owner, if it was stopped
    moving: set[int] = field(default_factory=set)


def stop_unneeded(
    txn: Transaction, job: int, group: str, needed: Container[int], reason: str
) -> None:
    """Stop everything outside the slots that are needed."""
    state = txn.state
    slot_of = slot_finder(state.current(state.jobs[job]).spec)
    allocs = state.allocs_of_group(job, group).values()
    unneeded = [a for a in allocs if a.desired == "run" and slot_of(a) not in needed]
    for alloc in txn.within_effort(unneeded):
        stop_after_dependents(txn, alloc, reason)


def assign_slots(txn: Transaction, profile: Profile, deployment: int) -> Slots:
    """Give each slot one owner, and stop duplicates and all canaries but those of `deployment`."""
    state, slots = txn.state, Slots()
    slot_of, is_system = slot_finder(profile.spec), profile.spec.is_system_or_sysbatch
    moves = [
        move for move in state.moves.of(profile.job).values() if move.group == profile.group.name
    ]
    slots.moving = {slot_of(state.allocs[move.replacement]) for move in moves}
    arriving = {move.replacement for move in moves if not move.stop_first}
    duplicates: dict[int, list[Allocation]] = defaultdict(list)
    for alloc in txn.within_effort(
        list(state.allocs_of_group(profile.job, profile.group.name).values())
    ):
        slot = slot_of(alloc)
        if alloc.desired != "run":
            known = slots.last.get(slot)
            # It may still run when the record of a replacement that never ran has been collected.
            is_replaced = alloc.next and (alloc.gone or state.allocs.find(alloc.next))
            if (
                not is_replaced
                and (is_system or not alloc.canary)
                and (not known or known.key < alloc.key)
            ):
                slots.last[slot] = alloc
        elif alloc.canary and not is_system:
            if reason := _why_canary_must_stop(state, alloc, deployment, slot in slots.canaries):
                stop(txn, alloc, reason)
            else:
                slots.canaries[slot] = alloc
        elif alloc.next and alloc.unreachable:
            if alloc.status == "lost":
                stop(txn, alloc, "its node did not reconnect in time")
        elif alloc.key not in arriving:
            if slot in slots.owners or alloc.next:
                duplicates[slot].append(alloc)
            else:
                slots.owners[slot] = alloc
    for slot, others in txn.within_effort(duplicates.items()):
        first = [slots.owners[slot]] if slot in slots.owners else []
        slots.owners[slot] = _keep_one(txn, profile, first + others)
    return slots


def release_held(txn: Transaction, job: int, group: str) -> None:
    """Let held allocations start, unless one that they must not overlap is still exiting."""
    state = txn.state
    allocs = state.allocs_of_group(job, group).values()
    held = [alloc for alloc in allocs if alloc.held and alloc.desired == "run"]
    if not held:
        return
    if awaits_agents(txn, state.profile(held[0])):
        txn.due(job, txn.now + SECOND)
        return
    slot_of = slot_finder(state.profile(held[0]).spec)
    exiting: dict[int, list[Allocation]] = defaultdict(list)
    for alloc in allocs:
        if alloc.desired != "run" and not alloc.gone and not _is_already_replaced(state, alloc):
            exiting[slot_of(alloc)].append(alloc)
    not_ended: dict[int, list[Allocation]] = defaultdict(list)
    for alloc in allocs if state.claims.of(job) else ():
        if not alloc.ended:
            not_ended[alloc.index].append(alloc)
    for alloc in txn.within_effort(held):
        if (profile := state.profile(alloc)).makes_claims:
            # The allocation that it waited for may have taken the disk over in the meantime.
            if (disk := claimed_disk(state, profile, alloc.index)) != alloc.inherits:
                update_allocation(txn, alloc, inherits=disk)
            if disk and any(may_write_to_disk(state, a, disk) for a in not_ended[alloc.index]):
                continue
        blocked = any(must_wait_for(state, alloc, old) for old in exiting.get(slot_of(alloc), ()))
        if not blocked and alloc.node not in state.down:
            update_allocation(txn, alloc, held=False)


def _is_already_replaced(state: State, alloc: Allocation) -> bool:
    """Whether the allocation is unreachable, and its replacement has started.

    Waiting for it to exit would then protect nothing.
    """
    replacement = state.allocs.find(alloc.next) if alloc.unreachable else None
    return replacement is not None and not replacement.held


def _why_canary_must_stop(state: State, alloc: Allocation, deployment: int, taken: bool) -> str:
    if alloc.deployment != deployment:
        return "its deployment is over"
    if alloc.node in state.draining or (
        alloc.node in state.down and not state.nodes[alloc.node].replacement_deferred
    ):
        # The allocation that a canary replaces still runs, so a new canary will do: no move.
        return "its node is draining or down"
    return "its slot has another canary" if taken else ""


def _keep_one(txn: Transaction, profile: Profile, duplicates: list[Allocation]) -> Allocation:
    """Keep the best of several allocations in one slot, and stop the others.

    Duplicates arise from a promotion, from the return of a down node, or in stored data.
    """
    state, policy = txn.state, profile.group.disconnect
    strategy = policy.reconcile if policy else "best_score"

    def preference(alloc: Allocation) -> tuple[int, ...]:
        finished = alloc.status == "complete" and profile.spec.runs_to_completion
        # Its replacement was placed while its node was down, and so started without the data.
        has_the_data = bool(alloc.next) and claim_used_by(state, alloc) is not None
        return (
            has_the_data and strategy != "keep_replacement",
            finished or not alloc.ended,
            state.profile(alloc).runs_same_tasks(profile),
            not alloc.unreachable,
            finished,
            strategy == "best_score" and alloc.ready,
            alloc.key if strategy == "keep_replacement" else -alloc.key,
        )

    kept = max(duplicates, key=preference)
    if claim := claim_used_by(state, kept):
        use_claim(txn, claim)
    for alloc in duplicates:
        if alloc is not kept:
            stop_after_dependents(
                txn, alloc, f"allocation {kept.id[:8]} has its index", next=kept.id
            )
    return update_allocation(txn, kept, next="") if kept.next else kept
