"""A job and its groups."""

from typing import Any

from trimtab_shared.jobspec.schema.integrations import CONSUL, SECRET, VAULT
from trimtab_shared.jobspec.schema.keys import (
    DURATION,
    FLAG,
    FREE,
    NUMBER,
    TEXT,
    TEXT_MAP,
    TEXTS,
    BlockSchema,
    block,
    block_map,
    blocks,
)
from trimtab_shared.jobspec.schema.placement import AFFINITY, CONSTRAINT, SPREAD
from trimtab_shared.jobspec.schema.policy import (
    DISCONNECT,
    GROUP_SCALING,
    MIGRATE,
    RESCHEDULE,
    RESTART,
    UPDATE,
)
from trimtab_shared.jobspec.schema.resources import NETWORK
from trimtab_shared.jobspec.schema.service import SERVICE
from trimtab_shared.jobspec.schema.task import TASK


def _move_into_tasks(parent: dict[str, Any], tasks: list[dict[str, Any]]) -> None:
    """Move the `vault` and `secret` blocks of a job or a group into each of its tasks."""
    vault, secrets = parent.pop("Vault", None), parent.pop("Secrets", [])
    for task in tasks:
        task["Vault"] = task["Vault"] or vault
        task["Secrets"] = [*(task["Secrets"] or ()), *secrets] or None


def _finish_group(group: dict[str, Any]) -> None:
    _move_into_tasks(group, group["Tasks"] or [])


def _finish_job(job: dict[str, Any]) -> None:
    label = job.pop("Label")
    job.update({key: label for key in ("ID", "Name") if job[key] is None})
    alone = [GROUP.blank() | {"Name": t["Name"], "Tasks": [t]} for t in job.pop("Tasks", ())]
    groups = [*alone, *(job["TaskGroups"] or ())]
    job["TaskGroups"] = groups or None
    _move_into_tasks(job, [task for group in groups for task in group["Tasks"] or ()])


def _finish_periodic(periodic: dict[str, Any]) -> None:
    if periodic["Spec"] is not None or periodic["Specs"] is not None:
        periodic["SpecType"] = "cron"


_MOUNT_OPTIONS = BlockSchema({"fs_type": TEXT("FSType"), "mount_flags": TEXTS})

_VOLUME = BlockSchema(
    {
        "name": TEXT.json_only,
        "type": TEXT,
        "source": TEXT,
        "read_only": FLAG,
        "sticky": FLAG,
        "access_mode": TEXT,
        "attachment_mode": TEXT,
        "mount_options": block(_MOUNT_OPTIONS),
        "per_alloc": FLAG,
    },
    label="Name",
)

_EPHEMERAL_DISK = BlockSchema(
    {"sticky": FLAG.optional, "migrate": FLAG.optional, "size": NUMBER("SizeMB").optional}
)

GROUP = BlockSchema(
    {
        "name": TEXT.json_only,
        "count": NUMBER.optional,
        "constraint": blocks(CONSTRAINT)("Constraints"),
        "affinity": blocks(AFFINITY)("Affinities"),
        "task": blocks(TASK)("Tasks"),
        "spread": blocks(SPREAD)("Spreads"),
        "volume": block_map(_VOLUME)("Volumes"),
        "restart": block(RESTART)("RestartPolicy"),
        "disconnect": block(DISCONNECT),
        "reschedule": block(RESCHEDULE)("ReschedulePolicy"),
        "ephemeral_disk": block(_EPHEMERAL_DISK),
        "update": block(UPDATE),
        "migrate": block(MIGRATE),
        "network": blocks(NETWORK)("Networks"),
        "meta": TEXT_MAP,
        "service": blocks(SERVICE)("Services"),
        "shutdown_delay": DURATION.optional,
        "stop_after_client_disconnect": DURATION.optional,
        "max_client_disconnect": DURATION.optional,
        "scaling": block(GROUP_SCALING),
        "consul": block(CONSUL),
        "prevent_reschedule_on_lost": FLAG.optional,
        "vault": block(VAULT).hcl_only,
        "secret": blocks(SECRET)("Secrets").hcl_only,
    },
    label="Name",
    finish=_finish_group,
)

_PERIODIC = BlockSchema(
    {
        "enabled": FLAG.optional,
        "cron": TEXT("Spec").optional,
        "crons": TEXTS("Specs"),
        "spec_type": TEXT.optional.json_only,
        "prohibit_overlap": FLAG.optional,
        "time_zone": TEXT.optional,
    },
    finish=_finish_periodic,
)

_PARAMETERIZED = BlockSchema({"payload": TEXT, "meta_required": TEXTS, "meta_optional": TEXTS})

_STRATEGY = BlockSchema({"max_parallel": NUMBER.optional, "on_failure": TEXT.optional})

_REGION = BlockSchema(
    {
        "name": TEXT.json_only,
        "count": NUMBER.optional,
        "datacenters": TEXTS,
        "node_pool": TEXT,
        "meta": TEXT_MAP,
    },
    label="Name",
)

_MULTIREGION = BlockSchema({"strategy": block(_STRATEGY), "region": blocks(_REGION)("Regions")})

_LINK = BlockSchema({"label": TEXT, "url": TEXT("URL")})

_UI = BlockSchema({"description": TEXT, "link": blocks(_LINK)("Links")})

# What a server reports about a job. A client may send it back, and it is dropped.
REPORTED = {
    "parent_id": TEXT.optional.json_only,
    "dispatched": FLAG.json_only,
    "dispatch_idempotency_token": TEXT.optional.json_only,
    "payload": TEXT.optional.json_only,
    "consul_namespace": TEXT.optional.json_only,
    "vault_namespace": TEXT.optional.json_only,
    "nomad_token_id": TEXT.optional.json_only,
    "status": TEXT.optional.json_only,
    "status_description": TEXT.optional.json_only,
    "stable": FLAG.optional.json_only,
    "version": NUMBER.optional.json_only,
    "submit_time": NUMBER.optional.json_only,
    "create_index": NUMBER.optional.json_only,
    "modify_index": NUMBER.optional.json_only,
    "job_modify_index": NUMBER.optional.json_only,
    "version_tag": FREE.json_only,
}

JOB = BlockSchema(
    {
        "region": TEXT.optional,
        "namespace": TEXT.optional,
        "id": TEXT.optional,
        "name": TEXT.optional,
        "type": TEXT.optional,
        "priority": NUMBER.optional,
        "all_at_once": FLAG.optional,
        "datacenters": TEXTS,
        "node_pool": TEXT.optional,
        "constraint": blocks(CONSTRAINT)("Constraints"),
        "affinity": blocks(AFFINITY)("Affinities"),
        "group": blocks(GROUP)("TaskGroups"),
        "update": block(UPDATE),
        "multiregion": block(_MULTIREGION),
        "spread": blocks(SPREAD)("Spreads"),
        "periodic": block(_PERIODIC),
        "parameterized": block(_PARAMETERIZED)("ParameterizedJob"),
        "reschedule": block(RESCHEDULE),
        "migrate": block(MIGRATE),
        "meta": TEXT_MAP,
        "ui": block(_UI),
        "task": blocks(TASK)("Tasks").hcl_only,
        "vault": block(VAULT).hcl_only,
        "secret": blocks(SECRET)("Secrets").hcl_only,
        "stop": FLAG.optional.json_only,
        **REPORTED,
    },
    label="Label",
    finish=_finish_job,
)
