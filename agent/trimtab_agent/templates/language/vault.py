"""Vault's secrets and certificates, as consul-template's functions give them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from trimtab_agent.templates.language.reads import Reads
from trimtab_agent.templates.messages import InputKey
from trimtab_agent.templates.secret_query import SecretQuery
from trimtab_shared.gotemplate.values import Functions, Stringer


@dataclass(frozen=True)
class SecretAuth:
    ClientToken: str
    Accessor: str
    Policies: list[str]
    LeaseDuration: int
    Renewable: bool


@dataclass(frozen=True)
class VaultSecret:
    LeaseID: str
    LeaseDuration: int
    Renewable: bool
    Data: dict[str, Any]
    Warnings: list[str]
    Auth: SecretAuth | None


@dataclass(frozen=True)
class PkiCertificate(Stringer):
    Cert: str
    Key: str
    CA: str
    CAChain: list[str]

    def Data(self) -> "PkiCertificate":
        return self

    def __str__(self) -> str:
        return self.Cert + self.Key + self.CA


class VaultFunctions:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads

    def functions(self) -> Functions:
        return {"pkiCert": self._pki_cert, "secret": self._secret, "secrets": self._secrets}

    def _reply(self, query: SecretQuery) -> dict[str, Any] | None:
        if not query.path.strip("/ "):
            raise ValueError("the secret's path is empty")
        if not all("=" in argument for argument in query.arguments):
            raise ValueError("each argument after the path must be of the form KEY=VALUE")
        # Until all that was read before has arrived, the query may be made of empty values.
        if self._reads.awaited and query.verb == "write":
            return None
        content = self._reads.get(InputKey("secret", query.encode())).content
        return None if content is None else dict(msgspec.json.decode(content))

    def _secret(self, path: str, *arguments: str) -> VaultSecret | None:
        reply = self._reply(SecretQuery("write" if arguments else "read", path, arguments))
        if reply is None:
            return None
        auth = reply["auth"] and SecretAuth(
            reply["auth"]["client_token"],
            reply["auth"]["accessor"],
            reply["auth"]["policies"] or [],
            reply["auth"]["lease_duration"],
            reply["auth"]["renewable"],
        )
        lease = reply["lease_id"], reply["lease_duration"], reply["renewable"]
        return VaultSecret(*lease, reply["data"] or {}, reply["warnings"] or [], auth)

    def _secrets(self, path: str) -> list[str]:
        reply = self._reply(SecretQuery("list", path)) or {}
        return sorted((reply.get("data") or {}).get("keys", ()))

    def _pki_cert(self, path: str, *arguments: str) -> PkiCertificate | None:
        if (reply := self._reply(SecretQuery("write", path, arguments))) is None:
            return None
        data = reply["data"] or {}
        if "certificate" not in data:
            raise ValueError(f'Vault\'s answer for "{path}" holds no certificate')
        pems = [data.get(name) for name in ("certificate", "private_key", "issuing_ca")]
        cert, key, authority = (f"{pem}\n" if pem else "" for pem in pems)
        return PkiCertificate(
            cert, key, authority, [f"{pem}\n" for pem in data.get("ca_chain", ())]
        )


def secret_texts(name: str, content: bytes | None) -> Iterator[str]:
    """Yield every text of a query and its reply that an error must not repeat."""
    yield from (argument.partition("=")[2] for argument in SecretQuery.decode(name).arguments)
    reply = msgspec.json.decode(content or b"{}")
    pending = [reply.get("data"), reply.get("auth")]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif value is not None and not isinstance(value, bool):
            yield str(value)
