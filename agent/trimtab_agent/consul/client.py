"""Requests to the Consul agent's HTTP API."""

import os
import ssl
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import aiohttp
import msgspec
from yarl import URL

from trimtab_shared.config.consul import ConsulConfig
from trimtab_shared.failures import cause_of
from trimtab_shared.model.base import SECOND

T = TypeVar("T")

MAX_REPLY_BYTES = 32 << 20
WAIT_SECONDS = 60  # of a blocking query. Consul adds up to a sixteenth.
_QUOTED_CHARACTERS = 200


class ConsulError(Exception):
    """A request failed. The message names the address and the cause, and holds no token."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status  # 0 if there was no reply


class ConsulReply(NamedTuple):
    body: bytes | None  # None if what was asked for does not exist
    change_index: int


class ConsulClient:
    """`settings` gives the current ones, so a reload changes the token and the certificates."""

    def __init__(self, settings: Callable[[], ConsulConfig]) -> None:
        self.settings = settings
        self._address = settings().address
        path = self._address.removeprefix("unix://")
        on_socket = path != self._address
        self._host = "localhost" if on_socket else self._address.rpartition("://")[2]
        self._http = aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(path, limit=0)
            if on_socket
            else aiohttp.TCPConnector(limit=0)
        )
        self._tls: tuple[ConsulConfig, ssl.SSLContext] | None = None

    @property
    def token(self) -> str:
        return self.settings().token or os.environ.get("CONSUL_HTTP_TOKEN", "")

    async def close(self) -> None:
        await self._http.close()

    async def read(self, path: str, kind: type[T]) -> T:
        return self.decode((await self.request("GET", path)).body or b"", kind)

    def decode(self, body: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, UnicodeError):
            raise ConsulError(f"{self._address} does not answer as Consul does") from None

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        *,
        anonymous: bool = False,
        after_index: int = 0,
    ) -> ConsulReply:
        """`path` is below /v1/, and unescaped. With `after_index`, wait for a change."""
        settings = self.settings()
        seconds, query = settings.timeout / SECOND, dict(query or {})
        if after_index:
            query |= {"index": str(after_index), "wait": f"{WAIT_SECONDS}s"}
            seconds += WAIT_SECONDS * 17 / 16
        scheme = "https" if settings.uses_tls else "http"
        user, _, password = settings.auth.partition(":")
        try:
            async with self._http.request(
                method,
                URL.build(scheme=scheme, authority=self._host, path=f"/v1/{path}", query=query),
                data=None if body is None else msgspec.json.encode(body),
                headers={"X-Consul-Token": self.token} if self.token and not anonymous else {},
                auth=aiohttp.BasicAuth(user, password, "utf-8") if settings.auth else None,
                ssl=self._tls_context(settings) if settings.uses_tls else True,
                timeout=aiohttp.ClientTimeout(seconds),
                allow_redirects=False,  # another server must not get the token
            ) as response:
                content = await self._read_limited(response)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ConsulError(f"Consul at {self._address}: {cause_of(error)}") from None
        index = response.headers.get("X-Consul-Index", "")
        # Without an index, a 404 is some other server's, and does not say that a key is absent.
        if response.status == 200 or (response.status == 404 and index):
            found = response.status == 200
            return ConsulReply(content if found else None, int(index) if index.isdecimal() else 0)
        # Redacted before it is cut, or a part of the token could be left at the end.
        content = content.replace(self.token.encode(), b"[redacted]") if self.token else content
        said = " ".join(content[:_QUOTED_CHARACTERS].decode(errors="replace").split())
        message = f"Consul at {self._address} answered {response.status}: {said}"
        raise ConsulError(message, response.status)

    async def _read_limited(self, response: aiohttp.ClientResponse) -> bytes:
        content = bytearray()
        async for piece in response.content.iter_any():
            content += piece
            if len(content) > MAX_REPLY_BYTES:
                raise ValueError(f"its reply is larger than {MAX_REPLY_BYTES} bytes")
        return bytes(content)

    def _tls_context(self, settings: ConsulConfig) -> ssl.SSLContext:
        # Each reload makes new settings, also when only the files have changed.
        if self._tls is None or self._tls[0] is not settings:
            files = f"consul.ca_file, {settings.ca_file}"
            try:
                context = ssl.create_default_context(cafile=settings.ca_file or None)
                files = f"consul.cert_file and key_file, {settings.cert_file}"
                if settings.cert_file:
                    context.load_cert_chain(settings.cert_file, settings.key_file or None, "")
            except OSError as error:
                raise ValueError(f"cannot load {files}: {cause_of(error)}") from None
            if not settings.verify_ssl:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            self._tls = settings, context
        return self._tls[1]
