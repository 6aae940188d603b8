"""Deployments, and what an operator can do to one."""

from functools import partial

from trimtab_server.api import watch
from trimtab_server.api.access import in_its_namespace, in_namespace
from trimtab_server.api.allocations import list_of_allocations
from trimtab_server.api.call import Call
from trimtab_server.api.lists import by_age, listing
from trimtab_server.api.lookups import find_deployment, matching, watch_owner
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.base import Json
from trimtab_server.api.views.deployment import deployment_json
from trimtab_server.control import deployments
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.job import Deployment
from trimtab_shared.model.base import Spec

routes = Routes()


class PromoteBody(Spec, frozen=True, kw_only=True):
    all: bool = False
    groups: tuple[str, ...] = ()


class PauseBody(Spec, frozen=True, kw_only=True):
    pause: bool = False


class HealthBody(Spec, frozen=True, kw_only=True):
    healthy_allocation_ids: tuple[str, ...] = ()
    unhealthy_allocation_ids: tuple[str, ...] = ()


@routes.get("/v1/deployments", in_namespace("read-job"))
async def list_deployments(call: Call) -> object:
    await call.watch(watch.every(Deployment))
    source, render = call.state.deployments.values, partial(deployment_json, call.state)
    return await listing(call, source, render, by_age, where=matching(call))


@routes.get("/v1/deployment/{id}", in_its_namespace("read-job"))
async def read_deployment(call: Call) -> object:
    await call.watch(watch.one(Deployment, call.path["id"]))
    return deployment_json(call.state, find_deployment(call))


@routes.get("/v1/deployment/allocations/{id}", in_its_namespace("read-job"))
async def list_allocations(call: Call) -> object:
    if call.state.deployments.find(call.path["id"]) is None:
        return []
    deployment = find_deployment(call)
    await watch_owner(call, deployment, Allocation)
    allocs = partial(call.state.allocs_of_job, deployment.job)
    return await list_of_allocations(call, allocs, lambda alloc: alloc.deployment == deployment.key)


@routes.put("/v1/deployment/promote/{id}", in_its_namespace("submit-job", "promote-deployment"))
async def promote(call: Call) -> object:
    body = await call.body(PromoteBody)
    deployment = find_deployment(call)
    if not (body.all or body.groups):
        raise Refused('say what to promote: {"All": true}, or a list of "Groups"')
    groups = () if body.all else body.groups
    return _receipt_json(await call.plane.submit(deployments.promote, deployment.id, groups))


@routes.put("/v1/deployment/fail/{id}", in_its_namespace("submit-job", "fail-deployment"))
async def fail(call: Call) -> object:
    return _receipt_json(await call.plane.submit(deployments.fail, find_deployment(call).id))


@routes.put("/v1/deployment/pause/{id}", in_its_namespace("submit-job", "pause-deployment"))
async def pause(call: Call) -> object:
    body = await call.body(PauseBody)
    deployment = find_deployment(call)
    return _receipt_json(await call.plane.submit(deployments.pause, deployment.id, body.pause))


@routes.put(
    "/v1/deployment/allocation-health/{id}",
    in_its_namespace("submit-job", "set-alloc-health-deployment"),
)
async def set_health(call: Call) -> object:
    body = await call.body(HealthBody)
    deployment = find_deployment(call)
    healthy, unhealthy = body.healthy_allocation_ids, body.unhealthy_allocation_ids
    if not (healthy or unhealthy):
        raise Refused("the request has no HealthyAllocationIDs and no UnhealthyAllocationIDs")
    receipt = await call.plane.submit(deployments.set_health, deployment.id, healthy, unhealthy)
    return _receipt_json(receipt)


def _receipt_json(receipt: deployments.DeploymentReceipt) -> Json:
    return {
        "EvalID": receipt.eval_id,
        "EvalCreateIndex": receipt.index,
        "DeploymentModifyIndex": receipt.index,
        "RevertedJobVersion": receipt.reverted_to,
        "Index": receipt.index,
    }
