"""Giving slots a node: a free one, else one that moves can clear, else one that eviction can."""

from functools import cached_property
from typing import Any, Literal, NamedTuple

from trimtab_server.scheduler import moves
from trimtab_server.scheduler.allocate import Allocator, bind_ports
from trimtab_server.scheduler.make_room import RoomMaker, Way
from trimtab_server.scheduler.mobility import barred_rows, may_start
from trimtab_server.scheduler.preempt import Eviction, Evictor
from trimtab_server.scheduler.ranking import Ranking, counts_as_copy, live_fit
from trimtab_server.scheduler.reschedule import failures_after
from trimtab_server.state.changes import evaluate, stop, touch
from trimtab_server.state.draft import Draft
from trimtab_server.state.profile import Profile
from trimtab_server.state.records.allocation import Allocation, Claim
from trimtab_shared.model.allocation import BoundPort
from trimtab_shared.model.base import SECOND

# How long work waits for moves to make its room before it evicts.
PATIENCE = 60 * SECOND


class Want(NamedTuple):
    slot: int  # an index; for a job that runs everywhere, a node's key
    # "fill": the slot has nothing that runs. "update": `previous` stops for its successor.
    # "canary": `previous` runs on beside it. "drain": `previous` is the source of a move.
    kind: Literal["fill", "update", "canary", "drain"] = "fill"
    previous: Allocation | None = None
    canary: bool = False


