"""What either side of the link may ask of the other, each on a stream of its own.

Unless its description says otherwise, a request is answered with at most one value.
"""

from typing import Literal

import msgspec

from trimtab_shared.model.allocation import ServiceInstance
from trimtab_shared.model.credentials import WorkloadIdentity
from trimtab_shared.model.volumes import DynamicVolume


class LinkRequest(msgspec.Struct, frozen=True, tag=True):
    """The base of every request. Its tag is sent on the link, so must never change."""


# The server asks an agent.


class ReadLogs(LinkRequest, frozen=True):
    """Answered with `FileChunk`s."""

    alloc: str
    task: str
    kind: Literal["stdout", "stderr"] = "stdout"
    follow: bool = False
    from_end: bool = False
    offset: int = 0


class ReadFile(LinkRequest, frozen=True):
    """Answered with `FileChunk`s."""

    alloc: str
    path: str
    follow: bool = False
    from_end: bool = False
    offset: int = 0
    limit: int = -1


class FileChunk(msgspec.Struct, frozen=True):
    """A piece of a file. The first is sent at once, even if empty, to accept the request."""

    file: str
    offset: int  # the position after the data
    data: bytes


class ListFiles(LinkRequest, frozen=True):
    """Answered with a list of `FileInfo`."""

    alloc: str
    path: str


class StatFile(LinkRequest, frozen=True):
    """Answered with a `FileInfo`."""

    alloc: str
    path: str


class FileInfo(msgspec.Struct, frozen=True):
    name: str
    is_dir: bool
    size: int
    mode: str  # "-rw-r--r--"
    modified: int
    content_type: str = ""


class Exec(LinkRequest, frozen=True):
    """The requester sends `ExecInput`s, and gets `ExecOutput`s: an empty one once the command has
    started, and last of all one with the exit code."""

    alloc: str
    task: str
    command: tuple[str, ...]
    tty: bool = False


class ExecInput(msgspec.Struct, frozen=True):
    data: bytes = b""
    close: bool = False
    size: tuple[int, int] | None = None  # rows, columns


class ExecOutput(msgspec.Struct, frozen=True):
    stdout: bytes = b""
    stderr: bytes = b""
    exit_code: int | None = None


class RestartTasks(LinkRequest, frozen=True, tag="Restart"):
    """Answered once the tasks have stopped, and have started again or failed to."""

    alloc: str
    task: str = ""  # empty for every running task
    all_tasks: bool = False  # those that have finished too


class SignalTasks(LinkRequest, frozen=True, tag="Signal"):
    alloc: str
    signal: str
    task: str = ""


class ReadChecks(LinkRequest, frozen=True):
    """Answered with a list of `CheckResult`."""

    alloc: str


class CheckResult(msgspec.Struct, frozen=True):
    id: str
    check: str
    service: str
    task: str
    status: Literal["pending", "success", "failure"]
    output: str = ""
    status_code: int = 0
    time: int = 0


class ReadAllocUsage(LinkRequest, frozen=True):
    """Answered with a dict of task name to `samples.TaskUsage`."""

    alloc: str


class ReadHostUsage(LinkRequest, frozen=True):
    """Answered with a `samples.HostUsage`."""


class ReadMetrics(LinkRequest, frozen=True):
    """Answered with a list of `Metric`."""


class StopOrphans(LinkRequest, frozen=True):
    """Stop the allocations that another cluster assigned to this node."""


class ListOrphanDisks(LinkRequest, frozen=True):
    """Answered with a list of `OrphanDisk`."""


class DeleteOrphanDisk(LinkRequest, frozen=True):
    alloc: str


class CollectGarbage(LinkRequest, frozen=True):
    """Delete the directories of allocations that have ended, and images that nothing uses."""


class PutVolume(LinkRequest, frozen=True):
    """Create, register or update a dynamic host volume."""

    volume: DynamicVolume


class DeleteVolume(LinkRequest, frozen=True):
    id: str


class ExportDisk(LinkRequest, frozen=True):
    """Answered with the bytes of a tar archive of an ended allocation's data, in pieces."""

    alloc: str


# An agent asks the server, always for one of its own allocations or for its own node.


