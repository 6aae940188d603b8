"""Placing allocations: on a free node, else on one that moves can free, else by eviction."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from trimtab_server.scheduler.placement import handover, moves
from trimtab_server.scheduler.placement.allocate import Allocator, bind_ports
from trimtab_server.scheduler.placement.failures import nodes_to_avoid
from trimtab_server.scheduler.placement.make_room import RoomMaker, RoomPlan, move_prospects
from trimtab_server.scheduler.placement.move_policy import (
    backoff_ends,
    backoffs_of,
    may_start,
    rows_in_backoff,
)
from trimtab_server.scheduler.placement.preempt import Eviction, Evictor, fits_after_evictions
from trimtab_server.scheduler.placement.ranking import Ranking, is_counted, live_fit
from trimtab_server.scheduler.placement.reschedule import failures_after, needs_rescheduling
from trimtab_server.scheduler.placement.storage import (
    binding_claim,
    is_fixed,
    rows_unable_to_fetch,
    rows_without_volumes,
)
from trimtab_server.scheduler.reconcile import once
from trimtab_server.state.changes import evaluate, interrupt, stop, update_allocation
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation, CapacityHold
from trimtab_server.state.records.claim import Claim
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.resources import Mask
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.allocation import BoundPort
from trimtab_shared.model.base import SECOND

# How long an allocation waits for moves to make room before it evicts.
MAKE_ROOM_TIMEOUT = 60 * SECOND
# At most this many allocations wait for moves, beyond the `rebalance.max_parallel` that moves can
# serve at once. With the default settings, any more would reach the timeout before their turn.
MOST_WAITING_FOR_MOVES = 60


class PlacementRequest(NamedTuple):
    slot: int  # an index; for a system job, a node's key
    # "fill": the slot has nothing that runs. "update": `previous` stops for its replacement.
    # "canary": `previous` runs on beside it. "drain": `previous` is the source of a move.
    kind: Literal["fill", "update", "canary", "drain"] = "fill"
    previous: Allocation | None = None
    canary: bool = False


@dataclass
class Refusals:
    """The `Profile.demand` values that were refused. A group with the same demand would be too."""

    no_place: set[Hashable] = field(default_factory=set)
    no_moves: set[Hashable] = field(default_factory=set)  # the search for them need not be repeated


class Placer:
    """Places the requests of one group version, one after another."""

    def __init__(
        self, txn: Transaction, profile: Profile, refusals: Refusals, deployment: int = 0
    ) -> None:
        self._txn = txn
        self._state = txn.state
        self._profile = profile
        self._refusals = refusals
        self._is_system = profile.spec.is_system_or_sysbatch
        self._allocator = Allocator(txn, profile, deployment)
        self.ranking = Ranking(txn, profile)
        self._cluster_is_full = False  # a request that any node could have served has failed
        self._cannot_be_freed: Mask | None = None  # for a system job, once a request has failed
        self._may_go_anywhere = not (
            self._is_system
            or profile.group.volumes
            or profile.keeps_disk
            or profile.makes_claims
            or txn.state.backoffs.of(profile.job)
        )

    def place(self, request: PlacementRequest, hold: CapacityHold | None = None) -> bool:
        """Tries to place one request, and returns whether it was placed.

        If it was not, it may have been given a hold on capacity that moves are freeing.
        """
        is_new = hold is None and request.previous is None and not request.canary
        if is_new and self._may_go_anywhere and self._place_on_cheapest_node(request.slot):
            return True
        claim = binding_claim(self._state, self._profile, request.slot)
        if claim is not None:
            return self._place_with_data(request, hold, claim)
        if request.kind == "update" and hold is None and self._place_beside(request):
            return True
        return self._place(request, hold)

    def _place_beside(self, request: PlacementRequest) -> bool:
        """Place an update on free capacity, and let the old allocation run on for dependents."""
        txn, profile, previous = self._txn, self._profile, request.previous
        if previous is None or not handover.may_outlast_update(self._state, previous, profile):
            return False
        before, old = txn.savepoint(), self._state.fleet.rows[previous.node]
        handover.hand_over(txn, previous, self._update_reason(), announce=False)
        self.ranking.count(old, -1)
        shares_node = profile.dynamic_ports and not self.ranking.fit.distinct
        excluded = self._excluded(request) | (set() if shares_node else {old})
        row = self._free_row(request, None, excluded)
        if row is not None and (ports := bind_ports(self.ranking.fit, row, txn.random)) is not None:
            self._create(request, row, ports, txn.new_id())
            return True
        txn.roll_back(before)
        self.ranking.count(old, 1)
        return False

    def _update_reason(self) -> str:
        number = self._state.versions[self._profile.version].number
        return f"replaced by version {number} of the job"

    def _place_on_cheapest_node(self, index: int) -> bool:
        """A quicker `_place` for the commonest case, in which nothing may have to be undone."""
        ranking = self.ranking
        if self._cluster_is_full or (row := ranking.best()) is None:
            return False
        if (ports := bind_ports(ranking.fit, row, self._txn.random)) is None:
            return False
        self._allocator.create(self._state.fleet.node(row).key, index, ports, "queued-allocs")
        ranking.count(row, 1)
        return True

    def _place_with_data(
        self, request: PlacementRequest, hold: CapacityHold | None, claim: Claim
    ) -> bool:
        txn, node = self._txn, self._state.nodes[claim.node]
        # An ineligible node keeps what runs there, through updates too.
        stays = request.kind in ("update", "canary") and node.drain is None
        if node.status == "down" or (
            is_fixed(claim, self._profile) and not (node.is_open or stays)
        ):
            self._wait(request, hold, None)
            return False
        if not claim.reserved_mb:
            return self._place(request, hold)
        # The space of the kept disk is free for the allocation that takes it over.
        row, before = self._state.fleet.rows[claim.node], txn.savepoint()
        txn.update(claim, reserved_mb=0)
        self.ranking.rescore(row)
        if self._place(request, hold):
            return True
        if len(txn.steps) == before.steps + 1:
            txn.roll_back(before)  # otherwise the claim would be stored anew at every try
        else:
            txn.update(claim, reserved_mb=claim.reserved_mb)
        self.ranking.rescore(row)
        return False

    def _place(self, request: PlacementRequest, hold: CapacityHold | None) -> bool:
        if hold is None and request.kind == "fill" and self._is_certain_to_fail(request):
            return False
        txn, excluded = self._txn, self._excluded(request)
        while True:
            before, vacated = txn.savepoint(), self._vacate(request, hold)
            row = self._free_row(request, hold, excluded)
            found = Eviction(row, []) if row is not None else self._free_up(request, hold, excluded)
            if isinstance(found, Eviction):
                alloc_id = txn.new_id()
                self._evict(found, alloc_id)
                if (ports := bind_ports(self.ranking.fit, found.row, txn.random)) is not None:
                    self._create(request, found.row, ports, alloc_id)
                    return True
            txn.roll_back(before)
            for row, distinct in vacated:
                self.ranking.count(row, 1, distinct=distinct)
            if not isinstance(found, Eviction):
                self._wait(request, hold, found)
                return False
            excluded.add(found.row)  # it has run out of dynamic ports

    def _is_certain_to_fail(self, request: PlacementRequest) -> bool:
        if not self._is_system:
            return self._cluster_is_full
        return (
            self._cannot_be_freed is not None
            and self._cannot_be_freed[self._state.fleet.rows[request.slot]]
        )

    def _vacate(
        self, request: PlacementRequest, hold: CapacityHold | None
    ) -> list[tuple[int, bool]]:
        """Stops counting the hold and the allocation that the new allocation replaces.

        Returns the row of each, and whether it had counted for `distinct_hosts`.
        """
        rows, previous, vacated = self._state.fleet.rows, request.previous, []
        if hold is not None:
            self._txn.delete(hold)
            vacated.append((rows[hold.node], True))
        if previous is not None and is_counted(previous):
            if request.kind == "update":
                stop(self._txn, previous, self._update_reason())
            vacated.append((rows[previous.node], request.kind != "canary"))
        for row, distinct in vacated:
            self.ranking.count(row, -1, distinct=distinct)
        return vacated

    def _excluded(self, request: PlacementRequest) -> set[int]:
        profile, rows = self._profile, set[int]()
        if (profile.group.volumes or profile.written_mounts) and not self._is_system:
            rows |= rows_without_volumes(self._state, profile, request.slot, request.previous)
        if profile.keeps_disk:
            rows |= rows_unable_to_fetch(self._state, profile, request.slot)
        if request.kind == "drain":
            rows |= rows_in_backoff(self._txn, profile, profile.job, for_drain=True)
        return rows

    def _required_row(self, request: PlacementRequest) -> int | None:
        """Returns the row that the request is tied to, or None if it may go to any node.

        The node of that row may be ineligible.
        """
        fleet, profile = self._state.fleet, self._profile
        if self._is_system:
            return fleet.rows[request.slot]
        if (claim := binding_claim(self._state, profile, request.slot)) is None:
            return None
        row, node = fleet.rows[claim.node], self._state.nodes[claim.node]
        if is_fixed(claim, profile):
            return row
        # A sticky disk that does not migrate is carried to another node only if it cannot stay.
        may_stay = node.is_open or (request.kind == "update" and node.drain is None)
        stays = (
            may_stay and self.ranking.fit.suits[row] and not profile.group.ephemeral_disk.migrate
        )
        return row if stays else None

    def _allows(self, row: int, excluded: set[int]) -> bool:
        fit = self.ranking.fit
        return bool(fit.can_start[row]) and row not in excluded and fit.is_distinct(row)

    def _free_row(
        self, request: PlacementRequest, hold: CapacityHold | None, excluded: set[int]
    ) -> int | None:
        ranking, rows, previous = self.ranking, self._state.fleet.rows, request.previous
        if (required := self._required_row(request)) is not None:
            fits = self._allows(required, excluded) and ranking.fit.has_capacity(required)
            return required if fits else None
        if hold is not None and rows[hold.node] not in excluded and ranking.admits(rows[hold.node]):
            return rows[hold.node]
        if previous is None or (old := rows[previous.node]) in excluded or not ranking.admits(old):
            return self._best(request, excluded)
        if binding_claim(self._state, self._profile, request.slot) and not previous.avoid_node:
            return old
        other = self._best(request, {old, *excluded})
        if other is None or previous.avoid_node or previous.status == "failed":
            return old if other is None else other
        if other in self._in_backoff[0] and old not in self._in_backoff[0]:
            return old
        # Where it costs no more, stay where the image and the artifacts are.
        return min(old, other, key=lambda row: (ranking.is_hot(row), ranking.cost.of_adding(row)))

    def _best(self, request: PlacementRequest, excluded: set[int]) -> int | None:
        """The cheapest node with free capacity, among those where the group has failed least."""
        if not self._state.backoffs.of(self._profile.job):
            return self.ranking.best(excluded)
        previous = request.previous
        has_failed = previous is not None and needs_rescheduling(self._state, previous)
        # A reschedule delay outlasts a backoff, so the replacement of a failed allocation also
        # avoids nodes whose backoff has ended.
        choices = self._failed_lately if has_failed else self._in_backoff
        rows = (self.ranking.best(excluded | avoided) for avoided in choices)
        return next((row for row in rows if row is not None), None)

    @cached_property
    def _failed_lately(self) -> list[set[int]]:
        return nodes_to_avoid(self._state, backoffs_of(self._state, self._profile))

    @cached_property
    def _in_backoff(self) -> list[set[int]]:
        backoffs = backoffs_of(self._state, self._profile)
        return nodes_to_avoid(self._state, [b for b in backoffs if backoff_ends(b) > self._txn.now])

    def _free_up(
        self, request: PlacementRequest, hold: CapacityHold | None, excluded: set[int]
    ) -> RoomPlan | Eviction | None:
        """Returns the moves or the eviction that would free a node for the request, or None.

        Moves are preferred, until they fail or take too long.
        """
        required = self._required_row(request)
        if required is not None and not self._allows(required, excluded):
            return None
        if self._cluster_is_full and required is None and hold is None:
            return None
        timed_out = hold is not None and (
            hold.failed or self._txn.overdue(self._profile.job, hold.since + MAKE_ROOM_TIMEOUT)
        )
        if timed_out and (eviction := self._evictor.find(required, excluded)):
            return eviction
        # If this holds, the request fails exactly when one of any group with the same demand would.
        represents_class = (
            request.kind == "fill"
            and required is None
            and not (hold or excluded or self.ranking.fit.distinct)
        )
        found = self._find_moves(request, hold, required, excluded, represents_class)
        if (result := found or self._evictor.find(required, excluded)) is not None:
            return result
        if represents_class:
            self._refusals.no_place.add(self._profile.demand)
        if request.kind == "fill" and self._is_system and self._cannot_be_freed is None:
            self._cannot_be_freed = self._nodes_that_cannot_be_freed()
        self._cluster_is_full |= request.kind == "fill" and required is None and not excluded
        return None

    def _find_moves(
        self,
        request: PlacementRequest,
        hold: CapacityHold | None,
        required: int | None,
        excluded: set[int],
        represents_class: bool,
    ) -> RoomPlan | None:
        state, demand = self._state, self._profile.demand
        replaced = request.previous if request.kind == "update" else None
        if hold is None and not may_wait_for_moves(self._txn):
            return None
        if represents_class and demand in self._refusals.no_moves:
            return None
        if hold is not None and required is None:
            row = state.fleet.rows[hold.node]
            usable = self.ranking.fit.usable[row] and self._allows(row, excluded)
            if usable and (plan := self._room_maker.find(row, excluded, replaced)):
                return plan
        plan = self._room_maker.find(required, excluded, replaced)
        if plan is None and represents_class:
            self._refusals.no_moves.add(demand)
        return plan

    def _nodes_that_cannot_be_freed(self) -> Mask:
        """The nodes on which neither moves nor evictions can free enough capacity."""
        fit = self.ranking.fit
        by_moves = move_prospects(self._txn, fit, fit.can_start).least_harm < np.inf
        return ~(by_moves | fits_after_evictions(self._state, fit, fit.can_start))

    @cached_property
    def _room_maker(self) -> RoomMaker:
        return RoomMaker(self._txn, self.ranking)

    @cached_property
    def _evictor(self) -> Evictor:
        return Evictor(self._txn, self.ranking)

    def _evict(self, eviction: Eviction, by: str) -> None:
        spec = self._profile.spec
        for victim, _ in eviction.victims:
            reason = f'evicted by job "{spec.id}" of priority {spec.priority}, allocation {by[:8]}'
            interrupt(self._txn, victim, reason, desired="evict", evicted_by=by)
            evaluate(self._txn, victim.job, "preemption")

    def _create(
        self, request: PlacementRequest, row: int, ports: tuple[BoundPort, ...], alloc_id: str
    ) -> None:
        txn, previous = self._txn, request.previous
        node = self._state.fleet.node(row).key
        if request.kind == "drain":
            assert previous is not None
            detail = f"{self._state.nodes[previous.node].name} is draining"
            moves.start(txn, previous, node, ports, "drain", detail, alloc_id)
            # Until the move ends, its source counts against `distinct_hosts` and the like.
            if self._profile.mobility == "start_first":
                self.ranking.fit.count(self._state.fleet.rows[previous.node], 1)
        else:
            fields: dict[str, Any] = {"id": alloc_id, "canary": request.canary}
            trigger = "queued-allocs"
            if previous is not None and request.kind != "canary":
                trigger = self._mark_replaced(previous, alloc_id, fields)
            index = 0 if self._is_system else request.slot
            self._allocator.create(node, index, ports, trigger, previous, **fields)
        self.ranking.count(row, 1)

    def _mark_replaced(self, previous: Allocation, replacement: str, fields: dict[str, Any]) -> str:
        """Links `previous` to its replacement, and returns the evaluation's trigger.

        It also adds the replacement's history of failures to `fields`.
        """
        state, profile = self._state, self._profile
        if profile.spec.runs_to_completion and once.outcome_stands(state, previous, profile):
            used = once.uses_attempt(state, previous)
            history = failures_after(state, previous, self._txn.now) if used else previous.failures
            fields["failures"] = history
        previous = update_allocation(self._txn, previous, next=replacement)
        if previous.desired != "run":
            return "queued-allocs"
        if previous.unreachable:
            if previous.status == "lost":
                stop(self._txn, previous, "its node went down")
            return "node-update"
        if previous.version == self._profile.version:
            fields["failures"] = failures_after(self._state, previous, self._txn.now)
        stop(self._txn, previous, "rescheduled after it ended")
        return "alloc-failure"

    def _wait(
        self, request: PlacementRequest, hold: CapacityHold | None, plan: RoomPlan | None
    ) -> None:
        """Hold the capacity that moves will free, and start those that their budgets allow."""
        txn, state, profile = self._txn, self._state, self._profile
        node = state.fleet.node(plan.row).key if plan else None
        since, failed = (hold.since, hold.failed) if hold else (txn.now, False)
        if hold is not None and (hold.node != node or hold.version != profile.version):
            txn.delete(hold)
            self.ranking.count(state.fleet.rows[hold.node], -1)
            hold = None
        if plan is None or node is None:
            return
        if hold is None:
            txn.add(
                CapacityHold(
                    key=txn.new_key(),
                    job=profile.job,
                    version=profile.version,
                    group=profile.group.name,
                    slot=request.slot,
                    node=node,
                    ports=self.ranking.fit.static_ports(plan.row),
                    since=since,
                    failed=failed,
                )
            )
            self.ranking.count(plan.row, 1)
        txn.overdue(profile.job, since + MAKE_ROOM_TIMEOUT)
        for (alloc, other), destination in plan.relocations:
            if not may_start(txn, other):
                continue
            fit = live_fit(state, other)
            fit.count(plan.row, -1)
            allowed = fit.is_distinct(destination)
            if allowed and (ports := bind_ports(fit, destination, txn.random)) is not None:
                key, detail = state.fleet.node(destination).key, f"making room for {profile.label}"
                moves.start(txn, alloc, key, ports, "room", detail)
                self.ranking.rescore(destination)


def may_wait_for_moves(txn: Transaction) -> bool:
    """Whether one more allocation may hold capacity while moves free it."""
    return len(txn.state.holds) < txn.settings.rebalance.max_parallel + MOST_WAITING_FOR_MOVES


def only_waits_for_moves(txn: Transaction, job: JobRecord) -> bool:
    """Whether moves are freeing a node for all that the job lacks, and it would not evict yet."""
    holds = txn.state.holds.of(job.key).values()
    return (
        bool(holds)
        and not job.drain_blockers
        and len(holds) >= sum(failure.count for failure in job.unplaced.values())
        and not any(h.failed or txn.now >= h.since + MAKE_ROOM_TIMEOUT for h in holds)
    )
