"""Claims on storage, at the routes of Nomad's claims on host volumes."""

from functools import partial

from trimtab_server.api import watch
from trimtab_server.api.access import in_its_namespace, in_namespace
from trimtab_server.api.call import Call
from trimtab_server.api.lists import by_age, listing
from trimtab_server.api.routes import Routes
from trimtab_server.control import claims
from trimtab_server.scheduler.placement.storage import describe_data
from trimtab_server.state.cluster import State
from trimtab_server.state.records.claim import Claim

routes = Routes()


@routes.get("/v1/volumes/claims", in_namespace("host-volume-read"))
async def list_claims(call: Call) -> object:
    await call.watch(watch.every(Claim))
    state = call.state

    def is_asked_for(claim: Claim) -> bool:
        job = state.jobs[claim.job]
        return (
            call.sees(job.namespace)
            and claim.id.startswith(call.text("prefix") or call.text("claim_id"))
            and call.text("job_id") in ("", job.id)
            and call.text("task_group") in ("", claim.group)
            and call.text("volume_name") in ("", *claim.volumes)
        )

    render = partial(_claim_json, state)
    return await listing(call, state.claims.values, render, by_age, where=is_asked_for)


@routes.delete("/v1/volumes/claim/{id}", in_its_namespace("host-volume-write"))
async def delete_claim(call: Call) -> object:
    claim = claims.find_claim(call.state, call.path["id"])
    call.authorize(call.state.jobs[claim.job].namespace)
    await call.plane.submit(claims.delete, claim.id)
    return {}


def _claim_json(state: State, claim: Claim) -> dict[str, object]:
    job, node = state.jobs[claim.job], state.nodes[claim.node]
    return {
        "ID": claim.id,
        "Namespace": job.namespace,
        "JobID": job.id,
        "TaskGroupName": claim.group,
        "AllocID": claim.alloc_id,
        "VolumeID": ",".join(v.id for v in node.info.dynamic_volumes if v.name in claim.volumes),
        "VolumeName": ",".join(claim.volumes),
        "CreateIndex": claim.create_index,
        "ModifyIndex": claim.modify_index,
        # Nomad has none of these.
        "AllocIndex": claim.index,
        "NodeID": node.id,
        "NodeName": node.name,
        "Data": describe_data(claim),
        "InUse": state.claims.in_use(claim.job, claim.group, claim.index) == claim,
    }
