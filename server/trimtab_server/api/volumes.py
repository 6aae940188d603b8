"""Dynamic host volumes. Each node's agent keeps its own, so a change is a request to that agent."""

import asyncio
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from trimtab_server.api import watch
from trimtab_server.api.access import in_its_namespace, in_namespace
from trimtab_server.api.call import Call
from trimtab_server.api.lists import listing
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.allocation import alloc_stub
from trimtab_server.api.views.base import Json
from trimtab_server.api.volume_requests import VolumeSpec, to_volume, why_not_on
from trimtab_server.control.nodes import find_node
from trimtab_server.scheduler.placement.storage import release_command
from trimtab_server.state.cluster import State
from trimtab_server.state.errors import Conflict, NotFound, Refused, Unavailable
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.node import Node
from trimtab_shared.link.requests import DeleteVolume, PutVolume
from trimtab_shared.model.base import Spec
from trimtab_shared.model.node import NodeInfo
from trimtab_shared.model.volumes import DynamicVolume

routes = Routes()

REPORT_SECONDS = 30  # for the agent's report of a change that it has made

# Each of these capabilities includes those after it.
_REGISTER = ("host-volume-write", "host-volume-register")
_CREATE = (*_REGISTER, "host-volume-create")
READ = (*_CREATE, "host-volume-read")


class VolumeBody(Spec, frozen=True, kw_only=True):
    volume: VolumeSpec


class Placed(NamedTuple):
    node: Node
    volume: DynamicVolume


def all_volumes(state: State) -> Iterator[Placed]:
    return (
        Placed(node, each) for node in state.nodes.values() for each in node.info.dynamic_volumes
    )


@routes.get("/v1/volumes", in_namespace(*READ))
async def list_volumes(call: Call) -> object:
    if call.text("type") not in ("", "host", "csi"):
        raise Refused('type must be "host" or "csi"')
    await call.watch(watch.every(Node))

    def is_asked_for(placed: Placed) -> bool:
        node, volume = placed
        return (
            call.text("type") != "csi"
            and call.sees(volume.namespace)
            and volume.id.startswith(call.text("prefix"))
            and call.text("node_id") in ("", node.id)
            and call.text("node_pool") in ("", "all", node.info.node_pool)
        )

    return await listing(
        call,
        lambda: all_volumes(call.state),
        _stub,
        lambda each: each.volume.id,
        where=is_asked_for,
    )


@routes.get("/v1/volume/host/{id}", in_its_namespace(*READ))
async def read_volume(call: Call) -> object:
    await call.watch(watch.every(Node))
    placed = _find(call, call.path["id"])
    users = _users(call.state, placed)
    may_read = call.may(in_namespace("read-job"), placed.volume.namespace)
    stubs = [alloc_stub(call.state, alloc) for alloc in users] if may_read else None
    return _json(placed) | {"Allocations": stubs}


@routes.put("/v1/volume/host/create", in_its_namespace(*_CREATE))
async def create(call: Call) -> object:
    return await _put(call, create=True)


@routes.put("/v1/volume/host/register", in_its_namespace(*_REGISTER))
async def register(call: Call) -> object:
    return await _put(call, create=False)


@routes.delete("/v1/volume/host/{id}", in_its_namespace("host-volume-write", "host-volume-delete"))
async def delete(call: Call) -> object:
    state = call.state
    node, volume = placed = _find(call, call.path["id"])
    for alloc in _users(state, placed):
        raise Conflict(f"allocation {alloc.id[:8]} of {state.name_of(alloc)} uses the volume")
    for claim in state.claims.on_node(node.key):
        if volume.name in claim.volumes:
            raise Conflict(
                f"claim {claim.id[:8]} keeps a job's data in the volume; to give that up, "
                f"run `{release_command(state, claim)}`"
            )
    await call.plane.sessions.streams(node.key).tell(DeleteVolume(volume.id))
    await _until(call, node, lambda info: all(v.id != volume.id for v in info.dynamic_volumes))
    return {"Index": state.index}


