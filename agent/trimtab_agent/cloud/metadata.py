"""Clients for the clouds' metadata services."""

from collections.abc import Mapping

import aiohttp

from trimtab_shared.failures import cause_of

LINK_LOCAL_URL = "http://169.254.169.254"  # of AWS and Azure
GCE_URL = "http://metadata.google.internal"
GCE_HEADERS = {"Metadata-Flavor": "Google"}
AZURE_HEADERS = {"Metadata": "true"}
MAX_REPLY_BYTES = 1 << 20
TOKEN_SECONDS = 21_600


class CloudError(Exception):
    """The cloud gave no usable answer."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Metadata:
    def __init__(self, http: aiohttp.ClientSession, url: str, timeout: float = 5) -> None:
        self.url = url.rstrip("/")
        self._http = http
        self._timeout = aiohttp.ClientTimeout(timeout)

    async def call(
        self, method: str, path: str, headers: Mapping[str, str], json: object = None
    ) -> str:
        """Make one request and return the text of the reply, or raise `CloudError`."""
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


class Imds:
    """EC2's instance metadata, with the session tokens of IMDSv2."""

    def __init__(self, http: aiohttp.ClientSession, url: str) -> None:
        self._metadata = Metadata(http, url or LINK_LOCAL_URL)
        self._token = ""

    async def find(self, name: str) -> str:
        """Read a metadata item, or return "" if it does not exist."""
        try:
            return await self.read(name)
        except CloudError as error:
            if error.status == 404 and self._token:
                return ""
            raise

    async def read(self, name: str) -> str:
        """Read a metadata item, renewing the token if it has expired. Raises `CloudError`."""
        if self._token:
            try:
                return await self._get(name)
            except CloudError as error:
                if error.status != 401:
                    raise
        self._token = ""
        lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": str(TOKEN_SECONDS)}
        self._token = await self._metadata.call("PUT", "/latest/api/token", lifetime)
        return await self._get(name)

    async def _get(self, name: str) -> str:
        headers = {"X-aws-ec2-metadata-token": self._token}
        return await self._metadata.call("GET", f"/latest/meta-data/{name}", headers)
