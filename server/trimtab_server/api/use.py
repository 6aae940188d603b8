"""Measured use: the latest, its history, and advice on what to reserve."""

import math
from collections import Counter
from operator import attrgetter

from trimtab_server.api.access import NODE_READ, in_its_namespace, in_namespace
from trimtab_server.api.call import Call
from trimtab_server.api.client import find_task
from trimtab_server.api.lookups import find_alloc, find_job
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.base import Json
from trimtab_server.control import jobs, nodes
from trimtab_server.control.use.measured import UseHistory
from trimtab_server.control.use.right_size import recommend, saved
from trimtab_server.control.use.series import DAY, RECENT, Resolution
from trimtab_server.state.errors import NotFound
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.records.node import Node
from trimtab_server.state.resources import Floats
from trimtab_shared.model.use import GroupUseRow, NodeUseRow, Recommendation, Recommendations

routes = Routes()

ALLOCATIONS_IN_A_STEP = 100
_AMOUNTS = ("cpu", "memory_mb", "reserved_cpu", "reserved_memory_mb")


@routes.get("/v1/use/jobs", in_namespace("read-job"))
async def use_by_group(call: Call) -> object:
    rows = []
    async for job in call.each(call.state.jobs.values(), lambda job: call.sees(job.namespace)):
        for name, allocs in list(call.state.groups(job.key).items()):
            if allocs.tally["running"] or allocs.tally["pending"] or allocs.tally["unknown"]:
                rows.append(await _group_row(call, job, name, list(allocs.values())))
    return rows


async def _group_row(
    call: Call, job: JobRecord, name: str, allocs: list[Allocation]
) -> GroupUseRow:
    sums, measured, unknown = Counter[str](), 0, 0
    async for start in call.each(range(0, len(allocs), ALLOCATIONS_IN_A_STEP)):
        step = allocs[start : start + ALLOCATIONS_IN_A_STEP]
        current = list(filter(None, (call.state.allocs.get(alloc.key) for alloc in step)))
        if use := call.plane.use.of_allocations(current):
            sums.update(dict(zip(_AMOUNTS, (*use.used, *use.reserved), strict=True)))
            measured, unknown = measured + use.measured, unknown + use.unknown
        else:
            unknown += sum(alloc.wanted and not alloc.next for alloc in current)
    return GroupUseRow(
        namespace=job.namespace,
        job_id=job.id,
        group=name,
        measured=measured,
        unknown=unknown,
        **{key: round(value, 1) for key, value in sums.items()},
    )


@routes.get("/v1/use/nodes", NODE_READ)
async def use_by_node(call: Call) -> object:
    ready = call.each(call.state.members(), lambda node: node.status == "ready")
    return [_node_row(call, node) async for node in ready]


def _node_row(call: Call, node: Node) -> NodeUseRow:
    fleet, measured = call.state.fleet, call.plane.use
    reserved_cpu, cpu, reserved_memory, memory = fleet.resources.load(fleet.rows[node.key])
    use, sample = measured.node(node.key), measured.sample(node.key)
    return NodeUseRow(
        id=node.id,
        name=node.name,
        datacenter=node.info.datacenter,
        hot=node.key in measured.snapshot.hot,
        cpu=round(use.share.cpu * cpu, 1) if use else None,
        memory_mb=round(use.share.memory * memory, 1) if use else None,
        reserved_cpu=reserved_cpu,
        reserved_memory_mb=reserved_memory,
        capacity_cpu=cpu,
        capacity_memory_mb=memory,
        pressure=sample.host.pressure if sample else {},
    )


@routes.get("/v1/use/recommendations", in_namespace("read-job"))
async def recommendations(call: Call) -> object:
    state = call.state

    def is_listed(job: JobRecord) -> bool:
        """Runs count toward their parent."""
        return call.sees(job.namespace) and not (job.parent or state.current(job).stopped)

    if job_id := call.text("job"):
        named = jobs.find_job(state, call.namespace, job_id)
        tasks = _recommend(call, state.jobs[call.plane.use.owner_of(named.key)])
    else:
        listed = call.each(sorted(state.jobs.values(), key=attrgetter("id")), is_listed)
        tasks = [task async for job in listed for task in _recommend(call, job)]
    return Recommendations(
        tasks=tuple(tasks),
        saved_cpu=sum(saved(task, "cpu") for task in tasks),
        saved_memory_mb=sum(saved(task, "memory") for task in tasks),
    )


def _recommend(call: Call, job: JobRecord) -> list[Recommendation]:
    spec, now, advice = call.state.current(job).spec, call.plane.world.now(), []
    oversubscribe = call.state.scheduler.memory_oversubscription_enabled
    for group in spec.groups:
        tally = call.state.allocs_of_group(job.key, group.name).tally
        count = tally["running"] + tally["pending"]
        for task in group.tasks:
            summary = call.plane.use.summary(job.key, group.name, task.name)
            advice.append(
                recommend(spec, group, task, count, summary, now, oversubscribe=oversubscribe)
            )
    return advice


@routes.get("/v1/job/{id:.+}/use", in_namespace("read-job"))
async def job_history(call: Call) -> object:
    job, only, task = find_job(call), call.text("group"), call.text("task")
    groups = [
        group.name
        for group in call.state.current(job).spec.groups
        if only in ("", group.name) and (not task or group.task(task))
    ]
    if not groups:
        raise NotFound(f'job "{job.id}" has no such group or task')
    use, resolution = call.plane.use, _resolution(call)
    return {
        "Groups": {
            name: _history_json(use.group_history(job.key, name, task, resolution))
            async for name in call.each(groups)
        }
    }


@routes.get("/v1/allocation/{id}/use", in_its_namespace("read-job"))
async def allocation_history(call: Call) -> object:
    alloc = find_alloc(call)
    task = call.text("task") and find_task(call, alloc, call.text("task")).name
    return _history_json(call.plane.use.allocation_history(alloc, task))


@routes.get("/v1/node/{id}/use", NODE_READ)
async def node_history(call: Call) -> object:
    node, fleet = nodes.find_node(call.state, call.path["id"]), call.state.fleet
    _, cpu, _, memory = fleet.resources.load(fleet.rows[node.key])
    history = call.plane.use.node_history(node.key, _resolution(call))
    return _history_json(history) | {"CapacityCPU": cpu, "CapacityMemoryMB": memory}


def _resolution(call: Call) -> Resolution:
    return RECENT if call.flag("recent") else DAY


def _history_json(history: UseHistory) -> Json:
    return {
        "Start": history.start,
        "Step": history.step,
        "CPU": _points(history.used[:, 0]),
        "MemoryMB": _points(history.used[:, 1]),
        "ReservedCPU": _points(history.reserved[:, 0]),
        "ReservedMemoryMB": _points(history.reserved[:, 1]),
    }


def _points(values: Floats) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.round(1).tolist()]
