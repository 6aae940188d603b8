"""Authorization of requests for the agent's metrics.

Only the server can check a token. It is asked at every request, and its last answer is used only
to bridge a restart or a takeover.
"""

import asyncio
import math
import time
from hashlib import sha256

from trimtab_agent.link import Link
from trimtab_shared.link.requests import MayScrape, ScrapeVerdict
from trimtab_shared.link.streams import StreamError

TRUSTED_SECONDS = 15.0
ANSWER_SECONDS = 2.0
TOKENS_KEPT = 16


class MetricsAuthorizer:
    def __init__(self, link: Link, *, acl_enabled: bool) -> None:
        self._link = link
        self._acl_enabled = acl_enabled  # from the config, until the server reports it
        self._allowed_at: dict[bytes, float] = {}

    async def is_allowed(self, secret: str) -> bool | None:
        """Return whether a token may read metrics, or None if no server can be asked."""
        given = secret.encode(errors="replace")
        digest = sha256(given).digest()
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                with self._link.open(MayScrape(given.decode())) as stream:
                    verdict = await stream.read(ScrapeVerdict)
        except (StreamError, TimeoutError):
            verdict = None
        if verdict is None:
            age = time.monotonic() - self._allowed_at.get(digest, -math.inf)
            return True if age < TRUSTED_SECONDS or not self._acl_enabled else None
        self._acl_enabled = verdict.acl_enabled
        self._allowed_at.pop(digest, None)
        if verdict.allowed:
            self._allowed_at[digest] = time.monotonic()
            if len(self._allowed_at) > TOKENS_KEPT:
                del self._allowed_at[next(iter(self._allowed_at))]
        return verdict.allowed
