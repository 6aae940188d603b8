"""Health, and all that is wrong."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from trimtab_server.api import watch
from trimtab_server.api.access import AGENT_READ, ANY_TOKEN, NODE_READ, in_namespace
from trimtab_server.api.call import Call, denied
from trimtab_server.api.lists import encoded
from trimtab_server.api.lookups import find_job, watch_job
from trimtab_server.api.routes import Routes
from trimtab_server.api.turns import Smallest
from trimtab_server.scheduler.health.diagnosis import diagnose, is_healthy
from trimtab_server.scheduler.health.jobs import severity
from trimtab_server.scheduler.health.nodes import node_problems
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import Deployment, JobRecord
from trimtab_server.state.records.node import Node
from trimtab_shared.link.requests import FileChunk, ReadLogs
from trimtab_shared.link.streams import StreamError
from trimtab_shared.model.allocation import decode_tasks
from trimtab_shared.model.base import MINUTE
from trimtab_shared.model.health import (
    HEALTH_STATUSES,
    ClusterProblems,
    JobHealth,
    Problem,
    ServiceHealth,
    UnlistedInstance,
)

routes = Routes()

PROBLEMS_SHOWN = 50
STDERR_LINES = 5
STDERR_BYTES = 2048
STDERR_SECONDS = 2
MOST_LOGS_READ = 50
PEAKS_SHOWN = 6

READ_JOB = in_namespace("read-job")
READ_LOGS = in_namespace("read-logs", "read-fs")
_EVERYTHING = [watch.every(kind) for kind in (JobRecord, Allocation, Deployment, Node)]


@routes.get("/v1/jobs/health", in_namespace("list-jobs", "read-job"))
async def list_health(call: Call) -> object:
    """The health of every job, without its groups and problems. Causes need `read-job`."""
    await call.watch(*_EVERYTHING)
    prefix, statuses, found = call.text("prefix"), _statuses(call), []
    namespaces = call.state.namespaces.values()
    readable = {each.name for each in namespaces if call.may(READ_JOB, each.name)}
    async for job in call.each(call.state.jobs.values()):
        if not job.purged and job.id.startswith(prefix) and call.sees(job.namespace):
            health = health_of(call, job)
            if health.status in statuses:
                health = replace(health, groups=(), problems=())
                if job.namespace not in readable:
                    runs = tuple(replace(run, cause="") for run in health.runs)
                    health = replace(health, cause="", runs=runs)
                found.append(encoded(health))
    return found


@routes.get("/v1/job/{id:.+}/health", READ_JOB)
async def job_health(call: Call) -> object:
    await watch_job(call, Allocation, Deployment)
    return health_of(call, find_job(call))


@routes.get("/v1/why", ANY_TOKEN)
async def cluster_problems(call: Call) -> object:
    """All that is wrong with the jobs and nodes that the caller may read, worst first."""
    if not (call.may(NODE_READ) or call.may(READ_JOB)):
        raise denied(f"this needs {READ_JOB}, or {NODE_READ}")
    await call.watch(*_EVERYTHING)
    state, asked = call.state, call.text("namespace", "*") or "*"
    names = {each.name for each in state.namespaces.values() if asked in (each.name, "*")}
    readable = {name for name in names if call.may(READ_JOB, name)}

    def worst_first(problem: Problem) -> tuple[object, ...]:
        job = state.job(problem.namespace, problem.job_id)
        # A node or the server comes before the jobs whose trouble it may explain.
        priority = state.current(job).spec.priority if job else 1 << 32
        return severity(problem.status), -priority, problem.namespace, problem.job_id

    worst = Smallest(call.integer("limit", least=1) or PROBLEMS_SHOWN, worst_first)
    statuses = Counter[str]()
    of_runs: dict[tuple[int, str, str], Problem] = {}  # alike runs of one parent are one problem
    async for job in call.each(state.jobs.values()):
        if job.purged or job.namespace not in readable:
            continue
        if not state.current(job).spec.parent_id:
            health = health_of(call, job)
            statuses[health.status] += 1
            for problem in health.problems:
                worst.add(problem)
        elif job.status != "dead":  # its parent's health says how a run has ended
            for problem in health_of(call, job).problems:
                key = job.parent or job.key, problem.group, problem.kind
                first = of_runs.get(key)
                count = problem.count + (first.count if first else 0)
                of_runs[key] = replace(first or problem, count=count)
    async for problem in call.each(of_runs.values()):
        worst.add(problem)
    async for node in call.each(state.nodes.values() if call.may(NODE_READ) else ()):
        for problem in node_problems(node):
            worst.add(problem)
    for problem in _server_problems(call):
        worst.add(problem)
    problems = await with_evidence(call, worst.result())
    jobs = {status: statuses[status] for status in HEALTH_STATUSES if statuses[status]}
    limited = readable != names or not call.may(NODE_READ)
    return ClusterProblems(problems=problems, total=worst.added, jobs=jobs, limited=limited)


@routes.get("/v1/services/health", READ_JOB)
async def list_service_health(call: Call) -> object:
    """Every service, with the allocations that should offer it and are not in the catalogue."""
    await call.watch(*_EVERYTHING)
    state, prefix, now = call.state, call.text("prefix"), call.plane.world.now()
    unlisted: defaultdict[tuple[str, str], list[UnlistedInstance]] = defaultdict(list)
    async for job in call.each(state.jobs.values(), lambda job: call.sees(job.namespace)):
        if health_of(call, job).status in ("healthy", "complete", "stopped"):
            continue
        async for alloc in call.each(state.allocs_of_job(job.key)):
            if alloc.desired != "run" or alloc.next or is_healthy(state, alloc):
                continue
            if names := [name for name in _unlisted(state, alloc) if name.startswith(prefix)]:
                problem = diagnose(state, alloc, now)
                instance = UnlistedInstance(
                    job_id=job.id,
                    alloc_id=alloc.id,
                    node_id=state.nodes[alloc.node].id,
                    status="failing" if problem else "starting",
                    cause=problem.cause if problem else "",
                )
                for name in names:
                    unlisted[job.namespace, name].append(instance)
    return [
        encoded(
            ServiceHealth(
                namespace=namespace,
                service_name=name,
                healthy=len(state.services.get((namespace, name), ())),
                unlisted=tuple(unlisted.get((namespace, name), ())),
            )
        )
        async for namespace, name in call.each(sorted({*state.services, *unlisted}))
        if call.sees(namespace) and name.startswith(prefix)
    ]


def health_of(call: Call, job: JobRecord) -> JobHealth:
    return call.plane.health.of(job, call.plane.world.now())


async def with_evidence(call: Call, problems: Sequence[Problem]) -> tuple[Problem, ...]:
    """Adds what the state does not hold: a crashed task's stderr, and its use of memory."""
    first = (_with_evidence(call, problem) for problem in problems[:MOST_LOGS_READ])
    return *await asyncio.gather(*first), *problems[MOST_LOGS_READ:]


