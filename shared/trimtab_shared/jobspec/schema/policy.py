"""The blocks that say when work is restarted, updated, moved and scaled."""

from typing import Any

from trimtab_shared.jobspec.schema.keys import (
    DURATION,
    FLAG,
    FREE,
    NUMBER,
    TEXT,
    TEXT_MAP,
    BlockSchema,
)

RESTART = BlockSchema(
    {
        "interval": DURATION.optional,
        "attempts": NUMBER.optional,
        "delay": DURATION.optional,
        "mode": TEXT.optional,
        "render_templates": FLAG.optional,
    }
)

RESCHEDULE = BlockSchema(
    {
        "attempts": NUMBER.optional,
        "interval": DURATION.optional,
        "delay": DURATION.optional,
        "delay_function": TEXT.optional,
        "max_delay": DURATION.optional,
        "unlimited": FLAG.optional,
    }
)

UPDATE = BlockSchema(
    {
        "stagger": DURATION.optional,
        "max_parallel": NUMBER.optional,
        "health_check": TEXT.optional,
        "min_healthy_time": DURATION.optional,
        "healthy_deadline": DURATION.optional,
        "progress_deadline": DURATION.optional,
        "canary": NUMBER.optional,
        "auto_revert": FLAG.optional,
        "auto_promote": FLAG.optional,
    }
)

MIGRATE = BlockSchema(
    {
        "max_parallel": NUMBER.optional,
        "health_check": TEXT.optional,
        "min_healthy_time": DURATION.optional,
        "healthy_deadline": DURATION.optional,
    }
)

DISCONNECT = BlockSchema(
    {
        "lost_after": DURATION.optional,
        "stop_on_client_after": DURATION.optional,
        "replace": FLAG.optional,
        "reconcile": TEXT.optional,
    }
)

_SCALING = {
    "min": NUMBER.optional,
    "max": NUMBER.optional,
    "policy": FREE,
    "enabled": FLAG.optional,
    "type": TEXT.default("horizontal"),
    "id": TEXT.json_only,
    "namespace": TEXT.json_only,
    "target": TEXT_MAP.json_only,
    "create_index": NUMBER.json_only,
    "modify_index": NUMBER.json_only,
}


def _name_vertical_type(scaling: dict[str, Any]) -> None:
    scaling["Type"] = f"vertical_{scaling['Type']}"


GROUP_SCALING = BlockSchema(_SCALING)
TASK_SCALING = BlockSchema(_SCALING, label="Type", finish=_name_vertical_type)
