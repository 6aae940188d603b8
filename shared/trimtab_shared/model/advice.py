"""The replies of the routes that trimtab adds to Nomad's. Their JSON names are public.

Nomad's own replies gain these fields:

- a job and its list item: `Unplaced`, an object of group name to `Unplaced`. While it is not
  empty the job's `Status` is "pending" and its `StatusDescription` says why;
- a plan: `Why` (a `Why`, when something would stay unplaced) and `Moves` (`MoveInfo`s);
- an allocation and its list item: `MoveReason`, set when a move made it;
- a node: `Orphans` (`Orphan`s); `DrainBlockers`, sentences on what its drain is waiting for;
  `HasOrphanDisks`; and `HoldsData`, whether removing its host would lose data;
- the scheduler configuration: `Sources`, of key to "default", "file" or "api". Keys are spelt as in
  the file: `scheduler_algorithm`, `preemption_config.batch_scheduler_enabled`.
"""

from trimtab_shared.model.base import Spec
from trimtab_shared.model.health import JobHealth


class Unplaced(Spec, frozen=True, kw_only=True):
    count: int
    reason: str  # one word, fit for a metric's label: "memory", "constraint", "no_nodes", ...
    summary: str  # the short form of `why`, in one line


class Orphan(Spec, frozen=True, kw_only=True):
    """An allocation that runs on a node, but that the server does not know, as after a restore.

    `DELETE /v1/node/:id/orphans` stops all of a node's orphans.
    """

    id: str
    name: str
    cpu: int
    memory_mb: int


class OrphanDisk(Spec, frozen=True, kw_only=True):
    """The sticky disk of an orphan that has ended: an item of `GET /v1/node/:id/orphans/disks`."""

    id: str  # of its allocation
    name: str  # empty if the agent has lost that allocation's record
    path: str


class NodeVerdict(Spec, frozen=True, kw_only=True):
    """Nodes that are ruled out for the same reason."""

    nodes: tuple[str, ...]  # names
    reason: str  # as in `Unplaced`; "fits" where nothing rules them out
    detail: str  # "memory: needs 3000 MB, 1240 free"


class GroupWhy(Spec, frozen=True, kw_only=True):
    group: str
    wanted: int
    placed: int
    unplaced: int
    # Empty when everything is placed. It is also set for a system job that no node suits, although
    # all its counts are 0.
    reason: str
    summary: str
    updates: int = 0  # how many of `unplaced` belong to an update of placed allocations
    nodes: tuple[NodeVerdict, ...] = ()
    remedies: tuple[str, ...] = ()  # each was checked by running the scheduler on it
    notes: tuple[str, ...] = ()  # stuck drains, broken constraints, delayed rescheduling
    use: tuple[str, ...] = ()  # for each measured task, what it uses of what it reserves


class Why(Spec, frozen=True, kw_only=True):
    """`GET /v1/job/:id/why[?node=NAME]`."""

    job_id: str
    namespace: str
    groups: tuple[GroupWhy, ...]
    health: JobHealth | None = None  # None in a plan


class MoveInfo(Spec, frozen=True, kw_only=True):
    namespace: str
    job_id: str
    name: str  # "web.api[2]"
    alloc_id: str
    source: str  # node names
    destination: str
    reason: str  # "drain", "constraint", "hot", "spread", "load" or "room"
    detail: str
    status: str = "planned"  # or "moving", "done", "failed", "cancelled"
    restarts: tuple[str, ...] = ()  # the dependents that it restarts: "web.api (6)"


class Stay(Spec, frozen=True, kw_only=True):
    """Allocations of one group that rebalancing may not move, and why."""

    namespace: str
    job_id: str
    group: str
    count: int
    why: str


class NodeLoad(Spec, frozen=True, kw_only=True):
    """A node before and after the planned moves. CPU and memory are reserved shares, 0 to 1."""

    id: str
    name: str
    datacenter: str
    cpu_before: float
    cpu_after: float
    memory_before: float
    memory_after: float
    allocations_before: int
    allocations_after: int
    hot: bool = False
    # The shares that are in use, as moving averages, or null if the node's use is unknown.
    used_cpu_before: float | None = None
    used_cpu_after: float | None = None
    used_memory_before: float | None = None
    used_memory_after: float | None = None


class RebalancePlan(Spec, frozen=True, kw_only=True):
    """`POST /v1/operator/rebalance`, with `DryRun` and `JobID` in the body or `dry_run` and `job`
    in the query. Without `DryRun` it also starts the pass."""

    moves: tuple[MoveInfo, ...]
    stays: tuple[Stay, ...]
    nodes: tuple[NodeLoad, ...]


class RebalanceProgress(Spec, frozen=True, kw_only=True):
    """`GET /v1/operator/rebalance`: the pass that is running, or else the last one."""

    enabled: bool
    running: bool
    paused: str  # why no move starts now; empty when the pass is not paused
    started: int
    finished: int
    moves: tuple[MoveInfo, ...]
