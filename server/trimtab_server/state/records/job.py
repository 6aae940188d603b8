"""A job, with its versions, evaluations and deployments."""

from functools import cached_property
from typing import Literal

import msgspec
from msgspec.structs import replace

from trimtab_server.state.profile import Profile
from trimtab_server.state.record import Record
from trimtab_shared.model.health import JobRun
from trimtab_shared.model.job import Job


class PlacementFailure(msgspec.Struct, frozen=True, kw_only=True):
    """Why some allocations of a group could not be placed."""

    count: int
    reason: str  # one word: the commonest cause among the nodes that came closest to fitting
    summary: str
    available: dict[str, int] = {}  # open nodes, by datacenter
    filtered: dict[str, int] = {}  # nodes that do not qualify, by the filter that rules them out
    exhausted: dict[str, int] = {}  # nodes that lack free capacity, by resource
    updates: int = 0  # of `count`, those that would replace an older version, or be its canaries


class ScalingEvent(msgspec.Struct, frozen=True, kw_only=True):
    time: int
    previous: int
    count: int | None = None
    message: str = ""
    error: bool = False
    meta: dict[str, object] = {}
    eval_id: str = ""


class CountChange(msgspec.Struct, frozen=True):
    """When a group was last scaled, by anyone. A policy's cooldown counts from it."""

    time: int
    grew: bool


class OrphanRun(msgspec.Struct, frozen=True):
    """A run of batch work that an agent knows, and that a restored state lacks."""

    node: str  # its name
    succeeded: bool


class JobRecord(Record, frozen=True, kw_only=True):
    KIND = 6

    namespace: str
    id: str
    version: int  # the key of the current one
    parent: int = 0
    status: Literal["pending", "running", "dead"] = "pending"
    status_since: int = 0
    unplaced: dict[str, PlacementFailure] = {}  # by group
    # By group: why it cannot leave a draining node.
    drain_blockers: dict[str, str] = msgspec.field(default_factory=dict, name="stuck")
    # Hidden from users, and kept only until its tasks have exited. Registering the ID again gives
    # it a new `create_index`; versions older than that belong to the purged job.
    purged: bool = False
    last_launch: int = 0  # of a periodic job
    first_version: int = 0  # the key of the version that last started it after a stop
    scaling_events: dict[str, tuple[ScalingEvent, ...]] = {}
    count_changes: dict[str, CountChange] = {}  # by group
    past_runs: tuple[JobRun, ...] = ()  # of a parent: the latest runs that have been collected
    # For batch work in a restored state: see `reconcile/restored.py`.
    restored_key: int = 0  # records with a lower key are older than the restore
    orphan_runs: dict[str, dict[int, OrphanRun]] = {}  # by group and slot
    withheld: dict[str, tuple[int, ...]] = {}  # by group, the slots that wait for an operator

    @property
    def identity(self) -> tuple[str, str]:
        return self.namespace, self.id

    @property
    def owner(self) -> int:
        return self.parent


class Submission(msgspec.Struct, frozen=True, kw_only=True):
    """The file that a version came from."""

    source: str = ""
    format: str = ""
    variable_flags: dict[str, str] = {}
    variables: str = ""


class VersionTag(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    description: str = ""
    time: int


class JobVersion(Record, frozen=True, kw_only=True, dict=True):
    KIND = 7

    job: int
    number: int
    spec: Job
    submit_time: int
    stopped: bool = False
    stable: bool = False
    submission: Submission | None = None
    tag: VersionTag | None = None  # keeps it, and its job, from garbage collection

    @property
    def owner(self) -> int:
        return self.job

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        return {g.name: Profile(self.job, self.key, self.spec, g) for g in self.spec.groups}

    @cached_property
    def encoded(self) -> msgspec.Raw:
        """The job as it is sent to agents.

        Claimed sticky disks are marked `migrate`, because a drain carries them too and an agent
        fetches only a disk that migrates.
        """
        groups = tuple(
            replace(group, ephemeral_disk=replace(group.ephemeral_disk, migrate=True))
            if group.ephemeral_disk.sticky and self.profiles[group.name].makes_claims
            else group
            for group in self.spec.groups
        )
        return msgspec.Raw(msgspec.msgpack.encode(replace(self.spec, groups=groups)))


class Evaluation(Record, frozen=True, kw_only=True):
    """The outcome of scheduling a job. The scheduler needs none, but Nomad's clients poll them."""

    KIND = 8

    id: str
    job: int
    trigger: str  # Nomad's `TriggeredBy`
    create_time: int
    modify_time: int
    status: Literal["pending", "complete", "blocked"] = "pending"
    job_modify_index: int = 0
    node_id: str = ""
    deployment_id: str = ""
    previous: str = ""
    blocked: str = ""  # the ID of the evaluation that stands for what this one left unplaced
    unplaced: dict[str, PlacementFailure] = {}

    @property
    def identity(self) -> str:
        return self.id

    @property
    def owner(self) -> int:
        return self.job


class Rollout(msgspec.Struct, frozen=True, kw_only=True):
    """One group's part in a deployment."""

    auto_revert: bool
    auto_promote: bool
    progress_deadline: int
    progress_due: int = 0
    total: int = 0
    canaries: int = 0
    canary_ids: tuple[str, ...] = ()
    promoted: bool = False
    placed: int = 0
    healthy: int = 0
    unhealthy: int = 0
    most_healthy: int = 0  # since the progress deadline first started
    caught_up: bool = False  # it has all the healthy allocations that it needs for now
    previous_version: int = 0  # the key of the version that serves until promotion, or on failure

    @property
    def awaits_promotion(self) -> bool:
        return self.canaries > 0 and not self.promoted


class Deployment(Record, frozen=True, kw_only=True):
    KIND = 9

    id: str
    job: int
    version: int
    version_number: int
    create_time: int
    modify_time: int
    status: Literal["running", "paused", "successful", "failed", "cancelled"] = "running"
    description: str = ""
    groups: dict[str, Rollout] = {}
    is_revert: bool = False  # `auto_revert` started it, so it has no canaries

    @property
    def identity(self) -> str:
        return self.id

    @property
    def owner(self) -> int:
        return self.job

    @property
    def active(self) -> bool:
        return self.status in ("running", "paused")
