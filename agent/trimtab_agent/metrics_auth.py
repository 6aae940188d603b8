"""Authorization of requests for the agent's metrics.

Only the server can check a token. It is asked at every request, and its last answer is used only
to bridge a restart or a takeover.
"""

import asyncio
import time
from hashlib import sha256
from typing import NamedTuple

from trimtab_agent.link import Link
from trimtab_shared.link.requests import MayScrape, ScrapeVerdict
from trimtab_shared.link.streams import StreamError

TRUSTED_SECONDS = 15.0
ANSWER_SECONDS = 2.0
TOKENS_KEPT = 16


class ScrapeRights(NamedTuple):
    allowed: bool
    namespaces: frozenset[str]  # those whose jobs the reply may name


class MetricsAuthorizer:
    def __init__(self, link: Link, *, acl_enabled: bool) -> None:
        self._link = link
        self._acl_enabled = acl_enabled  # from the config, until the server reports it
        self._allowed: dict[bytes, tuple[float, ScrapeRights]] = {}  # when, and with what

    async def rights(self, secret: str, namespaces: frozenset[str]) -> ScrapeRights | None:
        """Return what a token may read of the metrics, or None if no server can be asked."""
        given = secret.encode(errors="replace")
        digest = sha256(given).digest()
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                with self._link.open(MayScrape(given.decode(), tuple(namespaces))) as stream:
                    verdict = await stream.read(ScrapeVerdict)
        except (StreamError, TimeoutError):
            verdict = None
        if verdict is None:
            if not self._acl_enabled:
                return ScrapeRights(True, namespaces)
            at, last = self._allowed.get(digest, (0.0, None))
            return last if time.monotonic() - at < TRUSTED_SECONDS else None
        self._acl_enabled = verdict.acl_enabled
        self._allowed.pop(digest, None)
        rights = ScrapeRights(verdict.allowed, namespaces.difference(verdict.hidden))
        if rights.allowed:
            self._allowed[digest] = time.monotonic(), rights
            if len(self._allowed) > TOKENS_KEPT:
                del self._allowed[next(iter(self._allowed))]
        return rights
