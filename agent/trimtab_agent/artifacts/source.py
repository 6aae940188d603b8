"""Parsing of an artifact's `source` and `options`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal
from urllib.parse import quote, unquote, unquote_plus, urlencode, urlsplit

from trimtab_agent.artifacts.errors import ArtifactError

Getter = Literal["http", "git"]

_SCHEMES = {"http": ("http", "https"), "git": ("http", "https", "ssh", "git")}
# The options that the agent interprets. Any other option is added to an HTTP request's query.
_OPTIONS = {"http": ("archive", "checksum", "filename"), "git": ("depth", "ref", "sshkey")}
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

    if _SCP_STYLE.fullmatch(address):
        getter, url, login = _getter(forced or "git", "ssh"), address, None
    else:
        scheme, url, login = _split_login(address)
        getter = _getter(forced or ("git" if scheme in ("git", "ssh") else "http"), scheme)

    ours, query = _split_options(query, options, _OPTIONS[getter])
    if getter == "git" and query:
        raise ArtifactError("a git source takes only the options ref, depth and sshkey")
    return ArtifactSource(getter, url, subdirectory.strip("/"), query, login, ours)


def _getter(name: str, scheme: str) -> Getter:
    if name not in ("http", "https", "git"):
        raise ArtifactError(f"{name}:: sources are not supported: use http, https or git")
    getter: Getter = "git" if name == "git" else "http"
    if scheme not in _SCHEMES[getter]:
        found = f"{scheme}:// is not supported" if scheme else "the source is not a URL"
        raise ArtifactError(f"{found}: an artifact comes from another host, over http(s) or git")
    return getter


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