class ImportDisk(LinkRequest, frozen=True):
    """Answered as `ExportDisk` is, for the allocation that this one inherits from.

    The allocation may start without the disk only if the request fails with status 410, which means
    that the disk is unavailable and has no claim.
    """

    alloc: str


class WatchInput(LinkRequest, frozen=True):
    """A template's input. Answered with an `Input` now, and another at each change."""

    alloc: str
    kind: Literal["service", "services", "variable", "variables", "nodes"]
    name: str = ""  # a service's name, a variable's path, or a prefix of paths
    task: str = ""  # whose template it is: some variables are for one task alone


class CatalogueEntry(msgspec.Struct, frozen=True):
    id: str
    namespace: str
    job: str
    alloc: str
    node_id: str
    node_name: str
    datacenter: str
    service: ServiceInstance


class VariableValue(msgspec.Struct, frozen=True):
    namespace: str
    path: str
    create_time: int
    modify_time: int
    items: dict[str, str] = {}  # empty in a listing


class NodeEntry(msgspec.Struct, frozen=True):
    id: str
    name: str
    address: str
    datacenter: str


class Input(msgspec.Struct, frozen=True):
    services: tuple[CatalogueEntry, ...] = ()
    variables: tuple[VariableValue, ...] = ()
    # What templates that restart their task read in place of `services`, if it differs. Fields
    # that are unset are not encoded, so they do not change the digest of a stored render.
    steady_services: tuple[CatalogueEntry, ...] | msgspec.UnsetType = msgspec.UNSET
    # Identifies the service's latest move in which the old allocation waits for its dependents.
    handover: int | msgspec.UnsetType = msgspec.UNSET
    nodes: tuple[NodeEntry, ...] | msgspec.UnsetType = msgspec.UNSET


class SignIdentity(LinkRequest, frozen=True):
    """Answered with a `SignedIdentity`, if the task has an identity of that name."""

    alloc: str
    task: str
    name: str


class SignedIdentity(msgspec.Struct, frozen=True):
    token: str
    key_id: str
    identity: WorkloadIdentity  # the task's own block, or the server's default for it


class AwaitKeyRemoval(LinkRequest, frozen=True):
    """Answered once the root key is not in the keyring, so that its tokens are worthless."""

    key_id: str


class WatchCatalogue(LinkRequest, frozen=True):
    """Answered with `CatalogueUpdate`s: first of every service, and then of each change."""


class DrainSelf(LinkRequest, frozen=True):
    """Answered once the drain is over. Asking again joins the drain, and may only shorten it."""

    deadline: int  # from now; 0 for none, negative to force
    ignore_system: bool = False
    reason: str = ""
    # Take work again when the agent next starts, as after a reboot.
    until_restart: bool = False
    # The cloud has given a termination notice. The node stays ineligible until `Reopen`, and is
    # expected to miss its heartbeats.
    on_notice: bool = False
    terminates: bool = False  # the notice says that the host will never return with its disks


class Leave(LinkRequest, frozen=True):
    """The agent is about to exit. The server forgets the node until it returns, with no failure."""


class Reopen(LinkRequest, frozen=True):
    """The termination notice is gone: if it made the node ineligible, make it eligible again."""


class MayScrape(LinkRequest, frozen=True):
    """Whether a token may read the agent's metrics. Answered with a `ScrapeVerdict`."""

    secret: str
    namespaces: tuple[str, ...] = ()  # those of the agent's allocations


class ScrapeVerdict(msgspec.Struct, frozen=True):
    allowed: bool
    acl_enabled: bool
    hidden: tuple[str, ...] = ()  # the request's namespaces whose jobs the token may not name


Request = (
    ReadLogs
    | ReadFile
    | ListFiles
    | StatFile
    | Exec
    | RestartTasks
    | SignalTasks
    | ReadChecks
    | ReadAllocUsage
    | ReadHostUsage
    | StopOrphans
    | ListOrphanDisks
    | DeleteOrphanDisk
    | CollectGarbage
    | PutVolume
    | DeleteVolume
    | ExportDisk
    | ImportDisk
    | WatchInput
    | WatchCatalogue
    | SignIdentity
    | AwaitKeyRemoval
    | DrainSelf
    | Leave
    | Reopen
    | ReadMetrics
    | MayScrape
)
