"""Starting one run of a parameterized or periodic job."""

from trimtab_server.api.access import in_namespace
from trimtab_server.api.call import Call
from trimtab_server.api.routes import Routes
from trimtab_server.control import dispatch, periodic
from trimtab_server.state.errors import Refused
from trimtab_shared.model.base import Spec

routes = Routes()


class DispatchBody(Spec, frozen=True, kw_only=True):
    job_id: str = ""
    payload: bytes = b""
    meta: dict[str, str] = {}
    id_prefix_template: str = ""
    idempotency_token: str = ""
    priority: int = 0


@routes.put("/v1/job/{id:.+}/dispatch", in_namespace("dispatch-job"))
async def dispatch_job(call: Call) -> object:
    body = await call.body(DispatchBody)
    if body.job_id not in ("", call.path["id"]):
        raise Refused(f'the URL names the job "{call.path["id"]}", and the body "{body.job_id}"')
    return await _dispatch(call, body)


@routes.put("/v1/job/{id:.+}/dispatch/payload", in_namespace("dispatch-job"))
async def dispatch_payload(call: Call) -> object:
    """The body is the payload itself, as a webhook would send it."""
    return await _dispatch(call, DispatchBody(payload=await call.read()))


@routes.put(
    "/v1/job/{id:.+}/periodic/force",
    in_namespace("submit-job", "dispatch-job", "force-periodic-job"),
)
async def force_launch(call: Call) -> object:
    receipt = await call.plane.submit(periodic.force, call.namespace, call.path["id"])
    return {"EvalID": receipt.eval_id, "EvalCreateIndex": receipt.index, "Index": receipt.index}


async def _dispatch(call: Call, body: DispatchBody) -> object:
    child, eval_id = await call.plane.submit(
        dispatch.dispatch,
        call.namespace,
        call.path["id"],
        payload=body.payload,
        meta=body.meta,
        token=call.text("idempotency_token") or body.idempotency_token,
        id_prefix=body.id_prefix_template,
        priority=body.priority,
        privileged=call.caller.is_management,
    )
    return {
        "DispatchedJobID": child.id,
        "EvalID": eval_id,
        "EvalCreateIndex": child.create_index if eval_id else 0,
        "JobCreateIndex": child.create_index,
        "Index": child.create_index,
    }
