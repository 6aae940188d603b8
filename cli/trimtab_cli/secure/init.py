"""`trimtab init`. Help loads this module, so it imports what is heavy only where it is used."""

import os
import re
import shlex
from ipaddress import ip_address
from pathlib import Path

import click

from trimtab_cli.command import command
from trimtab_cli.errors import CliError
from trimtab_cli.flags import flag, switch
from trimtab_cli.inputs import read_bytes
from trimtab_cli.output import say

_DNS_NAME = re.compile(r"(?=.{1,253}$)[\w-]{1,63}(\.[\w-]{1,63})*", re.ASCII)
_CONFIG_FLAGS = ("region", "dc", "config_dir", "verify_https_client")


@command("trimtab init -server=10.0.0.1", "trimtab init -renew", connects=False)
@click.argument("directory", metavar="[DIR]", default="trimtab-cluster", type=Path)
@flag("-server", metavar="HOSTS", multiple=True, help="Server names or IP addresses, as in a,b.")
@flag("-region", metavar="NAME", default="global", help="The cluster's region; global by default.")
@flag("-dc", metavar="NAME", default="dc1", help="The hosts' datacenter; dc1 by default.")
@flag(
    "-config-dir",
    metavar="DIR",
    default="/etc/trimtab.d",
    type=Path,
    help="Where hosts will keep server/ and agent/; /etc/trimtab.d by default.",
)
@flag(
    "-days",
    metavar="COUNT",
    default=730,
    type=click.IntRange(1, 3650),
    help="How long the certificates last; 730 by default.",
)
@switch(
    "-verify-https-client", default=True, help="With =false, the API needs no client certificate."
)
@switch("-renew", help="Replace the certificates in DIR, and add any -server to their names.")
def init(
    directory: Path,
    server: tuple[str, ...],
    region: str,
    dc: str,
    config_dir: Path,
    days: int,
    verify_https_client: bool,
    renew: bool,
) -> None:
    """Write a CA, certificates, a join token and the config files of a secure cluster.

    They go to DIR, by default trimtab-cluster.
    """
    from trimtab_cli.secure import files
    from trimtab_cli.secure.authority import new_authority

    servers = [_host(host) for each in server for host in each.split(",") if host]
    if renew:
        _renew(directory, servers, days)
        return
    if not servers:
        raise CliError("Say where agents will find the server, as in -server=10.0.0.1.")
    for name, value in (("-region", region), ("-dc", dc)):
        if not _DNS_NAME.fullmatch(value):
            raise CliError(f"{name}: {value!r} is not a name of letters, digits and dashes.")
    cluster = files.ClusterSpec(servers, region, dc, config_dir.absolute(), verify_https_client)
    authority = new_authority()
    written = files.authority_files(authority) | files.config_files(cluster)
    _require_empty_directory(directory)
    _write(directory, written | files.certificate_files(authority, cluster.names, days))
    here = shlex.quote(str(directory))
    say(
        f"Wrote {here}. It holds secrets: keep it safe, and ca/ on no host of the cluster.\n"
        f"  1. Copy {here}/server to {cluster.config_dir}/server on the server, and start it.\n"
        f"  2. Copy {here}/agent to {cluster.config_dir}/agent on each host, and start its agent.\n"
        f"  3. . {here}/cli/env.sh && trimtab acl bootstrap"
    )


def _renew(directory: Path, servers: list[str], days: int) -> None:
    from trimtab_cli.secure import files
    from trimtab_cli.secure.authority import names_of, read_credential

    source = click.get_current_context().get_parameter_source
    for name in _CONFIG_FLAGS:
        if source(name) is click.core.ParameterSource.COMMANDLINE:
            raise CliError(f"-renew changes no config file, so takes no -{name.replace('_', '-')}.")
    path = directory / "ca" / "ca.pem"
    names = {}
    try:
        key = read_bytes(str(path.with_name("ca-key.pem")))
        authority = read_credential(read_bytes(str(path)), key)
        for role in files.ROLES:
            path = directory / role / f"{role}.pem"
            names[role] = names_of(read_bytes(str(path)))
    except ValueError as error:
        raise CliError(f"Cannot renew from {path}: {error}") from None
    names["server"] += servers
    _write(directory, files.certificate_files(authority, names, days))
    say(f"Renewed the certificates in {directory}. Copy them to the hosts, and send SIGHUP.")


def _host(given: str) -> str:
    try:
        return str(ip_address(given.strip("[]")))
    except ValueError:
        if not _DNS_NAME.fullmatch(given):
            raise CliError(
                f"-server: {given!r} is not a host's name or IP address. Leave out any port."
            ) from None
        return given.lower()


def _require_empty_directory(directory: Path) -> None:
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if any(directory.iterdir()):
            raise CliError(
                f"{directory} is not empty, and was left as it is. A new CA would lock out every "
                "host: -renew replaces only the certificates."
            )
    except OSError as error:
        raise CliError(f"Cannot write to {directory}: {error.strerror}.") from None


def _write(directory: Path, files: dict[str, str]) -> None:
    """Write `files` under temporary names, and then rename them all.

    A full disk therefore never leaves a new key beside an old certificate.
    """
    temporaries = {name: directory / f"{name}.new" for name in files}
    try:
        for name, temporary in temporaries.items():
            temporary.parent.mkdir(0o700, exist_ok=True)
            temporary.unlink(missing_ok=True)
            mode = 0o600 if name.endswith((".hcl", "-key.pem")) else 0o644
            descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            with os.fdopen(descriptor, "w", encoding="utf-8") as file:
                file.write(files[name])
        for name, temporary in temporaries.items():
            temporary.replace(directory / name)
    except OSError as error:
        raise CliError(f"Cannot write {error.filename or directory}: {error.strerror}.") from None
