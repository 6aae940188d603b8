"""The interface of a cloud provider, and a client for its metadata service."""

import asyncio
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import aiohttp

from trimtab_shared.failures import cause_of

MAX_REPLY_BYTES = 1 << 20


class CloudError(Exception):
    """The cloud gave no usable answer, so it is unknown whether there is a termination notice."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Notice(NamedTuple):
    """A cloud's announcement that this host will be stopped."""

    id: str  # stays the same while the notice is active
    reason: str
    seconds: float | None = None  # until the host is stopped, drained or not
    awaits_approval: bool = False  # whether the cloud waits for the agent's approval


class Cloud(Protocol):
    """A cloud provider. `instance_id` and `notices` raise `CloudError`."""

    async def instance_id(self) -> str: ...

    async def notices(self) -> list[Notice]: ...

    async def delay_termination(
        self, notice: Notice, drained: asyncio.Event, limit_time: Callable[[float], None]
    ) -> None:
        """Delay the termination until `drained` is set, then approve it.

        If the delay turns out to be limited, call `limit_time` with the seconds that remain.
        """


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
