"""What the scheduler needs to know about one group of one job version, worked out once."""

from collections.abc import Hashable
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec

from trimtab_shared.model.credentials import CREDENTIALS_ATTRIBUTE, VAULT_ATTRIBUTE
from trimtab_shared.model.drivers import bridge_owners, describe_driver
from trimtab_shared.model.drivers.permissions import Permission
from trimtab_shared.model.job import Group, Job
from trimtab_shared.model.network import Network, Port
from trimtab_shared.model.placement import Constraint
from trimtab_shared.model.policy import MigratePolicy, UpdatePolicy
from trimtab_shared.model.size import size_of
from trimtab_shared.model.storage import written_mounts, written_volumes
from trimtab_shared.model.task import Task

MOVE_KEY = "trimtab_move"
Mobility = Literal["start_first", "stop_first", "never"]


class PortRequest(NamedTuple):
    port: Port
    task: str


class Profile:
    def __init__(self, job: int, version: int, spec: Job, group: Group) -> None:
        self.job = job
        self.version = version
        self.spec = spec
        self.group = group
        self.size = size_of(group)
        self.written_volumes = written_volumes(group)
        self.written_mounts = written_mounts(group)
        networks: list[tuple[str, Network]] = [("", network) for network in group.networks]
        networks += [(task.name, n) for task in group.tasks for n in task.resources.networks]
        self.static_ports = [PortRequest(p, task) for task, n in networks for p in n.static_ports]
        self.dynamic_ports = [PortRequest(p, task) for task, n in networks for p in n.dynamic_ports]
        self.migrate = group.migrate or MigratePolicy()
        self.constraints: tuple[Constraint, ...] = (
            *spec.constraints,
            *group.constraints,
            *(constraint for task in group.tasks for constraint in task.constraints),
            *_credential_constraints(group),
        )
        self.distinct_constraints = tuple(
            each
            for each in self.constraints
            if each.operand.startswith("distinct_") and each.right != "false"
        )

    @cached_property
    def requirements(self) -> Hashable:
        """Groups with equal requirements suit the same nodes, whatever else runs there."""
        return (
            self.spec.node_pool,
            self.spec.datacenters,
            self.constraints,
            tuple((v.source, v.read_only, v.per_alloc) for v in self.group.volumes.values()),
            self.spec.namespace if self.group.volumes else "",  # a dynamic volume belongs to one
            tuple(request.port for request in self.static_ports),
            tuple({request.port.host_network: None for request in self.dynamic_ports}),
            tuple({task.driver: None for task in self.group.tasks}),
            self.bridge_drivers,
            self.permissions,
            self.spec.is_system_or_sysbatch,
            self.kill_timeout,
        )

    @property
    def bridge_drivers(self) -> tuple[str, ...]:
        """The drivers that none of its tasks has, and that its bridge network needs."""
        group = self.group
        if not group.networks or group.networks[0].mode != "bridge":
            return ()
        own = [task.driver for task in group.tasks]
        return tuple(name for name in bridge_owners(own) if name not in own)

    @cached_property
    def permissions(self) -> tuple[tuple[str, Permission], ...]:
        """What a node's allow-lists must grant, each with its driver."""
        needed = (
            (task.driver, permission)
            for task in self.group.tasks
            for permission in describe_driver(task.driver).permissions(task.config)
        )
        return tuple(dict.fromkeys(needed))

    @cached_property
    def demand(self) -> Hashable:
        """A key that is equal for groups that fit, evict and make room in the same way."""
        return self.size, self.spec.type, self.spec.priority, self.requirements

    @property
    def kill_timeout(self) -> int:
        return max((task.kill_timeout for task in self.group.tasks), default=0)

    @property
    def label(self) -> str:
        return f"{self.spec.id}.{self.group.name}"

    @property
    def update(self) -> UpdatePolicy | None:
        """The policy of its deployments, if it has any."""
        policy = self.group.update
        deploys = policy and policy.max_parallel > 0 and not self.spec.runs_to_completion
        return policy if deploys else None

    @property
    def keeps_disk(self) -> bool:
        return self.group.ephemeral_disk.sticky or self.group.ephemeral_disk.migrate

    @cached_property
    def stateful(self) -> bool:
        return bool(self.data) and self._move_setting not in ("start_first", "stop_first")

    @cached_property
    def data(self) -> str:
        """What ties the group to its host, in words; empty if nothing does."""
        if self.keeps_disk:
            return f"has a {'migrating' if self.group.ephemeral_disk.migrate else 'sticky'} disk"
        if self.written_volumes:
            volume = self.written_volumes[0]
            return f"{'has sticky' if volume.sticky else 'writes to'} host volume {volume.source}"
        return f"writes to {self.written_mounts[0]}" if self.written_mounts else ""

    @cached_property
    def makes_claims(self) -> bool:
        return self.stateful and not self.spec.is_system_or_sysbatch

    @property
    def has_per_alloc_volume(self) -> bool:
        return any(volume.per_alloc for volume in self.group.volumes.values())

    @property
    def replaces_disconnected(self) -> bool:
        """Whether the group's `disconnect` block asks for a replacement while a node is down."""
        return self.group.disconnect is not None and self.group.disconnect.replace

    @cached_property
    def mobility(self) -> Mobility:
        if self.spec.is_system_or_sysbatch or self.stateful or self._move_setting == "never":
            return "never"
        if self.has_per_alloc_volume:
            return "never"
        if self._move_setting == "start_first":
            # A disk can only be carried over once nothing writes to it.
            return "stop_first" if self.group.ephemeral_disk.migrate else "start_first"
        if self._move_setting == "stop_first":
            return "stop_first"
        if self.spec.runs_to_completion:
            return "never"
        text = msgspec.json.encode((self.group, self.spec.meta))
        uses_its_index = b"NOMAD_ALLOC_INDEX" in text or b"NOMAD_ALLOC_NAME" in text
        must_not_overlap = self.group.disconnect is not None and not self.group.disconnect.replace
        stops_first = uses_its_index or must_not_overlap or self._is_lone_worker
        return "stop_first" if stops_first else "start_first"

    @property
    def _is_lone_worker(self) -> bool:
        """A group of one with no service and no canary: nothing shows that two may run at once."""
        group = self.group
        has_service = group.services or any(task.services for task in group.tasks)
        return group.count == 1 and not has_service and not (group.update and group.update.canary)

    @property
    def only_its_storage_ties_it(self) -> bool:
        """Whether it could move stop-first, if other nodes saw its storage."""
        fixed = self._move_setting == "never" or self.has_per_alloc_volume
        return self.makes_claims and not (fixed or self.spec.runs_to_completion)

    @property
    def why_immobile(self) -> str:
        if self.stateful:
            return f"it is stateful: it {self.data}"
        if self.has_per_alloc_volume:
            return "each of its allocations has its own host volume"
        return f'{MOVE_KEY} is "never"' if self._move_setting == "never" else "it is batch work"

    def runs_same_tasks(self, other: "Profile") -> bool:
        """Whether an allocation can be updated from one to the other in place, with no restart."""
        return self is other or self._fields_needing_restart == other._fields_needing_restart

    @property
    def _move_setting(self) -> str | None:
        return self.group.meta.get(MOVE_KEY, self.spec.meta.get(MOVE_KEY))

    @cached_property
    def _fields_needing_restart(self) -> tuple[object, ...]:
        group = self.group
        meta = {k: v for k, v in (self.spec.meta | group.meta).items() if k != MOVE_KEY}
        tasks = {task.name: _without_live_fields(task) for task in group.tasks}
        return meta, tasks, group.networks, group.volumes, group.ephemeral_disk, self.spec.payload


def _credential_constraints(group: Group) -> tuple[Constraint, ...]:
    """Keeps tasks from an agent that would start them without their tokens: an older one too."""
    if not any(task.needs_credentials for task in group.tasks):
        return ()
    name = VAULT_ATTRIBUTE if any(task.vault for task in group.tasks) else CREDENTIALS_ATTRIBUTE
    return (Constraint(left=f"${{attr.{name}}}", operand="is_set"),)


def _without_live_fields(task: Task) -> Task:
    """The task without what an agent can change while it runs."""
    blank = Task(name=task.name)
    live = ("constraints", "affinities", "services", "restart", "scaling_policies", "leader")
    stopping = ("kill_signal", "kill_timeout", "shutdown_delay")
    unused = ("actions", "consul")
    return msgspec.structs.replace(task, **{f: getattr(blank, f) for f in live + stopping + unused})
