"""A task."""

from typing import Any

from trimtab_shared.jobspec.schema.integrations import CONSUL, IDENTITY, SECRET, VAULT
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
    blocks,
)
from trimtab_shared.jobspec.schema.placement import AFFINITY, CONSTRAINT
from trimtab_shared.jobspec.schema.policy import RESTART, TASK_SCALING
from trimtab_shared.jobspec.schema.resources import LOGS, RESOURCES, VOLUME_MOUNT
from trimtab_shared.jobspec.schema.service import SERVICE
from trimtab_shared.model.base import SECOND


def _finish_task(task: dict[str, Any]) -> None:
    """Move the default identity to the key `Identity`, and drop a null `CSIPluginConfig`."""
    for index, identity in enumerate(task["Identities"] or ()):
        if identity["Name"] in ("", "default"):
            task["Identity"] = task["Identities"].pop(index)
            break
    if task["CSIPluginConfig"] is None:
        del task["CSIPluginConfig"]


_LIFECYCLE = BlockSchema({"hook": TEXT, "sidecar": FLAG})

_ARTIFACT = BlockSchema(
    {
        "source": TEXT("GetterSource").optional,
        "options": TEXT_MAP("GetterOptions"),
        "headers": TEXT_MAP("GetterHeaders"),
        "mode": TEXT("GetterMode").optional,
        "insecure": FLAG("GetterInsecure").optional,
        "destination": TEXT("RelativeDest").optional,
        "chown": FLAG,
    }
)

_CHANGE_SCRIPT = BlockSchema(
    {
        "command": TEXT.optional,
        "args": TEXTS.default([]),
        "timeout": DURATION.optional.default(5 * SECOND),
        "fail_on_error": FLAG,
    }
)

_WAIT = BlockSchema({"min": DURATION.optional, "max": DURATION.optional})

_TEMPLATE = BlockSchema(
    {
        "source": TEXT("SourcePath").optional,
        "destination": TEXT("DestPath").optional,
        "data": TEXT("EmbeddedTmpl").optional,
        "change_mode": TEXT.default("restart"),
        "change_script": block(_CHANGE_SCRIPT),
        "change_signal": TEXT.optional,
        "once": FLAG.optional,
        "splay": DURATION.default(5 * SECOND),
        "perms": TEXT.default("0644"),
        "uid": NUMBER.optional,
        "gid": NUMBER.optional,
        "left_delimiter": TEXT("LeftDelim").optional,
        "right_delimiter": TEXT("RightDelim").optional,
        "env": FLAG("Envvars").optional,
        "vault_grace": DURATION.optional,
        "wait": block(_WAIT),
        "error_on_missing_key": FLAG("ErrMissingKey"),
    }
)

_DISPATCH_PAYLOAD = BlockSchema({"file": TEXT})

_CSI_PLUGIN = BlockSchema(
    {
        "id": TEXT,
        "type": TEXT,
        "mount_dir": TEXT,
        "stage_publish_base_dir": TEXT,
        "health_timeout": DURATION,
    }
)

_ACTION = BlockSchema({"name": TEXT.json_only, "command": TEXT, "args": TEXTS}, label="Name")

_CRON = BlockSchema({"start": TEXT, "end": TEXT, "timezone": TEXT})

_SCHEDULE = BlockSchema({"cron": block(_CRON)})

TASK = BlockSchema(
    {
        "name": TEXT.json_only,
        "driver": TEXT,
        "user": TEXT,
        "lifecycle": block(_LIFECYCLE),
        "config": FREE,
        "constraint": blocks(CONSTRAINT)("Constraints"),
        "affinity": blocks(AFFINITY)("Affinities"),
        "env": TEXT_MAP,
        "service": blocks(SERVICE)("Services"),
        "resources": block(RESOURCES),
        "restart": block(RESTART)("RestartPolicy"),
        "meta": TEXT_MAP,
        "kill_timeout": DURATION.optional,
        "logs": block(LOGS)("LogConfig"),
        "artifact": blocks(_ARTIFACT)("Artifacts"),
        "vault": block(VAULT),
        "consul": block(CONSUL),
        "template": blocks(_TEMPLATE)("Templates"),
        "dispatch_payload": block(_DISPATCH_PAYLOAD),
        "volume_mount": blocks(VOLUME_MOUNT)("VolumeMounts"),
        "csi_plugin": block(_CSI_PLUGIN)("CSIPluginConfig"),
        "leader": FLAG,
        "shutdown_delay": DURATION,
        "kill_signal": TEXT,
        "kind": TEXT,
        "scaling": blocks(TASK_SCALING)("ScalingPolicies"),
        "secret": blocks(SECRET)("Secrets"),
        "default_identity": block(IDENTITY)("Identity").json_only,
        "identity": blocks(IDENTITY)("Identities"),
        "action": blocks(_ACTION)("Actions"),
        "schedule": block(_SCHEDULE),
    },
    label="Name",
    finish=_finish_task,
)
