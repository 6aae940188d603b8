"""Objects in S3, or in a store with its API. Requests are signed here and sent as downloads.

botocore only signs. It never looks for credentials, so a job gets none of the agent's, and no
metadata service is contacted unless the agent's `cloud "aws"` block allows it.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote, urlencode, urlsplit
from xml.etree import ElementTree

import aiohttp
import msgspec

from trimtab_agent.artifacts.errors import ArtifactError
from trimtab_agent.artifacts.http import Download
from trimtab_agent.artifacts.source import ArtifactSource
from trimtab_agent.cloud.metadata import CloudError, Imds
from trimtab_agent.termination.aws_hook import NEEDS_BOTO3
from trimtab_shared.config.client import CloudConfig

_ROLES = "iam/security-credentials/"
_LISTING_BYTES = 8 << 20  # one page has at most 1,000 keys of 1,024 bytes


class Keys(msgspec.Struct, frozen=True, rename="pascal"):
    access_key_id: str
    secret_access_key: str
    token: str = ""


@dataclass(frozen=True)
class Bucket:
    """The bucket that a download's source is in. Every method raises `ArtifactError`."""

    download: Download
    keys: Keys | None = field(repr=False)  # None for requests that are not signed

    @property
    def key(self) -> str:
        """The source's own key, which may be a prefix of others."""
        return unquote("/".join(urlsplit(self.download.source.url).path.split("/")[2:]))

    def object(self, key: str) -> Download:
        version = self.download.source.options.get("version")
        return self._request(f"/{quote(key)}", {"versionId": version} if version else {})

    async def keys_under(self, prefix: str) -> AsyncIterator[str]:
        query = {"list-type": "2", "prefix": prefix}
        while True:
            listing = replace(
                self._request("", query), max_bytes=_LISTING_BYTES, limit_name="a listing's limit"
            )
            async with listing.pieces() as pieces:
                text = b"".join([piece async for piece in pieces])
            try:
                page = ElementTree.fromstring(text)
            except (ElementTree.ParseError, LookupError, ValueError):
                raise ArtifactError("the bucket's listing is not XML") from None
            for key in page.iterfind("{*}Contents/{*}Key"):
                yield key.text or ""
            if not (token := page.findtext("{*}NextContinuationToken")):
                return
            query["continuation-token"] = token

    def _request(self, path: str, query: dict[str, str]) -> Download:
        source = self.download.source
        address = "/".join(source.url.split("/")[:4]) + path
        url = f"{address}?{urlencode(query, quote_via=quote)}"
        if self.keys:
            url = _signed(url, self.keys, source.options.get("region") or "us-east-1")
        signed = replace(source, url=address, query=url.partition("?")[2])
        return replace(self.download, source=signed)


async def find_keys(source: ArtifactSource, cloud: CloudConfig | None) -> Keys | None:
    """Return the artifact's own keys, or else those of the instance's role, if `cloud` is set."""
    names = ("aws_access_key_id", "aws_access_key_secret", "aws_access_token")
    key_id, secret, token = (source.options.get(name, "") for name in names)
    if key_id or secret or token:
        if not (key_id and secret):
            raise ArtifactError("give both aws_access_key_id and aws_access_key_secret")
        return Keys(key_id, secret, token)
    if cloud is None:
        return None
    try:
        async with aiohttp.ClientSession() as http:
            imds = Imds(http, cloud.metadata_url)
            if not (role := await imds.find(_ROLES)):
                return None
            return msgspec.json.decode(await imds.read(_ROLES + quote(role)), type=Keys)
    except (CloudError, msgspec.DecodeError) as error:
        message = f"cannot get the credentials of the instance's role: {error}"
        raise ArtifactError(message, retryable=True) from None


def _signed(url: str, keys: Keys, region: str) -> str:
    try:
        from botocore.auth import S3SigV4QueryAuth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials
    except ImportError:
        raise ArtifactError(NEEDS_BOTO3) from None
    request = AWSRequest("GET", url)
    credentials = Credentials(keys.access_key_id, keys.secret_access_key, keys.token or None)
    S3SigV4QueryAuth(credentials, "s3", region).add_auth(request)
    return str(request.url)
