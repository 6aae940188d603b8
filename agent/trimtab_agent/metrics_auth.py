"""Authorization of requests for the agent's metrics.

Only the server can check a token. Its answers are cached, so that metrics can still be read while
the server is down.
"""

import asyncio
import time
from hashlib import sha256

from trimtab_agent.link import Link
from trimtab_shared.link.requests import MayScrape, ScrapeVerdict
from trimtab_shared.link.streams import StreamError

TRUSTED_SECONDS = 60.0
ANSWER_SECONDS = 2.0
TOKENS_KEPT = 16


class MetricsAuthorizer:
    def __init__(self, link: Link, *, acl_enabled: bool) -> None:
        self._link = link
        self._acl_enabled = acl_enabled  # from the config, until the server reports it
        self._allowed_at: dict[bytes, float] = {}

    async def is_allowed(self, secret: str) -> bool:
        """Whether a token may read metrics. If the server is down, its last answer applies."""
        given = secret.encode(errors="replace")
        digest = sha256(given).digest()
        allowed_at = self._allowed_at.get(digest)
        if allowed_at is not None and time.monotonic() - allowed_at < TRUSTED_SECONDS:
            return True
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                with self._link.open(MayScrape(given.decode())) as stream:
                    verdict = await stream.read(ScrapeVerdict)
        except (StreamError, TimeoutError):
            verdict = None
        if verdict is None:
            return allowed_at is not None or not self._acl_enabled
        self._acl_enabled = verdict.acl_enabled
        self._allowed_at.pop(digest, None)
        if verdict.allowed:
            self._allowed_at[digest] = time.monotonic()
            if len(self._allowed_at) > TOKENS_KEPT:
                del self._allowed_at[next(iter(self._allowed_at))]
        return verdict.allowed
