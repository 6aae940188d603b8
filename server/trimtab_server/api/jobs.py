"""Reading jobs, and what belongs to one."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise, starmap

from msgspec.structs import replace

from trimtab_server.api import watch
from trimtab_server.api.access import in_namespace
from trimtab_server.api.allocations import list_of_allocations
from trimtab_server.api.call import Call
from trimtab_server.api.health import health_of, with_evidence
from trimtab_server.api.lists import by_age, listing, shared
from trimtab_server.api.lookups import Owned, find_job, watch_job
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.base import Json
from trimtab_server.api.views.deployment import deployment_json
from trimtab_server.api.views.evaluation import eval_json
from trimtab_server.api.views.job import job_json, job_stub, summary_json
from trimtab_server.control.version_tags import find_tagged
from trimtab_server.scheduler.explain.why import why
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import NotFound, Refused
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import Deployment, Evaluation, JobRecord, JobVersion
from trimtab_server.state.records.node import Node
from trimtab_shared.jobspec import diff_jobs

routes = Routes()
READ = in_namespace("read-job")


@routes.get("/v1/jobs", in_namespace("list-jobs"))
async def list_jobs(call: Call) -> object:
    await call.watch(watch.every(JobRecord), watch.every(JobVersion), watch.every(Allocation))
    state, prefix, with_meta = call.state, call.text("prefix"), call.flag("meta")

    def stub(job: JobRecord) -> Json:
        meta = {"Meta": state.current(job).spec.meta} if with_meta else {}
        return job_stub(state, job) | meta

    def whole(job: JobRecord) -> Json:
        return job_json(job, state.current(job)) | {"JobSummary": summary_json(state, job)}

    def is_listed(job: JobRecord) -> bool:
        return job.id.startswith(prefix) and not job.purged and call.sees(job.namespace)

    def order(job: JobRecord) -> str:
        return f"{job.namespace}.{job.id}"  # an exact match is first, where clients look for it

    return await listing(call, state.jobs.values, stub, order, where=is_listed, filtered_as=whole)


@routes.get("/v1/job/{id:.+}", READ)
async def read_job(call: Call) -> object:
    await watch_job(call, JobVersion)
    job = find_job(call)
    return job_json(job, call.state.current(job))


@routes.get("/v1/job/{id:.+}/summary", READ)
async def read_summary(call: Call) -> object:
    await watch_job(call, Allocation, JobRecord)

    async def summary() -> object:
        return summary_json(call.state, find_job(call)) | {"ModifyIndex": call.index}

    # The summary counts the job's children, which may be very many, so readers share it. For a job
    # without children, sharing would only add delay.
    has_children = call.state.jobs.of(find_job(call).key)
    return await (shared(call, summary) if has_children else summary())


@routes.get("/v1/job/{id:.+}/versions", READ)
async def list_versions(call: Call) -> object:
    await watch_job(call, JobVersion)
    job = call.state.job(call.namespace, call.path["id"])
    if job is None:
        raise NotFound("job versions not found")
    history, pairs, number = call.state.history(job), [], call.integer("diff_version")
    if tag := call.text("diff_tag"):
        if number is not None:
            raise Refused("give diff_tag or diff_version, not both")
        number = find_tagged(call.state, job, tag).number
    if number is not None:
        base = next((version for version in history if version.number == number), None)
        if base is None:
            raise NotFound(f'job "{job.id}" has no version {number}')
        pairs = [(base.spec, version.spec) for version in history]
    elif call.flag("diffs"):
        pairs = [(older.spec, newer.spec) for newer, older in pairwise(history)]
    diffs = (
        await call.plane.world.compute(lambda: list(starmap(diff_jobs, pairs))) if pairs else None
    )
    versions = [job_json(job, version) for version in history]
    return {"Versions": versions, "Diffs": diffs, "Index": call.index}


@routes.get("/v1/job/{id:.+}/submission", READ)
async def read_submission(call: Call) -> object:
    await watch_job(call, JobVersion)
    job, number = find_job(call), call.integer("version")
    version = next((v for v in call.state.history(job) if number in (None, v.number)), None)
    if version is None or version.submission is None:
        raise NotFound("job source not found")
    return {
        "JobID": job.id,
        "Namespace": job.namespace,
        "Version": version.number,
        "JobModifyIndex": version.create_index,
        "Source": version.submission.source,
        "Format": version.submission.format,
        "VariableFlags": version.submission.variable_flags or None,
        "Variables": version.submission.variables,
    }


@routes.get("/v1/job/{id:.+}/allocations", READ)
async def list_allocations(call: Call) -> object:
    await watch_job(call, Allocation)
    return await list_of_allocations(call, *_owned(call, call.state.allocs_of_job))


@routes.get("/v1/job/{id:.+}/evaluations", READ)
async def list_evaluations(call: Call) -> object:
    await watch_job(call, Evaluation)
    source, is_own = _owned(call, lambda job: call.state.evals.of(job).values())
    return await listing(call, source, partial(eval_json, call.state), by_age, where=is_own)


@routes.get("/v1/job/{id:.+}/deployments", READ)
async def list_deployments(call: Call) -> object:
    await watch_job(call, Deployment)
    newest_first = sorted(_deployments(call), key=by_age, reverse=True)
    return [deployment_json(call.state, deployment) for deployment in newest_first]


@routes.get("/v1/job/{id:.+}/deployment", READ)
async def latest_deployment(call: Call) -> object:
    await watch_job(call, Deployment)
    latest = max(_deployments(call), key=by_age, default=None)
    return deployment_json(call.state, latest) if latest else None


@routes.get("/v1/job/{id:.+}/actions", READ)
async def list_actions(call: Call) -> object:
    await watch_job(call, JobVersion)
    return [
        {"Args": None, **action, "TaskGroupName": group.name, "TaskName": task.name}
        for group in call.state.current(find_job(call)).spec.groups
        for task in group.tasks
        for action in task.actions
    ]


@routes.get("/v1/job/{id:.+}/why", READ)
async def explain(call: Call) -> object:
    job = find_job(call)
    node = _named_node(call.state, call.text("node")) if call.text("node") else None
    placement = await call.plane.trials.run(why, job.key, node)
    health = health_of(call, find_job(call))
    problems = await with_evidence(call, health.problems)
    return replace(placement, health=replace(health, problems=problems))


def _deployments(call: Call) -> list[Deployment]:
    source, is_own = _owned(call, lambda job: call.state.deployments.of(job).values())
    return list(filter(is_own, source()))


def _owned(
    call: Call, records: Callable[[int], Iterable[Owned]]
) -> tuple[Callable[[], Iterable[Owned]], Callable[[Owned], bool]]:
    """Returns a source of the job's records, and a test of which to show.

    Records of a purged job with the same ID are shown only with the `all` parameter.
    """
    job = call.state.jobs.find((call.namespace, call.path["id"]))
    since = 0 if job is None or call.flag("all") else job.create_index
    return lambda: records(job.key) if job else (), lambda record: record.create_index >= since


def _named_node(state: State, name: str) -> Node:
    """Finds a node by name, or else by ID prefix. Among equal names, ready nodes win."""
    nodes = list(state.members())
    named = [node for node in nodes if node.name == name]
    found = [node for node in named if node.status == "ready"] or named
    found = found or [node for node in nodes if node.id.startswith(name)]
    if not found:
        raise NotFound(f'no node is named "{name}" or has an ID that starts so')
    if len(found) > 1:
        raise Refused(f'"{name}" matches {len(found)} nodes; give the ID of one')
    return found[0]
