"""The root keys over time: the first is made when it is needed, and then they are rotated."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from trimtab_server.control import root_keys
from trimtab_server.control.encryption import active_key
from trimtab_server.control.world import World
from trimtab_server.control.writer import Writer
from trimtab_server.state.cluster import State
from trimtab_server.state.records.keyring import RootKey
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.settings import KeyringSettings

VARIABLES_PER_COMMIT = 50


class Keyring:
    def __init__(
        self,
        state: State,
        writer: Writer,
        world: World,
        encryption_key: bytes,
        settings: Callable[[], KeyringSettings],
    ) -> None:
        self._state = state
        self._writer = writer
        self._world = world
        self._encryption_key = encryption_key
        self._settings = settings
        self._changed = asyncio.Event()
        self._making_first = asyncio.Lock()

    async def active(self) -> RootKey:
        """Returns the active key. The first call in a cluster's life makes it."""
        async with self._making_first:
            if key := active_key(self._state):
                return key
            material = await self._generate()
            try:
                return await self._writer.submit(root_keys.add_first, material)
            finally:
                self.nudge()

    async def rotate(self, *, publish_time: int, full: bool) -> RootKey:
        material = await self._generate()
        try:
            return await self._writer.submit(
                root_keys.rotate, material, publish_time=publish_time, full=full
            )
        finally:
            self.nudge()

    def nudge(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        """Rotates, re-encrypts and collects. It sleeps for as long as there is no key."""
        while True:
            self._changed.clear()
            seconds = None
            if self._state.root_keys or self._settings().is_wanted_at_start:
                await self._rotate_if_due()
                await self._rekey()
                await self._collect()
                seconds = self._time_to_next_step() / SECOND
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._changed.wait()

    async def _generate(self) -> root_keys.KeyMaterial:
        return await self._world.compute(lambda: root_keys.generate(self._encryption_key))

    def _next_rotation_step(self, active: RootKey) -> int:
        """When the next key is published or, if it has been, becomes active."""
        if waiting := root_keys.prepublished_key(self._state):
            return waiting.publish_time
        return active.publish_time + self._settings().rotation_threshold // 2

    def _time_to_next_step(self) -> int:
        active, interval = active_key(self._state), self._settings().gc_interval
        assert active is not None
        return max(0, min(self._next_rotation_step(active) - self._world.now(), interval))

    async def _rotate_if_due(self) -> None:
        active = await self.active()
        if self._world.now() < self._next_rotation_step(active):
            return
        if root_keys.prepublished_key(self._state):
            await self._writer.submit_with_retry(root_keys.activate_if_due)
            return
        # Counted from now, so that those who cache the JWKS get their time after an outage too.
        material = await self._generate()
        publish_time = self._world.now() + self._settings().rotation_threshold // 2
        await self._writer.submit_with_retry(
            root_keys.prepublish_next, material, active.id, publish_time
        )

    async def _rekey(self) -> None:
        active = await self.active()
        if not active.rekeying:
            return
        variables = list(self._state.variables)
        for start in range(0, len(variables), VARIABLES_PER_COMMIT):
            batch = variables[start : start + VARIABLES_PER_COMMIT]
            await self._writer.submit_with_retry(
                root_keys.encrypt_again, self._encryption_key, batch
            )
        await self._writer.submit_with_retry(root_keys.end_rekeying, active.id)

    async def _collect(self) -> None:
        # Those who verify tokens may still meet one from an allocation that has just ended.
        settings = self._settings()
        before = self._world.now() - settings.rotation_threshold - settings.gc_threshold
        for key in list(self._state.root_keys.values()):
            if key.state == "inactive" and key.retire_time < before:
                await self._writer.submit_with_retry(root_keys.remove_if_unused, key.id)
