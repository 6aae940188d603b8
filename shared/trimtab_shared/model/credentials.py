"""What a task authenticates with: workload identities, a Vault token, and secrets."""

from typing import Any

from msgspec import field

from trimtab_shared.model.base import Spec

DEFAULT_IDENTITY = "default"
VAULT_IDENTITY = "vault_default"
API_AUDIENCE = "nomadproject.io"

# The attributes of a node whose agent can give tasks credentials, and a Vault token.
CREDENTIALS_ATTRIBUTE = "trimtab.credentials"
VAULT_ATTRIBUTE = "vault.enabled"


class WorkloadIdentity(Spec, frozen=True, kw_only=True):
    name: str = DEFAULT_IDENTITY
    audience: tuple[str, ...] = ()
    ttl: int = field(default=0, name="TTL")  # 0 for a token that never expires
    env: bool = False
    file: bool = False
    filepath: str = ""
    change_mode: str = "noop"
    change_signal: str = ""
    service_name: str = ""

    @property
    def is_exposed(self) -> bool:
        """Whether the task gets to see the token."""
        return self.env or self.file

    @property
    def variable(self) -> str:
        return "NOMAD_TOKEN" if self.name == DEFAULT_IDENTITY else f"NOMAD_TOKEN_{self.name}"

    @property
    def path(self) -> str:
        is_default = self.name == DEFAULT_IDENTITY
        usual = "secrets/nomad_token" if is_default else f"secrets/nomad_{self.name}.jwt"
        return self.filepath or usual


class VaultAccess(Spec, frozen=True, kw_only=True):
    """The `vault` block."""

    role: str = ""
    namespace: str = ""
    cluster: str = "default"
    env: bool = True
    disable_file: bool = False
    change_mode: str = "restart"
    change_signal: str = "SIGHUP"
    allow_token_expiration: bool = False
    policies: tuple[str, ...] = ()


class SecretBlock(Spec, frozen=True, kw_only=True):
    name: str = ""
    provider: str = ""
    path: str = ""
    config: dict[str, Any] = {}
    env: dict[str, str] = {}