class Placer:
    """Places the wants of one profile, one after another."""

    def __init__(self, draft: Draft, profile: Profile, deployment: int = 0) -> None:
        self._draft = draft
        self._state = draft.state
        self._profile = profile
        self._everywhere = profile.spec.runs_everywhere
        self._allocator = Allocator(draft, profile, deployment)
        self.ranking = Ranking(draft.state, profile)
        self._full = False  # nothing that may go anywhere will be placed in this pass

    def place(self, want: Want, claim: Claim | None = None) -> bool:
        """True if it has a place now. If not, it may have a claim to one."""
        if self._full and claim is None and want.kind == "fill" and not self._everywhere:
            return False
        draft, but = self._draft, self._barred(want)
        while True:
            before, vacated = draft.savepoint(), self._vacate(want, claim)
            row = self._free_row(want, claim, but)
            way = Eviction(row, []) if row is not None else self._clear(want, claim, but)
            if isinstance(way, Eviction):
                alloc_id = draft.new_id()
                self._evict(way, alloc_id)
                if (ports := bind_ports(self.ranking.fit, way.row, draft.random)) is not None:
                    self._create(want, way.row, ports, alloc_id)
                    return True
            draft.roll_back(before)
            for row, limited in vacated:
                self.ranking.count(row, 1, limited=limited)
            if not isinstance(way, Eviction):
                self._wait(want, claim, way)
                return False
            but.add(way.row)  # it has run out of dynamic ports

    def _vacate(self, want: Want, claim: Claim | None) -> list[tuple[int, bool]]:
        """Take out of the count what the new copy stands in for."""
        rows, previous, vacated = self._state.fleet.rows, want.previous, []
        if claim is not None:
            self._draft.delete(claim)
            vacated.append((rows[claim.node], True))
        if previous is not None and counts_as_copy(previous):
            if want.kind == "update":
                number = self._state.versions[self._profile.version].number
                stop(self._draft, previous, f"replaced by version {number} of the job")
            vacated.append((rows[previous.node], want.kind != "canary"))
        for row, limited in vacated:
            self.ranking.count(row, -1, limited=limited)
        return vacated

    def _barred(self, want: Want) -> set[int]:
        moving = want.kind == "drain"
        return barred_rows(self._draft, self._profile, self._profile.job) if moving else set()

    def _pinned(self, want: Want) -> int | None:
        """The one node that will do. It need not be eligible: the copy is there already."""
        fleet, profile = self._state.fleet, self._profile
        if self._everywhere:
            return fleet.rows[want.slot]
        if want.kind == "update" and want.previous and _stays_with_its_data(profile):
            row = fleet.rows[want.previous.node]
            if self.ranking.fit.suits[row] and want.previous.node not in self._state.draining:
                return row
        return None

    def _allows(self, row: int, but: set[int]) -> bool:
        fit = self.ranking.fit
        return bool(fit.capable[row]) and row not in but and fit.is_within_limits(row)

    def _free_row(self, want: Want, claim: Claim | None, but: set[int]) -> int | None:
        ranking, rows, previous = self.ranking, self._state.fleet.rows, want.previous
        if (pinned := self._pinned(want)) is not None:
            return pinned if self._allows(pinned, but) and ranking.fit.has_room(pinned) else None
        if claim is not None and rows[claim.node] not in but and ranking.admits(rows[claim.node]):
            return rows[claim.node]
        if (
            previous is None
            or rows[previous.node] in but
            or not ranking.admits(rows[previous.node])
        ):
            return ranking.best(but)
        old = rows[previous.node]
        if self._profile.stateful and (
            _stays_with_its_data(self._profile) or not previous.shuns_node
        ):
            return old
        other = ranking.best({old, *but})
        if other is None or previous.shuns_node or previous.status == "failed":
            return old if other is None else other
        # Where it costs no more, stay where the image and the artifacts are.
        return min(old, other, key=ranking.cost.of_adding)

    def _clear(self, want: Want, claim: Claim | None, but: set[int]) -> Way | Eviction | None:
        pinned = self._pinned(want)
        if (self._full and pinned is None and claim is None) or (
            pinned is not None and not self._allows(pinned, but)
        ):
            return None
        impatient = claim is not None and (
            claim.failed or self._draft.overdue(self._profile.job, claim.since + PATIENCE)
        )
        if impatient and (eviction := self._evictor.find(pinned, but)):
            return eviction
        replaced = want.previous if want.kind == "update" else None
        if claim is not None and pinned is None:
            row = self._state.fleet.rows[claim.node]
            usable = self.ranking.fit.usable[row] and self._allows(row, but)
            if usable and (way := self._room_maker.find(row, but, replaced)):
                return way
        found = self._room_maker.find(pinned, but, replaced) or self._evictor.find(pinned, but)
        self._full |= found is None and pinned is None and want.kind == "fill"
        return found

    @cached_property
    def _room_maker(self) -> RoomMaker:
        return RoomMaker(self._draft, self.ranking)

    @cached_property
    def _evictor(self) -> Evictor:
        return Evictor(self._state, self.ranking)

    def _evict(self, eviction: Eviction, by: str) -> None:
        spec = self._profile.spec
        for victim, _ in eviction.victims:
            reason = f'evicted by job "{spec.id}" of priority {spec.priority}, allocation {by[:8]}'
            stop(self._draft, victim, reason, desired="evict", evicted_by=by)
            evaluate(self._draft, victim.job, "preemption")

    def _create(self, want: Want, row: int, ports: tuple[BoundPort, ...], alloc_id: str) -> None:
        draft, previous = self._draft, want.previous
        node = self._state.fleet.node(row).key
        if want.kind == "drain":
            assert previous is not None
            detail = f"{self._state.nodes[previous.node].name} is draining"
            moves.start(draft, previous, node, ports, "drain", detail, alloc_id)
            # Until the move ends, its source counts against `distinct_hosts` and the like.
            if self._profile.mobility == "start_first":
                self.ranking.fit.count(self._state.fleet.rows[previous.node], 1)
        else:
            fields: dict[str, Any] = {"id": alloc_id, "canary": want.canary}
            trigger = "queued-allocs"
            if previous is not None and want.kind != "canary":
                trigger = self._succeed(previous, alloc_id, fields)
            index = 0 if self._everywhere else want.slot
            self._allocator.create(node, index, ports, trigger, previous, **fields)
        self.ranking.count(row, 1)

    def _succeed(self, previous: Allocation, successor: str, fields: dict[str, Any]) -> str:
        """Close the predecessor's record. Returns what set the replacement off."""
        previous = touch(self._draft, previous, next=successor)
        if previous.desired != "run":
            return "queued-allocs"
        if previous.silent:
            if previous.status == "lost":
                stop(self._draft, previous, "its node went silent")
            return "node-update"
        if previous.version == self._profile.version:
            fields["failures"] = failures_after(self._state, previous, self._draft.now)
        stop(self._draft, previous, "rescheduled after it ended")
        return "alloc-failure"

    def _wait(self, want: Want, claim: Claim | None, way: Way | None) -> None:
        """Hold the room that moves will free, and start those that their budgets allow."""
        draft, state, profile = self._draft, self._state, self._profile
        node = state.fleet.node(way.row).key if way else None
        since, failed = (claim.since, claim.failed) if claim else (draft.now, False)
        if claim is not None and (claim.node != node or claim.version != profile.version):
            draft.delete(claim)
            self.ranking.count(state.fleet.rows[claim.node], -1)
            claim = None
        if way is None or node is None:
            return
        if claim is None:
            draft.add(
                Claim(
                    key=draft.new_key(),
                    job=profile.job,
                    version=profile.version,
                    group=profile.group.name,
                    slot=want.slot,
                    node=node,
                    ports=self.ranking.fit.static_ports(way.row),
                    since=since,
                    failed=failed,
                )
            )
            self.ranking.count(way.row, 1)
        draft.overdue(profile.job, since + PATIENCE)
        for (alloc, other), destination in way.hops:
            fit = live_fit(state, other)
            fit.count(way.row, -1)
            allowed = may_start(draft, other) and fit.is_within_limits(destination)
            if allowed and (ports := bind_ports(fit, destination, draft.random)) is not None:
                key, detail = state.fleet.node(destination).key, f"making room for {profile.label}"
                moves.start(draft, alloc, key, ports, "room", detail)
                self.ranking.rescore(destination)


def _stays_with_its_data(profile: Profile) -> bool:
    return profile.stateful and not profile.group.ephemeral_disk.migrate
