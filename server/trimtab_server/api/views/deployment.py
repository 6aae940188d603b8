"""A deployment. Its list items are whole, as Nomad's CLI reads no more than the list."""

from trimtab_server.api.views.base import Json, Records, timestamp
from trimtab_server.state.records.job import Deployment, Rollout


def deployment_json(records: Records, deployment: Deployment) -> Json:
    job = records.jobs[deployment.job]
    version = records.versions.get(deployment.version)  # it may have been collected
    return {
        "ID": deployment.id,
        "Namespace": job.namespace,
        "JobID": job.id,
        "JobVersion": deployment.version_number,
        "JobCreateIndex": job.create_index,
        "JobModifyIndex": version.create_index if version else 0,
        "JobSpecModifyIndex": version.create_index if version else 0,
        "IsMultiregion": False,
        "EvalPriority": records.versions[job.version].spec.priority,
        "TaskGroups": {name: _rollout(rollout) for name, rollout in deployment.groups.items()},
        "Status": deployment.status,
        "StatusDescription": deployment.description,
        "CreateIndex": deployment.create_index,
        "ModifyIndex": deployment.modify_index,
        "CreateTime": deployment.create_time,
        "ModifyTime": deployment.modify_time,
    }


def _rollout(rollout: Rollout) -> Json:
    return {
        "AutoRevert": rollout.auto_revert,
        "AutoPromote": rollout.auto_promote,
        "ProgressDeadline": rollout.progress_deadline,
        "RequireProgressBy": timestamp(rollout.progress_due),
        "Promoted": rollout.promoted,
        "PlacedCanaries": rollout.canary_ids or None,
        "DesiredCanaries": rollout.canaries,
        "DesiredTotal": rollout.total,
        "PlacedAllocs": rollout.placed,
        "HealthyAllocs": rollout.healthy,
        "UnhealthyAllocs": rollout.unhealthy,
    }
