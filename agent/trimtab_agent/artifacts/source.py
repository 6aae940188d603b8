"""Parsing of an artifact's `source` and `options`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal
from urllib.parse import quote, unquote, unquote_plus, urlencode, urlsplit

from trimtab_agent.artifacts.errors import ArtifactError

Getter = Literal["http", "git", "s3"]

_SCHEMES = {
    "http": ("http", "https"),
    "git": ("http", "https", "ssh", "git"),
    "s3": ("http", "https", "s3"),
}
# The options that the agent interprets. Any other option is added to an HTTP request's query.
_OPTIONS = {
    "http": ("archive", "checksum", "filename"),
    "git": ("depth", "ref", "sshkey"),
    "s3": (
        *("archive", "checksum", "filename", "region", "version"),
        *("aws_access_key_id", "aws_access_key_secret", "aws_access_token"),
    ),
}
_AWS_HOST = re.compile(
    r"(?:(?P<bucket>[\w.-]+)\.)?s3(?P<dualstack>\.dualstack)?"
    r"(?:[.-](?P<region>[a-z]{2}(?:-[a-z]+)+-\d+))?\.(?P<domain>amazonaws\.com(?:\.cn)?)"
)
_FORGES = ("github.com/", "gitlab.com/", "bitbucket.org/")
_SCP_STYLE = re.compile(r"(\w[\w.-]*)@(\w[\w.-]*):(.*)")


@dataclass(frozen=True)
class ArtifactSource:
    getter: Getter
    url: str  # with neither password nor query, so it may be shown
    subdirectory: str = ""
    query: str = field(default="", repr=False)
    login: tuple[str, str] | None = field(default=None, repr=False)
    options: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def file_name(self) -> str:
        return unquote(urlsplit(self.url).path).rpartition("/")[2]


def parse_source(written: str, options: Mapping[str, str]) -> ArtifactSource:
    """Parse a source. Raises `ArtifactError`, without quoting the source: it may hold a secret."""
    forced = ""
    written = written.strip()
    if prefix := re.match(r"([a-z0-9]+)::", written):
        forced, written = prefix[1], written[prefix.end() :]
    address, _, query = written.partition("?")
    address, subdirectory = _split_subdirectory(address)
    if address.startswith(_FORGES):
        forced = forced or "git"
        address, below = _expand_shorthand(address)
        subdirectory = str(PurePosixPath(below, subdirectory)) if below else subdirectory
    elif _AWS_HOST.fullmatch(address.partition("/")[0]):
        address = f"s3://{address}"

    if _SCP_STYLE.fullmatch(address):
        getter, url, login = _getter(forced or "git", "ssh"), address, None
    else:
        scheme, url, login = _split_login(address)
        implied = {"git": "git", "ssh": "git", "s3": "s3"}.get(scheme, "http")
        getter = _getter(forced or implied, scheme)

    ours, query = _split_options(query, options, _OPTIONS[getter])
    if getter == "git" and query:
        raise ArtifactError("a git source takes only the options ref, depth and sshkey")
    if getter == "s3":
        if query or login:
            raise ArtifactError(f"an S3 source takes only the options {', '.join(_OPTIONS['s3'])}")
        url, region = _bucket_in_path(url, ours.get("region", ""))
        ours |= {"region": region} if region else {}
    return ArtifactSource(getter, url, subdirectory.strip("/"), query, login, ours)


def _getter(name: str, scheme: str) -> Getter:
    if name not in ("http", "https", "git", "s3"):
        raise ArtifactError(f"{name}:: sources are not supported: use http, https, git or s3")
    getter: Getter = "git" if name == "git" else "s3" if name == "s3" else "http"
    if scheme not in _SCHEMES[getter]:
        found = f"{scheme}:// is not supported" if scheme else "the source is not a URL"
        raise ArtifactError(
            f"{found}: an artifact comes from another host, over http(s), git or s3"
        )
    return getter


def _bucket_in_path(url: str, region: str) -> tuple[str, str]:
    """Return an S3 source's URL in the form ENDPOINT/BUCKET/KEY, and its region if known."""
    scheme, host, path = urlsplit(url)[:3]
    aws = _AWS_HOST.fullmatch(host)
    if not aws and scheme == "s3" and ":" not in host and not host.endswith(".amazonaws.com"):
        aws = _AWS_HOST.fullmatch(f"{host}.s3.amazonaws.com")
    if aws:
        region = aws["region"] or region
        if not re.fullmatch(r"[a-z0-9-]*", region):
            raise ArtifactError("the option region must be a name such as eu-west-1")
        host = ".".join(filter(None, (f"s3{aws['dualstack'] or ''}", region, aws["domain"])))
        path = f"/{aws['bucket']}{path}" if aws["bucket"] else path
    if not path.strip("/"):
        raise ArtifactError("the S3 source names no bucket")
    return f"{'http' if scheme == 'http' else 'https'}://{host}{path}", region


def _split_subdirectory(address: str) -> tuple[str, str]:
    start = address.find("://") + 3 if "://" in address else 0
    location, _, subdirectory = address[start:].partition("//")
    return address[:start] + location, subdirectory


def _expand_shorthand(address: str) -> tuple[str, str]:
    host, *names = address.rstrip("/").split("/")
    if len(names) < 2:
        raise ArtifactError(f"a source on {host} has the form {host}/OWNER/REPOSITORY")
    return f"https://{host}/{names[0]}/{names[1].removesuffix('.git')}.git", "/".join(names[2:])


def _split_login(address: str) -> tuple[str, str, tuple[str, str] | None]:
    if "://" not in address:
        return "", "", None
    try:
        parts = urlsplit(address)
        _ = parts.port
    except ValueError:
        raise ArtifactError(
            "the source is not a valid URL (special characters in a password need %-encoding)"
        ) from None
    if parts.scheme != "file" and (not parts.hostname or parts.hostname.startswith("-")):
        raise ArtifactError("the source's URL has no valid host")
    host = parts.netloc.rpartition("@")[2]
    login = None
    if parts.username is not None and parts.scheme == "ssh":
        host = f"{parts.username}@{host}"
    elif parts.username is not None:
        login = unquote(parts.username), unquote(parts.password or "")
    return parts.scheme, f"{parts.scheme}://{host}{_escaped(parts.path)}", login


def _split_options(
    query: str, options: Mapping[str, str], known: tuple[str, ...]
) -> tuple[dict[str, str], str]:
    """Separate the `known` options from the query. The rest stays as written: it may be signed."""
    ours, rest = {}, []
    for pair in filter(None, query.partition("#")[0].split("&")):
        name, _, value = pair.partition("=")
        if name in known:
            # A key in base64 has plus signs, which people seldom escape.
            ours[name] = unquote(value) if name == "sshkey" else unquote_plus(value)
        else:
            rest.append(_escaped(pair))
    for name, value in options.items():
        if name in known:
            ours[name] = value
        else:
            rest.append(urlencode({name: value}))
    return ours, "&".join(rest)


def _escaped(text: str) -> str:
    return quote(text, safe="%/:=&?~+!$,;'@()*[]")
