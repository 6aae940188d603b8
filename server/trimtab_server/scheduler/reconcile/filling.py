"""Filling a large group's empty slots over several slices, without reading the job for each."""

from collections import deque
from typing import NamedTuple

from trimtab_server.scheduler.placement.placer import PlacementRequest, Placer, Refusals
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.transaction import EffortSpent, Transaction


class EmptySlots(NamedTuple):
    """What a slice left to fill. It holds until the job's record changes, or a trigger names it."""

    job: JobRecord
    profile: Profile
    deployment: int
    slots: deque[int]


class SlotsLeft(EffortSpent):
    def __init__(self, empty: EmptySlots) -> None:
        self.empty = empty


def leave_to_fill(
    txn: Transaction, profile: Profile, deployment: int, requests: list[PlacementRequest]
) -> None:
    """Raises `SlotsLeft` if none of these requests depends on an allocation or makes a claim."""
    if not profile.makes_claims and all(r.kind == "fill" and not r.previous for r in requests):
        slots = deque(request.slot for request in requests)
        raise SlotsLeft(EmptySlots(txn.state.jobs[profile.job], profile, deployment, slots))


def fill(txn: Transaction, empty: EmptySlots, refusals: Refusals, effort: float) -> None:
    """Places the next allocations, and raises `SlotsLeft`, or `EffortSpent` after the last.

    One that finds no place is the last: only the job's next reconciliation can tell what follows.
    """
    before = txn.effort
    placer = Placer(txn, empty.profile, refusals, empty.deployment)
    end = txn.effort + max(effort, txn.effort - before)  # ranking the nodes takes at most half
    while empty.slots and placer.place(PlacementRequest(empty.slots.popleft())):
        if empty.slots and txn.effort >= end:
            raise SlotsLeft(empty)
    raise EffortSpent
