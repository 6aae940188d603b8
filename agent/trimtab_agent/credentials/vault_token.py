"""A task's Vault token: obtained with its identity, renewed, and replaced when that fails."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from trimtab_agent.core.driver import TaskError
from trimtab_agent.credentials.host import CredentialError, CredentialHost
from trimtab_agent.credentials.identity_token import IdentityToken
from trimtab_agent.credentials.leases import VaultLease, new_lease, renewed
from trimtab_agent.credentials.vault_client import VaultClient, VaultRefusal, VaultReply
from trimtab_shared.model.credentials import VaultAccess

EVENT = "Vault"
REVOKE_SECONDS = 2
_STATE_NAME = "vault-token"


class _HeldToken(msgspec.Struct, frozen=True):
    token: str
    lease: VaultLease


class VaultToken:
    def __init__(
        self, host: CredentialHost, client: VaultClient, block: VaultAccess, identity: IdentityToken
    ) -> None:
        self.client = client
        self._host = host
        self._block = block
        self._identity = identity
        self._held = host.load(_STATE_NAME, _HeldToken)
        self._is_in_doubt = False
        self._refusal = ""  # why Vault has refused the latest login

    @property
    def token(self) -> str:
        """The latest token, even if it has expired. It is empty before the first login."""
        return self._held.token if self._held else ""

    @property
    def _namespace(self) -> str:
        return self._block.namespace or self.client.config().namespace

    def variables(self) -> dict[str, str]:
        variables = {"VAULT_TOKEN": self.token, "VAULT_NAMESPACE": self._namespace}
        return {name: value for name, value in variables.items() if value and self._block.env}

    async def prepare(self) -> None:
        """Wait for a token. Raises `TaskError` if Vault refuses the first login.

        A task that has had a token starts again with it, whatever the state of Vault.
        """
        if self._held and self._block.allow_token_expiration and self._has_expired():
            self._held = None
        self._refusal = ""
        self._host.changes.notify()
        await self._host.changes.until(lambda: bool(self._held or self._refusal))
        if self._held is None:
            self._identity.replace()  # the fault may be in the server's config, and be mended
            raise TaskError(self._refusal, retryable=True, event=EVENT)
        self._write_file(self._held.token)  # an earlier run of the task may have deleted it

    async def request(
        self,
        doing: str,
        method: str,
        path: str,
        body: Mapping[str, object] | None = None,
        query: Mapping[str, str] | None = None,
    ) -> VaultReply:
        """Make a request with this token. Raises `CredentialError`."""
        try:
            return await self._request(doing, method, path, body, query)
        except VaultRefusal as refusal:
            if refusal.status == 403:  # which Vault also says of a token that it has forgotten
                self._is_in_doubt = True
                self._host.changes.notify()
            raise

    async def keep_current(self) -> None:
        host = self._host
        while True:
            if self._block.allow_token_expiration:
                await host.changes.until(lambda: self._held is None)
            elif self._held is not None:
                await host.sleep_until(self._held.lease.due, lambda: self._is_in_doubt)
                if await host.keep_trying(EVENT, self._extend):
                    continue
            self._held = await host.keep_trying(EVENT, self._log_in)
            self._is_in_doubt = False
            host.changes.notify()
            host.on_change()
            if host.in_use:
                host.owner.event(EVENT, "The task has a new Vault token")
            if not self._block.allow_token_expiration:
                await host.apply_change_mode(self._block, "The Vault token has changed")
            # Saved last, so that an agent that dies before this point tells the task again.
            host.save(_STATE_NAME, self._held)

    async def revoke(self) -> None:
        """Revoke the token, and with it its leases. If Vault is away, they expire by themselves."""
        if self._held is not None and not self._block.allow_token_expiration:
            with suppress(CredentialError, TimeoutError):
                async with asyncio.timeout(REVOKE_SECONDS):
                    await self._request("revoke the token", "PUT", "auth/token/revoke-self")

    def _has_expired(self) -> bool:
        return self._held is not None and 0 < self._held.lease.expires <= time.time_ns()

    async def _extend(self) -> bool:
        """Renew the token if it is due, or else check it. Return whether to keep it."""
        assert self._held is not None
        token, lease, now = self._held.token, self._held.lease, time.time_ns()
        self._is_in_doubt = False
        is_due = 0 < lease.due <= now
        if is_due and not lease.renews:
            return False
        try:
            if not is_due:
                await self._request("check the Vault token", "GET", "auth/token/lookup-self")
                return True
            body = {"increment": lease.seconds}
            reply = await self._request(
                "renew the Vault token", "PUT", "auth/token/renew-self", body
            )
        except VaultRefusal as refusal:
            # A token without Vault's default policy is valid, though it may not look itself up.
            return not is_due and "invalid token" not in str(refusal)
        self._held = _HeldToken(
            token, renewed(lease, now, reply.auth.lease_duration if reply.auth else 0)
        )
        self._host.save(_STATE_NAME, self._held)
        return True

    async def _log_in(self) -> _HeldToken:
        while True:
            signed = await self._identity.valid()
            config, now = self.client.config(), time.time_ns()
            role = self._block.role or config.create_from_role
            path = f"auth/{config.jwt_auth_backend_path.strip('/')}/login"
            named = f'the role "{role}"' if role else "its default role"
            doing = f'log in to Vault with {named}, through "{path}",'
            body = {"jwt": signed.token, "role": role}
            try:
                reply = await self.client.request(
                    doing, "PUT", path, body=body, namespace=self._namespace
                )
            except VaultRefusal as refusal:
                if self._held is not None or self._host.in_use:
                    raise
                # The start fails, and the next one asks for another try.
                self._refusal = str(refusal)
                self._host.changes.notify()
                await self._host.changes.until(lambda: not self._refusal)
                continue
            if reply.auth is None or not reply.auth.client_token:
                raise CredentialError(f"Cannot {doing} at {config.address}: it gave no token")
            self._write_file(reply.auth.client_token)
            lease = new_lease(now, reply.auth.lease_duration, renewable=reply.auth.renewable)
            return _HeldToken(reply.auth.client_token, lease)

    async def _request(
        self,
        doing: str,
        method: str,
        path: str,
        body: Mapping[str, object] | None = None,
        query: Mapping[str, str] | None = None,
    ) -> VaultReply:
        return await self.client.request(
            doing, method, path, body=body, query=query, token=self.token, namespace=self._namespace
        )

    def _write_file(self, token: str) -> None:
        if not self._block.disable_file:
            self._host.write_for_task("secrets/vault_token", token)
