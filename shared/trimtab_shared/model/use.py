"""The replies of the routes on measured use. Their JSON names are public. Unknown use is null."""

import msgspec

from trimtab_shared.model.base import Spec


class GroupUseRow(Spec, frozen=True, kw_only=True):
    """An item of `GET /v1/use/jobs`. The four amounts are sums over the measured allocations."""

    namespace: str
    job_id: str
    group: str
    measured: int
    unknown: int  # allocations that should be running, and have no fresh sample
    cpu: float | None = None
    memory_mb: float | None = None
    reserved_cpu: float | None = None
    reserved_memory_mb: float | None = None


class NodeUseRow(Spec, frozen=True, kw_only=True):
    """An item of `GET /v1/use/nodes`."""

    id: str
    name: str
    datacenter: str
    hot: bool
    cpu: float | None
    memory_mb: float | None
    reserved_cpu: int
    reserved_memory_mb: int
    capacity_cpu: int
    capacity_memory_mb: int
    pressure: dict[str, float]  # by resource, the percentage of time in which some process waited


class Evidence(Spec, frozen=True, kw_only=True):
    """What one allocation of a task has used, over the days that are kept."""

    days: int  # with any sample
    measured_for: int
    cpu_mean: float
    cpu_p95: float  # of the busiest day
    cpu_peak: float
    throttled: float  # the share of time on the latest day in which a CPU limit held it back
    memory_mean_mb: float
    memory_peak_mb: float


class ResourceChange(Spec, frozen=True, kw_only=True):
    key: str  # in the task's `resources` block: "cpu", "memory" or "memory_max"
    current: int
    advised: int
    why: str


class Recommendation(Spec, frozen=True, kw_only=True):
    namespace: str
    job_id: str
    group: str
    task: str
    allocations: int
    cpu: int
    memory_mb: int
    advised_cpu: int | None  # null with too little history, and for a task that reserves `cores`
    advised_memory_mb: int | None
    evidence: Evidence | None
    oom_kills: int = msgspec.field(name="OOMKills")
    changes: tuple[ResourceChange, ...]  # those that are worth making
    note: str  # why there is no advice


class Recommendations(Spec, frozen=True, kw_only=True):
    """`GET /v1/use/recommendations[?job=ID]`. A saving is negative if more should be reserved."""

    tasks: tuple[Recommendation, ...]
    saved_cpu: int
    saved_memory_mb: int
