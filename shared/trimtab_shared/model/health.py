"""The replies that say how well jobs are, and what is wrong. Their JSON names are public."""

from typing import Literal

from trimtab_shared.model.base import Spec

# Worst first.
HEALTH_STATUSES = ("down", "degraded", "waiting", "deploying", "healthy", "complete", "stopped")
HealthStatus = Literal["down", "degraded", "waiting", "deploying", "healthy", "complete", "stopped"]
ProblemKind = Literal[
    "check",
    "crash",
    "oom",
    "start",  # an image, an artifact, a template or a secret keeps a task from starting
    "claim",
    "placement",
    "deployment",
    "drain",
    "interrupted",
    "run",
    "node",
    "server",
]
RunOutcome = Literal["complete", "failed", "stopped", "running", "waiting"]


class Problem(Spec, frozen=True, kw_only=True):
    """One thing that is wrong. Where several allocations have it, one stands as the example."""

    kind: ProblemKind
    cause: str  # one line
    status: HealthStatus = "down"  # of the group or node that it is about
    namespace: str = ""
    job_id: str = ""
    group: str = ""
    healthy: int = 0  # the group's counts
    wanted: int = 0
    count: int = 1  # how many allocations, runs or nodes were found to have it
    since: int = 0  # when it last happened or began; 0 if that is not known
    alloc_id: str = ""
    task: str = ""
    node_id: str = ""
    node_name: str = ""
    output: str = ""  # of a failing check
    # Only `why` fills in these two.
    stderr: tuple[str, ...] = ()  # the task's last lines, for a caller who may read logs
    use: str = ""  # the measured use that led to an OOM kill


class GroupHealth(Spec, frozen=True, kw_only=True):
    name: str
    status: HealthStatus
    cause: str = ""
    healthy: int = 0  # indexes, or nodes of a system job, whose tasks run and whose checks pass
    complete: int = 0  # batch work that has succeeded
    wanted: int = 0


class JobRun(Spec, frozen=True, kw_only=True):
    """A run of a periodic or parameterized job. It is stored too: add fields with defaults."""

    id: str
    outcome: RunOutcome
    launched: int
    ended: int = 0
    cause: str = ""


class JobHealth(Spec, frozen=True, kw_only=True):
    """`GET /v1/job/:id/health`, and an item of `GET /v1/jobs/health`."""

    namespace: str
    job_id: str
    parent_id: str = ""
    status: HealthStatus
    cause: str = ""
    healthy: int = 0
    complete: int = 0
    wanted: int = 0
    groups: tuple[GroupHealth, ...] = ()
    problems: tuple[Problem, ...] = ()  # worst first
    runs: tuple[JobRun, ...] = ()  # the latest of a periodic or parameterized job, newest first


class ClusterProblems(Spec, frozen=True, kw_only=True):
    """`GET /v1/why`: all that is wrong, as far as the caller may see it."""

    problems: tuple[Problem, ...]  # worst first, up to `limit`
    total: int
    jobs: dict[str, int]  # how many have each status, without runs
    limited: bool = False  # the caller may not read every job and node, so more may be wrong


class UnlistedInstance(Spec, frozen=True, kw_only=True):
    """An allocation that should offer a service, and is not in the catalogue."""

    job_id: str
    alloc_id: str
    node_id: str
    status: Literal["failing", "starting"]
    cause: str = ""


class ServiceHealth(Spec, frozen=True, kw_only=True):
    """An item of `GET /v1/services/health`."""

    namespace: str
    service_name: str
    healthy: int  # allocations in the catalogue
    unlisted: tuple[UnlistedInstance, ...] = ()