async def _with_evidence(call: Call, problem: Problem) -> Problem:
    alloc = call.state.allocs.find(problem.alloc_id)
    if alloc is None or not problem.task or problem.kind not in ("crash", "oom"):
        return problem
    if problem.kind == "oom":
        problem = replace(problem, use=_memory_use(call, alloc, problem))
    if call.flag("logs", default=True) and call.may(READ_LOGS, problem.namespace):
        problem = replace(problem, stderr=await _last_lines(call, alloc, problem.task))
    return problem


def _memory_use(call: Call, alloc: Allocation, problem: Problem) -> str:
    task = call.state.profile(alloc).group.task(problem.task)
    if task is None:
        return ""
    limit = max(task.resources.memory_mb, task.resources.memory_max_mb * alloc.oversubscribe)
    history = call.plane.use.allocation_history(alloc, task.name)
    before = history.used[: max((problem.since - history.start) // history.step + 1, 0), 1]
    peaks = [f"{peak:.0f}" for peak in before[-PEAKS_SHOWN:].tolist() if not math.isnan(peak)]
    text = f"it has a limit of {limit} MB"
    if not peaks:
        return f"{text}, and no use was measured before the kill"
    if len(peaks) == 1:
        return f"{text}; the highest use that was measured is {peaks[0]} MB"
    minutes = history.step // MINUTE
    return f"{text}; its highest use in each {minutes} minutes was {', '.join(peaks)} MB"


async def _last_lines(call: Call, alloc: Allocation, task: str) -> tuple[str, ...]:
    """The end of the task's stderr. It is empty if the agent does not give it in time."""
    request = ReadLogs(alloc.id, task, "stderr", follow=False, from_end=True, offset=STDERR_BYTES)
    try:
        async with asyncio.timeout(STDERR_SECONDS):
            with call.plane.sessions.streams(alloc.node).open(request) as stream:
                data = b"".join([chunk.data async for chunk in stream.values(FileChunk)])
    except (TimeoutError, Refused, StreamError):
        return ()
    return tuple(data[-STDERR_BYTES:].decode(errors="replace").splitlines()[-STDERR_LINES:])


def _server_problems(call: Call) -> Iterator[Problem]:
    if failure := call.plane.writer.failure:
        detail = f": {failure}" if call.may(AGENT_READ) else ""
        yield Problem(kind="server", cause=f"no change can be stored{detail}")
    if call.state.scheduler.pause_eval_broker:
        cause = "nothing is scheduled while pause_eval_broker is on"
        yield Problem(kind="server", status="degraded", cause=cause)


def _statuses(call: Call) -> Sequence[str]:
    asked = call.text("status").split(",") if call.text("status") else HEALTH_STATUSES
    if unknown := set(asked).difference(HEALTH_STATUSES):
        raise Refused(f'status must be among {", ".join(HEALTH_STATUSES)}, not "{min(unknown)}"')
    return asked


def _unlisted(state: State, alloc: Allocation) -> set[str]:
    """The names of the services that the allocation should offer, and does not.

    Only its agent can resolve a name with a `${...}`, which it reports with a failing check.
    """
    profile = state.profile(alloc)
    if profile.spec.runs_to_completion and alloc.ended:
        return set()
    services = (*profile.group.services, *(s for t in profile.group.tasks for s in t.services))
    names = {service.name for service in services if "${" not in service.name}
    if services:
        tasks = decode_tasks(alloc.tasks).values()
        names.update(check.service for task in tasks for check in task.failing_checks)
    return names - {service.name for service in alloc.services}
