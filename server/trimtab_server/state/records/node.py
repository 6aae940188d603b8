"""A host, as the server knows it."""

from functools import cached_property
from typing import Literal, NamedTuple

import msgspec

from trimtab_server.state.record import Record
from trimtab_shared.model.allocation import Reservation
from trimtab_shared.model.capacity import TERMINATING_KEY
from trimtab_shared.model.node import NodeInfo

BY_NOTICE = "notice"


class Drain(msgspec.Struct, frozen=True, kw_only=True):
    started: int
    deadline: int  # as asked for: 0 for none, negative to force
    force_at: int  # 0 for never
    ignore_system: bool = False


class LastDrain(msgspec.Struct, frozen=True, kw_only=True):
    started: int
    updated: int
    status: Literal["draining", "complete", "canceled"]
    meta: dict[str, str] = {}
    # The IDs of allocations that its deadline stopped, and that had no replacement when it ended.
    not_replaced: tuple[str, ...] = ()


class NodeEvent(msgspec.Struct, frozen=True):
    time: int
    subsystem: str
    message: str


class Node(Record, frozen=True, kw_only=True, dict=True):
    KIND = 5

    info: NodeInfo
    secret_hash: bytes = b""
    status: Literal["ready", "down"] = "ready"
    status_since: int = 0
    # The node went down together with many others, so its allocations are not replaced until it is
    # this node's turn.
    replacement_deferred: bool = msgspec.field(default=False, name="spared")
    eligible: bool = True
    drain: Drain | None = None
    last_drain: LastDrain | None = None
    # The agent process that drained the node in order to shut down; the node is eligible again when
    # another process connects. Or `BY_NOTICE`, which lasts until an agent reports that the cloud's
    # termination notice is over.
    closed_by: str = ""
    dynamic_meta: dict[str, str | None] = {}  # None hides a key of the agent's
    orphans: tuple[Reservation, ...] = ()
    registered_before: bool = False  # it had joined a cluster before this record was made
    events: tuple[NodeEvent, ...] = ()
    leaving: bool = False  # its host is shutting down, so missed heartbeats are not a failure
    # The jobs that have failed to start here since one last started, each with whether it is known
    # to work on another node.
    failed_starts: dict[int, bool] = {}
    suspended_until: int = 0  # too many starts have failed, so only system jobs are placed here

    @property
    def identity(self) -> str:
        return self.info.id

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def has_old_agent(self) -> bool:
        """Whether its agent is of the release before claims."""
        return not self.info.fetches_disks

    @property
    def is_open(self) -> bool:
        """Whether it takes new work. A draining node is never eligible."""
        return self.status == "ready" and self.eligible

    @property
    def left(self) -> bool:
        """Whether the node has left the cluster on purpose.

        It is then hidden from users, but kept for a while for its finished work and in case it
        returns.
        """
        return self.leaving and self.status == "down"

    @property
    def terminated(self) -> bool:
        """Whether the node has left after its cloud announced its termination."""
        return self.left and self.terminating

    @property
    def terminating(self) -> bool:
        """Whether its drain says that its host will never return with its disks."""
        drain = None if self.eligible else self.last_drain
        return bool(
            drain and drain.status != "canceled" and drain.meta.get(TERMINATING_KEY) == "true"
        )

    @cached_property
    def meta(self) -> dict[str, str]:
        merged = {**self.info.meta, **self.dynamic_meta}
        return {key: value for key, value in merged.items() if value is not None}


class NodeKindKey(NamedTuple):
    """What distinguishes the nodes of one autoscaling group from those of another."""

    pool: str
    node_class: str
    datacenter: str


def kind_of(info: NodeInfo) -> NodeKindKey:
    return NodeKindKey(info.node_pool, info.node_class, info.datacenter)


class NodeKind(Record, frozen=True, kw_only=True):
    """The newest deleted node of a kind, so that an autoscaling group with no nodes can grow."""

    KIND = 30

    info: NodeInfo
    joined: int  # the node's `create_index`

    @property
    def identity(self) -> NodeKindKey:
        return kind_of(self.info)
