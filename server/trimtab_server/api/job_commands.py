"""Changes to a job that is registered: stop, evaluate, revert, mark stable."""

from trimtab_server.api.access import in_namespace, on_host_volume
from trimtab_server.api.call import Call, denied
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.base import Json
from trimtab_server.api.views.job import tag_json
from trimtab_server.control import jobs, version_tags
from trimtab_server.state.errors import NotFound, Refused
from trimtab_shared.model.base import Spec
from trimtab_shared.model.job import Job

routes = Routes()
TAG_VERSION = in_namespace("submit-job", "tag-job-version")


class AboutJob(Spec, frozen=True, kw_only=True):
    job_id: str = ""

    def name(self, call: Call) -> tuple[str, str]:
        """The namespace and ID of the job. A body need not repeat the ID, but cannot change it."""
        if self.job_id not in ("", call.path["id"]):
            raise Refused(
                f'the URL names the job "{call.path["id"]}", and the body "{self.job_id}"'
            )
        return call.namespace, call.path["id"]


class EvalOptions(Spec, frozen=True, kw_only=True):
    force_reschedule: bool = False


class EvaluateBody(AboutJob, frozen=True, kw_only=True):
    eval_options: EvalOptions = EvalOptions()


class RevertBody(AboutJob, frozen=True, kw_only=True):
    job_version: int
    enforce_prior_version: int | None = None


class StableBody(AboutJob, frozen=True, kw_only=True):
    job_version: int
    stable: bool = False


class TagBody(Spec, frozen=True, kw_only=True):
    version: int | None = None
    description: str = ""


def receipt_json(receipt: jobs.JobReceipt) -> Json:
    return {
        "EvalID": receipt.eval_id,
        "EvalCreateIndex": receipt.index if receipt.eval_id else 0,
        "JobModifyIndex": receipt.job_modify_index,
        "Warnings": "",
        "Index": receipt.index,
    }


def authorize_volumes(call: Call, spec: Job) -> None:
    for volume in (volume for group in spec.groups for volume in group.volumes.values()):
        if not call.may(on_host_volume(read_only=volume.read_only), path=volume.source):
            raise denied(f'the token may not mount the host volume "{volume.source}"')


@routes.delete("/v1/job/{id:.+}", in_namespace("submit-job", "deregister-job", "purge-job"))
async def stop(call: Call) -> object:
    if call.flag("purge") and not call.may(in_namespace("submit-job", "purge-job"), call.namespace):
        raise denied()
    try:
        receipt = await call.plane.submit(
            jobs.deregister,
            call.namespace,
            call.path["id"],
            purge=call.flag("purge"),
            skip_shutdown_delay=call.flag("no_shutdown_delay"),
        )
    except NotFound:  # scripts that clean up rely on being able to stop a job twice
        receipt = jobs.JobReceipt(job=0, eval_id="", index=0, job_modify_index=0)
    return receipt_json(receipt)


@routes.put("/v1/job/{id:.+}/evaluate", in_namespace("submit-job", "evaluate-job"))
async def evaluate(call: Call) -> object:
    body = await call.body(EvaluateBody)
    force = body.eval_options.force_reschedule
    return receipt_json(
        await call.plane.submit(jobs.reevaluate, *body.name(call), reschedule=force)
    )


@routes.put("/v1/job/{id:.+}/revert", in_namespace("submit-job", "revert-job"))
async def revert(call: Call) -> object:
    body = await call.body(RevertBody)
    for version in call.state.history(jobs.find_job(call.state, *body.name(call))):
        if version.number == body.job_version:
            authorize_volumes(call, version.spec)
    receipt = await call.plane.submit(
        jobs.revert,
        *body.name(call),
        body.job_version,
        enforce_version=body.enforce_prior_version,
        privileged=call.caller.is_management,
    )
    return receipt_json(receipt)


@routes.put("/v1/job/{id:.+}/stable", in_namespace("submit-job", "stable-job"))
async def mark_stable(call: Call) -> object:
    body = await call.body(StableBody)
    index = await call.plane.submit(
        jobs.set_stable, *body.name(call), body.job_version, body.stable
    )
    return {"Index": index}


@routes.put("/v1/job/{id:.+}/versions/{tag}/tag", TAG_VERSION)
async def apply_tag(call: Call) -> object:
    body = await call.body(TagBody)
    tag = await call.plane.submit(
        version_tags.apply,
        call.namespace,
        call.path["id"],
        body.version,
        call.path["tag"],
        body.description,
    )
    return tag_json(tag) | {"Index": call.state.index}


@routes.delete("/v1/job/{id:.+}/versions/{tag}/tag", TAG_VERSION)
async def unset_tag(call: Call) -> object:
    await call.plane.submit(version_tags.unset, call.namespace, call.path["id"], call.path["tag"])
    return {"Index": call.state.index}
