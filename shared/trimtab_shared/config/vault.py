"""The `vault` block."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from trimtab_shared.config.kinds import ConfigBlock, Duration, Interval, Name, ParsedText
from trimtab_shared.model.base import HOUR, MINUTE


def _url(text: str) -> str:
    parts = urlsplit(text)
    has_extras = "@" in parts.netloc or parts.query or parts.fragment
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or has_extras:
        raise ValueError("expected a URL such as https://HOST:PORT, with no user or query")
    return text.rstrip("/")


OptionalUrl = Annotated[str, ParsedText(lambda text: text and _url(text))]


class DefaultIdentityConfig(ConfigBlock, frozen=True, kw_only=True):
    """What the server signs for a task that has no identity named `vault_default`."""

    aud: tuple[str, ...] = ("vault.io",)
    ttl: Duration = HOUR
    env: bool = False
    file: bool = False
    extra_claims: dict[str, str] = {}


class VaultConfig(ConfigBlock, frozen=True, kw_only=True):
    enabled: bool = False
    name: Literal["default"] = "default"
    address: Annotated[str, ParsedText(_url)] = "https://vault.service.consul:8200"
    jwt_auth_backend_path: Name = "jwt-nomad"
    create_from_role: str = ""
    namespace: str = ""
    ca_file: str = ""
    ca_path: str = ""
    cert_file: str = ""
    key_file: str = ""
    tls_server_name: str = ""
    tls_skip_verify: bool = False
    refresh_interval: Interval = 5 * MINUTE  # between reads of a secret that has no lease
    default_identity: DefaultIdentityConfig = DefaultIdentityConfig()

    NO_EFFECT = "allow_unauthenticated task_token_ttl token"
