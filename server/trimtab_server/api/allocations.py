"""Allocations, as far as the server alone can answer for them."""

from collections.abc import Callable
from functools import partial

from aiohttp import web

from trimtab_server.api import watch
from trimtab_server.api.access import in_its_namespace, in_namespace
from trimtab_server.api.call import Call
from trimtab_server.api.lists import Source, by_age, listing
from trimtab_server.api.lookups import find_alloc, matching
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.allocation import AllocFields, alloc_json, alloc_stub
from trimtab_server.api.views.base import Json
from trimtab_server.api.views.resources import allocated_resources
from trimtab_server.control import jobs
from trimtab_server.state.records.allocation import Allocation

routes = Routes()


async def list_of_allocations(
    call: Call, source: Source[Allocation], where: Callable[[Allocation], bool]
) -> web.StreamResponse:
    state = call.state
    with_tasks, with_resources = call.flag("task_states", True), call.flag("resources")

    def stub(alloc: Allocation) -> Json:
        item = alloc_stub(state, alloc, tasks=with_tasks)
        if with_resources:
            node = state.nodes[alloc.node].info
            item["AllocatedResources"] = allocated_resources(alloc, state.profile(alloc), node)
        return item

    return await listing(
        call, source, stub, by_age, where=where, filtered_as=partial(AllocFields, state)
    )


@routes.get("/v1/allocations", in_namespace("read-job"))
async def list_allocations(call: Call) -> object:
    await call.watch(watch.every(Allocation))
    return await list_of_allocations(call, call.state.allocs.values, matching(call))


@routes.get("/v1/allocation/{id}", in_its_namespace("read-job"))
async def read_allocation(call: Call) -> object:
    await call.watch(watch.one(Allocation, call.path["id"]))
    alloc = find_alloc(call)
    neighbours = call.state.allocs.of(alloc.node).values()
    victims = [other.id for other in neighbours if other.evicted_by == alloc.id]
    return alloc_json(call.state, alloc) | {"PreemptedAllocations": victims or None}


@routes.put("/v1/allocation/{id}/stop", in_its_namespace("alloc-lifecycle"))
async def stop_allocation(call: Call) -> object:
    at_once = call.flag("no_shutdown_delay")
    receipt = await call.plane.submit(
        jobs.stop_allocation, find_alloc(call).id, skip_shutdown_delay=at_once
    )
    return {"EvalID": receipt.eval_id, "Index": receipt.index}
