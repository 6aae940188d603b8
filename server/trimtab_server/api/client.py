"""Routes that a node's agent answers over its link. Statistics come from its latest sample."""

from collections.abc import Collection

from trimtab_server.api.access import NODE_READ, NODE_WRITE, in_its_namespace
from trimtab_server.api.call import Call
from trimtab_server.api.lookups import find_alloc
from trimtab_server.api.routes import Routes
from trimtab_server.control import nodes
from trimtab_server.state.errors import NotFound, Refused
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.node import Node
from trimtab_shared.link import requests
from trimtab_shared.link.requests import CheckResult
from trimtab_shared.link.samples import HostUsage, TaskUsage
from trimtab_shared.model.advice import OrphanDisk
from trimtab_shared.model.base import SECOND, Spec
from trimtab_shared.model.task import Task

routes = Routes()


class RestartBody(Spec, frozen=True, kw_only=True):
    task_name: str = ""
    all_tasks: bool = False


class SignalBody(Spec, frozen=True, kw_only=True):
    task: str = ""
    signal: str = ""


class MetaBody(Spec, frozen=True, kw_only=True):
    node_id: str = ""
    meta: dict[str, str | None] = {}


def find_task(call: Call, alloc: Allocation, name: str) -> Task:
    group = call.state.versions[alloc.version].spec.group(alloc.group)
    assert group is not None
    if task := group.task(name):
        return task
    names = ", ".join(task.name for task in group.tasks)
    if not name:
        raise Refused(f"name a task; the allocation has: {names}")
    raise Refused(f'the allocation has no task "{name}"; it has: {names}')


@routes.put("/v1/client/allocation/{id}/restart", in_its_namespace("alloc-lifecycle"))
async def restart(call: Call) -> object:
    body = await call.body(RestartBody)
    alloc = find_alloc(call)
    if body.task_name:
        find_task(call, alloc, body.task_name)
        if body.all_tasks:
            raise Refused("give TaskName or AllTasks, not both")
    request = requests.RestartTasks(alloc.id, body.task_name, body.all_tasks)
    await call.plane.sessions.streams(alloc.node).tell(request)
    return {"Index": call.state.index}


@routes.put("/v1/client/allocation/{id}/signal", in_its_namespace("alloc-lifecycle"))
async def signal(call: Call) -> object:
    body = await call.body(SignalBody)
    alloc = find_alloc(call)
    if body.task:
        find_task(call, alloc, body.task)
    request = requests.SignalTasks(alloc.id, body.signal or "SIGKILL", body.task)
    await call.plane.sessions.streams(alloc.node).tell(request)
    return {"Index": call.state.index}


@routes.get("/v1/allocation/{id}/checks", in_its_namespace("read-job"))
@routes.get("/v1/client/allocation/{id}/checks", in_its_namespace("read-job"))
async def checks(call: Call) -> object:
    alloc = find_alloc(call)
    name, streams = call.state.name_of(alloc), call.plane.sessions.streams(alloc.node)
    return {
        result.id: {
            "ID": result.id,
            "Check": result.check,
            "Group": name,
            "Mode": "healthiness",
            "Output": result.output,
            "Service": result.service,
            "Status": result.status,
            "StatusCode": result.status_code,
            "Task": result.task,
            "Timestamp": result.time // SECOND,
        }
        for result in await streams.ask(requests.ReadChecks(alloc.id), list[CheckResult])
    }


@routes.get("/v1/client/allocation/{id}/stats", in_its_namespace("read-job"))
async def allocation_stats(call: Call) -> object:
    alloc = find_alloc(call)
    only = call.text("task") and find_task(call, alloc, call.text("task")).name
    if samples := call.plane.use.tasks(alloc):
        node, now = call.state.nodes[alloc.node].info, call.plane.use.sampled_at(alloc.node)
        usage = {each.task: each.usage(node) for each in samples}
    else:  # the allocation is newer than the last heartbeat, or its agent sends no samples
        streams = call.plane.sessions.streams(alloc.node)
        usage = await streams.ask(requests.ReadAllocUsage(alloc.id), dict[str, TaskUsage])
        now = call.plane.world.now()
    usage = {name: used for name, used in usage.items() if only in ("", name)}
    return {
        "ResourceUsage": _usage_json(usage.values()),
        "Tasks": {
            name: {"ResourceUsage": _usage_json([used]), "Timestamp": now, "Pids": None}
            for name, used in usage.items()
        },
        "Timestamp": now,
    }


