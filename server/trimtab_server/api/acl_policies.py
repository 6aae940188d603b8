"""ACL policies."""

from trimtab_server.acl.parsing import parse_policy
from trimtab_server.api import watch
from trimtab_server.api.access import ANY_TOKEN, MANAGEMENT
from trimtab_server.api.acl_tokens import token_holder
from trimtab_server.api.call import Call, denied
from trimtab_server.api.lists import listing
from trimtab_server.api.routes import Routes
from trimtab_server.api.views.acl import policy_json, policy_stub
from trimtab_server.control import acl
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.acl import AclPolicy, Workload
from trimtab_shared.hcl import HclError
from trimtab_shared.model.base import Spec

routes = Routes()


class JobAcl(Spec, frozen=True, kw_only=True):
    namespace: str = ""
    job_id: str = ""
    group: str = ""
    task: str = ""


class PolicyBody(Spec, frozen=True, kw_only=True):
    name: str = ""
    description: str = ""
    rules: str = ""
    jobacl: JobAcl = JobAcl()


@routes.get("/v1/acl/policies", ANY_TOKEN)
async def list_policies(call: Call) -> object:
    token_holder(call)
    await call.watch(watch.every(AclPolicy))
    prefix = call.text("prefix")
    return await listing(
        call,
        call.state.policies.values,
        policy_stub,
        lambda policy: policy.name,
        where=lambda policy: policy.name.startswith(prefix) and _shown(call, policy.name),
    )


@routes.get("/v1/acl/policy/self", ANY_TOKEN)
async def list_own_policies(call: Call) -> object:
    return [policy_stub(policy) for policy in token_holder(call).policies]


@routes.get("/v1/acl/policy/{name}", ANY_TOKEN)
async def read_policy(call: Call) -> object:
    if not _shown(call, call.path["name"]):
        raise denied()
    await call.watch(watch.one(AclPolicy, call.path["name"]))
    return policy_json(acl.find_policy(call.state, call.path["name"]))


@routes.put("/v1/acl/policy/{name}", MANAGEMENT)
async def apply_policy(call: Call) -> object:
    token_holder(call)
    body, name = await call.body(PolicyBody), call.path["name"]
    if body.name not in ("", name):
        raise Refused(f'the URL names the policy "{name}", and the body "{body.name}"')
    try:
        rules = await call.plane.world.compute(lambda: parse_policy(body.rules))
    except HclError as error:
        raise Refused(str(error)) from None
    workload = _workload(body.jobacl)
    await call.plane.submit(acl.apply_policy, name, body.description, body.rules, rules, workload)
    return {}


@routes.delete("/v1/acl/policy/{name}", MANAGEMENT)
async def delete_policy(call: Call) -> object:
    token_holder(call)
    await call.plane.submit(acl.delete_policy, call.path["name"])
    return {}


def _shown(call: Call, name: str) -> bool:
    """Whether the caller may read the policy: a management token reads all, others their own."""
    holder = token_holder(call)
    return holder.is_management or any(policy.name == name for policy in holder.policies)


def _workload(given: JobAcl) -> Workload | None:
    names = (given.namespace, given.job_id, given.group, given.task)
    if not any(names):
        return None
    if not all(names[: sum(map(bool, names))]):
        raise Refused("in JobACL, a Task needs a Group, a Group a JobID, and a JobID a Namespace")
    return Workload(*names)
