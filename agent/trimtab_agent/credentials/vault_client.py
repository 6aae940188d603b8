"""Requests to Vault."""

import ssl
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from trimtab_agent.credentials.host import CredentialError
from trimtab_shared.config.vault import VaultConfig
from trimtab_shared.failures import cause_of

TIMEOUT_SECONDS = 30
CONNECT_SECONDS = 5
_MAX_REASON_LENGTH = 500


class VaultRefusal(CredentialError):
    """Vault is up, and has said no."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class VaultAuth(msgspec.Struct, frozen=True):
    client_token: str = ""
    accessor: str = ""
    policies: list[str] | None = None
    lease_duration: int = 0
    renewable: bool = False


class VaultReply(msgspec.Struct, frozen=True):
    data: dict[str, Any] | None = None
    auth: VaultAuth | None = None
    lease_id: str = ""
    lease_duration: int = 0
    renewable: bool = False
    warnings: list[str] | None = None
    errors: list[str] | None = None
    # Only from `sys/seal-status`.
    version: str = ""
    cluster_id: str = ""
    cluster_name: str = ""


class VaultClient:
    def __init__(self, config: Callable[[], VaultConfig]) -> None:
        self.config = config
        self._session: aiohttp.ClientSession | None = None
        self._tls: tuple[VaultConfig, ssl.SSLContext] | None = None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def request(
        self,
        doing: str,
        method: str,
        path: str,
        *,
        body: Mapping[str, object] | None = None,
        query: Mapping[str, str] | None = None,
        token: str = "",
        namespace: str = "",
    ) -> VaultReply:
        """Raises `VaultRefusal`, or a plain `CredentialError` while Vault is absent or sealed.

        `doing` completes "Cannot ..." in the error.
        """
        config = self.config()
        failure = f"Cannot {doing} at {config.address}"
        if ".." in path.split("/"):
            raise VaultRefusal(400, f'{failure}: a path cannot have a ".." in it')
        url = URL(config.address + f"/v1/{quote(path)}", encoded=True).with_query(query)
        headers = {
            "X-Vault-Request": "true",
            "X-Vault-Token": token,
            "X-Vault-Namespace": namespace,
        }
        try:
            status, content = await self._send(
                method, url, {name: value for name, value in headers.items() if value}, body
            )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise CredentialError(f"{failure}: {_cause(error)}") from None
        try:
            reply = msgspec.json.decode(b"{}" if status == 204 else content, type=VaultReply)
        except msgspec.DecodeError:
            raise CredentialError(
                f"{failure}: its answer ({status}) is not one of Vault's"
            ) from None
        if 200 <= status < 300:
            return reply
        reason = " ".join(" ".join(reply.errors or ()).split()).removeprefix("1 error occurred: * ")
        for sent in (token, *(body or {}).values()):
            if isinstance(sent, str) and len(sent) > 20:  # a token, which an error might repeat
                reason = reason.replace(sent, "[redacted]")
        reason = reason[:_MAX_REASON_LENGTH] or (
            "not found" if status == 404 else f"status {status}"
        )
        if status in (400, 403, 404, 405):
            raise VaultRefusal(status, f"{failure}: {reason}")
        raise CredentialError(f"{failure}: {reason}")

    async def _send(
        self, method: str, url: URL, headers: dict[str, str], body: Mapping[str, object] | None
    ) -> tuple[int, bytes]:
        """Follows one redirect, as from a standby to the active Vault, but never out of TLS."""
        config, has_tls = self.config(), url.scheme == "https"
        self._session = self._session or aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(sock_read=TIMEOUT_SECONDS, sock_connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        for is_last in (False, True):
            async with self._session.request(
                method,
                url,
                headers=headers,
                json=body,
                allow_redirects=False,
                ssl=self._tls_context(config) if url.scheme == "https" else True,
                server_hostname=config.tls_server_name or None if url.scheme == "https" else None,
            ) as response:
                if is_last or response.status != 307:
                    return response.status, await response.read()
                url = url.join(URL(response.headers.get("Location", "")))
            if has_tls and url.scheme != "https":
                raise ValueError(f"it redirects to {url.origin()}, which has no TLS")
        raise AssertionError("the second answer is always returned")

    def _tls_context(self, config: VaultConfig) -> ssl.SSLContext:
        # Each reload makes a new config, also when only the certificates have changed.
        if self._tls is None or self._tls[0] is not config:
            files = config.ca_file or config.ca_path
            try:
                context = ssl.create_default_context(
                    cafile=config.ca_file or None, capath=config.ca_path or None
                )
                if files := config.cert_file:
                    context.load_cert_chain(config.cert_file, config.key_file or None)
            except OSError as error:
                raise ValueError(f"cannot load {files} or its key: {cause_of(error)}") from None
            if config.tls_skip_verify:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            self._tls = config, context
        return self._tls[1]


def _cause(error: Exception) -> str:
    # The text of these errors quotes what was received.
    if isinstance(error, aiohttp.ClientResponseError | aiohttp.ClientPayloadError):
        return "its answer is not valid HTTP"
    return "it hung up" if isinstance(error, aiohttp.ServerDisconnectedError) else cause_of(error)
