"""Nodes, and the pools that they form."""

from collections.abc import Callable, Sequence
from functools import partial

from aiohttp import web

from trimtab_server.api import watch
from trimtab_server.api.access import NODE_READ, NODE_WRITE, in_namespace
from trimtab_server.api.call import Call
from trimtab_server.api.lists import by_age, listing
from trimtab_server.api.redaction import may_name_jobs
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.allocation import alloc_json
from trimtab_server.api.views.base import Json
from trimtab_server.api.views.job import job_stub
from trimtab_server.api.views.node import node_json, node_resources, node_stub
from trimtab_server.control import nodes
from trimtab_server.scheduler.capacity.shrink import holds_data
from trimtab_server.scheduler.placement.dependents import outages_caused, restarts_caused
from trimtab_server.scheduler.reconcile.drain import drain_blockers, why_drain_cannot_move
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import NotFound, Refused
from trimtab_server.state.records.job import JobRecord
from trimtab_server.state.records.node import Node
from trimtab_shared.metrics import HIDDEN
from trimtab_shared.model.base import Spec

routes = Routes()

ALL_POOLS = "all"


class EligibilityBody(Spec, frozen=True, kw_only=True):
    eligibility: str = ""


class DrainSpec(Spec, frozen=True, kw_only=True):
    deadline: int = 0
    ignore_system_jobs: bool = False


class DrainBody(Spec, frozen=True, kw_only=True):
    drain_spec: DrainSpec | None = None  # None ends the drain
    mark_eligible: bool = False
    meta: dict[str, str] = {}


@routes.get("/v1/nodes", NODE_READ)
async def list_nodes(call: Call) -> object:
    await call.watch(watch.every(Node))
    prefix = call.text("prefix").lower()
    return await _listing(call, lambda node: node.id.startswith(prefix))


@routes.get("/v1/node/{id}", NODE_READ)
async def read_node(call: Call) -> object:
    subjects = [watch.one(Node, call.path["id"])]
    if (node := call.state.nodes.find(call.path["id"])) and node.drain:
        subjects.append(watch.on_node(node.key))  # they are what the drain waits for
    await call.watch(*subjects)
    node = nodes.find_node(call.state, call.path["id"])
    may_name = partial(may_name_jobs, call)
    return node_json(node, may_name) | {
        "DrainBlockers": drain_blockers(call.state, node, may_name),
        "HasOrphanDisks": node.info.has_orphan_disks,
        "HoldsData": holds_data(call.state, node),
    }


@routes.get("/v1/node/{id}/allocations", NODE_READ)
async def list_allocations(call: Call) -> object:
    state = call.state
    if (node := state.nodes.find(call.path["id"])) is None:
        return []
    await call.watch(watch.on_node(node.key))
    need = in_namespace("read-job")
    return await listing(
        call,
        lambda: state.allocs.of(node.key).values(),
        partial(alloc_json, state),
        by_age,
        where=lambda alloc: call.may(need, state.jobs[alloc.job].namespace),
    )


@routes.put("/v1/node/{id}/eligibility", NODE_WRITE)
async def set_eligibility(call: Call) -> object:
    given = (await call.body(EligibilityBody)).eligibility
    if given not in ("eligible", "ineligible"):
        raise Refused(f'Eligibility must be "eligible" or "ineligible", not "{given}"')
    node = await call.plane.submit(nodes.set_eligibility, call.path["id"], given == "eligible")
    return _receipt_json(node.modify_index)


@routes.get("/v1/node/{id}/drain/plan", NODE_READ)
async def plan_drain(call: Call) -> object:
    state = call.state
    node = nodes.find_node(state, call.path["id"])
    entries = []
    allocs = sorted(state.allocs.of(node.key).values(), key=by_age)
    async for alloc in call.each(allocs, lambda alloc: alloc.wanted):
        namespace = state.jobs[alloc.job].namespace
        restarts, outages = restarts_caused(state, alloc), outages_caused(state, alloc)
        visible, stays = may_name_jobs(call, namespace), why_drain_cannot_move(state, alloc)
        entries.append(
            {
                "AllocID": alloc.id,
                "Namespace": namespace if visible else HIDDEN,
                "Name": state.name_of(alloc) if visible else HIDDEN,
                "Restarts": restarts if visible else (HIDDEN,) * len(restarts),
                "Outages": outages if visible else (HIDDEN,) * len(outages),
                "Stays": stays if visible else HIDDEN * bool(stays),
            }
        )
    return {"Allocations": entries}


