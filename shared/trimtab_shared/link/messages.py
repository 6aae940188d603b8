"""What crosses the link: one MessagePack value in each binary WebSocket message.

The agent opens with `Hello`. The server answers `Refusal` and closes, or `Welcome` and then a
complete `Assign`; the agent then reports every allocation that it knows. After that both sides send
only what changes. A new connection starts over, so neither side has to remember what was missed.
"""

from typing import TypeVar

import msgspec

from trimtab_shared.link.requests import Request
from trimtab_shared.link.samples import NodeSample
from trimtab_shared.model.allocation import (
    AllocReport,
    BoundPort,
    HealthRule,
    Reservation,
    decode_tasks,
)
from trimtab_shared.model.node import NodeInfo

PROTOCOL_VERSION = 1
PATH = "/v1/link"
MAX_MESSAGE_BYTES = 64 << 20


class LinkMessage(msgspec.Struct, frozen=True, tag=True):
    """The base of every message. A field may be added with a default: readers skip unknown ones."""


class Stamp(msgspec.Struct, frozen=True, array_like=True):
    """A point in a cluster's history. The server has it on disk before it sends it to any agent."""

    cluster: str
    loaded_at: int  # when that server read the store; only ever compared for equality
    index: int


class BatchRun(msgspec.Struct, frozen=True, array_like=True):
    """Batch work of which an agent has a record, for a server that may have lost its own."""

    id: str
    cluster: str
    namespace: str
    job: str
    version: int
    group: str
    index: int
    succeeded: bool


class Hello(LinkMessage, frozen=True, kw_only=True):
    protocol: int
    node: NodeInfo
    secret: str  # generated with the node's ID; it authenticates the node from then on
    process: str  # new at each start of the agent, to tell a cloned host from a reconnection
    region: str = "global"
    join_token: str = ""
    running: tuple[Reservation, ...] = ()  # every allocation that has not ended
    # the stamp of the latest `Assign`, so that a server can detect that it has lost state
    seen: Stamp | None = None
    # the stamps in the agent's records, which serve the same purpose after the agent restarts
    stamps: tuple[Stamp, ...] = ()
    batch_runs: tuple[BatchRun, ...] = ()


class Welcome(LinkMessage, frozen=True, kw_only=True):
    cluster: str
    heartbeat_interval: int
    http_address: str = ""  # the API's URL, for the agent's proxy
    servers: tuple[str, ...] = ()  # link addresses of every known server


class KnownServers(LinkMessage, frozen=True):
    """`Welcome.servers` has changed."""

    servers: tuple[str, ...]


class Refusal(LinkMessage, frozen=True):
    reason: str


class Heartbeat(LinkMessage, frozen=True):
    """Sent by the agent. The server sends one back, so that the agent notices a dead link."""

    sample: NodeSample | None = None  # none from the server, or from an agent that does not sample


class Fingerprint(LinkMessage, frozen=True):
    node: NodeInfo


class StatusReport(LinkMessage, frozen=True, tag="Report"):
    allocations: tuple[AllocReport, ...]


class Assignment(msgspec.Struct, frozen=True, array_like=True):
    """One allocation as the server wants it. A later one may point to a newer job version, whose
    tasks are the same: that is an update in place."""

    id: str
    job: int  # a key of `Assign.jobs`
    group: str
    index: int
    run: bool  # False: stop it, or report it complete if it never started; keep its files
    ports: tuple[BoundPort, ...] = ()
    health: HealthRule | None = None
    canary: bool = False
    # The allocation whose sticky or migrating disk this one takes over. It has already exited.
    inherits: str = ""
    oversubscribe: bool = False  # whether `memory_max` is the hard limit
    skip_shutdown_delay: bool = False
    # The server has its final status. It must never be started, even if the agent has no record.
    ended: bool = False
    # True while the disk has a claim. False releases the disk to the agent's garbage collection.
    # None comes from a server or a record that predates claims, and releases nothing.
    keep_disk: bool | None = None
    # Each new nonzero value allows one planned restart. It is None if the server predates grants.
    restart_grant: int | None = None
    # With `run` false: deregister its services, but keep its tasks running until this is false.
    awaits_dependents: bool = False
    # True for batch work, or work with a claimed disk, that has started on this node before. An
    # agent that finds no trace of it reports a failure, and does not start it again.
    started: bool = False
    # A restart in its group has failed, so its own keeps waiting even if the server goes away.
    restart_halted: bool = False


class AssignedJob(msgspec.Struct, frozen=True, array_like=True):
    version: int
    spec: msgspec.Raw  # a `Job`, encoded once for all nodes


class NodeState(msgspec.Struct, frozen=True):
    draining: bool = False
    eligible: bool = True
    meta: dict[str, str] = {}  # the agent's own, with `node meta apply` on top


class Assign(LinkMessage, frozen=True, kw_only=True):
    # With `complete`, an allocation that is not listed counts as removed, unless another cluster
    # assigned it: that one is an orphan, and runs on.
    complete: bool = False
    jobs: dict[int, AssignedJob] = {}
    allocations: tuple[Assignment, ...] = ()
    removed: tuple[str, ...] = ()  # forgotten by the server: stop them and delete their files
    node: NodeState | None = None
    stamp: Stamp | None = None


class Open(LinkMessage, frozen=True):
    """Starts a stream. The agent numbers its own with odd numbers, the server with even ones."""

    stream: int
    request: Request


class Data(LinkMessage, frozen=True):
    stream: int
    data: bytes


class Credit(LinkMessage, frozen=True):
    """The reader has consumed `size` bytes, so the writer may send that many more."""

    stream: int
    size: int


class Close(LinkMessage, frozen=True):
    stream: int
    status: int = 200  # as in HTTP
    error: str = ""


Frame = Open | Data | Credit | Close
ToServer = Hello | Heartbeat | Fingerprint | StatusReport | Frame
ToAgent = Welcome | KnownServers | Refusal | Heartbeat | Assign | Frame

encode = msgspec.msgpack.Encoder().encode
to_server: msgspec.msgpack.Decoder[ToServer] = msgspec.msgpack.Decoder(ToServer)
to_agent: msgspec.msgpack.Decoder[ToAgent] = msgspec.msgpack.Decoder(ToAgent)

_Message = TypeVar("_Message", bound=LinkMessage)


def decode(decoder: msgspec.msgpack.Decoder[_Message], data: bytes) -> _Message:
    """Decode a message from the other side. Any invalid message raises `msgspec.DecodeError`."""
    try:
        message = decoder.decode(data)
        if isinstance(message, StatusReport):
            for report in message.allocations:
                decode_tasks(report.tasks)  # they are stored as they are, and read much later
    except (UnicodeDecodeError, RecursionError) as error:
        raise msgspec.DecodeError(str(error)) from None
    return message
