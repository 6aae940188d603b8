"""Downloads over HTTP and HTTPS."""

import base64
import urllib.request
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import aiohttp
from yarl import URL

from trimtab_agent.artifacts.errors import ArtifactError
from trimtab_agent.artifacts.source import ArtifactSource
from trimtab_agent.http_client import http_session
from trimtab_shared import __version__

_CONNECT_SECONDS = 30


@dataclass(frozen=True)
class Download:
    source: ArtifactSource
    headers: Mapping[str, str] = field(repr=False)
    insecure: bool
    max_bytes: int  # 0 for no limit
    limit_name: str

    @asynccontextmanager
    async def pieces(self) -> AsyncIterator[AsyncIterator[bytes]]:
        """Yield the body in chunks. Raises `ArtifactError`.

        aiohttp's own error messages are not passed on, since the URL's query may hold a secret.
        """
        url = URL(self.source.url + "?" * bool(self.source.query) + self.source.query, encoded=True)
        timeout = aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS)
        try:
            async with (
                http_session(timeout=timeout, requote_redirect_url=False) as session,
                session.get(
                    url, headers=self._headers(), ssl=not self.insecure, proxy=_proxy(url)
                ) as response,
            ):
                if response.status != 200:
                    # A file that is still being published answers 404, or 403 from a bucket.
                    raise ArtifactError(
                        f"the server answered with status {response.status}",
                        retryable=True,
                        status=response.status,
                    )
                self._check_size(response.content_length or 0)
                yield self._counted(response)
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "it is not valid")
            raise ArtifactError(f"the server's certificate was refused: {cause}") from None
        except aiohttp.ClientConnectorError as error:
            cause = f"cannot connect to {error.host}:{error.port}: {error.os_error.strerror}"
            raise ArtifactError(cause, retryable=True) from None
        except aiohttp.TooManyRedirects:
            raise ArtifactError("the server redirects too many times") from None
        except aiohttp.RedirectClientError:
            raise ArtifactError("the server redirects to something other than http(s)") from None
        except ValueError:
            raise ArtifactError("the URL or a header is not valid") from None
        except aiohttp.ClientError as error:
            cause = f"the transfer broke off ({type(error).__name__})"
            raise ArtifactError(cause, retryable=True) from None

    async def _counted(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        size = 0
        async for piece in response.content.iter_chunked(1 << 20):
            size += len(piece)
            self._check_size(size)
            yield piece

    def _check_size(self, size: int) -> None:
        if 0 < self.max_bytes < size:
            raise ArtifactError(f"it is larger than {self.max_bytes} bytes ({self.limit_name})")

    def _headers(self) -> dict[str, str]:
        headers = {"User-Agent": f"trimtab/{__version__}", "Accept-Encoding": "identity"}
        if self.source.login:
            token = base64.b64encode(":".join(self.source.login).encode()).decode()
            headers["Authorization"] = f"Basic {token}"
        given = {name.lower() for name in self.headers}
        return {k: v for k, v in headers.items() if k.lower() not in given} | dict(self.headers)


def _proxy(url: URL) -> str | None:
    """Return the proxy for `url` from the agent's environment.

    aiohttp's `trust_env` is not used: it would give every job the agent's ~/.netrc too.
    """
    if url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.host or ""):
        return None
    return urllib.request.getproxies().get(url.scheme)
