"""Which jobs and drains a set of changes may concern."""

from collections.abc import Iterable
from typing import cast

from trimtab_server.scheduler.placement.budget import is_available
from trimtab_server.state.cluster import State
from trimtab_server.state.record import R, Record
from trimtab_server.state.records.allocation import Allocation, CapacityHold, Move
from trimtab_server.state.records.claim import Claim
from trimtab_server.state.records.cluster import Settings
from trimtab_server.state.records.job import Deployment, Evaluation, JobRecord
from trimtab_server.state.records.node import Node
from trimtab_server.state.transaction import Change


class Triggers:
    def __init__(self, state: State, changes: Iterable[Change], author: int = 0) -> None:
        """`author` is the job or drain that made the changes, and has already acted on them."""
        self.now: set[int] = set()  # jobs and drains
        self.soon: set[int] = set()  # jobs in which only the health of allocations has changed
        self.freed: set[int] = set()  # nodes on which waiting work may fit now, or evict
        self.nodes_changed = False
        self.move_ended = False
        self.more_is_movable = False
        self._state = state
        self._author = author
        for old, new in changes:
            self._add(old, new)
        if self.nodes_changed:
            self.now |= state.system_jobs

    def _add(self, old: Record | None, new: Record | None) -> None:
        record = new or old
        if isinstance(record, Allocation):
            if old is not None or record.job != self._author:
                self._allocation_changed(*_as(Allocation, old, new), record)
        elif isinstance(record, Node):
            self._node_changed(*_as(Node, old, new), record)
        elif isinstance(record, Claim):
            self._claim_changed(*_as(Claim, old, new), record)
        elif isinstance(record, Settings):
            self.freed.update(self._state.nodes)  # preemption may have been turned on
        elif isinstance(record, CapacityHold | Move):
            if new is None and isinstance(record, CapacityHold):
                self.freed.add(record.node)
            self.move_ended |= new is None and isinstance(record, Move)
            self._look_at(record.job)
        elif isinstance(new, JobRecord):
            if not isinstance(old, JobRecord):
                self.now.add(new.key)
            elif old.version != new.version:
                self._version_changed(old, new)
        elif isinstance(new, Evaluation):
            if new.status == "pending":
                self._look_at(new.job)
        elif isinstance(new, Deployment) and isinstance(old, Deployment):
            self._deployment_changed(old, new)

    def _look_at(self, key: int) -> None:
        if key != self._author:
            self.now.add(key)

    def _claim_changed(self, old: Claim | None, new: Claim | None, claim: Claim) -> None:
        self._look_at(claim.job)
        if old is not None and old.reserved_mb > (new.reserved_mb if new else 0):
            self.freed.add(old.node)

    def _deployment_changed(self, old: Deployment, new: Deployment) -> None:
        if _phase(old) != _phase(new):
            self.more_is_movable = True
            if new.status != "successful":
                self.now.add(new.job)

    def _version_changed(self, old: JobRecord, new: JobRecord) -> None:
        self.now.add(new.key)
        before, after = (self._state.versions.get(job.version) for job in (old, new))
        if before is None or after is None or after.spec.priority < before.spec.priority:
            self.freed.update(alloc.node for alloc in self._state.allocs_of_job(new.key))

    def _allocation_changed(
        self, old: Allocation | None, new: Allocation | None, alloc: Allocation
    ) -> None:
        state = self._state
        if old is not None and old.reserves_resources and not (new and new.reserves_resources):
            self.freed.add(alloc.node)
        if old is None or new is None:
            # A lost allocation has not ended, and a replacement may wait for the disk that it took.
            matters = alloc.desired == "run" or alloc.reserves_resources or not alloc.ended
        else:
            matters = _scheduling_fields(old) != _scheduling_fields(new)
            matters |= old.got_disk != new.got_disk
            if old.version != new.version and new.wanted:
                self.freed.add(alloc.node)  # its new version may let it be evicted or moved
            if (old.ready, old.healthy, old.status) != (new.ready, new.healthy, new.status):
                matters |= bool(state.moves.of(alloc.job))
                if alloc.job != self._author and _health_changed(state, old, new):
                    self.soon.add(alloc.job)
                self.more_is_movable |= new.ready and new.healthy is not None
            if alloc.job in state.dependents.restarts:
                matters |= (old.ready, old.status) != (new.ready, new.status)
            if old.restart_state != new.restart_state:
                matters = self.more_is_movable = True
        if (old and old.reads) and (matters or new is None or old.reads != new.reads):
            self.soon.update(state.dependents.handovers)  # they may have waited for this dependent
        if matters:
            self._look_at(alloc.job)
            if alloc.node in state.draining:
                self._look_at(alloc.node)

    def _node_changed(self, old: Node | None, new: Node | None, node: Node) -> None:
        status_changed = (
            old is not None and new is not None and _status_fields(old) != _status_fields(new)
        )
        if (
            status_changed
            or old is None
            or new is None
            or _placement_fields(old) != _placement_fields(new)
        ):
            self.nodes_changed = True
            self.freed.add(node.key)
            self.now.update(claim.job for claim in self._state.claims.on_node(node.key))
        if status_changed:
            allocs = self._state.allocs.of(node.key).values()
            self.now.add(node.key)
            self.now.update(
                alloc.job for alloc in allocs if alloc.reserves_resources or not alloc.gone
            )


def _as(kind: type[R], old: Record | None, new: Record | None) -> tuple[R | None, R | None]:
    """Casts both sides of a change to `kind`. They are always of the same kind."""
    return cast("R | None", old), cast("R | None", new)


def _health_changed(state: State, old: Allocation, new: Allocation) -> bool:
    """Whether the allocation has a new health result, or may have changed the disruption budget."""
    if old.healthy != new.healthy:
        return True
    changed = is_available(old) != is_available(new) or (old.ready and not new.ready)
    return changed and new.desired == "run" and not state.profile(new).spec.runs_to_completion


def _scheduling_fields(alloc: Allocation) -> tuple[object, ...]:
    return alloc.desired, alloc.gone, alloc.ended, alloc.unreachable, alloc.keeps_reservation


def _placement_fields(node: Node) -> tuple[object, ...]:
    return node.info, node.dynamic_meta, node.eligible, node.orphans


def _status_fields(node: Node) -> tuple[object, ...]:
    return node.status, node.replacement_deferred, node.drain, node.suspended_until


def _phase(deployment: Deployment) -> tuple[object, ...]:
    return deployment.status, [rollout.promoted for rollout in deployment.groups.values()]
