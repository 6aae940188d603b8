"""A group of a system or sysbatch job: one allocation on each node that suits it."""

import math
from collections.abc import Collection, Iterator
from functools import cached_property

from trimtab_server.scheduler.placement.node_filters import eligibility, grants
from trimtab_server.scheduler.placement.placer import PlacementRequest
from trimtab_server.scheduler.placement.ranking import live_fit
from trimtab_server.scheduler.reconcile import once, restored
from trimtab_server.scheduler.reconcile.group import GroupReconciler, Need, Unplaced
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import PlacementFailure
from trimtab_server.state.records.node import Node


class SystemReconciler(GroupReconciler):
    """Reconciles a group of a system or sysbatch job.

    A slot is a node's key. A canary replaces the allocation on its node.
    """

    unneeded_reason = "its node no longer suits the job"

    @cached_property
    def _needed(self) -> Collection[int]:
        profile, fleet = self._profile, self._state.fleet
        if not profile.group.count:
            return ()
        allocs = self._state.allocs_of_group(profile.job, self._name).values()
        occupied = {alloc.node for alloc in allocs if alloc.desired == "run"}
        ran_on = dict.fromkeys(alloc.node for alloc in allocs if self._has_run_once(alloc))
        if self._is_finished_launch():
            return ran_on
        _, suits, can_start = eligibility(fleet, profile)
        # A node that lacks the driver or forbids the tasks is left out. Others are waited for.
        return ran_on | dict.fromkeys(
            node.key
            for row, node in fleet.among(suits)
            if node.key in occupied
            or (node.is_open and (can_start[row] or _could_run(node, profile)))
        )

    def _has_run_once(self, alloc: Allocation) -> bool:
        """Whether this is sysbatch work that keeps its slot, even if its node no longer suits."""
        state, profile = self._state, self._profile
        if not profile.spec.runs_to_completion:
            return False
        if alloc.desired != "run":
            return once.blocks_slot(state, alloc)
        return once.outcome_stands(state, alloc, profile)

    def _is_finished_launch(self) -> bool:
        """Whether this is a periodic or dispatched run that has ended.

        Such a run does not start on nodes that join later.
        """
        state, job = self._state, self._state.jobs[self._profile.job]
        return (
            bool(self._profile.spec.parent_id)
            and job.status == "dead"
            and not any(each.status == "pending" for each in state.evals.of(job.key).values())
        )

    def _needs(self) -> list[Need]:
        fills = restored.withhold(self._txn, self._profile, self._fills())
        return [*fills, *self._updates(), *self._rejected_canaries()]

    def _rejected_canaries(self) -> Iterator[Need]:
        """The placements that put the previous version back where a failed update has canaries.

        A canary is the only allocation on its node, so these are updates, within the budget.
        """
        if not (self._has_failed and self._needs_promotion and self._previous):
            return
        for slot, owner in self._slots.owners.items():
            if owner.canary and owner.wanted and self._can_be_updated(slot):
                yield self._previous, PlacementRequest(slot, "update", owner)

    def _may_start_in(self, slot: int) -> bool:
        return slot not in self._state.draining and slot not in self._state.down

    def _replaces_unreachable(self, alloc: Allocation) -> bool:
        return False

    def _canaries_for(self, setting: int) -> int:
        """Returns the number of canaries. For a system job, `setting` is a percentage."""
        candidates = sum(map(self._can_be_updated, self._replaceable)) + self._running_canaries()
        return min(candidates, math.ceil(candidates * setting / 100))

    def _updates_before_promotion(self) -> int:
        return self._canaries - self._running_canaries()

    def _running_canaries(self) -> int:
        version = self._profile.version
        return sum(a.canary and a.version == version for a in self._slots.owners.values())

    def _rollout_size(self) -> int:
        return sum(map(self._can_be_updated, self._needed))

    def _failure(self, unplaced: list[Unplaced]) -> PlacementFailure | None:
        state, profile = self._state, self._profile
        if not unplaced:
            no_node_suits = profile.group.count and not (self._needed or self._is_finished_launch())
            return live_fit(state, profile).failure(state, 0) if no_node_suits else None
        fit, rows = unplaced[-1][1], state.fleet.rows
        held = {hold.node for hold in state.holds.of(profile.job).values()}
        # A node that `distinct_property` leaves out is not missing anything.
        missing = [
            rows[request.slot]
            for request, _ in unplaced
            if request.slot in held or fit.is_distinct(rows[request.slot])
        ]
        return fit.failure(state, len(missing), missing) if missing else None


def _could_run(node: Node, profile: Profile) -> bool:
    drivers = (node.info.drivers.get(task.driver) for task in profile.group.tasks)
    return all(driver and driver.detected for driver in drivers) and all(
        grants(node, *needed) for needed in profile.permissions
    )
