"""What the watch needs from a cloud, and the way to its metadata service."""

import asyncio
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import aiohttp

from trimtab_shared.failures import cause_of

MAX_REPLY_BYTES = 1 << 20


class CloudError(Exception):
    """The cloud gave no answer that can be used. That says nothing about a notice."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Notice(NamedTuple):
    id: str  # the same for as long as the notice stands
    reason: str
    seconds: float | None = None  # until the host goes, ready or not
    holds_host: bool = False  # the cloud waits for our word


class Cloud(Protocol):
    """The first two raise `CloudError`."""

    async def instance_id(self) -> str: ...

    async def notices(self) -> list[Notice]: ...

    async def hold(
        self, notice: Notice, emptied: asyncio.Event, hurry: Callable[[float], None]
    ) -> None:
        """Keep the host until `emptied`, then let it go. `hurry` takes the seconds that remain."""


class Metadata:
    def __init__(self, http: aiohttp.ClientSession, url: str, timeout: float = 5) -> None:
        self.url = url.rstrip("/")
        self._http = http
        self._timeout = aiohttp.ClientTimeout(timeout)

    async def call(
        self, method: str, path: str, headers: Mapping[str, str], json: object = None
    ) -> str:
        url = self.url + path
        try:
            async with self._http.request(
                method,
                url,
                headers=headers,
                json=json,
                timeout=self._timeout,
                allow_redirects=False,
            ) as response:
                if response.status != 200:
                    raise CloudError(f"{url} answered {response.status}", response.status)
                body = b""
                while piece := await response.content.read(MAX_REPLY_BYTES - len(body)):
                    body += piece
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise CloudError(f"{url}: {cause_of(error)}") from error
        return body.decode(errors="replace").strip()
