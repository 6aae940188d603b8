"""Restarts background loops that fail."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

log = logging.getLogger(__name__)

RESTART_SECONDS = 1.0


async def keep_running(name: str, loop: Callable[[], Awaitable[None]]) -> None:
    """Starts `loop` again whenever it raises, so that its fault ends no other loop."""
    while True:
        try:
            return await loop()
        except Exception:
            log.exception("the %s loop failed, and will be started again", name)
        await asyncio.sleep(RESTART_SECONDS)
