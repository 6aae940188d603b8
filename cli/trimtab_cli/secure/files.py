"""The text of each file that `trimtab init` writes, by its path in the output directory."""

import json
import secrets
import shlex
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

from trimtab_cli.secure.authority import Credential, issue
from trimtab_shared.config.kinds import with_port
from trimtab_shared.config.root import Ports
from trimtab_shared.tls import role_name

ROLES = ("server", "agent", "cli")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class ClusterSpec(NamedTuple):
    servers: Sequence[str]
    region: str
    datacenter: str
    config_dir: PurePath
    verify_https_client: bool

    @property
    def names(self) -> dict[str, list[str]]:
        """The subject alternative names of each role's certificate."""
        return {
            "server": [role_name("server", self.region), *self.servers, *_LOOPBACK],
            "agent": [role_name("client", self.region), *_LOOPBACK],
            "cli": [role_name("cli", self.region)],
        }


def authority_files(authority: Credential) -> dict[str, str]:
    copies = {f"{role}/ca.pem": authority.certificate_pem for role in ("ca", *ROLES)}
    return copies | {"ca/ca-key.pem": authority.key_pem}


def certificate_files(
    authority: Credential, names: Mapping[str, Sequence[str]], days: int
) -> dict[str, str]:
    files = {}
    for role, own in names.items():
        credential = issue(authority, own, days, serves=role != "cli")
        files[f"{role}/{role}.pem"] = credential.certificate_pem
        files[f"{role}/{role}-key.pem"] = credential.key_pem
    return files


def config_files(cluster: ClusterSpec) -> dict[str, str]:
    join_token = secrets.token_urlsafe(32)
    return {
        "server/server.hcl": _server_config(cluster, join_token)
        + _acl_and_tls_config(cluster, "server"),
        "agent/agent.hcl": _agent_config(cluster, join_token)
        + _acl_and_tls_config(cluster, "agent"),
        "cli/env.sh": _environment(cluster),
    }


def _server_config(cluster: ClusterSpec, join_token: str) -> str:
    first, *others = map(_quoted, cluster.servers)
    # Several servers share this file, so each has to find its own address.
    advertise = "" if others else f"\nadvertise {{\n  http = {first}\n  rpc  = {first}\n}}\n"
    return f"""\
region     = {_quoted(cluster.region)}
datacenter = {_quoted(cluster.datacenter)}
bind_addr  = "{"::" if ":" in first else "0.0.0.0"}"
{advertise}
server {{
  enabled    = true
  join_token = "{join_token}"
}}
"""


def _agent_config(cluster: ClusterSpec, join_token: str) -> str:
    return f"""\
region     = {_quoted(cluster.region)}
datacenter = {_quoted(cluster.datacenter)}

ports {{
  dns = 8600
}}

client {{
  enabled    = true
  servers    = [{", ".join(map(_quoted, cluster.servers))}]
  join_token = "{join_token}"
}}
"""


def _acl_and_tls_config(cluster: ClusterSpec, role: str) -> str:
    directory = cluster.config_dir / role
    return f"""
acl {{
  enabled = true
}}

tls {{
  http = true
  rpc  = true

  ca_file   = {_quoted(directory / "ca.pem")}
  cert_file = {_quoted(directory / f"{role}.pem")}
  key_file  = {_quoted(directory / f"{role}-key.pem")}

  verify_server_hostname = true
  verify_https_client    = {json.dumps(cluster.verify_https_client)}
}}
"""


def _environment(cluster: ClusterSpec) -> str:
    address = shlex.quote(f"https://{with_port(cluster.servers[0], Ports().http)}")
    return f"""\
# Source this in bash or zsh. Both the trimtab and the nomad command read these variables.
trimtab_cli=$(CDPATH= cd -- "$(dirname -- "${{BASH_SOURCE:-$0}}")" && pwd)
export NOMAD_ADDR={address}
export NOMAD_CACERT="$trimtab_cli/ca.pem"
export NOMAD_CLIENT_CERT="$trimtab_cli/cli.pem"
export NOMAD_CLIENT_KEY="$trimtab_cli/cli-key.pem"
unset trimtab_cli
"""


def _quoted(value: object) -> str:
    """Return `value` as an HCL string, in which nothing is interpolated."""
    return json.dumps(str(value), ensure_ascii=False).replace("${", "$${").replace("%{", "%%{")