@routes.get("/v1/client/stats", NODE_READ)
async def host_stats(call: Call) -> object:
    node = _node(call)
    if sample := call.plane.use.sample(node.key):
        host, now = sample.host, call.plane.use.sampled_at(node.key)
    else:
        host = await call.plane.sessions.streams(node.key).ask(requests.ReadHostUsage(), HostUsage)
        now = call.plane.world.now()
    disk_used = host.disk_total - host.disk_available
    disk = {
        # Nomad's CLI shows the disk whose device this attribute names.
        "Device": node.info.attributes.get("unique.storage.volume", ""),
        "Mountpoint": "",
        "Size": host.disk_total,
        "Used": disk_used,
        "Available": host.disk_available,
        "UsedPercent": 100 * disk_used / (host.disk_total or 1),
    }
    return {
        "CPU": [
            {"CPU": f"cpu{core}", "Total": busy, "TotalPercent": busy, "Idle": 100 - busy}
            for core, busy in enumerate(host.cpu_percent)
        ],
        "CPUTicksConsumed": host.cpu_mhz,
        "Memory": {
            "Total": host.memory_total,
            "Available": host.memory_available,
            "Free": host.memory_available,
            "Used": host.memory_total - host.memory_available,
        },
        "AllocDirStats": disk,
        "DiskStats": [disk],
        "DeviceStats": [],
        "Uptime": host.uptime_seconds,
        "Timestamp": now,
    }


@routes.get("/v1/client/metadata", NODE_READ)
async def read_meta(call: Call) -> object:
    return _meta_json(_node(call))


@routes.put("/v1/client/metadata", NODE_WRITE)
async def apply_meta(call: Call) -> object:
    body = await call.body(MetaBody)
    if not body.meta:
        raise Refused("Meta needs at least one key")
    node_id = _node(call, body.node_id).id
    return _meta_json(await call.plane.submit(nodes.apply_meta, node_id, body.meta))


@routes.get("/v1/client/gc", NODE_WRITE)  # the verb that Nomad's clients use
@routes.put("/v1/client/gc", NODE_WRITE)
async def collect_garbage(call: Call) -> object:
    await call.plane.sessions.streams(_node(call).key).tell(requests.CollectGarbage())
    return {}


@routes.delete("/v1/node/{id}/orphans", NODE_WRITE)
async def stop_orphans(call: Call) -> object:
    node = _node(call, call.path["id"])
    await call.plane.sessions.streams(node.key).tell(requests.StopOrphans())
    return {}


@routes.get("/v1/node/{id}/orphans/disks", NODE_READ)
async def list_orphan_disks(call: Call) -> object:
    node = _node(call, call.path["id"])
    if node.has_old_agent:  # it keeps none, and would not understand the request
        return []
    streams = call.plane.sessions.streams(node.key)
    return await streams.ask(requests.ListOrphanDisks(), list[OrphanDisk])


@routes.delete("/v1/node/{id}/orphans/disks/{alloc}", NODE_WRITE)
async def delete_orphan_disk(call: Call) -> object:
    node = _node(call, call.path["id"])
    if node.has_old_agent:
        raise NotFound(f"the agent of {node.name} keeps no disks of orphans")
    await call.plane.sessions.streams(node.key).tell(requests.DeleteOrphanDisk(call.path["alloc"]))
    return {}


def _node(call: Call, named: str = "") -> Node:
    node_id = named or call.text("node_id") or call.node_id
    if not node_id:
        raise Refused("this server runs no agent, so name a node with node_id")
    return nodes.find_node(call.state, node_id)


def _meta_json(node: Node) -> object:
    return {"Meta": node.meta, "Dynamic": node.dynamic_meta, "Static": node.info.meta}


def _usage_json(tasks: Collection[TaskUsage]) -> object:
    memory = sum(task.memory_bytes for task in tasks)
    return {
        "CpuStats": {
            "Percent": sum(task.cpu_percent for task in tasks),
            "TotalTicks": sum(task.cpu_mhz for task in tasks),
            "Measured": ["Percent"],
        },
        "MemoryStats": {"RSS": memory, "Usage": memory, "Measured": ["RSS", "Usage"]},
        "DeviceStats": [],
    }
