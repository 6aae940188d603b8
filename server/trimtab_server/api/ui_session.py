"""What the web page may offer to its token. These routes may change with the page."""

from trimtab_server.api import (
    allocations,
    claims,
    client,
    client_files,
    deployments,
    job_commands,
    job_files,
    jobs,
    launches,
    nodes,
    operations,
    scaling,
    variables,
    watch,
)
from trimtab_server.api.access import ANY_TOKEN, EVERY_NAMESPACE, NODE_READ, Need
from trimtab_server.api.call import Call
from trimtab_server.api.callers import TokenHolder
from trimtab_server.api.routes import Routes
from trimtab_server.state.records.allocation import Allocation
from trimtab_server.state.records.claim import Claim
from trimtab_server.state.records.history import HistoryEntry
from trimtab_server.state.records.job import Deployment, JobRecord
from trimtab_server.state.records.node import Node

routes = Routes()

# An action needs what the route that carries it out needs, so the two cannot disagree.
_ON_CLUSTER = {
    "read-nodes": NODE_READ,
    "drain": nodes.routes.need_of(nodes.drain),
    "eligibility": nodes.routes.need_of(nodes.set_eligibility),
    "read-rebalance": operations.routes.need_of(operations.rebalance_progress),
    "rebalance": operations.routes.need_of(operations.rebalance),
}
_IN_NAMESPACE = {
    "read-jobs": jobs.routes.need_of(jobs.read_job),
    "parse": job_files.routes.need_of(job_files.parse),
    "plan": job_files.routes.need_of(job_files.plan),
    "run": job_files.routes.need_of(job_files.register),
    "stop": job_commands.routes.need_of(job_commands.stop),
    "revert": job_commands.routes.need_of(job_commands.revert),
    "scale": scaling.routes.need_of(scaling.scale),
    "dispatch": launches.routes.need_of(launches.dispatch_job),
    "launch": launches.routes.need_of(launches.force_launch),
    "promote": deployments.routes.need_of(deployments.promote),
    "fail": deployments.routes.need_of(deployments.fail),
    "pause": deployments.routes.need_of(deployments.pause),
    "restart": client.routes.need_of(client.restart),
    "reschedule": allocations.routes.need_of(allocations.stop_allocation),
    "read-logs": client_files.routes.need_of(client_files.logs),
    "read-files": client_files.routes.need_of(client_files.list_files),
    "read-claims": claims.routes.need_of(claims.list_claims),
    "delete-claim": claims.routes.need_of(claims.delete_claim),
}
_ON_VARIABLES = {
    "list-variables": variables.routes.need_of(variables.list_variables),
    "read-variable": variables.routes.need_of(variables.read_variable),
    "write-variable": variables.routes.need_of(variables.put_variable),
    "delete-variable": variables.routes.need_of(variables.delete_variable),
}
# Every write through the API adds to the history, so this covers variables and tokens too.
_SHOWN = [
    watch.every(kind) for kind in (JobRecord, Allocation, Deployment, Node, Claim, HistoryEntry)
]


@routes.get("/v1/ui/session", ANY_TOKEN)
async def session(call: Call) -> object:
    """The caller's actions. As a blocking query, it ends when anything on a page may differ."""
    await call.watch(*_SHOWN)
    token = call.caller.token if isinstance(call.caller, TokenHolder) else None
    namespaces = {
        each.name: actions
        async for each in call.each(call.state.namespaces.values())
        if (actions := _allowed(call, _IN_NAMESPACE | _ON_VARIABLES, each.name))
    }
    return {
        "Region": call.plane.settings.region,
        "ACL": bool(call.api.config.acl.enabled),
        "TokenName": token.name if token else "",
        "Actions": _allowed(call, _ON_CLUSTER),
        "Namespaces": namespaces,
    }


@routes.get("/v1/ui/variable-actions", ANY_TOKEN)
async def variable_actions(call: Call) -> object:
    """The caller's actions on the variable at `path`, which need not exist."""
    return _allowed(call, _ON_VARIABLES, call.namespace, call.text("path"))


def _allowed(
    call: Call, needs: dict[str, Need], namespace: str = EVERY_NAMESPACE, path: str | None = None
) -> list[str]:
    return [action for action, need in needs.items() if call.may(need, namespace, path)]
