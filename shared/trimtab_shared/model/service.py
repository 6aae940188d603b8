"""Services and their checks."""

from trimtab_shared.model.base import SECOND, Opaque, Spec


class CheckRestart(Spec, frozen=True, kw_only=True):
    limit: int = 0
    grace: int = SECOND
    ignore_warnings: bool = False


class Check(Spec, frozen=True, kw_only=True):
    """A health check, with its service's `check_restart` already merged into it."""

    name: str = ""
    type: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    path: str = ""
    protocol: str = ""
    port_label: str = ""
    address_mode: str = ""
    interval: int = 0
    timeout: int = 0
    initial_status: str = ""
    notes: str = ""
    tls_server_name: str = ""
    tls_skip_verify: bool = False
    method: str = ""
    header: dict[str, tuple[str, ...]] = {}
    body: str = ""
    check_restart: CheckRestart | None = None
    grpc_service: str = ""
    grpc_use_tls: bool = False
    task_name: str = ""
    success_before_passing: int = 0
    failures_before_critical: int = 0
    failures_before_warning: int = 0
    on_update: str = "require_healthy"
    expose: bool = False


class Service(Spec, frozen=True, kw_only=True):
    name: str = ""
    provider: str = "consul"
    port_label: str = ""
    address_mode: str = "auto"
    address: str = ""
    tags: tuple[str, ...] = ()
    canary_tags: tuple[str, ...] = ()
    meta: dict[str, str] = {}
    canary_meta: dict[str, str] = {}
    checks: tuple[Check, ...] = ()
    task_name: str = ""
    on_update: str = "require_healthy"
    enable_tag_override: bool = False
    tagged_addresses: dict[str, str] = {}
    weights: Opaque | None = None
    connect: Opaque | None = None
    identity: Opaque | None = None
    cluster: str = "default"
    kind: str = ""
