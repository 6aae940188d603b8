"""Measured use: its history for graphs."""

import math

from trimtab_server.api.access import NODE_READ, in_its_namespace, in_namespace
from trimtab_server.api.call import Call
from trimtab_server.api.client import find_task
from trimtab_server.api.lookups import find_alloc, find_job
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.base import Json
from trimtab_server.control import nodes
from trimtab_server.control.use.measured import UseHistory
from trimtab_server.control.use.series import DAY, RECENT, Resolution
from trimtab_server.state.errors import NotFound
from trimtab_server.state.resources import Floats

routes = Routes()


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