async def _put(call: Call, *, create: bool) -> Json:
    spec = (await call.body(VolumeBody)).volume
    namespace = spec.namespace or call.namespace
    call.authorize(namespace)
    if call.state.namespaces.find(namespace) is None:
        raise Refused(f'the namespace "{namespace}" does not exist')
    id, now = spec.id or str(uuid.uuid4()), call.plane.world.now()
    volume = to_volume(spec, id, namespace, now, create=create)
    if spec.id:
        node, current = _find(call, spec.id)
        _check_update(node, current, volume, spec)
        volume = replace(volume, create_time=current.create_time)
    else:
        node = await _choose_node(call, spec)
    await call.plane.sessions.streams(node.key).tell(PutVolume(volume))
    await _until(
        call, node, lambda info: (id, now) in ((v.id, v.modify_time) for v in info.dynamic_volumes)
    )
    # Nomad's command line blocks until the index exceeds this one, and the volume is ready now.
    answer = _json(_find(call, id)) | {"ModifyIndex": 0}
    return {"Volume": answer, "Warnings": "", "Index": call.state.index}


def _check_update(node: Node, old: DynamicVolume, new: DynamicVolume, spec: VolumeSpec) -> None:
    for key, same in {
        "namespace": old.namespace == new.namespace,
        "name": old.name == new.name,
        "plugin_id": old.plugin == new.plugin,
        "host_path": new.path in ("", old.path),
        "node_id": spec.node_id in ("", node.id),
    }.items():
        if not same:
            raise Refused(f"the {key} of a volume cannot change")


async def _choose_node(call: Call, spec: VolumeSpec) -> Node:
    """Returns the suitable node that has the fewest volumes."""
    nodes = [find_node(call.state, spec.node_id)] if spec.node_id else call.state.members()
    suitable, refusals = [], Counter[str]()
    async for node in call.each(nodes):
        if reason := why_not_on(node, spec):
            refusals[reason] += 1
        else:
            suitable.append(node)
    if not suitable:
        causes = "; ".join(f"{reason} ({count})" for reason, count in refusals.most_common())
        raise Refused(f'no node can take the volume "{spec.name}": {causes or "there is none"}')
    return min(suitable, key=lambda node: (len(node.info.dynamic_volumes), node.key))


async def _until(call: Call, node: Node, shows_change: Callable[[NodeInfo], bool]) -> None:
    """Waits for the node's next fingerprints, so that a read after the reply shows the change."""
    subjects = [watch.one(Node, node.id)]
    try:
        async with asyncio.timeout(REPORT_SECONDS):
            while not shows_change(find_node(call.state, node.id).info):
                index = call.api.watches.index(subjects)
                await call.api.watches.wait(subjects, index, REPORT_SECONDS)
                if call.api.watches.index(subjects) == index:  # the server is stopping
                    raise TimeoutError
    except TimeoutError:
        raise Unavailable(f"{node.name} has made the change, but has not reported it yet") from None


def _find(call: Call, id: str) -> Placed:
    for placed in all_volumes(call.state):
        if placed.volume.id == id:
            call.authorize(placed.volume.namespace)
            return placed
    raise NotFound("volume not found")


def _users(state: State, placed: Placed) -> list[Allocation]:
    def uses(alloc: Allocation) -> bool:
        requests = state.profile(alloc).group.volumes.values()
        return any(each.source_for(alloc.index) == placed.volume.name for each in requests)

    return [
        alloc
        for alloc in state.allocs.of(placed.node.key).values()
        if not alloc.gone
        and uses(alloc)
        and state.jobs[alloc.job].namespace == placed.volume.namespace
    ]


def _stub(placed: Placed) -> Json:
    node, volume = placed
    is_ready = node.status == "ready" and volume.name in node.info.host_volumes
    return {
        "ID": volume.id,
        "Namespace": volume.namespace,
        "Name": volume.name,
        "PluginID": volume.plugin,
        "NodeID": node.id,
        "NodeName": node.name,  # Nomad lacks this
        "NodePool": node.info.node_pool,
        "CapacityBytes": volume.capacity_bytes,
        "State": "ready" if is_ready else "unavailable",
        "CreateTime": volume.create_time,
        "ModifyTime": volume.modify_time,
        "CreateIndex": node.create_index,
        "ModifyIndex": node.modify_index,
    }


def _json(placed: Placed) -> Json:
    volume = placed.volume
    return _stub(placed) | {
        "HostPath": volume.path,
        "Parameters": volume.parameters,
        "Constraints": volume.constraints,
        "RequestedCapabilities": volume.capabilities,
        "RequestedCapacityMinBytes": volume.min_bytes,
        "RequestedCapacityMaxBytes": 0,
    }
