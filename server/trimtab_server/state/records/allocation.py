"""Allocations, and the records that track their moves between nodes."""

from typing import Literal

import msgspec

from trimtab_server.state.record import Record
from trimtab_shared.model.allocation import (
    BoundPort,
    ClientStatus,
    HealthRule,
    RestartState,
    RestartStatus,
    ServiceInstance,
    ServiceRead,
    decode_tasks,
)

MoveReason = Literal["drain", "constraint", "hot", "spread", "load", "room"]
MoveOutcome = Literal["done", "failed", "cancelled"]


class RescheduleEvent(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An earlier allocation of the slot, which failed and was rescheduled."""

    time: int
    alloc_id: str
    node_id: str
    delay: int


class Handover(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An allocation has been told to stop, but its tasks run on for its dependents."""

    services: tuple[ServiceInstance, ...]  # what it offered
    since: int
    index: int  # at which its dependents were told to switch; 0 until they are


class Allocation(Record, frozen=True, kw_only=True, array_like=True, gc=False):
    """One instance of a group on one node.

    It is stored as an array, since there may be a million: add fields at the end only.
    """

    KIND = 10

    id: str
    job: int
    version: int
    group: str
    index: int
    node: int
    create_time: int
    modify_time: int
    eval_id: str = ""
    ports: tuple[BoundPort, ...] = ()
    oversubscribe: bool = False
    deployment: int = 0
    canary: bool = False
    health: HealthRule | None = None

    # What the server wants.
    desired: Literal["run", "stop", "evict"] = "run"
    reason: str = ""  # why it is no longer to run
    held: bool = False  # placed, but not sent to its agent until the previous allocation has exited
    keeps_reservation: bool = False  # the source of a stop-first move, in case the move fails
    avoid_node: bool = False  # its replacement should run on another node
    skip_shutdown_delay: bool = False
    evicted_by: str = ""

    # What the agent reports.
    status: ClientStatus = "pending"
    description: str = ""
    ready: bool = False
    healthy: bool | None = None
    healthy_at: int = 0
    ended_at: int = 0
    services: tuple[ServiceInstance, ...] = ()
    tasks: bytes = b""  # see `decode_tasks`

    # Its place in the history of its slot. These are IDs, which outlive collected records.
    previous: str = ""
    next: str = ""
    inherits: str = ""  # the allocation whose ephemeral disk it takes over
    failures: tuple[RescheduleEvent, ...] = ()
    move_reason: str = ""
    moved_at: int = 0
    lacks_disk: bool = False  # its agent reports that the disk it inherits has not arrived
    wrote_data: bool = False  # see `AllocReport`
    claim_decided: bool = False  # it has been given its claim, or needs none
    keep_disk: bool | None = None  # see `Assignment`
    # The server sets its `grant`, and the agent reports the rest.
    restart: RestartStatus | None = None
    reads: tuple[ServiceRead, ...] = ()
    handover: Handover | None = None  # it lasts while the allocation keeps its reservation
    # Batch work that the scheduler stopped before its end: see `changes.interrupt`.
    interrupted: bool = False
    restored: bool = False  # batch work from a snapshot, which may have run since
    restart_halted: bool = False  # see `Assignment`
    maybe_replaced: bool = False  # batch work whose replacement a restore may have lost

    @property
    def identity(self) -> str:
        return self.id

    @property
    def owner(self) -> int:
        return self.node

    @property
    def has_started(self) -> bool:
        """Its agent has reported the start of at least one task."""
        return any(task.started_at for task in decode_tasks(self.tasks).values())

    @property
    def ended(self) -> bool:
        """Every task has exited, for good."""
        return self.status in ("complete", "failed")

    @property
    def gone(self) -> bool:
        """Ended, or lost with its node: nothing waits for it to exit any more."""
        return self.status in ("complete", "failed", "lost")

    @property
    def unreachable(self) -> bool:
        """Its node went down, and has not reported on it since."""
        return self.status in ("lost", "unknown")

    @property
    def wanted(self) -> bool:
        """The server wants it to run, and it has not ended."""
        return self.desired == "run" and self.status not in ("complete", "failed")

    @property
    def got_disk(self) -> bool:
        """Its agent has reported that the disk it inherits has arrived."""
        return bool(self.inherits and self.tasks) and not self.lacks_disk

    @property
    def awaits_dependents(self) -> bool:
        return self.keeps_reservation and self.handover is not None

    @property
    def restart_state(self) -> RestartState:
        return self.restart.state if self.restart else ""

    @property
    def reserves_resources(self) -> bool:
        return self.keeps_reservation or (
            self.desired == "run" and self.status not in ("complete", "failed")
        )


class Move(Record, frozen=True, kw_only=True):
    """A move in flight. It is deleted when it ends."""

    KIND = 11

    job: int
    group: str
    source: int  # allocation keys
    replacement: int = msgspec.field(name="copy")
    reason: MoveReason
    detail: str
    stop_first: bool
    source_was_ready: bool
    started: int
    # What the source offered when it was stopped, if it has dependents.
    services: tuple[ServiceInstance, ...] = ()
    # The index at which a start-first move began to wait for the source's dependents. From then on
    # `stop_first` is true too: the source is told to stop, and the replacement owns the slot.
    handover: int = 0

    @property
    def owner(self) -> int:
        return self.job


class Backoff(Record, frozen=True, kw_only=True):
    """A group has failed on a node. Moves to that node wait, and placements avoid it."""

    KIND = 12

    job: int
    group: str
    node: int
    failures: int
    failed_at: int
    after_move: bool = True  # the last failure was in a move, or soon after one

    @property
    def identity(self) -> tuple[int, str, int]:
        return self.job, self.group, self.node

    @property
    def owner(self) -> int:
        return self.job


class CapacityHold(Record, frozen=True, kw_only=True):
    """Capacity that moves are freeing for a slot. It counts as used, so nothing else takes it."""

    KIND = 13

    job: int
    version: int
    group: str
    slot: int
    node: int
    ports: tuple[BoundPort, ...]
    since: int
    failed: bool = False  # one of the moves has failed

    @property
    def owner(self) -> int:
        return self.job
