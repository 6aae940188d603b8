"""What every job type does to bring one group in line with the job's current version."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from trimtab_server.scheduler.placement.allocate import health_rule
from trimtab_server.scheduler.placement.budget import disruptions_allowed
from trimtab_server.scheduler.placement.fit import Fit
from trimtab_server.scheduler.placement.node_filters import eligibility
from trimtab_server.scheduler.placement.placer import PlacementRequest, Placer, Refusals
from trimtab_server.scheduler.placement.reschedule import (
    next_attempt,
    reschedule_time,
)
from trimtab_server.scheduler.reconcile import deployments, once
from trimtab_server.scheduler.reconcile.filling import leave_to_fill
from trimtab_server.scheduler.reconcile.previous import needs_replacing, previous_version
from trimtab_server.scheduler.reconcile.slots import Slots, assign_slots, stop_unneeded
from trimtab_server.state.changes import evaluate, update_allocation
from trimtab_server.state.cluster import State
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation, CapacityHold
from trimtab_server.state.records.job import Deployment, PlacementFailure, Rollout
from trimtab_server.state.transaction import EffortSpent, Transaction

# A request, and the version of the group that it is for.
Need = tuple[Profile, PlacementRequest]
# A request that found no place, and the fit that refused it.
Unplaced = tuple[PlacementRequest, Fit]
# The updates that found no place earlier in a visit of several slices: version, group and slot.
RefusedUpdates = set[tuple[int, str, int]]


class GroupResult(NamedTuple):
    unplaced: PlacementFailure | None
    drain_blocker: str  # why it cannot leave a draining node
    rollout: Rollout | None
    rescheduling: bool  # a failed allocation will be replaced


class GroupReconciler(ABC):
    """Reconciles one group once. A subclass defines the slots of its job type."""

    unneeded_reason: str  # why an allocation outside `_needed` is stopped

    def __init__(
        self,
        txn: Transaction,
        profile: Profile,
        deployment: Deployment | None,
        refusals: Refusals,
        refused_updates: RefusedUpdates,
    ) -> None:
        self._txn = txn
        self._state = txn.state
        self._profile = profile
        self._refusals = refusals
        self._refused_updates = refused_updates
        self._name = profile.group.name
        self._deployment = deployment if deployment and self._name in deployment.groups else None
        # The key of the deployment, while that is running or paused.
        self._active = self._deployment.key if self._deployment and self._deployment.active else 0
        self._slots = Slots()
        self._canaries = 0
        self._drain_blocker = ""
        self._rescheduling = False
        self._budgets: dict[str, int] = {}  # the disruptions still allowed, by kind of request

    def stop_unneeded(self) -> None:
        job = self._profile.job
        stop_unneeded(self._txn, job, self._name, self._needed, self.unneeded_reason)

    def run(self) -> GroupResult:
        self._update_in_place()
        with_canaries = self._active if self._needs_promotion else 0
        self._slots = assign_slots(self._txn, self._profile, with_canaries)
        self._canaries = self._count_canaries()
        previous = self._previous.version if self._active and self._previous else 0
        unplaced = self._place(self._needs())
        if failure := self._failure(unplaced):
            updates = sum(request.kind == "update" or request.canary for request, _ in unplaced)
            failure = with_updates(self._state, self._profile, failure, min(updates, failure.count))
        rollout = None
        if self._deployment and self._active:
            size = self._rollout_size()
            rollout = deployments.tally(
                self._txn, self._deployment, self._name, size, self._canaries, previous
            )
        return GroupResult(failure, self._drain_blocker, rollout, self._rescheduling)

    @cached_property
    @abstractmethod
    def _needed(self) -> Collection[int]:
        """The slots that should have an allocation."""

    @abstractmethod
    def _needs(self) -> list[Need]:
        """Returns every placement to make now."""

    @abstractmethod
    def _may_start_in(self, slot: int) -> bool: ...

    @abstractmethod
    def _replaces_unreachable(self, alloc: Allocation) -> bool:
        """Whether an allocation on a node that is down is to be replaced now."""

    @abstractmethod
    def _canaries_for(self, setting: int) -> int:
        """How many canaries this value of `update.canary` asks for."""

    @abstractmethod
    def _updates_before_promotion(self) -> int:
        """How many more allocations may be replaced while the canaries await promotion."""

    @abstractmethod
    def _rollout_size(self) -> int:
        """How many healthy allocations make the deployment a success."""

    @abstractmethod
    def _failure(self, unplaced: list[Unplaced]) -> PlacementFailure | None: ...

    def _update_in_place(self) -> None:
        state, new = self._state, self._profile
        by_version: dict[int, list[Allocation]] = defaultdict(list)
        for alloc in state.allocs_of_group(new.job, self._name).values():
            if alloc.version != new.version and alloc.desired == "run":
                by_version[alloc.version].append(alloc)
        for allocs in by_version.values():
            old = state.profile(allocs[0])
            if not old.runs_same_tasks(new):
                continue
            # Where the new version itself rules the node out, the allocation is replaced instead.
            ruled_out = eligibility(state.fleet, old).suits & ~eligibility(state.fleet, new).suits
            same_services = _services(old) == _services(new)
            for alloc in self._txn.within_effort(allocs):
                if alloc.ended:
                    stays = new.spec.runs_to_completion and once.outcome_stands(state, alloc, new)
                else:
                    stays = not ruled_out[state.fleet.rows[alloc.node]]
                if stays:
                    self._set_version(alloc, recheck_health=not (alloc.healthy and same_services))

    def _set_version(self, alloc: Allocation, *, recheck_health: bool) -> None:
        profile = self._profile
        fields: dict[str, object] = {
            "version": profile.version,
            "deployment": self._active,
            "eval_id": evaluate(self._txn, profile.job, "job-register").id,
        }
        if profile.spec.is_system_or_sysbatch and not self._has_failed:
            fields["canary"] = False
        if self._active and profile.update and recheck_health:
            fields |= {"health": health_rule(profile, profile.update), "healthy": None}
        update_allocation(self._txn, alloc, **fields)

    @cached_property
    def _outdated(self) -> dict[int, Allocation]:
        """The slot owners that run an older version, by slot, in the order in which to update them.

        Unhealthy ones come first, and then those that must leave their node anyway.
        """
        version, draining = self._profile.version, self._state.draining
        owners = [
            (slot, owner)
            for slot, owner in self._slots.owners.items()
            if owner.version != version and slot in self._needed
        ]
        return dict(sorted(owners, key=lambda o: (o[1].ready, o[1].node not in draining, o[0])))

    @cached_property
    def _previous(self) -> Profile | None:
        """The version that the deployment replaces, if the group still depends on one."""
        deployment = self._deployment
        if deployment is None or deployment.status == "successful":
            return None
        if len(self._state.versions.of(self._profile.job)) == 1:
            return None
        held_back = self._needs_promotion or self._has_failed
        remembered = deployment.groups[self._name].previous_version if held_back else 0
        return previous_version(self._state, self._profile, self._slots, self._needed, remembered)

    @cached_property
    def _replaceable(self) -> list[int]:
        """The slots that the previous version has, or would fill before a promotion."""
        owners = self._slots.owners
        empty = (slot for slot in self._needed if slot not in owners) if self._previous else ()
        outdated = self._outdated.items()
        return [*(s for s, a in outdated if needs_replacing(self._state, a, self._profile)), *empty]

    @property
    def _has_failed(self) -> bool:
        return self._deployment is not None and self._deployment.status == "failed"

    @property
    def _needs_promotion(self) -> bool:
        """Whether the group's new version is to be tried on canaries, and is not promoted yet."""
        policy, deployment = self._profile.update, self._deployment
        if deployment is None or deployment.is_revert or policy is None:
            return False
        return policy.canary > 0 and not deployment.groups[self._name].promoted

    def _count_canaries(self) -> int:
        policy = self._profile.update
        if self._deployment is None or policy is None:
            return 0
        rollout = self._deployment.groups[self._name]
        if not self._needs_promotion:
            return rollout.canaries
        return self._canaries_for(policy.canary)

    @property
    def _in_canary_phase(self) -> bool:
        return self._canaries > 0 and self._needs_promotion

    @cached_property
    def _serving_version(self) -> Profile:
        """The version that replacements run.

        While a deployment is paused, has failed or awaits promotion, that is the previous version.
        A revert never goes back to the version that failed.
        """
        deployment = self._deployment
        if deployment is None or deployment.is_revert:
            return self._profile
        if deployment.status in ("paused", "failed") or self._in_canary_phase:
            return self._previous or self._profile
        return self._profile

    def _fills(self) -> Iterator[Need]:
        """The placements for the slots in which nothing runs."""
        slots, target = self._slots, self._serving_version
        for slot in self._needed:
            owner = slots.owners.get(slot)
            if owner and (owner.status in ("running", "pending") or slot in slots.moving):
                continue
            last = slots.last.get(slot) if owner is None else None
            if (last and self._is_blocked_by(last)) or not self._may_start_in(slot):
                continue
            if owner is None:
                yield target, PlacementRequest(slot, "fill", last)
            elif self._is_due(owner, target):
                canary = (
                    owner.canary
                    and owner.version == self._profile.version
                    and self._in_canary_phase
                    and bool(self._active)
                )
                profile = self._profile if canary else target
                yield profile, PlacementRequest(slot, "fill", owner, canary)

    def _is_due(self, alloc: Allocation, target: Profile) -> bool:
        """Whether an allocation that has ended, or whose node is down, is to be replaced now."""
        state = self._state
        if alloc.unreachable and not self._replaces_unreachable(alloc):
            return False
        if alloc.version < target.version:
            return True
        if not alloc.unreachable:
            return self._is_time_to_reschedule(reschedule_time(state, alloc))
        return not target.spec.runs_to_completion or self._is_time_to_reschedule(
            next_attempt(state, alloc, state.nodes[alloc.node].status_since)
        )

    def _is_blocked_by(self, last: Allocation) -> bool:
        """Whether a slot stays empty for now, because its batch work was interrupted."""
        if not once.blocks_slot(self._state, last):
            return False
        if not last.gone:  # it may yet turn out to have finished
            self._rescheduling = True
            return True
        return not self._is_time_to_reschedule(once.settle_interrupted(self._txn, last))

    def _is_time_to_reschedule(self, time: int | None) -> bool:
        self._rescheduling |= time is not None
        return time is not None and self._txn.due(self._profile.job, time)

    def _can_be_updated(self, slot: int) -> bool:
        owner = self._slots.owners.get(slot)
        return self._may_start_in(slot) and not (owner and owner.unreachable)

    def _updates(self) -> Iterator[Need]:
        """The placements for the outdated allocations that the update policy lets go ahead."""
        candidates = (
            PlacementRequest(slot, "update", owner, canary=self._in_canary_phase)
            for slot, owner in self._outdated.items()
            if owner.wanted and slot not in self._slots.moving and self._can_be_updated(slot)
        )
        limit = self._update_limit() if self._outdated else 0
        return ((self._profile, request) for request in islice(candidates, limit))

    def _update_limit(self) -> int | None:
        policy, deployment = self._profile.update, self._deployment
        if policy is None or deployment is None:
            return None
        if deployment.status in ("paused", "failed"):
            return 0
        unproven = sum(
            slot in self._slots.moving
            or (
                owner.version == self._profile.version
                and not owner.unreachable
                and not (owner.healthy and owner.wanted)
            )
            for slot, owner in self._slots.owners.items()
            if slot in self._needed
        )
        limit = policy.max_parallel - unproven
        if self._in_canary_phase:
            limit = min(limit, self._updates_before_promotion())
        return max(limit, 0)

    def _place(self, needs: list[Need]) -> list[Unplaced]:
        txn, state = self._txn, self._state
        holds = {}
        own = [h for h in state.holds.of(self._profile.job).values() if h.group == self._name]
        asked = {(profile.version, request.slot) for profile, request in needs} if own else set()
        for hold in own:
            if (hold.version, hold.slot) in asked:
                holds[hold.version, hold.slot] = hold
            else:
                txn.delete(hold)
        # Empty slots are filled first, so that the disruption budget counts what starts in them.
        batches: dict[tuple[bool, Profile], list[PlacementRequest]] = defaultdict(list)
        for profile, request in needs:
            batches[request.kind in ("update", "drain"), profile].append(request)
        unplaced: list[Unplaced] = []
        # Consecutive batches of one version share a placer, which remembers what is full.
        ordered = ((profile, r) for (_, profile), requests in batches.items() for r in requests)
        for profile, run in groupby(ordered, key=itemgetter(0)):
            deployment = self._active if profile is self._profile else 0
            placer = Placer(txn, profile, self._refusals, deployment)
            requests, done = [request for _, request in run], 0
            try:
                for request in txn.within_effort(requests):
                    held = holds.pop((profile.version, request.slot), None) if holds else None
                    if not self._is_within_budget(profile, request):
                        if held is not None:
                            txn.delete(held)
                    elif not self._try(placer, request, held):
                        unplaced.append((request, placer.ranking.fit))
                    done += 1
            except EffortSpent:
                if not (unplaced or own):
                    leave_to_fill(txn, profile, deployment, requests[done:])
                raise
        return unplaced

    def _is_within_budget(self, profile: Profile, request: PlacementRequest) -> bool:
        """Whether the disruption budget allows the request.

        If so, the request is counted against it.
        """
        source, policy = request.previous, self._profile.update
        if request.kind == "update" and policy and self._deployment:
            limit = policy.max_parallel
        elif request.kind == "drain" and profile.mobility != "start_first":
            limit = self._profile.migrate.max_parallel
        else:
            return True
        if source is None or not source.ready:
            return True
        # Each request disrupts one slot at most, so the group is read again only when that many
        # could have used up the budget.
        if not self._budgets.get(request.kind):
            self._budgets[request.kind] = disruptions_allowed(self._txn, profile, limit, source)
        if not self._budgets[request.kind]:
            if request.kind == "drain":
                self._drain_blocker = "it waits until more of its group's allocations are healthy"
            return False
        self._budgets[request.kind] -= 1
        return True

    def _try(self, placer: Placer, request: PlacementRequest, hold: CapacityHold | None) -> bool:
        """Place one request, and remember it if it is an update that is refused.

        One refused update says nothing about the others, as each frees capacity on its own node. It
        changes no record either, so the next slice would repeat it if it were not remembered.
        """
        if request.kind != "update":
            return placer.place(request, hold)
        update = self._profile.version, self._name, request.slot
        if update in self._refused_updates:
            return False
        if placer.place(request, hold):
            return True
        self._refused_updates.add(update)
        if self._txn.effort >= self._txn.effort_limit:
            raise EffortSpent
        return False


def with_updates(
    state: State, profile: Profile, failure: PlacementFailure, updates: int
) -> PlacementFailure:
    """The failure, saying how many of its allocations belong to an update."""
    summary = failure.summary
    if updates:
        number = state.versions[profile.version].number
        summary = f"the update to version {number} does not fit: {summary}"
    return replace(failure, updates=updates, summary=summary)


def _services(profile: Profile) -> object:
    return profile.group.services, [task.services for task in profile.group.tasks]
