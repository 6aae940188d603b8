"""A server and agents with HTTPS and ACLs, and tokens for them."""

import ssl

from tests.support import Http, run_cli

_CONFIG = """
acl {{ enabled = true }}
tls {{
  http      = true
  ca_file   = "{keys}/ca.pem"
  cert_file = "{keys}/{role}.pem"
  key_file  = "{keys}/{role}-key.pem"
}}
"""


def add_secure_server(cluster, hcl=""):
    """`cluster.api` then has a management token, named "admin"."""
    run_cli("init", "-server=127.0.0.1", "keys", cwd=cluster.directory)
    server = _start_secured(cluster, cluster.add_server(hcl, start=False), "server")
    api = server.api
    api.token = api.put("/v1/acl/bootstrap")["SecretID"]
    api.token = api.put("/v1/acl/token", {"Name": "admin", "Type": "management"})["SecretID"]
    return server


def add_secure_agent(cluster, hcl=""):
    agent = _start_secured(cluster, cluster.add_agent(hcl, start=False), "agent")
    agent.api.token = cluster.api.token
    return agent


def _start_secured(cluster, daemon, role):
    keys = cluster.directory / "keys" / role
    daemon.configure(_CONFIG.format(keys=keys, role=role), "secure")
    tls = ssl.create_default_context(cafile=keys / "ca.pem")
    daemon.api = Http(f"https://127.0.0.1:{daemon.http_port}", tls=tls)
    return cluster.start(daemon)


def token_with(cluster, name, rules):
    """The secret of a new token that has only these rules."""
    cluster.api.put(f"/v1/acl/policy/{name}", {"Rules": rules})
    token = {"Name": name, "Type": "client", "Policies": [name]}
    return cluster.api.put("/v1/acl/token", token)["SecretID"]
