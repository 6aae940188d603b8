"""The secrets that one task reads from Vault: read, renewed, and read again when they run out."""

import hashlib
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl

import msgspec
from msgspec.structs import replace

from trimtab_agent.credentials.host import CredentialHost
from trimtab_agent.credentials.leases import VaultLease, new_lease, renewed
from trimtab_agent.credentials.vault_client import VaultRefusal, VaultReply
from trimtab_agent.credentials.vault_token import EVENT, VaultToken
from trimtab_agent.templates.secret_query import SecretQuery
from trimtab_shared.model.base import HOUR, SECOND

_STATE_NAME = "vault-secrets"
_KEPT_UNUSED = 24 * HOUR
_MOUNTS = "sys/internal/ui/mounts"


class _HeldSecret(msgspec.Struct, frozen=True):
    content: bytes  # the JSON of a `VaultReply`
    lease: VaultLease
    lease_id: str
    token_digest: str  # a lease ends with the token that has obtained it


class VaultSecrets:
    def __init__(self, host: CredentialHost, token: VaultToken) -> None:
        self._host = host
        self._token = token
        # After a restart of the agent, reading a leased secret again would give another one.
        self._held = host.load(_STATE_NAME, dict[str, _HeldSecret]) or {}
        self._followed: Counter[str] = Counter()

    async def follow(self, name: str) -> AsyncIterator[bytes]:
        """Yield the secret's JSON now and at each change. While Vault fails, the last one stands.

        `name` is an encoded `SecretQuery`.
        """
        self._followed[name] += 1
        try:
            await self._host.changes.until(lambda: bool(self._token.token))
            while True:
                if held := self._held.get(name):
                    yield held.content
                    await self._host.sleep_until(held.lease.due, partial(self._is_orphaned, held))
                refresh = partial(self._refresh, SecretQuery.decode(name), held)
                self._held[name] = await self._host.keep_trying(EVENT, refresh)
                self._save()
        finally:
            self._followed[name] -= 1

    async def read(self, query: SecretQuery) -> VaultReply:
        """Make the query once. Raises `CredentialError`."""
        path, _, parameters = query.path.strip().strip("/").partition("?")
        doing = f'{query.verb} "{path}" in Vault'
        if mount := await self._kv2_mount(path, doing):
            path = _in_kv2(path, mount, "metadata" if query.verb == "list" else "data")
        options = dict(parse_qsl(parameters)) | ({"list": "true"} if query.verb == "list" else {})
        body: dict[str, object] | None = None
        if query.verb == "write":
            body = dict(pair.partition("=")[::2] for pair in query.arguments)
            body = {"data": body} if mount else body
        try:
            reply = await self._token.request(
                doing, "GET" if body is None else "PUT", path, body, options
            )
        except VaultRefusal as refusal:
            if query.verb == "list" and refusal.status == 404:
                return VaultReply()
            raise
        # Any other login could rest on the agent's client certificate, which is not the task's.
        return reply if path.startswith("auth/token/") else replace(reply, auth=None)

    async def _kv2_mount(self, path: str, doing: str) -> str:
        """The mount of the path if that is a KV store of version 2, or else ""."""
        try:
            mount = (await self._token.request(doing, "GET", f"{_MOUNTS}/{path}")).data or {}
        except VaultRefusal:
            return ""  # the request for the path itself says what is wrong
        is_kv2 = mount.get("type") == "kv" and (mount.get("options") or {}).get("version") == "2"
        return str(mount.get("path", "")) if is_kv2 else ""

    def _token_digest(self) -> str:
        return hashlib.sha256(self._token.token.encode()).hexdigest()

    def _is_orphaned(self, held: _HeldSecret) -> bool:
        return bool(held.token_digest) and held.token_digest != self._token_digest()

    async def _refresh(self, query: SecretQuery, held: _HeldSecret | None) -> _HeldSecret:
        now, digest = time.time_ns(), self._token_digest()
        if held and held.lease.renews and not self._is_orphaned(held):
            doing = f'renew the lease of "{query.path}" in Vault'
            body = {"lease_id": held.lease_id, "increment": held.lease.seconds}
            with suppress(VaultRefusal):  # it has expired, or been revoked
                reply = await self._token.request(doing, "PUT", "sys/leases/renew", body)
                return replace(held, lease=renewed(held.lease, now, reply.lease_duration))
        reply = await self.read(query)
        lease = _lease_of(query, reply, now, self._token.client.config().refresh_interval)
        is_leased = reply.lease_id or reply.auth
        content = msgspec.json.encode(reply, order="sorted")
        return _HeldSecret(content, lease, reply.lease_id, digest if is_leased else "")

    def _save(self) -> None:
        long_ago = time.time_ns() - _KEPT_UNUSED
        self._held = {
            name: held
            for name, held in self._held.items()
            if self._followed[name] or not 0 < held.lease.due < long_ago
        }
        self._host.save(_STATE_NAME, self._held)


def _in_kv2(path: str, mount: str, section: str) -> str:
    """Put `data` or `metadata` after the mount, unless the path has such a section already."""
    rest = f"{path}/".removeprefix(mount).rstrip("/")
    has_section = rest.partition("/")[0] in ("data", "metadata", "subkeys")
    return path if has_section else f"{mount}{section}/{rest}"


def _lease_of(query: SecretQuery, reply: VaultReply, now: int, refresh: int) -> VaultLease:
    data = reply.data or {}
    if reply.lease_id:
        return new_lease(now, reply.lease_duration, renewable=reply.renewable)
    if reply.auth:
        return new_lease(now, reply.auth.lease_duration, renewable=False)
    if query.verb == "write":
        # A certificate is issued again before it expires. No other write is repeated.
        expiration = data.get("expiration") if "certificate" in data else None
        seconds = max(expiration - now // SECOND, 1) if isinstance(expiration, int) else 0
        return new_lease(now, seconds, renewable=False)
    if isinstance(ttl := data.get("ttl"), int) and "last_vault_rotation" in data:
        refresh = min(refresh, (max(ttl, 0) + 1) * SECOND)  # a static role's next rotation
    elif reply.lease_duration:
        refresh = min(refresh, reply.lease_duration * SECOND)  # the `ttl` key of a KV 1 secret
    return VaultLease(0, now + refresh, renews=False)
