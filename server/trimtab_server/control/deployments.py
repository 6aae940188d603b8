"""What an operator can do to a deployment. The scheduler does the rest."""

from collections.abc import Collection

from msgspec import Struct

from trimtab_server.scheduler.reconcile import deployments
from trimtab_server.state.changes import evaluate, update_allocation
from trimtab_server.state.errors import Conflict, NotFound, Refused
from trimtab_server.state.records.job import Deployment
from trimtab_server.state.transaction import Transaction


class DeploymentReceipt(Struct, frozen=True):
    eval_id: str
    index: int
    reverted_to: int | None = None  # a version's number


def promote(
    txn: Transaction, deployment_id: str, groups: Collection[str] = ()
) -> DeploymentReceipt:
    """Promotes the canaries of `groups`, or of all groups if none is named."""
    deployment = _find_active(txn, deployment_id)
    if unknown := set(groups) - set(deployment.groups):
        raise Refused(f"the deployment has no group {', '.join(sorted(unknown))}")
    names = [n for n in groups or deployment.groups if deployment.groups[n].awaits_promotion]
    if not names:
        raise Conflict("the deployment has no canaries to promote")
    for name in names:
        healthy, needed = (
            deployments.healthy_canaries(txn.state, deployment, name),
            deployment.groups[name].canaries,
        )
        if healthy < needed:
            raise Conflict(f'group "{name}" has {healthy} of {needed} canaries healthy')
    deployments.promote(txn, deployment, names)
    return _receipt(txn, deployment)


def fail(txn: Transaction, deployment_id: str) -> DeploymentReceipt:
    deployment = _find_active(txn, deployment_id)
    reverted = deployments.fail(txn, deployment, "An operator failed it", deployment.groups)
    return _receipt(txn, deployment, reverted)


def pause(txn: Transaction, deployment_id: str, paused: bool) -> DeploymentReceipt:
    deployment = _find_active(txn, deployment_id)
    deployments.set_paused(txn, deployment, paused)
    return _receipt(txn, deployment)


def set_health(
    txn: Transaction, deployment_id: str, healthy: Collection[str], unhealthy: Collection[str]
) -> DeploymentReceipt:
    """Sets the health of allocations, as `health_check = "manual"` requires."""
    deployment = _find_active(txn, deployment_id)
    for alloc_id in [*healthy, *unhealthy]:
        alloc = txn.state.allocs.find(alloc_id)
        if alloc is None or alloc.deployment != deployment.key:
            raise Refused(f"allocation {alloc_id} is not part of the deployment")
        update_allocation(txn, alloc, healthy=alloc_id not in unhealthy, healthy_at=txn.now)
    reverted = None
    if unhealthy:
        why = "An operator marked allocations unhealthy"
        reverted = deployments.fail(txn, deployment, why, deployment.groups)
    return _receipt(txn, deployment, reverted)


def _find_active(txn: Transaction, deployment_id: str) -> Deployment:
    deployment = txn.state.deployments.find(deployment_id)
    if deployment is None:
        raise NotFound("deployment not found")
    if not deployment.active:
        raise Conflict(f"the deployment is over: its status is {deployment.status}")
    if deployment.version != txn.state.jobs[deployment.job].version:
        raise Conflict("the deployment is over: the job has a newer version")
    return deployment


def _receipt(
    txn: Transaction, deployment: Deployment, reverted: int | None = None
) -> DeploymentReceipt:
    return DeploymentReceipt(
        evaluate(txn, deployment.job, "deployment-watcher").id, txn.index, reverted
    )
