"""A task: one process or container, and the files that it needs."""

import re
from typing import Any

from msgspec import field, json

from trimtab_shared.model.base import SECOND, Opaque, Spec
from trimtab_shared.model.credentials import SecretBlock, VaultAccess, WorkloadIdentity
from trimtab_shared.model.network import Network
from trimtab_shared.model.placement import Affinity, Constraint
from trimtab_shared.model.policy import RestartPolicy, ScalingPolicy
from trimtab_shared.model.service import Service


class Resources(Spec, frozen=True, kw_only=True):
    cpu: int = 100
    memory_mb: int = 300
    memory_max_mb: int = 0  # -1 for no limit
    secrets_mb: int = 0
    networks: tuple[Network, ...] = ()
    cores: int = 0
    devices: tuple[Opaque, ...] = ()
    numa: Opaque | None = field(default=None, name="NUMA")


class Lifecycle(Spec, frozen=True, kw_only=True):
    hook: str = ""  # "prestart", "poststart" or "poststop"
    sidecar: bool = False


class LogConfig(Spec, frozen=True, kw_only=True):
    max_files: int = 10
    max_file_size_mb: int = 10
    disabled: bool = False


class ChangeScript(Spec, frozen=True, kw_only=True):
    command: str = ""
    args: tuple[str, ...] = ()
    timeout: int = 5 * SECOND
    fail_on_error: bool = False


class TemplateWait(Spec, frozen=True, kw_only=True):
    minimum: int | None = field(default=None, name="Min")
    maximum: int | None = field(default=None, name="Max")


class Template(Spec, frozen=True, kw_only=True):
    source: str = field(default="", name="SourcePath")
    destination: str = field(default="", name="DestPath")
    data: str = field(default="", name="EmbeddedTmpl")
    change_mode: str = "restart"
    change_signal: str = ""
    change_script: ChangeScript | None = None
    once: bool = False
    splay: int = 5 * SECOND
    perms: str = "0644"
    uid: int | None = None
    gid: int | None = None
    left_delim: str = "{{"
    right_delim: str = "}}"
    env: bool = field(default=False, name="Envvars")
    wait: TemplateWait | None = None
    error_on_missing_key: bool = field(default=False, name="ErrMissingKey")


class Artifact(Spec, frozen=True, kw_only=True):
    source: str = field(default="", name="GetterSource")
    options: dict[str, str] = field(default_factory=dict, name="GetterOptions")
    headers: dict[str, str] = field(default_factory=dict, name="GetterHeaders")
    mode: str = field(default="any", name="GetterMode")
    insecure: bool = field(default=False, name="GetterInsecure")
    destination: str = field(default="local/", name="RelativeDest")
    chown: bool = False


class VolumeMount(Spec, frozen=True, kw_only=True):
    volume: str = ""
    destination: str = ""
    read_only: bool = False
    propagation_mode: str = "private"
    selinux_label: str = field(default="", name="SELinuxLabel")


class DispatchPayload(Spec, frozen=True, kw_only=True):
    file: str = ""


class Task(Spec, frozen=True, kw_only=True):
    name: str
    driver: str = ""
    user: str = ""
    config: dict[str, Any] = {}  # as written: a block is a list of objects
    env: dict[str, str] = {}
    meta: dict[str, str] = {}
    resources: Resources = Resources()
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    services: tuple[Service, ...] = ()
    lifecycle: Lifecycle | None = None
    leader: bool = False
    restart: RestartPolicy = field(default=RestartPolicy(), name="RestartPolicy")
    kill_signal: str = ""
    kill_timeout: int = 5 * SECOND
    shutdown_delay: int = 0
    logs: LogConfig = field(default=LogConfig(), name="LogConfig")
    templates: tuple[Template, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()
    dispatch_payload: DispatchPayload | None = None
    scaling_policies: tuple[ScalingPolicy, ...] = ()
    kind: str = ""
    actions: tuple[Opaque, ...] = ()
    vault: VaultAccess | None = None
    consul: Opaque | None = None
    identity: WorkloadIdentity | None = None
    identities: tuple[WorkloadIdentity, ...] = ()
    secrets: tuple[SecretBlock, ...] = ()
    schedule: Opaque | None = None
    csi_plugin_config: Opaque | None = None

    @property
    def exposed_identities(self) -> list[WorkloadIdentity]:
        return [each for each in (self.identity, *self.identities) if each and each.is_exposed]

    @property
    def needs_credentials(self) -> bool:
        return bool(self.vault or self.secrets or self.exposed_identities)

    def secret_references(self) -> set[tuple[str, str]]:
        """The name and key of each `${secret.NAME.KEY}` in the settings that a start resolves."""
        settings = json.encode((self.env, self.config, self.artifacts, self.user)).decode()
        return set(re.findall(r"(?<!\$)\$\{ *secret\.([\w-]+)\.([\w.-]+) *\}", settings))
