"""A job's specification, with every default applied and without any status."""

from msgspec import field
from msgspec.structs import replace

from trimtab_shared.model.base import Opaque, Spec
from trimtab_shared.model.network import Network
from trimtab_shared.model.placement import Affinity, Constraint, Spread
from trimtab_shared.model.policy import (
    DisconnectPolicy,
    MigratePolicy,
    ReschedulePolicy,
    RestartPolicy,
    ScalingPolicy,
    UpdatePolicy,
)
from trimtab_shared.model.service import Service
from trimtab_shared.model.task import Task


class EphemeralDisk(Spec, frozen=True, kw_only=True):
    size_mb: int = 300
    sticky: bool = False
    migrate: bool = False


class VolumeRequest(Spec, frozen=True, kw_only=True):
    name: str = ""
    type: str = "host"
    source: str = ""
    read_only: bool = False
    per_alloc: bool = False
    sticky: bool = False
    access_mode: str = ""
    attachment_mode: str = ""
    mount_options: Opaque | None = None

    def source_for(self, index: int) -> str:
        """The name of the host volume that the allocation with this index mounts."""
        return f"{self.source}[{index}]" if self.per_alloc else self.source


class Group(Spec, frozen=True, kw_only=True):
    """A task group, with the job's `update`, `reschedule` and `migrate` already merged into it."""

    name: str
    count: int = 1
    tasks: tuple[Task, ...] = ()
    meta: dict[str, str] = {}
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    spreads: tuple[Spread, ...] = ()
    networks: tuple[Network, ...] = ()
    services: tuple[Service, ...] = ()
    volumes: dict[str, VolumeRequest] = {}
    ephemeral_disk: EphemeralDisk = EphemeralDisk()
    restart: RestartPolicy = field(default=RestartPolicy(), name="RestartPolicy")
    reschedule: ReschedulePolicy | None = field(default=None, name="ReschedulePolicy")
    update: UpdatePolicy | None = None
    migrate: MigratePolicy | None = None
    disconnect: DisconnectPolicy | None = None
    scaling: ScalingPolicy | None = None
    shutdown_delay: int | None = None
    consul: Opaque | None = None

    def task(self, name: str) -> Task | None:
        for task in self.tasks:  # a generator would take several times as long, for each sample
            if task.name == name:
                return task
        return None


class Periodic(Spec, frozen=True, kw_only=True):
    enabled: bool = True
    spec: str = ""
    specs: tuple[str, ...] = ()
    spec_type: str = "cron"
    prohibit_overlap: bool = False
    time_zone: str = "UTC"


class Parameterized(Spec, frozen=True, kw_only=True):
    payload: str = "optional"  # or "required", "forbidden"
    meta_required: tuple[str, ...] = ()
    meta_optional: tuple[str, ...] = ()


class Job(Spec, frozen=True, kw_only=True):
    id: str
    name: str = ""
    namespace: str = "default"
    region: str = "global"
    type: str = "service"  # or "system", "batch", "sysbatch"
    priority: int = 50
    all_at_once: bool = False
    datacenters: tuple[str, ...] = ("*",)
    node_pool: str = "default"
    meta: dict[str, str] = {}
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    spreads: tuple[Spread, ...] = ()
    groups: tuple[Group, ...] = field(default=(), name="TaskGroups")
    update: UpdatePolicy | None = None
    periodic: Periodic | None = None
    parameterized: Parameterized | None = field(default=None, name="ParameterizedJob")
    # The server sets these four on the children that it launches.
    parent_id: str = ""
    dispatched: bool = False
    dispatch_idempotency_token: str = ""
    payload: bytes | None = None
    ui: Opaque | None = None
    multiregion: Opaque | None = None

    def group(self, name: str) -> Group | None:
        return next((group for group in self.groups if group.name == name), None)

    @property
    def is_system_or_sysbatch(self) -> bool:
        """Whether the job runs one allocation on each node, whatever its count."""
        return self.type in ("system", "sysbatch")

    @property
    def runs_to_completion(self) -> bool:
        return self.type in ("batch", "sysbatch")

    def without_counts(self) -> "Job":
        """The job with every count at 0, to compare versions apart from their scaling."""
        return replace(self, groups=tuple(replace(group, count=0) for group in self.groups))

    @property
    def is_parent(self) -> bool:
        """Whether it is a periodic or parameterized job, which runs only through its children."""
        return self.periodic is not None or (self.parameterized is not None and not self.dispatched)