@routes.put("/v1/node/{id}/drain", NODE_WRITE)
async def drain(call: Call) -> object:
    body = await call.body(DrainBody)
    if spec := body.drain_spec:
        node = await call.plane.submit(
            nodes.start_drain,
            call.path["id"],
            spec.deadline,
            ignore_system=spec.ignore_system_jobs,
            meta=body.meta,
        )
    else:
        node = await call.plane.submit(
            nodes.cancel_drain, call.path["id"], eligible=body.mark_eligible
        )
    # Nomad's CLI next waits for the node to change after this index. An empty node's drain ends
    # in the commit that began it, so only an earlier index lets that wait end.
    call.index = node.modify_index - 1
    return _receipt_json(node.modify_index)


@routes.put("/v1/node/{id}/evaluate", NODE_WRITE)
async def evaluate(call: Call) -> object:
    evals = await call.plane.submit(nodes.reevaluate, call.path["id"])
    return _receipt_json(call.state.index, evals)


@routes.put("/v1/node/{id}/purge", NODE_WRITE)
async def purge(call: Call) -> object:
    await call.plane.submit(nodes.forget, call.path["id"])
    return _receipt_json(call.state.index)


@routes.get("/v1/node/pools", NODE_READ)
async def list_pools(call: Call) -> object:
    await call.watch(watch.every(Node))
    source, prefix = partial(pools, call.state), call.text("prefix")
    return await listing(call, source, _pool_json, str, where=lambda name: name.startswith(prefix))


@routes.get("/v1/node/pool/{name}", NODE_READ)
async def read_pool(call: Call) -> object:
    await call.watch(watch.every(Node))
    return _pool_json(_find_pool(call))


@routes.get("/v1/node/pool/{name}/nodes", NODE_READ)
async def list_pool_nodes(call: Call) -> object:
    await call.watch(watch.every(Node))
    pool = _find_pool(call)
    return await _listing(call, lambda node: pool in (ALL_POOLS, node.info.node_pool))


@routes.get("/v1/node/pool/{name}/jobs", in_namespace("list-jobs"))
async def list_pool_jobs(call: Call) -> object:
    await call.watch(watch.every(JobRecord))
    pool, state = _find_pool(call), call.state

    def is_listed(job: JobRecord) -> bool:
        in_pool = state.current(job).spec.node_pool == pool
        return in_pool and not job.purged and call.sees(job.namespace)

    return await listing(call, state.jobs.values, partial(job_stub, state), by_age, where=is_listed)


def pools(state: State) -> set[str]:
    """Returns the names of the node pools.

    Pools are not stored: one exists while a node names it.
    """
    return {ALL_POOLS, "default", *(node.info.node_pool for node in state.members())}


def _find_pool(call: Call) -> str:
    if call.path["name"] not in pools(call.state):
        raise NotFound("node pool not found")
    return call.path["name"]


def _pool_json(name: str) -> Json:
    return {
        "Name": name,
        "Description": "Every node" if name == ALL_POOLS else "",
        "Meta": None,
        "SchedulerConfiguration": None,
        "CreateIndex": 1,
        "ModifyIndex": 1,
    }


async def _listing(call: Call, where: Callable[[Node], bool]) -> web.StreamResponse:
    with_resources, with_os = call.flag("resources"), call.flag("os")
    may_name = partial(may_name_jobs, call)

    def stub(node: Node) -> Json:
        item = node_stub(node, may_name)
        if with_resources:
            item |= node_resources(node.info)
        if with_os:
            item["Attributes"] = {"os.name": node.info.attributes.get("os.name", "")}
        return item

    return await listing(
        call,
        call.state.members,
        stub,
        lambda node: node.id,
        where=where,
        filtered_as=partial(node_json, may_name=may_name),
    )


def _receipt_json(index: int, evals: Sequence[str] = ()) -> Json:
    return {
        "EvalIDs": evals or None,
        "EvalCreateIndex": index if evals else 0,
        "NodeModifyIndex": index,
        "Index": index,
    }
