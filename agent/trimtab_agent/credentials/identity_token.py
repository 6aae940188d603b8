"""One workload identity of a task: signed by the server, and renewed before it expires."""

import asyncio
import random
import time
from contextlib import suppress

import msgspec

from trimtab_agent.core.changes import cancel
from trimtab_agent.credentials.host import CredentialHost
from trimtab_shared.link.requests import AwaitKeyRemoval, SignedIdentity, SignIdentity
from trimtab_shared.link.streams import StreamError
from trimtab_shared.model.base import SECOND

_RECONNECT_SECONDS = 2


class _HeldToken(msgspec.Struct, frozen=True):
    signed: SignedIdentity
    # By this host's clock, which need not agree with the server's. 0 for never.
    renew_at: int
    expires: int


class IdentityToken:
    def __init__(self, host: CredentialHost, name: str) -> None:
        self._host = host
        self._name = name
        self._state_name = f"identity-{name}"
        self._held = host.load(self._state_name, _HeldToken)
        self._outdated = False

    def variables(self) -> dict[str, str]:
        signed = self._held and self._held.signed
        return {signed.identity.variable: signed.token} if signed and signed.identity.env else {}

    async def valid(self) -> SignedIdentity:
        """Wait for a token that has not expired. `keep_current` must be running."""
        await self._host.changes.until(self._is_valid)
        assert self._held is not None
        return self._held.signed

    async def prepare(self) -> None:
        # A token that only serves a later login must not keep a task down while the server is away.
        if self._held is None or self._held.signed.identity.is_exposed:
            self._write_file(await self.valid())  # an earlier run of the task may have deleted it

    def replace(self) -> None:
        """Have the server sign the identity again."""
        self._outdated = True
        self._host.changes.notify()

    async def keep_current(self) -> None:
        host = self._host
        while True:
            if self._held is not None:
                watcher = asyncio.create_task(self._watch_key(self._held.signed.key_id))
                try:
                    await host.sleep_until(self._held.renew_at, lambda: self._outdated)
                finally:
                    await cancel(watcher)
            self._held, self._outdated = await host.keep_trying("Identity", self._sign), False
            host.changes.notify()
            host.on_change()
            if (identity := self._held.signed.identity).is_exposed:
                await host.apply_change_mode(identity, f'Identity "{self._name}" was renewed')
            # Saved last, so that an agent that dies before this point tells the task again.
            host.save(self._state_name, self._held)

    def _is_valid(self) -> bool:
        held = self._held
        return held is not None and not self._outdated and not 0 < held.expires <= time.time_ns()

    async def _sign(self) -> _HeldToken:
        host, now = self._host, time.time_ns()
        request = SignIdentity(host.alloc_id, host.task_dir.name, self._name)
        with host.owner.open(request) as stream:
            if (signed := await stream.read(SignedIdentity)) is None:
                raise StreamError(502, "it sent no token")
        self._write_file(signed)
        if not (ttl := signed.identity.ttl):
            return _HeldToken(signed, 0, 0)
        # The tokens of a group are signed together, and should not all be renewed together.
        renew_at = now + max(int(ttl * random.uniform(0.4, 0.5)), SECOND // 2)
        return _HeldToken(signed, renew_at, now + ttl)

    def _write_file(self, signed: SignedIdentity) -> None:
        if signed.identity.file:
            self._host.write_for_task(signed.identity.path, signed.token)

    async def _watch_key(self, key_id: str) -> None:
        """Replace the token if its key leaves the keyring, as it may by force or in a restore."""
        while True:
            with suppress(StreamError), self._host.owner.open(AwaitKeyRemoval(key_id)) as stream:
                await stream.read(object)
                return self.replace()
            await asyncio.sleep(_RECONNECT_SECONDS * random.uniform(0.5, 1.5))
