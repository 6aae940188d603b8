"""What the agent keeps about an allocation. It is stored: keep each field's encoded name."""

from functools import cached_property, lru_cache
from typing import Literal

import msgspec

from trimtab_shared.link.messages import Assignment, Stamp
from trimtab_shared.model.allocation import Reservation, RestartStatus, ServiceRead, TaskState
from trimtab_shared.model.job import Group, Job
from trimtab_shared.model.network import Network
from trimtab_shared.model.size import size_of


class AllocSpec(msgspec.Struct, frozen=True, dict=True):
    """What the server last asked for."""

    cluster: str
    assignment: Assignment
    job_version: int
    encoded_job: bytes

    @property
    def id(self) -> str:
        return self.assignment.id

    @cached_property
    def job(self) -> Job:
        return _decode_job(self.encoded_job)

    @cached_property
    def group(self) -> Group:
        group = self.job.group(self.assignment.group)
        if group is None:
            raise ValueError(f'job "{self.job.id}" has no group "{self.assignment.group}"')
        return group

    @property
    def network(self) -> Network:
        return self.group.networks[0] if self.group.networks else Network()

    @property
    def keeps_disk(self) -> bool:
        return self.group.ephemeral_disk.sticky or self.group.ephemeral_disk.migrate

    @property
    def disk_is_kept(self) -> bool:
        """Whether its files must outlive it: the server has not released its disk."""
        keep = self.assignment.keep_disk
        return self.keeps_disk if keep is None else keep

    @cached_property
    def reservation(self) -> Reservation:
        size = size_of(self.group)
        return Reservation(
            id=self.id,
            cluster=self.cluster,
            name=f"{self.job.id}.{self.group.name}[{self.assignment.index}]",
            cpu=size.cpu,
            memory_mb=size.memory,
            disk_mb=size.disk,
            ports=self.assignment.ports,
            namespace=self.job.namespace,
            cores=sum(task.resources.cores for task in self.group.tasks),
        )


@lru_cache(maxsize=16)  # the allocations of one job share one decoded job
def _decode_job(encoded: bytes) -> Job:
    return msgspec.msgpack.decode(encoded, type=Job)


class Endpoint(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a task with a network of its own is reached from its host."""

    address: str = ""
    advertise: bool = False  # whether `address_mode = "auto"` means this address
    port_map: dict[str, int] = {}


class HostProcess(msgspec.Struct, frozen=True):
    """Identifies one process uniquely, although PIDs are reused."""

    boot: str
    namespace: int  # the inode number of its PID namespace
    pid: int
    started: int


class RestartCount(msgspec.Struct, frozen=True, omit_defaults=True):
    since: int = 0  # the start of the restart policy's present interval
    count: int = 0


class TaskRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    state: TaskState = TaskState()
    # The number of the present or next run. The exit of every earlier run has been recorded.
    run: int = 0
    provisioned: bool = False  # its payload and artifacts are in place
    restarts: RestartCount = RestartCount()
    not_before: int = 0  # the end of a restart delay
    endpoint: Endpoint = Endpoint()
    process: HostProcess | None = None  # of its present run: see `Run.process`
    restart_wanted: str = ""  # why its present run is out of date
    reads: tuple[ServiceRead, ...] = ()
    starting_in_boot: str = ""  # for batch work, the host's boot ID while a start is under way


class Verdict(msgspec.Struct, frozen=True):
    """Whether the allocation became healthy under the health rule of that epoch."""

    epoch: int
    healthy: bool


class AllocRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    spec: AllocSpec
    tasks: dict[str, TaskRecord] = {}
    prepared: bool = False  # its directory exists, with any disk that it inherits
    stopping: bool = msgspec.field(default=False, name="leaving")  # a stop is never taken back
    failure: str = ""  # why it failed, if no task's failure is the cause
    verdict: Verdict | None = None
    # The IDs of its passing checks, so that its services stay registered over an agent restart.
    passing: tuple[str, ...] = ()
    sandbox_address: str = ""
    outcome: Literal["complete", "failed"] | None = None
    ended_at: int = 0
    collected: bool = False  # its files are deleted
    wrote_data: bool = False  # see `AllocReport`
    stamp: Stamp | None = None  # a point in the cluster's history at which it was assigned
    history_lost: bool = False  # it may have run before this record was made
    over_disk_size: bool = False
    restart: RestartStatus = RestartStatus()

    @property
    def may_hold_data(self) -> bool:
        return self.prepared or self.history_lost


class UnreadableAlloc(msgspec.Struct, frozen=True):
    """An allocation whose record exists, and cannot be read."""

    alloc: str
