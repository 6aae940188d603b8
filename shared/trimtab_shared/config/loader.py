"""Merges config files, config directories and flags into one `Config`."""

import os
import re
import socket
from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import msgspec

from trimtab_shared import hcl
from trimtab_shared.config.checks import find_errors, find_warnings
from trimtab_shared.config.decode import Decoder, Values, merge
from trimtab_shared.config.root import Config
from trimtab_shared.config.sockaddr import expand
from trimtab_shared.directories import file_failure, is_public
from trimtab_shared.limited_files import read_limited

_PASSWORD = re.compile(r"://[^/@]*:[^/@]+@|[?&]password=")  # in a database's URL


class ConfigError(Exception):
    """An invalid config. The first line names the cause and the place; more may quote the file."""


class Loaded(NamedTuple):
    """A valid config, and the warnings to show about it."""

    config: Config
    warnings: list[str]


def load_config(
    paths: Sequence[Path], *, defaults: Values | None = None, flags: Values | None = None
) -> Loaded:
    """Merge `defaults`, then the files and directories in order, then `flags`."""
    decoder = Decoder()
    try:
        files = [
            (file, decoder.decode(hcl.parse(read_limited(file), str(file), lenient=True)))
            for path in paths
            for file in _files(path)
        ]
    except OSError as error:
        raise ConfigError(f"Cannot read {error.filename}: {file_failure(error)}.") from None
    except hcl.HclError as error:
        raise ConfigError(str(error)) from None
    values = reduce(merge, [defaults or {}, *(values for _, values in files), flags or {}])
    config = _with_host_defaults(msgspec.convert(values, Config))
    if mistakes := list(find_errors(config)):
        raise ConfigError(" ".join(mistakes))
    secret = [file for file, values in files if _holds_secret(values)]
    if config.tls.key_file:
        secret.append(Path(config.tls.key_file))
    public = [
        f"{file} holds a secret, and every user of this host can read it: give it mode 600"
        for file in secret
        if is_public(file)
    ]
    return Loaded(config, [*decoder.warnings.values(), *find_warnings(config), *public])


def _holds_secret(values: Values) -> bool:
    server, client = values.get("server", {}), values.get("client", {})
    has_password = _PASSWORD.search(server.get("store", ""))
    headers = server.get("autoscaler", {}).get("prometheus", {}).get("headers", {})
    has_login = "authorization" in map(str.lower, headers)
    return bool(server.get("join_token") or client.get("join_token") or has_password or has_login)


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for file in sorted(path.iterdir()):
        # Editors keep their temporary files under names that start with a dot or a hash.
        if file.suffix in (".hcl", ".json") and file.name[0] not in ".#" and not file.is_dir():
            yield file


def _with_host_defaults(config: Config) -> Config:
    """Fill in the defaults that depend on the host."""
    replace = msgspec.structs.replace
    advertise = config.advertise
    for listener in ("http", "rpc"):
        if config.bind(listener)[0][0] in ("0.0.0.0", "::") and not getattr(advertise, listener):
            advertise = replace(advertise, **{listener: _own_address()})
    return replace(config, advertise=advertise, data_dir=config.data_dir or _default_data_dir())


def _own_address() -> str:
    try:
        return expand("{{ GetPrivateIP }}")
    except ValueError:
        return socket.gethostname()


def _default_data_dir() -> str:
    if os.geteuid() == 0:
        return "/var/lib/trimtab"
    return str(Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "trimtab"))
