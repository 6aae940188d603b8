"""Services and their checks."""

from trimtab_shared.jobspec.schema.integrations import CONNECT, IDENTITY
from trimtab_shared.jobspec.schema.keys import (
    DURATION,
    FLAG,
    NUMBER,
    TEXT,
    TEXT_MAP,
    TEXTS,
    TEXTS_MAP,
    BlockSchema,
    block,
    blocks,
)

_CHECK_RESTART = BlockSchema({"limit": NUMBER, "grace": DURATION.optional, "ignore_warnings": FLAG})

_CHECK = BlockSchema(
    {
        "name": TEXT,
        "type": TEXT,
        "command": TEXT,
        "args": TEXTS,
        "path": TEXT,
        "protocol": TEXT,
        "port": TEXT("PortLabel"),
        "expose": FLAG,
        "address_mode": TEXT,
        "advertise": TEXT,
        "interval": DURATION,
        "timeout": DURATION,
        "initial_status": TEXT,
        "notes": TEXT,
        "tls_server_name": TEXT,
        "tls_skip_verify": FLAG,
        "header": TEXTS_MAP,
        "method": TEXT,
        "check_restart": block(_CHECK_RESTART),
        "grpc_service": TEXT,
        "grpc_use_tls": FLAG,
        "task": TEXT("TaskName"),
        "success_before_passing": NUMBER,
        "failures_before_critical": NUMBER,
        "failures_before_warning": NUMBER,
        "body": TEXT,
        "on_update": TEXT,
    }
)

_WEIGHTS = BlockSchema({"passing": NUMBER, "warning": NUMBER})

SERVICE = BlockSchema(
    {
        "name": TEXT,
        "tags": TEXTS,
        "canary_tags": TEXTS,
        "enable_tag_override": FLAG,
        "port": TEXT("PortLabel"),
        "address_mode": TEXT,
        "address": TEXT,
        "check": blocks(_CHECK)("Checks"),
        "check_restart": block(_CHECK_RESTART),
        "connect": block(CONNECT),
        "meta": TEXT_MAP,
        "canary_meta": TEXT_MAP,
        "tagged_addresses": TEXT_MAP,
        "task": TEXT("TaskName"),
        "on_update": TEXT,
        "identity": block(IDENTITY),
        "weights": block(_WEIGHTS),
        "provider": TEXT,
        "cluster": TEXT,
        "kind": TEXT,
    }
)
