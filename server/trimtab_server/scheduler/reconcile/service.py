"""A group of a service or batch job: `count` allocations, on whichever nodes suit best."""

from collections.abc import Collection, Iterator
from functools import cached_property

from trimtab_server.scheduler.placement import budget, move_policy, moves
from trimtab_server.scheduler.placement.fit import Fit
from trimtab_server.scheduler.placement.placer import PlacementRequest
from trimtab_server.scheduler.placement.storage import (
    blame_storage,
    fixing_claim,
)
from trimtab_server.scheduler.reconcile import down_nodes, restored
from trimtab_server.scheduler.reconcile.group import GroupReconciler, GroupResult, Need, Unplaced
from trimtab_server.scheduler.reconcile.slots import stop_unneeded
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import PlacementFailure


class ServiceReconciler(GroupReconciler):
    """Reconciles a group of a service or batch job.

    A slot is an index. Canaries run beside the allocations that they will replace.
    """

    unneeded_reason = "the count was lowered"
    _keeps_surplus = False

    @cached_property
    def _needed(self) -> Collection[int]:
        return range(self._profile.group.count)

    def stop_unneeded(self) -> None:
        self._stop_surplus(before_placing=True)

    def run(self) -> GroupResult:
        result = super().run()
        if self._keeps_surplus:  # a slot that is still empty may stay so, and need their capacity
            self._stop_surplus(before_placing=False)
        return result

    def _stop_surplus(self, *, before_placing: bool) -> None:
        surplus = self._surplus_still_needed(before_placing)
        self._keeps_surplus = bool(surplus)
        needed = {*self._needed, *surplus} if surplus else self._needed
        stop_unneeded(self._txn, self._profile.job, self._name, needed, self.unneeded_reason)

    def _surplus_still_needed(self, before_placing: bool) -> list[int]:
        """Returns the indexes past a lowered count that stay, as too few others serve yet."""
        profile, count = self._profile, self._profile.group.count
        allocs = self._state.allocs_of_group(profile.job, self._name).values()
        surplus = {alloc.index for alloc in allocs if alloc.index >= count and self._serves(alloc)}
        if not surplus or not count:
            return []
        # An update in place asks for a new health result, but the allocation still serves.
        ready = {alloc.index for alloc in allocs if self._serves(alloc)}
        unavailable = budget.unavailable_slots(self._txn, profile)
        if before_placing and not profile.spec.runs_to_completion:
            occupied = {alloc.index for alloc in allocs if self._occupies_slot(alloc)}
            unavailable |= set(self._needed) - occupied
        missing = len(unavailable - ready)
        limit = min((profile.update or profile.migrate).max_parallel, count - 1)
        return sorted(surplus)[: max(missing - limit, 0)]

    def _occupies_slot(self, alloc: Allocation) -> bool:
        return alloc.wanted and not alloc.canary and alloc.node not in self._state.down

    def _serves(self, alloc: Allocation) -> bool:
        in_service = alloc.desired == "run" and alloc.ready and not alloc.canary
        return in_service and alloc.node not in self._state.down

    def _needs(self) -> list[Need]:
        fills = restored.withhold(self._txn, self._profile, self._fills())
        needs = [*fills, *self._canaries_to_place(), *self._updates()]
        if self._state.draining:
            needs += self._drains(
                {request.slot for _, request in needs if request.kind != "canary"}
            )
        return needs

    def _may_start_in(self, slot: int) -> bool:
        return True

    def _replaces_unreachable(self, alloc: Allocation) -> bool:
        return down_nodes.is_to_be_replaced(self._txn, alloc)

    def _canaries_for(self, setting: int) -> int:
        if self._profile.makes_claims and self._profile.keeps_disk:
            return 0  # a canary cannot have the disk; only a job stored long ago asks for one
        return min(setting, len({*self._replaceable, *self._slots.canaries}))

    def _updates_before_promotion(self) -> int:
        return 0

    def _rollout_size(self) -> int:
        return len(self._needed)

    def _failure(self, unplaced: list[Unplaced]) -> PlacementFailure | None:
        if blocked := [fit for request, fit in unplaced if request.kind == "drain"]:
            self._drain_blocker = self._why_it_cannot_leave(blocked[0])
        missing = [(request, fit) for request, fit in unplaced if request.kind != "drain"]
        if not missing:
            return None
        request, fit = missing[-1]
        failure = fit.failure(self._state, len(missing))
        return blame_storage(self._state, fit, request.slot, failure)

    def _canaries_to_place(self) -> Iterator[Need]:
        deployment, slots = self._deployment, self._slots
        if not self._in_canary_phase or not deployment or deployment.status != "running":
            return
        for slot, canary in slots.canaries.items():
            if canary.ended and self._is_due(canary, self._profile):
                yield self._profile, PlacementRequest(slot, "fill", canary, canary=True)
        # An outdated allocation that has ended or is unreachable is about to be replaced, which
        # stops counting it. It is not given to a canary as `previous`, or it would be subtracted
        # twice.
        live = {slot: a for slot, a in self._outdated.items() if a.wanted and not a.unreachable}
        free = [slot for slot in self._replaceable if slot not in slots.canaries]
        free.sort(key=lambda slot: (slot not in live, slot))
        for slot in free[: max(0, self._canaries - len(slots.canaries))]:
            yield self._profile, PlacementRequest(slot, "canary", live.get(slot), canary=True)

    def _drains(self, being_placed: set[int]) -> Iterator[Need]:
        """The moves off draining nodes that the group's `migrate.max_parallel` allows now."""
        state, profile = self._state, self._profile
        leaving = sorted(
            (slot, owner)
            for slot, owner in self._slots.owners.items()
            if owner.node in state.draining
            and slot in self._needed
            and owner.wanted
            and not owner.unreachable
            and slot not in self._slots.moving
            and slot not in being_placed
            and not fixing_claim(state, owner)
            and not (profile.spec.runs_to_completion and state.profile(owner).mobility == "never")
        )
        leaving.sort(key=lambda item: item[1].ready)  # those that cost no availability go first
        if not leaving:
            return
        if profile.migrate.max_parallel < 1:
            self._drain_blocker = "its migrate.max_parallel is 0"
        elif profile.mobility != "start_first" and move_policy.backoff_left(
            self._txn, profile, profile.job
        ):
            self._drain_blocker = "a move failed; it will be tried again after a backoff"
        else:
            # What a deployment is about to place counts against the budget too.
            placing = len(being_placed) if self._active and self._outdated else 0
            self._cancel_optional_moves(len(leaving) + placing)
            allowed = max(0, move_policy.moves_allowed(state, profile) - placing)
            for slot, owner in leaving[:allowed]:
                yield state.profile(owner), PlacementRequest(slot, "drain", owner)

    def _cancel_optional_moves(self, needed: int) -> None:
        """Cancel moves that no drain needs, until the budget allows `needed` more."""
        state = self._state
        for _, move in sorted(state.moves.of(self._profile.job).items(), reverse=True):
            optional = (
                move.group == self._name
                and not move.stop_first
                and state.allocs[move.source].node not in state.draining
            )
            if optional and move_policy.moves_allowed(state, self._profile) < needed:
                moves.end(self._txn, move, "cancelled")

    def _why_it_cannot_leave(self, fit: Fit) -> str:
        rows = move_policy.rows_in_backoff(self._txn, fit.profile, fit.profile.job, for_drain=True)
        if names := sorted(self._state.fleet.node(row).name for row in rows):
            return f"its move to {', '.join(names)} failed, and will be tried again"
        return f"it has nowhere to go: {fit.failure(self._state, 1).summary}"
