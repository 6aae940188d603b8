"""Bringing one group of a job's current version in line: what to fill, to update and to move."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from trimtab_server.scheduler import deploy, mobility, moves, silence
from trimtab_server.scheduler.allocate import health_rule
from trimtab_server.scheduler.explain import shortfall
from trimtab_server.scheduler.fit import Fit
from trimtab_server.scheduler.place import Placer, Want
from trimtab_server.scheduler.ranking import live_fit
from trimtab_server.scheduler.reschedule import needs_rescheduling, reschedule_time
from trimtab_server.scheduler.slots import Slots, retire, settle
from trimtab_server.state.changes import evaluate, touch
from trimtab_server.state.draft import Draft
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import Deployment, Rollout, Shortfall
from trimtab_server.state.records.node import Node

Need = tuple[Profile, Want]


class Outcome(NamedTuple):
    unplaced: Shortfall | None
    stuck: str
    rollout: Rollout | None
    rescheduling: bool


class GroupPass:
    def __init__(self, draft: Draft, profile: Profile, deployment: Deployment | None) -> None:
        self._draft = draft
        self._state = draft.state
        self._profile = profile
        self._name = profile.group.name
        self._everywhere = profile.spec.runs_everywhere
        self._deployment = deployment if deployment and self._name in deployment.groups else None
        self._active = self._deployment.key if self._deployment and self._deployment.active else 0
        self._fits: dict[int, Fit] = {}
        self._slots = Slots()
        self._canaries = 0
        self._stuck = ""
        self._rescheduling = False

    def retire(self) -> None:
        reason = "its node no longer suits the job" if self._everywhere else "the count was lowered"
        retire(self._draft, self._profile.job, self._name, self._needed, reason)

    def run(self) -> Outcome:
        self._update_in_place()
        self._slots = settle(self._draft, self._profile, self._active)
        self._canaries = self._count_canaries()
        needs = [*self._fills(), *self._canaries_to_place(), *self._updates()]
        needs += self._drains({want.slot for _, want in needs if want.kind != "canary"})
        unplaced = self._place(needs)
        rollout = None
        if self._deployment and self._active:
            total = (
                sum(map(self._can_be_updated, self._needed))
                if self._everywhere
                else len(self._needed)
            )
            rollout = deploy.tally(self._draft, self._deployment, self._name, total, self._canaries)
        return Outcome(unplaced, self._stuck, rollout, self._rescheduling)

    @cached_property
    def _needed(self) -> Collection[int]:
        if not self._everywhere or not self._profile.group.count:
            return range(self._profile.group.count)
        copies = self._state.copies(self._profile.job, self._name).values()
        occupied = {alloc.node for alloc in copies if alloc.desired == "run"}
        fit = self._fit(self._profile)
        # A node that lacks a driver altogether is not meant; one whose driver ails is.
        drivers = {task.driver for task in self._profile.group.tasks}
        return dict.fromkeys(
            node.key
            for row, node in self._state.fleet.among(fit.suits)
            if node.key in occupied
            or (node.is_open and (fit.capable[row] or _detects(node, drivers)))
        )

    def _fit(self, profile: Profile) -> Fit:
        """For its rules only: its limits go stale."""
        if profile.version not in self._fits:
            self._fits[profile.version] = live_fit(self._state, profile)
        return self._fits[profile.version]

    def _update_in_place(self) -> None:
        state, new = self._state, self._profile
        by_version: dict[int, list[Allocation]] = defaultdict(list)
        for alloc in state.copies(new.job, self._name).values():
            if alloc.version != new.version and alloc.desired == "run":
                by_version[alloc.version].append(alloc)
        for allocs in by_version.values():
            old = state.profile(allocs[0])
            if not old.runs_same_tasks(new):
                continue
            # Where the new version itself rules the node out, the copy is replaced instead.
            ruled_out = self._fit(old).suits & ~self._fit(new).suits
            for alloc in allocs:
                if not needs_rescheduling(state, alloc) and (
                    alloc.ended or not ruled_out[state.fleet.rows[alloc.node]]
                ):
                    self._adopt(
                        alloc, rejudge=not alloc.healthy or _services(old) != _services(new)
                    )

    def _adopt(self, alloc: Allocation, *, rejudge: bool) -> None:
        profile = self._profile
        fields: dict[str, object] = {
            "version": profile.version,
            "deployment": self._active,
            "eval_id": evaluate(self._draft, profile.job, "job-register").id,
        }
        if alloc.canary and self._everywhere:
            fields["canary"] = False
        if self._active and profile.update and rejudge:
            fields |= {"health": health_rule(profile, profile.update), "healthy": None}
        touch(self._draft, alloc, **fields)

    @cached_property
    def _outdated(self) -> dict[int, Allocation]:
        """Those that are worth least come first: the broken, then those that must leave anyway."""
        version, draining = self._profile.version, self._state.draining
        owners = [item for item in self._slots.owners.items() if item[1].version != version]
        return dict(sorted(owners, key=lambda o: (o[1].ready, o[1].node not in draining, o[0])))

    def _count_canaries(self) -> int:
        policy = self._profile.update
        if self._deployment is None or policy is None:
            return 0
        rollout = self._deployment.groups[self._name]
        if rollout.promoted or not policy.canary:
            return rollout.canaries
        if self._everywhere:
            candidates = sum(map(self._can_be_updated, self._outdated)) + self._system_canaries()
            return min(candidates, math.ceil(candidates * policy.canary / 100))
        return min(policy.canary, len(self._outdated.keys() | self._slots.canaries.keys()))

    def _system_canaries(self) -> int:
        version = self._profile.version
        return sum(a.canary and a.version == version for a in self._slots.owners.values())

    @property
    def _in_canary_phase(self) -> bool:
        deployment = self._deployment
        return bool(self._canaries and deployment and not deployment.groups[self._name].promoted)

    @cached_property
    def _incumbent(self) -> Profile:
        """What new copies run. An unproven version gets none beyond what its deployment allows."""
        halted = self._deployment and self._deployment.status in ("paused", "failed")
        if (halted or self._in_canary_phase) and self._outdated:
            versions = self._state.versions
            owners = self._outdated.values()
            return self._state.profile(
                max(owners, key=lambda a: (versions[a.version].stable, a.version))
            )
        return self._profile

    def _fills(self) -> Iterator[Need]:
        slots, target = self._slots, self._incumbent
        for slot in self._needed:
            owner = slots.owners.get(slot)
            if owner and (owner.status in ("running", "pending") or slot in slots.moving):
                continue
            if not self._may_start_on(slot):
                continue
            if owner is None:
                yield target, Want(slot, "fill", slots.last.get(slot))
            elif self._is_due(owner, target):
                canary = (
                    owner.canary
                    and owner.version == self._profile.version
                    and self._in_canary_phase
                )
                yield self._profile if canary else target, Want(slot, "fill", owner, canary)

    def _is_due(self, alloc: Allocation, target: Profile) -> bool:
        """Whether one that has ended or gone silent is to be replaced now."""
        if alloc.silent:
            return not self._everywhere and silence.is_to_be_replaced(self._draft, alloc)
        if alloc.version < target.version:
            return True
        time = reschedule_time(self._state, alloc)
        self._rescheduling |= time is not None
        return time is not None and self._draft.due(alloc.job, time)

    def _may_start_on(self, slot: int) -> bool:
        state = self._state
        return not self._everywhere or not (slot in state.draining or slot in state.down)

    def _can_be_updated(self, slot: int) -> bool:
        owner = self._slots.owners.get(slot)
        return self._may_start_on(slot) and not (owner and owner.silent)

    def _canaries_to_place(self) -> Iterator[Need]:
        deployment, slots = self._deployment, self._slots
        if (
            self._everywhere
            or not self._in_canary_phase
            or not deployment
            or deployment.status != "running"
        ):
            return
        for slot, canary in slots.canaries.items():
            if canary.ended and self._is_due(canary, self._profile):
                yield self._profile, Want(slot, "fill", canary, canary=True)
        free = [slot for slot in sorted(self._outdated) if slot not in slots.canaries]
        free.sort(key=lambda slot: not self._outdated[slot].wanted or self._outdated[slot].silent)
        for slot in free[: max(0, self._canaries - len(slots.canaries))]:
            owner = self._outdated[slot]
            # One that is about to be replaced is no longer counted, so it is not taken out twice.
            previous = owner if owner.wanted and not owner.silent else None
            yield self._profile, Want(slot, "canary", previous, canary=True)

    def _updates(self) -> Iterator[Need]:
        candidates = (
            Want(slot, "update", owner, canary=self._in_canary_phase)
            for slot, owner in self._outdated.items()
            if owner.wanted and slot not in self._slots.moving and self._can_be_updated(slot)
        )
        limit = self._update_limit() if self._outdated else 0
        return ((self._profile, want) for want in islice(candidates, limit))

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
                and not owner.silent
                and not (owner.healthy and owner.wanted)
            )
            for slot, owner in self._slots.owners.items()
        )
        limit = policy.max_parallel - unproven
        if self._in_canary_phase:
            limit = min(limit, self._canaries - self._system_canaries()) if self._everywhere else 0
        return max(limit, 0)

    def _drains(self, taken: set[int]) -> Iterator[Need]:
        state, draft, job = self._state, self._draft, self._profile.job
        if not state.draining or self._everywhere:
            return
        leaving = [
            owner
            for slot, owner in sorted(self._slots.owners.items())
            if owner.node in state.draining
            and owner.wanted
            and not owner.silent
            and slot not in self._slots.moving
            and slot not in taken
            and not (
                self._profile.spec.runs_to_completion and state.profile(owner).mobility == "never"
            )
        ]
        if not leaving:
            return
        if self._profile.migrate.max_parallel < 1:
            self._stuck = "its migrate.max_parallel is 0"
        elif self._profile.mobility != "start_first" and mobility.is_resting(
            draft, self._profile, job
        ):
            self._stuck = "a move failed, so it rests before the next try"
        else:
            # Deployment copies that this pass is about to place count against the budget too.
            placing = len(taken) if self._active and self._outdated else 0
            self._cancel_lesser_moves(len(leaving) + placing)
            room = max(0, mobility.budget(state, self._profile) - placing)
            for owner in leaving[:room]:
                yield state.profile(owner), Want(owner.index, "drain", owner)

    def _cancel_lesser_moves(self, wanted: int) -> None:
        state = self._state
        for _, move in sorted(state.moves.of(self._profile.job).items(), reverse=True):
            in_the_way = move.group == self._name and not move.stop_first
            helps = state.allocs[move.source].node in state.draining
            if in_the_way and not helps and mobility.budget(state, self._profile) < wanted:
                moves.end(self._draft, move, "cancelled")

    def _place(self, needs: list[Need]) -> Shortfall | None:
        draft, state = self._draft, self._state
        claims = {}
        asked = {(profile.version, want.slot) for profile, want in needs} if state.claims else set()
        for claim in list(state.claims.of(self._profile.job).values()):
            if claim.group == self._name and (claim.version, claim.slot) in asked:
                claims[claim.version, claim.slot] = claim
            elif claim.group == self._name:
                draft.delete(claim)
        by_profile: dict[Profile, list[Want]] = defaultdict(list)
        for profile, want in needs:
            by_profile[profile].append(want)
        missing: list[Want] = []
        fit = self._fit(self._profile) if self._everywhere else None
        for profile, wants in by_profile.items():
            placer = Placer(draft, profile, self._active if profile is self._profile else 0)
            for want in wants:
                if placer.place(want, claims.pop((profile.version, want.slot), None)):
                    continue
                if want.kind == "drain":
                    self._stuck = self._stuck or self._why_stuck(placer.ranking.fit)
                else:
                    missing.append(want)
                    fit = placer.ranking.fit
        if self._everywhere and fit is not None:
            # A node that `distinct_property` leaves out is not missing anything.
            rows = [state.fleet.rows[want.slot] for want in missing]
            rows = [row for row in rows if fit.is_within_limits(row) or self._claimed(row)]
            if rows or (self._profile.group.count and not self._needed):
                return shortfall(state, fit, len(rows), rows or None)
            return None
        return shortfall(state, fit, len(missing)) if missing and fit else None

    def _claimed(self, row: int) -> bool:
        node = self._state.fleet.node(row).key
        return any(
            claim.node == node for claim in self._state.claims.of(self._profile.job).values()
        )

    def _why_stuck(self, fit: Fit) -> str:
        barred = mobility.barred_rows(self._draft, fit.profile, fit.profile.job)
        if names := sorted(self._state.fleet.node(row).name for row in barred):
            return f"its move to {', '.join(names)} failed, and will be tried again"
        return f"it has nowhere to go: {shortfall(self._state, fit, 1).summary}"


def _services(profile: Profile) -> object:
    return profile.group.services, [task.services for task in profile.group.tasks]


def _detects(node: Node, drivers: set[str]) -> bool:
    return all(name in node.info.drivers and node.info.drivers[name].detected for name in drivers)
