"""A group's allocations, sorted into slots. This is where an index gets its one owner."""

from collections import defaultdict
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from operator import attrgetter

from trimtab_server.state.changes import stop, update_allocation
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.job import Job


def slot_finder(spec: Job) -> Callable[[Allocation], int]:
    return attrgetter("node" if spec.is_system_or_sysbatch else "index")


@dataclass
class Slots:
    # One that has failed or gone silent owns its slot until a successor is placed. That is how its
    # history survives a wait for room.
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
    copies = state.allocs_of_group(job, group).values()
    unneeded = [a for a in copies if a.desired == "run" and slot_of(a) not in needed]
    for alloc in txn.within_effort(unneeded):
        stop(txn, alloc, reason)


def assign_slots(txn: Transaction, profile: Profile, deployment: int) -> Slots:
    """Leaves each slot one owner. `deployment` is the one whose canaries may go on."""
    state, slots = txn.state, Slots()
    slot_of, everywhere = slot_finder(profile.spec), profile.spec.is_system_or_sysbatch
    moves = [
        move for move in state.moves.of(profile.job).values() if move.group == profile.group.name
    ]
    slots.moving = {slot_of(state.allocs[move.replacement]) for move in moves}
    arriving = {move.replacement for move in moves if not move.stop_first}
    rivals: dict[int, list[Allocation]] = defaultdict(list)
    for alloc in txn.within_effort(
        list(state.allocs_of_group(profile.job, profile.group.name).values())
    ):
        slot = slot_of(alloc)
        if alloc.desired != "run":
            known = slots.last.get(slot)
            if (
                not alloc.next
                and (everywhere or not alloc.canary)
                and (not known or known.key < alloc.key)
            ):
                slots.last[slot] = alloc
        elif alloc.canary and not everywhere:
            if reason := _why_no_canary(state, alloc, deployment, slot in slots.canaries):
                stop(txn, alloc, reason)
            else:
                slots.canaries[slot] = alloc
        elif alloc.next and alloc.unreachable:
            if alloc.status == "lost":
                stop(txn, alloc, "its node stayed silent")
        elif alloc.key not in arriving:
            if slot in slots.owners or alloc.next:
                rivals[slot].append(alloc)
            else:
                slots.owners[slot] = alloc
    for slot, others in txn.within_effort(rivals.items()):
        first = [slots.owners[slot]] if slot in slots.owners else []
        slots.owners[slot] = _keep_one(txn, profile, first + others)
    return slots


def release_held(txn: Transaction, job: int, group: str) -> None:
    """Let held allocations start, unless a predecessor that they must not overlap is exiting."""
    state = txn.state
    copies = state.allocs_of_group(job, group).values()
    held = [alloc for alloc in copies if alloc.held and alloc.desired == "run"]
    if not held:
        return
    slot_of = slot_finder(state.profile(held[0]).spec)
    exiting: dict[int, list[Allocation]] = defaultdict(list)
    for alloc in copies:
        if alloc.desired != "run" and not alloc.gone and not _is_overtaken(state, alloc):
            exiting[slot_of(alloc)].append(alloc)
    for alloc in txn.within_effort(held):
        alone = alloc.inherits or state.profile(alloc).mobility != "start_first"
        blocked = any(
            alone or other.node == alloc.node for other in exiting.get(slot_of(alloc), ())
        )
        if not blocked and alloc.node not in state.down:
            update_allocation(txn, alloc, held=False)


def _is_overtaken(state: State, alloc: Allocation) -> bool:
    """Silent, with a successor that has run already: waiting for it would protect nothing."""
    successor = state.allocs.find(alloc.next) if alloc.unreachable else None
    return successor is not None and not successor.held


def _why_no_canary(state: State, alloc: Allocation, deployment: int, taken: bool) -> str:
    if alloc.deployment != deployment:
        return "its deployment is over"
    if alloc.node in state.draining or (
        alloc.node in state.down and not state.nodes[alloc.node].replacement_deferred
    ):
        return (
            "its node is going away"  # it serves beside the old copy, so it is simply placed anew
        )
    return "its slot has another canary" if taken else ""


def _keep_one(txn: Transaction, profile: Profile, rivals: list[Allocation]) -> Allocation:
    """After a promotion, the return of a silent node, or the loading of duplicates."""
    state, policy = txn.state, profile.group.disconnect
    strategy = policy.reconcile if policy else "best_score"

    def merit(alloc: Allocation) -> tuple[int, ...]:
        finished = alloc.status == "complete" and profile.spec.runs_to_completion
        return (
            finished or not alloc.ended,
            state.profile(alloc).runs_same_tasks(profile),
            not alloc.unreachable,
            finished,
            strategy == "best_score" and alloc.ready,
            alloc.key if strategy == "keep_replacement" else -alloc.key,
        )

    keeper = max(rivals, key=merit)
    for alloc in rivals:
        if alloc is not keeper:
            stop(txn, alloc, f"allocation {keeper.id[:8]} has its index", next=keeper.id)
    return update_allocation(txn, keeper, next="") if keeper.next else keeper
